import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.command import isobooth

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def read_code_blocks(page):
    return BLOCK.findall((ROOT / "docs" / page).read_text())


def test_guide_runs_in_empty_directory(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = ""
    for language, title, text in read_code_blocks("writing-plugins.md"):
        if title:
            (tmp_path / title).write_text(text)
            continue
        assert language == "sh"
        result = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        output += result.stdout
    for expected_text in (
        "3 passed",
        "ends after page 2",
        "0 failed, 0 warned, 0 skipped",
        "in acme-key",
        "the same bundle",
    ):
        assert expected_text in output
    tsc = subprocess.run([ROOT / "node_modules/.bin/tsc", "-p", tmp_path / "acme-voice"], capture_output=True)
    assert (tsc.returncode, tsc.stdout) == (0, b"")


def test_minimal_contract_plugin_runs(tmp_path):
    (tmp_path / "smallest.ts").write_text(read_code_blocks("contract.md")[0][2])
    assert isobooth("voices", tmp_path / "smallest.ts").out == "ada  Ada\n"


def test_contract_reference_documents_every_type_member():
    types = re.sub(r"/\*.*?\*/|//.*?$", "", (ROOT / "plugin_src/plugin.d.ts").read_text(), flags=re.S | re.M)
    members = set(re.findall(r"^ +(?:readonly )?(\w+)\??[:(<]", types, re.MULTILINE))
    pages = [(ROOT / "docs" / name).read_text() for name in ("contract.md", "credentials.md")]
    reference = set(re.findall(r"\w+", " ".join(pages)))
    assert len(members) > 50
    assert members - reference == set()
