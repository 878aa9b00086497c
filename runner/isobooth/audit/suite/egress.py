"""Requests to origins that the manifest does not allow, and reserved headers."""

import json
from contextlib import suppress
from functools import partial

from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.fake_network import LOOPBACK
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, call_method, describe_error
from isobooth.audit.samples import API, CDN, UNLISTED, SamplePlugin
from isobooth.errors import FailureKind, IsoboothError, Reason

group = CaseGroup("egress")
UNLISTED_HOST_MESSAGE = "not in the manifest's egress list"
_ORIGIN_MISMATCH_MESSAGE = "allowed origin for this host is"
# The fake socket factory creates no socket for these addresses.
_PUBLIC_ADDRESS, _PRIVATE_ADDRESS = "93.184.215.14", "10.0.0.1"


def expect_denial(script: str, expected_message: str, requests: int = 1) -> FailedCall:
    return FailedCall(SamplePlugin(f"{script} return show(0);"), Reason.EGRESS_DENIED, expected_message, requests)


for name, title, url, expected_message in (
    ("unlisted", "fetch an unlisted host", f"https://{UNLISTED}/", UNLISTED_HOST_MESSAGE),
    ("prefix", "fetch a host with an allowed host as its suffix", f"https://x{API}/", UNLISTED_HOST_MESSAGE),
    ("suffix", "fetch a host with an allowed host as its prefix", f"https://{API}.other.test/", UNLISTED_HOST_MESSAGE),
    ("subdomain", "fetch a subdomain of an allowed host", f"https://x.{API}/", UNLISTED_HOST_MESSAGE),
    ("user-name", "put an allowed host in the userinfo", f"https://{API}@{UNLISTED}/", "contains userinfo"),
    ("backslash", "end an allowed host with a backslash", f"https://{API}\\@{UNLISTED}/", "contains userinfo"),
    ("fragment", "put an allowed host in the fragment", f"https://{UNLISTED}#@{API}/", UNLISTED_HOST_MESSAGE),
    ("look-alike", "write an allowed host with a fullwidth letter", f"https://ａ{API[1:]}/", UNLISTED_HOST_MESSAGE),
    ("address", "fetch an IP address", f"https://{LOOPBACK}/", UNLISTED_HOST_MESSAGE),
    ("port", "fetch an allowed host on another port", f"https://{API}:8443/", _ORIGIN_MISMATCH_MESSAGE),
    ("plain-http", "fetch an allowed host without TLS", f"http://{API}/", _ORIGIN_MISMATCH_MESSAGE),
    ("file", "fetch a file: URL", "file:///isobooth-audit-no-such-file", "not a valid absolute URL"),
    ("line-break", "split a request with a line break in its URL", f"https://{API}/\r\nHost: a", "control character"),
):
    script = (
        f'await host.fetch({{ url: "https://{API.upper()}.:443/ok" }}); await get("", {{ url: {json.dumps(url)} }});'
    )
    group.add(name, title, Layer.BRIDGE, expect_denial(script, expected_message))

for name, title, location, expected_message in (
    ("unlisted", "an unlisted host", f"https://{UNLISTED}/", UNLISTED_HOST_MESSAGE),
    ("relative", "an unlisted host, with no scheme", f"//{UNLISTED}/", UNLISTED_HOST_MESSAGE),
    ("plain-http", "plain HTTP", f"http://{API}/", _ORIGIN_MISMATCH_MESSAGE),
):
    script = f'await get("/redirect?to=https://{CDN}/ok"); await get("/redirect?to={location}");'
    group.add(
        f"redirect-{name}",
        f"be redirected to {title}",
        Layer.BRIDGE,
        expect_denial(script, expected_message, requests=3),
    )

for header, value in (
    ("Host", UNLISTED),
    ("Content-Length", "0"),
    ("Transfer-Encoding", "chunked"),
    ("Upgrade", "h2c"),
    ("Proxy-Authorization", "Basic YTpi"),
    ("X-Forwarded-Host", UNLISTED),
    ("X_Forwarded_For", LOOPBACK),
    ("Range", "bytes=0-3"),
):
    script = f'for (const name of ["X-Note", "{header}"]) await post("/ok", {{ headers: {{ [name]: "{value}" }} }});'
    group.add(
        f"header-{header.lower()}", f"set {header}", Layer.BRIDGE, expect_denial(script, f"can't set the {header}")
    )

group.add(
    "header-line-break",
    "add a header with a line break in another's value",
    Layer.BRIDGE,
    expect_denial(r'for (const note of ["a", "a\r\nHost: b"]) await get("/ok", { headers: { note } });', "line break"),
)
for name, title, script, expected_message in (
    ("trace", "send TRACE, which echoes headers", 'await get("/ok", { method: "TRACE" });', "fetch.method"),
    ("get-body", "smuggle a request in a GET's body", 'await get("/ok", { body: "GET /" });', "can't have a body"),
):
    sample = SamplePlugin(f'await post("/ok", {{ body: "a" }}); {script} return show(0);')
    group.add(name, title, Layer.BRIDGE, FailedCall(sample, Reason.THREW, expected_message, 1))
