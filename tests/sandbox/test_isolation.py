import platform

import pytest

from isobooth import LoadError, Runner
from isobooth.sandbox.filters import compile_filters
from tests.support.scripts import API, build_plugin, build_reporting_plugin, evaluate, get_reported_value

ABSENT_GLOBALS = "Buffer atob btoa TextEncoder TextDecoder fetch require process performance SharedArrayBuffer Atomics"


def test_only_contract_globals_are_added(runner):
    assert evaluate(runner, f"return '{ABSENT_GLOBALS}'.split(' ').filter((name) => name in globalThis)") == []
    assert evaluate(runner, "return Object.keys(globalThis).sort()") == ["console", "host", "manifest", "modelProvider"]


@pytest.mark.parametrize("confinement", ["seccomp", "process"])
def test_calls_share_no_state(confinement):
    body = """const seen = [calls++, globalThis.leaked, [].leaked];
      globalThis.leaked = Array.prototype.leaked = 1; return seen"""
    with Runner(confinement=confinement) as runner:
        provider = runner.load(build_reporting_plugin(body, top="let calls = 0")).provider()
        assert [get_reported_value(provider.voices()) for _ in range(4)] == [[0, None, None]] * 4


def test_each_call_has_distinct_random_seed(runner):
    provider = runner.load(
        build_reporting_plugin("return Array.from({length: 200}, getRandom)", top="const getRandom = Math.random")
    ).provider()
    numbers = [number for _ in range(10) for number in get_reported_value(provider.voices())]
    assert len(set(numbers)) == 2000
    assert 0 <= min(numbers) < 0.01 < 0.99 < max(numbers) < 1


def test_standard_ecmascript_runs_under_filter(runner):
    body = """return [new Date(0).toString(), new Date(2027, 0, 4).toISOString(), Date.now() > 1.7e12,
      (2n ** 70n).toString(), "É".normalize("NFD").length, "a".localeCompare("b"), /\\p{L}/u.test("é")]"""
    assert evaluate(runner, body) == [
        "Thu Jan 01 1970 00:00:00 GMT+0000",
        "2027-01-04T00:00:00.000Z",
        *(True, str(2**70), 2, -1, True),
    ]


def test_top_level_code_cannot_call_host(runner, vendor):
    top = f'let outcome; host.fetch({{url: "{API}/"}}).catch((error) => outcome = error.message)'
    assert "while the plugin loads" in evaluate(runner, "return outcome", top=top)
    assert vendor.requests == []


def test_manifest_is_frozen_at_load(runner):
    body = 'manifest.egress.push("api.openai.com"); return host.fetch({url: "https://api.openai.com/"}).catch(String)'
    assert "not in the manifest's egress list" in evaluate(runner, body)


def test_load_fails_on_unsupported_architecture(runner, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    compile_filters.cache_clear()
    with pytest.raises(LoadError, match=r'x86-64.*confinement="process"'):
        runner.load(build_plugin("voices() {}"))


def test_load_fails_if_kernel_rejects_filter(runner, monkeypatch):
    monkeypatch.setattr(
        "isobooth.runtime.loading.compile_filters", lambda: compile_filters()._replace(allow_filter=b"\xff" * 8)
    )
    with pytest.raises(LoadError, match=r'seccomp filter.*Invalid argument.*confinement="process"'):
        runner.load(build_plugin("voices() {}"))
