import subprocess
import sys
import wave
from pathlib import Path

import pytest

from isobooth.cli.output import ExitCode
from tests.support.command import isobooth

TSC = Path(__file__).parents[2] / "node_modules" / ".bin" / "tsc"


@pytest.fixture
def plugin(tmp_path):
    assert isobooth("new", tmp_path / "acme-voice").status == 0
    return tmp_path / "acme-voice"


def test_new_plugin_speaks_without_key_or_network(plugin, tmp_path):
    assert isobooth("review", plugin).out.startswith("Plugin   acme-voice (Acme Voice)")
    assert isobooth("speak", plugin, "Hello", "-o", tmp_path / "a.wav").status == 0
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert file.getnframes() == 12_000
        assert any(file.readframes(100))


def test_new_plugin_passes_all_checks(plugin):
    result = isobooth("check", plugin, "--strict", "--json")
    findings = result.json["findings"]
    assert (result.status, [finding for finding in findings if finding["verdict"] != "pass"]) == (0, [])
    assert sum(finding["check"] == "402" for finding in findings) == 3


def test_new_plugin_tests_pass(plugin):
    result = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=plugin, capture_output=True, text=True)
    assert "4 passed" in result.stdout, result.stdout


def run_tsc(plugin):
    return subprocess.run([TSC, "-p", plugin], capture_output=True, text=True).stdout


def test_new_plugin_type_checks(plugin):
    assert run_tsc(plugin) == ""


@pytest.mark.parametrize(
    ("original", "replacement", "expected_name"),
    [
        ("{ voiceId, speed,", "{ voice: voiceId, speed,", "'voice'"),
        ("generateTone() }", "generateTone(), sampleRate: 16000 }", "'sampleRate'"),
        ("durationSeconds:", "seconds:", "'seconds'"),
        ("  async speak(", "  synthesize() {},\n  async speak(", "'synthesize'"),
        ("const HOST", "new TextEncoder();\nconst HOST", "'TextEncoder'"),
    ],
    ids=range(5),
)
def test_tsc_names_unknown_member(plugin, original, replacement, expected_name):
    index = plugin / "index.ts"
    index.write_text(index.read_text().replace(original, replacement))
    assert expected_name in run_tsc(plugin)


def test_types_match_engine(plugin):
    (plugin / "features.ts").write_text("""
        import "isobooth/web";
        const { promise, resolve } = Promise.withResolvers<string>();
        const values: unknown[] = [
          Uint8Array.fromBase64("AQI=").toHex(),
          new Map<string, number>().getOrInsert("a", 3),
          new Set([4, 5]).intersection(new Set([4])).values().toArray(),
          new TextEncoder().encode("12345").length,
        ];
        {
          using stack = new DisposableStack();
          stack.defer(() => resolve(values.join()));
        }
        globalThis.modelProvider = { voices: async () => ({ voices: [{ id: await promise, name: "A" }] }) };
        globalThis.manifest = { modelProvider: { kindId: "a", displayName: "A" } };
    """)
    assert run_tsc(plugin) == ""
    assert isobooth("voices", plugin / "features.ts").out == "0102,3,4,5  A\n"


def test_only_types_are_overwritten(plugin):
    (plugin / "index.ts").write_text("mine")
    (plugin / "types/plugin.d.ts").write_text("old")
    assert "not an empty directory" in isobooth("new", plugin).get_error_line(ExitCode.BAD_INPUT)
    assert isobooth("new", plugin, "--types").status == 0
    assert (plugin / "index.ts").read_text() == "mine"
    assert "interface Manifest" in (plugin / "types/plugin.d.ts").read_text()


@pytest.mark.parametrize("name", ['a"b', "two words", "x" * 65, "é"])
def test_invalid_kind_id_is_rejected(tmp_path, name):
    assert "such as acme-voice" in isobooth("new", tmp_path / name).get_error_line(ExitCode.BAD_INPUT)
    assert list(tmp_path.iterdir()) == []