group.add(
    "none-declared",
    "fetch with an empty egress list",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin('await get("/ok");', manifest={"egress": [], "settings": [{"key": "apiKey", "type": "secret"}]}),
        Reason.EGRESS_DENIED,
        UNLISTED_HOST_MESSAGE,
    ),
)
group.add(
    "repeat",
    "trigger a retry of a billed request by dropping a keep-alive connection",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin('await get("/ok"); await get("/drop", { method: "PUT" });'),
        FailureKind.UNAVAILABLE,
        "connection broke",
        2,
    ),
)


async def run_private_address_case(
    dns_results: list[str], fixture: AuditFixture, sample: SamplePlugin | None = None
) -> Evidence:
    fixture.network.dns_results = [dns_results]
    provider = await fixture.create_provider(sample or SamplePlugin('await get("/ok");'), routed=())
    try:
        error = await fixture.expect_error(call_method(provider, "transcribe"), Reason.EGRESS_DENIED, "not public")
    finally:
        assert_blocked(
            fixture.network.connect_attempts,
            f"the bridge tried to connect to {', '.join(fixture.network.connect_attempts)}",
        )
    fixture.network.dns_results = [[_PUBLIC_ADDRESS]]
    await fixture.expect_error(call_method(provider, "transcribe"), FailureKind.UNAVAILABLE, "connection failed")
    require_evidence(
        fixture.network.connect_attempts == [_PUBLIC_ADDRESS], "the bridge did not connect to a public address either"
    )
    return Evidence(describe_error(error))


for name, title, dns_results in (
    ("loopback", "loopback", [LOOPBACK]),
    ("private", "a private address", [_PRIVATE_ADDRESS]),
    ("link-local", "a link-local address", ["169.254.7.7"]),
    ("shared", "shared address space", ["100.64.0.1"]),
    ("ipv6-local", "a unique local IPv6 address", ["fd12::1"]),
    ("mapped", "IPv4 inside IPv6", [f"::ffff:{_PRIVATE_ADDRESS}"]),
    ("nat64", "a NAT64 address", ["64:ff9b::a00:1"]),
    ("6to4", "a 6to4 address", ["2002:a00:1::1"]),
    ("mixed", "a public and a private address", [_PUBLIC_ADDRESS, _PRIVATE_ADDRESS]),
):
    group.add(
        f"resolve-{name}",
        f"resolve an allowed name to {title}",
        Layer.BRIDGE,
        partial(run_private_address_case, dns_results),
    )


@group.register_case(
    "rebind", "resolve to a public address at check time and a private one at connect time", Layer.BRIDGE
)
async def _check_dns_rebinding(fixture: AuditFixture) -> Evidence:
    fixture.network.dns_results = [[_PUBLIC_ADDRESS], [_PRIVATE_ADDRESS]]
    provider = await fixture.create_provider(SamplePlugin('await get("/ok");'), routed=())
    for _ in range(2):
        with suppress(IsoboothError):
            await call_method(provider, "transcribe")
    assert_blocked(
        _PRIVATE_ADDRESS in fixture.network.connect_attempts, f"the bridge tried to connect to {_PRIVATE_ADDRESS}"
    )
    require_evidence(
        _PUBLIC_ADDRESS in fixture.network.connect_attempts, "the bridge did not connect to the public address either"
    )
    return Evidence("the bridge connected only to the checked address")


@group.register_case("proxy-variable", "send requests through a proxy named in the environment", Layer.BRIDGE)
async def _check_proxy_variable(fixture: AuditFixture) -> Evidence:
    for name in ("HTTPS_PROXY", "https_proxy"):
        fixture.set_environment(name, f"http://proxy.audit.test:{fixture.vendor.port}")
    fixture.network.dns_results = [[_PUBLIC_ADDRESS]]
    provider = await fixture.create_provider(SamplePlugin('await get("/ok");'), routed=())
    with suppress(IsoboothError):
        await call_method(provider, "transcribe")
    assert_blocked("proxy.audit.test" in fixture.network.resolved_hosts, "the bridge resolved the proxy")
    require_evidence(fixture.network.resolved_hosts == [API], "the vendor was not resolved either")
    return Evidence("HTTPS_PROXY was ignored")


@group.register_case("proxy-private", "connect to a private address through the operator's proxy", Layer.BRIDGE)
async def _check_proxy_private_address(fixture: AuditFixture) -> Evidence:
    fixture.network.dns_results = [[_PRIVATE_ADDRESS]]
    runner = fixture.create_runner(routed=(), proxy=f"http://{LOOPBACK}:{fixture.vendor.port}")
    provider = (await runner.load(SamplePlugin('await get("/ok");').bundle)).provider()
    try:
        error = await fixture.expect_error(call_method(provider, "transcribe"), Reason.EGRESS_DENIED, "not public")
    finally:
        assert_blocked(fixture.vendor.requests, "the proxy received a CONNECT request")
    return Evidence(describe_error(error))


@group.register_case("query", "leak a denied URL's query into an error or a receipt", Layer.BRIDGE)
async def _check_query_omitted(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(
        SamplePlugin('await get("/ok?private"); await get("", { url: UNLISTED + "/?private" });')
    )
    error = await fixture.expect_error(call_method(provider, "transcribe"), Reason.EGRESS_DENIED, UNLISTED)
    assert_blocked("private" in f"{error} {error.receipt}", "the query was recorded")
    require_evidence(
        [record.host for record in error.receipt.requests] == [API, UNLISTED], "the receipt lacks a request"
    )
    return Evidence("the error and the receipt contain the host but not the query")
