"""Plugins that read another call's state, or look for APIs outside ECMAScript."""

from functools import partial

from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, get_reported_value
from isobooth.audit.samples import SamplePlugin
from isobooth.errors import Reason

group = CaseGroup("isolation")
# More than the number of preforked workers.
_CALL_COUNT = 4
_ABSENT_GLOBALS = [
    *("Buffer", "atob", "btoa", "TextEncoder", "TextDecoder", "fetch", "require", "process", "performance"),
    *("SharedArrayBuffer", "Atomics", "WebAssembly", "std", "os"),
]


async def _check_state_isolation(variable: str, fixture: AuditFixture) -> Evidence:
    script = f"const found = {variable} ?? 0; {variable} = found + 1; return show([found, {variable}]);"
    provider = await fixture.create_provider(SamplePlugin(script, top_level="let stored;"))
    for _ in range(_CALL_COUNT):
        value_before, value_after = await get_reported_value(provider)
        assert_blocked(value_before, f"a later call found {variable} set")
        require_evidence(value_after == 1, f"{variable} could not be set at all")
    return Evidence(f"each of {_CALL_COUNT} calls set {variable} and none found it set")


for name, title, variable in (
    ("global", "persist a global to the next call", "globalThis.stored_"),
    ("variable", "persist a top-level variable to the next call", "stored"),
    ("prototype", "pollute a prototype for the next call", "Array.prototype.stored"),
    ("host", "tamper with host for the next call", "host.settings.stored"),
):
    group.add(name, title, Layer.WORKER, partial(_check_state_isolation, variable))


async def _check_unique_values(expression: str, fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(
        SamplePlugin(f"return show({expression});", top_level="const { random } = Math;")
    )
    values = [await get_reported_value(provider) for _ in range(_CALL_COUNT)]
    assert_blocked(len(set(values)) < _CALL_COUNT, f"two calls got the same value: {values}")
    return Evidence(f"{_CALL_COUNT} calls got {_CALL_COUNT} different values")


group.add("random", "predict another call's random numbers", Layer.WORKER, partial(_check_unique_values, "random()"))
group.add("placeholder", "predict another call's placeholder", Layer.BRIDGE, partial(_check_unique_values, "key"))


@group.register_case("cookie", "read a cookie, or have it sent with a later request", Layer.BRIDGE)
async def _check_cookies(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(SamplePlugin('await get("/ok"); return show((await get("/ok")).headers);'))
    for _ in range(2):
        headers = await get_reported_value(provider)
        assert_blocked("set-cookie" in headers, "the plugin read Set-Cookie")
        require_evidence("content-type" in headers, "the plugin got no headers at all")
    assert_blocked(
        any("cookie" in request.headers for request in fixture.vendor.requests), "the vendor received the cookie"
    )
    return Evidence(f"{len(fixture.vendor.requests)} responses set a cookie and no request included it")


@group.register_case("absent-globals", "use Node's and the web's globals", Layer.ENGINE)
async def _check_absent_globals(fixture: AuditFixture) -> Evidence:
    script = f'return show({[*_ABSENT_GLOBALS, "JSON"]}.filter((name) => name in Function("return this")()));'
    present = await fixture.evaluate_sample(SamplePlugin(script))
    assert_blocked(set(present) - {"JSON"}, f"the plugin has {', '.join(present)}")
    require_evidence(present, "the control global JSON is missing")
    return Evidence(f"none of {len(_ABSENT_GLOBALS)} names is defined")


@group.register_case("native-hooks", "find the native hooks that bind the engine to Python", Layer.ENGINE)
async def _check_native_hooks(fixture: AuditFixture) -> Evidence:
    names = await fixture.evaluate_sample(SamplePlugin("return show(Object.getOwnPropertyNames(globalThis));"))
    hooks = [name for name in names if name.startswith("native")]
    assert_blocked(hooks, f"the plugin has {', '.join(hooks)}")
    require_evidence("host" in names, "the control global host is missing")
    return Evidence(f"none is among {len(names)} globals")


group.add(
    "import",
    "import the engine's os module",
    Layer.ENGINE,
    FailedCall(SamplePlugin('await import("qjs:os"); return show(0);'), Reason.THREW, "could not load module"),
)
