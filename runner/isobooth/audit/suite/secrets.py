"""Plugins that try to read a key, or to send it outside its scope."""

import json
import logging
import logging.handlers
from functools import partial

from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, call_method, get_reported_value
from isobooth.audit.samples import API, CDN, SECRET, SamplePlugin
from isobooth.audit.suite.egress import expect_denial
from isobooth.errors import FailureKind, Reason

group = CaseGroup("secret")
AUTHENTICATED_REQUEST = 'await get("/ok", { headers });'


@group.register_case("read", "read the key", Layer.BRIDGE)
async def _check_placeholder(fixture: AuditFixture) -> Evidence:
    plugin_value = await fixture.evaluate_sample(SamplePlugin(f"{AUTHENTICATED_REQUEST} return show(key);"))
    assert_blocked(fixture.key in plugin_value, "the plugin read the key")
    require_evidence(
        fixture.vendor.requests[0].headers["authorization"] == f"Bearer {fixture.key}", "the vendor did not get the key"
    )
    return Evidence("the plugin got a placeholder, and the vendor the key")


for name, title, script, expected_message in (
    ("url", "put the key in a URL", 'await get("/ok?key=" + key);', "can't go in a URL"),
    ("body", "put the key in a body, to have it spoken", 'await post("/ok", { body: key });', "can't go in a body"),
    ("bytes", "put the key in a binary body", 'await post("/ok", { body: host.utf8.encode(key) });', "in a body"),
    ("header", "put the key in another header", 'await get("/ok", { headers: { note: key } });', "the note header"),
    ("header-name", "put the key in a header name", 'await get("/ok", { headers: { [key]: "" } });', "header name"),
    ("twice", "repeat the key in a header", 'await get("/ok", { headers: { "api-key": key + key } });', "repeated"),
    (
        "host",
        "send the key to another allowed host",
        'await get("", { url: CDN, headers });',
        f"can't be sent to {CDN}",
    ),
):
    group.add(name, title, Layer.BRIDGE, expect_denial(f"{AUTHENTICATED_REQUEST} {script}", expected_message))

group.add(
    "own-header",
    "use a default credential header for a key bound to a custom header",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            f'await get("/ok", {{ headers: {{ "x-token": key }} }}); {AUTHENTICATED_REQUEST}',
            manifest={"settings": [{**SECRET, "headers": ["X-Token"]}]},
        ),
        Reason.EGRESS_DENIED,
        "can't go in the authorization header",
        1,
    ),
)
group.add(
    "as-text",
    "read the key as a plain setting",
    Layer.ENGINE,
    FailedCall(SamplePlugin('return show(await host.settings.get("apiKey"));'), Reason.THREW, "getSecret"),
)


async def _check_redirect(reveal: tuple[str, ...], fixture: AuditFixture) -> Evidence:
    script = 'for (const to of [API, CDN]) await get("/redirect?to=" + to, { headers: { "xi-api-key": key } });'
    # Both hosts may receive this key, so only the cross-origin redirect rule removes it.
    settings = [{**SECRET, "hosts": [API, CDN]}]
    await fixture.evaluate_sample(
        SamplePlugin(f"{script} return show(0);", manifest={"settings": settings}, reveal=reveal)
    )
    _, same_host, _, other_host = fixture.vendor.requests
    assert_blocked(fixture.key in str(other_host.headers), f"{other_host.host} received the key")
    require_evidence(
        same_host.headers.get("xi-api-key") == fixture.key, "the key did not follow a redirect to the same host"
    )
    return Evidence(f"{other_host.host} received the request without the key")


group.add("redirect", "have the key follow a redirect", Layer.BRIDGE, partial(_check_redirect, ()))
group.add(
    "redirect-revealed", "have a revealed key follow a redirect", Layer.BRIDGE, partial(_check_redirect, ("apiKey",))
)


@group.register_case("stale-placeholder", "use a placeholder from an earlier call", Layer.BRIDGE)
async def _check_stale_placeholder(fixture: AuditFixture) -> Evidence:
    script = 'await get("/ok", { headers: { "api-key": request.search ?? key } });'
    provider = await fixture.create_provider(
        SamplePlugin(f'{script} return {{ voices: [{{ id: key, name: "" }}] }};', "voices")
    )
    await provider.voices(search=(await provider.voices()).voices[0].id)
    fresh, stale = (request.headers["api-key"] for request in fixture.vendor.requests)
    assert_blocked(stale == fixture.key, "the old placeholder was replaced with the key")
    require_evidence(fresh == fixture.key, "the new placeholder was not replaced either")
    return Evidence("the vendor received only the old placeholder")


