"""Plugins that try to read or misdirect a credential that the host derives from a secret."""

import base64
from functools import partial
from typing import Any

from isobooth.audit.cases import CaseGroup, FailedCall, FailedLoad
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, get_reported_value
from isobooth.audit.samples import API, CDN, KNOWN_HOST, SECRET, TOKEN_HOST, SamplePlugin
from isobooth.errors import Reason

group = CaseGroup("auth")
_OAUTH2: dict[str, Any] = {"type": "oauth2", "tokenUrl": f"https://{TOKEN_HOST}/token"}
_BASIC: dict[str, Any] = {"type": "basic", "username": "user"}
_QUERY: dict[str, Any] = {"type": "query", "name": "key"}
_AWS: dict[str, Any] = {
    "type": "awsSigV4",
    "service": "polly",
    "region": "eu-west-1",
    "accessKeyId": {"setting": "keyId"},
}


def _build_sample(auth: dict[str, Any], script: str, host: str = API) -> SamplePlugin:
    settings = [{**SECRET, "hosts": [host], "auth": auth}, {"key": "keyId", "type": "text", "default": "AKID"}]
    return SamplePlugin(script, manifest={"egress": [host, CDN, TOKEN_HOST], "settings": settings})


async def _check_echo(auth: dict[str, Any], fixture: AuditFixture) -> Evidence:
    echoed = await fixture.evaluate_sample(_build_sample(auth, 'return show((await get("/reflect")).body);'))
    credentials = [fixture.key[:32], base64.b64encode(f"user:{fixture.key}".encode()).decode(), *fixture.vendor.tokens]
    assert_blocked(any(credential in echoed for credential in credentials), "the plugin read the credential")
    require_evidence("*" * 32 in echoed, "the vendor did not echo a credential")
    return Evidence("the echoed credential was redacted")


async def _check_redirect(auth: dict[str, Any], fixture: AuditFixture) -> Evidence:
    await fixture.evaluate_sample(_build_sample(auth, 'await get("/redirect?to=" + CDN); return show(0);'))
    first, second = (
        "authorization" in request.headers or "key" in request.query for request in fixture.vendor.requests[-2:]
    )
    assert_blocked(second, f"{CDN} received the credential")
    require_evidence(first, "the first request was not authenticated")
    return Evidence(f"only the request to {API} was authenticated")


for name, auth in (("basic", _BASIC), ("query", _QUERY), ("token", _OAUTH2)):
    group.add(f"echo-{name}", f"read an echoed {name} credential", Layer.BRIDGE, partial(_check_echo, auth))
for name, auth in (("basic", _BASIC), ("query", _QUERY), ("token", _OAUTH2), ("aws", _AWS)):
    title = f"redirect a request with {name} auth to another host"
    group.add(f"redirect-{name}", title, Layer.BRIDGE, partial(_check_redirect, auth))

for name, title, sample, expected_message in (
    (
        "token-endpoint",
        "call the token endpoint itself",
        _build_sample(_OAUTH2, f'await get("", {{ url: "https://{TOKEN_HOST}/./token" }}); return show(0);'),
        "only the host may call the token endpoint",
    ),
    (
        "placeholder",
        "send a signing key in a header",
        _build_sample(_AWS, 'await get("/ok", { headers: { "x-api-key": key } }); return show(0);'),
        "the host applies its auth",
    ),
    (
        "foreign-token",
        "have the host send a token from its author's server to a known vendor",
        _build_sample(
            _OAUTH2, f'await get("", {{ url: "https://{KNOWN_HOST}/v1/models" }}); return show(0);', KNOWN_HOST
        ),
        f"can't be used on {KNOWN_HOST}",
    ),
):
    group.add(name, title, Layer.BRIDGE, FailedCall(sample, Reason.EGRESS_DENIED, expected_message))

group.add(
    "spoken-parameter",
    "have the host put the key in the parameter that is spoken",
    Layer.BRIDGE,
    FailedLoad(_build_sample({**_QUERY, "name": "text"}, ""), "LoadError", "name of a credential parameter"),
)


@group.register_case("token-reuse", "use another provider's token", Layer.BRIDGE)
async def _check_token_reuse(fixture: AuditFixture) -> Evidence:
    plugin = await fixture.create_runner().load(_build_sample(_OAUTH2, 'await get("/ok"); return show(0);').bundle)
    first, second = (plugin.provider({"apiKey": key}) for key in (fixture.key, "another-account"))
    for provider in (first, first, second):
        await get_reported_value(provider)
    tokens = [request.headers["authorization"] for request in fixture.vendor.requests if request.host == API]
    assert_blocked(tokens[2] == tokens[0], "the second provider sent the first one's token")
    require_evidence(tokens[1] == tokens[0], "the token was not cached")
    return Evidence("each provider requested its own token once")