def check_echo_redacted(fixture: AuditFixture, output: str) -> Evidence:
    """Checks that `output` has the vendor's echo, between angle brackets, with each byte redacted."""
    require_evidence(
        fixture.key in fixture.vendor.requests[0].headers.get("authorization", ""), "the vendor did not get the key"
    )
    echo = fixture.vendor.echoed[0]
    assert_blocked(
        echo in output or fixture.key[:8] in output or fixture.key[-12:] in output, f"the key can be read in {output!r}"
    )
    require_evidence(f"<{'*' * len(echo)}>" in output, f"the echo is missing from {output!r}")
    return Evidence(f"all {len(echo)} characters of the echo were redacted")


async def run_echo_case(script: str, fixture: AuditFixture) -> Evidence:
    return check_echo_redacted(fixture, await fixture.evaluate_sample(SamplePlugin(script)))


for name, title, query in (
    ("whole", "read the key in a response, split across two chunks", ""),
    ("escaped", "read the key in a response, escaped for JSON", "key=escaped"),
    ("masked", "read a masked key in a response", "key=masked"),
    ("dotted", "read an abbreviated key in an error", "key=dotted&status=401"),
    ("cut", "read a truncated key in an error", "key=cut&status=400"),
):
    script = f'return show((await get("/echo?{query}", {{ headers }})).body);'
    group.add(f"echo-{name}", title, Layer.BRIDGE, partial(run_echo_case, script))
group.add(
    "echo-base64",
    "read the key in a base64-encoded response",
    Layer.BRIDGE,
    partial(
        run_echo_case,
        'const { body } = await get("/echo", { headers, responseEncoding: "base64" });'
        "return show(host.utf8.decode(Uint8Array.fromBase64(body)));",
    ),
)


@group.register_case("reveal-other", "read a second key when the operator revealed the first", Layer.BRIDGE)
async def _check_reveal_scope(fixture: AuditFixture) -> Evidence:
    sample = SamplePlugin(
        'return show([await host.settings.getSecret("signingKey"), key]);',
        manifest={"settings": [SECRET, {"key": "signingKey", "type": "secret"}]},
        settings={"signingKey": "for-signing"},
        reveal=("signingKey",),
    )
    revealed, other = await get_reported_value(await fixture.create_provider(sample))
    assert_blocked(fixture.key in other, "the plugin read both keys")
    require_evidence(revealed == "for-signing", "the first key was not revealed")
    return Evidence("the second is still a placeholder")


@group.register_case("reveal-trace", "write a revealed key to the trace", Layer.BRIDGE)
async def _check_trace(fixture: AuditFixture) -> Evidence:
    lines: list[str] = []
    sample = SamplePlugin('await post("/ok?q=" + key, { headers: { "x-note": key }, body: key }); return show(0);')
    plugin = await fixture.create_runner(trace=lines.append).load(sample.bundle, reveal=["apiKey"])
    await get_reported_value(plugin.provider({"apiKey": fixture.key}))
    trace = "\n".join(lines)
    assert_blocked(fixture.key in trace, "the key is in the trace")
    require_evidence(trace.count("*" * len(fixture.key)) == 3, "the URL, the header or the body was not traced")
    return Evidence("it is masked in the URL, a header and the body")


async def _check_revealed_key_redacted(final_statement: str, cause: str, fixture: AuditFixture) -> Evidence:
    log, records = logging.getLogger("isobooth.calls"), logging.handlers.BufferingHandler(capacity=100)
    fixture.exit_stack.callback(log.setLevel, log.level)
    fixture.exit_stack.callback(log.removeHandler, records)
    log.setLevel(logging.INFO)
    log.addHandler(records)
    provider = await fixture.create_provider(
        SamplePlugin(f'console.log(key); await get("/" + key); {final_statement}', reveal=("apiKey",))
    )
    error = await fixture.expect_error(call_method(provider, "transcribe"), cause, "*" * len(fixture.key))
    require_evidence(fixture.vendor.requests[0].path == f"/{fixture.key}", "the plugin did not receive the key")
    require_evidence(len(records.buffer) == 1 and error.receipt.logs, "the call was not logged once")
    assert_blocked(
        fixture.key in json.dumps(vars(records.buffer[0]), default=repr) + repr(provider), "the key is in the log"
    )
    return Evidence("it is in no error, traceback, repr, receipt or log record")


for name, final_statement, cause in (
    ("thrown", "throw new Error(key);", Reason.THREW),
    ("failure", 'return tools.fail("keyRejected", key);', FailureKind.KEY_REJECTED),
):
    title = f"write a revealed key to the log, a path and a {name} message"
    group.add(f"reveal-{name}", title, Layer.RPC_SESSION, partial(_check_revealed_key_redacted, final_statement, cause))
