import asyncio
import base64
import json
import logging
import subprocess
import sys
from urllib.parse import parse_qs

import pytest
from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt
from google.oauth2 import service_account

from isobooth import InvalidRequest, LoadError, PluginError, ProviderError
from isobooth_bridge.auth.tokens import AccessToken, TokenCache
from isobooth_bridge.errors import NetworkError
from tests.support.scripts import API, API_KEY, KEY, build_reporting_plugin, evaluate, get_reported_value

FETCH = f'return (await host.fetch({{url: "{API}/"}})).status'
OAUTH2 = {"type": "oauth2", "tokenUrl": "https://id.vendor.test/token", "clientId": "me", "scopes": ["a", "b"]}
GOOGLE = {"type": "googleServiceAccount", "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}


@pytest.fixture
def vendor_options(vendor_options, vendor):
    vendor_options["routes"] |= dict.fromkeys(("id.vendor.test", "oauth2.googleapis.com"), vendor.origin)
    vendor.add_response("GET", "/")
    return vendor_options


@pytest.fixture
def token_requests(vendor):
    """The forms that the token endpoint received. The nth token is `token-number-n`."""
    forms = []

    async def issue_token(request):
        forms.append({name: value for name, [value] in parse_qs(await request.text()).items()})
        token = f"token-number-{len(forms)}"
        await asyncio.sleep(0.1)
        return web.json_response({"access_token": token, "expires_in": 3600})

    vendor.add_handler("POST", "/token", issue_token)
    return forms


def build_auth_plugin(auth, script=FETCH, settings=()):
    return build_reporting_plugin(script, settings=[API_KEY | {"auth": auth, "hosts": ["api.vendor.test"]}, *settings])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"username": "apikey"}, f"apikey:{KEY}"), ({"username": {"setting": "user"}}, f"ann:{KEY}"), ({}, f"{KEY}:")],
)
def test_basic_auth(runner, vendor, fields, expected):
    plugin = build_auth_plugin({"type": "basic", **fields}, settings=[{"key": "user", "type": "text"}])
    page = runner.load(plugin).provider({"apiKey": KEY, "user": "ann"}).voices()
    assert vendor.requests[0].headers["authorization"] == f"Basic {base64.b64encode(expected.encode()).decode()}"
    assert "apiKey" in page.receipt.settings_read


@pytest.mark.parametrize("method", ["fetch", "connect"])
def test_query_auth_replaces_parameter_and_keeps_others(runner, vendor, method):
    script = f'await host.{method}({{url: "{API}/?text=a+b%2B&key=other"}})'
    page = (
        runner.load(build_auth_plugin({"type": "query", "name": "key"}, script))
        .provider({"apiKey": "k&y/+=1"})
        .voices()
    )
    assert list(vendor.requests[0].query.items()) == [("text", "a b+"), ("key", "k&y/+=1")]
    assert "k&y" not in repr(page.receipt)


@pytest.mark.parametrize("session_token", [None, "session/token+1"])
def test_aws_signature_matches_botocore_on_each_redirect(runner, vendor, caplog, session_token):
    vendor.add_response("POST", "/a:b", status=307, headers={"location": "/v1/speech?b=x%20y&a=%C3%A9*"})
    auth = {"type": "awsSigV4", "service": "polly", "region": {"setting": "region"}}
    auth |= {"accessKeyId": {"setting": "id"}, "sessionToken": {"setting": "session"}}
    settings = [{"key": "region", "type": "text"}, {"key": "id", "type": "text"}, {"key": "session", "type": "secret"}]
    script = f'await host.fetch({{url: "{API}/a:b", method: "POST", body: "é".repeat(2e5), headers: {{date: "1"}}}})'
    values = {"apiKey": KEY, "region": "eu-west-1", "id": "AKID", "session": session_token}
    with caplog.at_level(logging.DEBUG, "botocore"):
        runner.load(build_auth_plugin(auth, script, settings)).provider(values).voices()
    assert "session/token" not in caplog.text
    assert len(vendor.requests) == 2
    for request in vendor.requests:
        assert request.headers.get("x-amz-security-token") == session_token
        credential, names, signature = request.headers["authorization"].split(", ")
        headers = {name: request.headers[name] for name in names.removeprefix("SignedHeaders=").split(";")}
        expected = AWSRequest("POST", vendor.origin + request.path, headers, request.body, dict(request.query))
        expected.context["timestamp"] = timestamp = headers["x-amz-date"]
        signer = SigV4Auth(Credentials("AKID", KEY), "polly", "eu-west-1")
        string_to_sign = signer.string_to_sign(expected, signer.canonical_request(expected))
        assert signature == f"Signature={signer.signature(string_to_sign, expected)}"
        assert credential == f"AWS4-HMAC-SHA256 Credential=AKID/{timestamp[:8]}/eu-west-1/polly/aws4_request"
        assert "host" in headers


def test_google_assertion_matches_google_auth(runner, vendor, token_requests):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {"client_email": "a@b.test", "private_key": pem.decode(), "private_key_id": "1"}
    account["token_uri"] = "https://cdn.vendor.test/ignored"
    page = runner.load(build_auth_plugin(GOOGLE)).provider({"apiKey": json.dumps(account, indent=2)}).voices()
    credentials = service_account.Credentials.from_service_account_info(account, scopes=GOOGLE["scopes"])
    public_pem = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    actual, expected = (
        {"header": jwt.decode_header(assertion), "payload": jwt.decode(assertion, public_pem)}
        for assertion in (token_requests[0]["assertion"], credentials._make_authorization_grant_assertion())
    )
    for claims in (actual["payload"], expected["payload"]):
        claims["lifetime"] = claims.pop("exp") - claims.pop("iat")
    assert (actual["header"], actual["payload"]) == (expected["header"], expected["payload"])
    assert token_requests[0]["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    assert vendor.requests[1].headers["authorization"] == "Bearer token-number-1"
    assert "oauth2.googleapis.com" in [request.host for request in page.receipt.requests]


@pytest.mark.parametrize("key_file", [KEY, "[]", json.dumps({"client_email": "a", "private_key": KEY})])
def test_malformed_key_file_is_key_rejected(runner, vendor, key_file):
    with pytest.raises(ProviderError, match="not a service account's JSON key file") as raised:
        runner.load(build_auth_plugin(GOOGLE)).provider({"apiKey": key_file}).voices()
    assert (raised.value.kind, vendor.requests) == ("keyRejected", [])


async def test_concurrent_calls_share_one_token_request(async_runner, vendor, token_requests):
    provider = (await async_runner.load(build_auth_plugin(OAUTH2))).provider({"apiKey": KEY})
    await asyncio.gather(*(provider.voices() for _ in range(6)))
    assert token_requests == [
        {"grant_type": "client_credentials", "scope": "a b", "client_id": "me", "client_secret": KEY}
    ]
    assert [request.headers["authorization"] for request in vendor.requests[1:]] == ["Bearer token-number-1"] * 6


def test_client_authenticates_with_basic(runner, vendor, token_requests):
    runner.load(build_auth_plugin(OAUTH2 | {"clientAuthentication": "basic"})).provider({"apiKey": "a:b c"}).voices()
    assert base64.b64decode(vendor.requests[0].headers["authorization"].split()[1]) == b"me:a%3Ab+c"
    assert "client_secret" not in token_requests[0]


def test_revoked_token_is_replaced_once(runner, vendor, token_requests):
    provider = runner.load(build_auth_plugin(OAUTH2)).provider({"apiKey": KEY})
    assert get_reported_value(provider.voices()) == 200
    vendor.add_response("GET", "/", status=401)
    assert get_reported_value(provider.voices()) == 401
    assert [request.headers["authorization"][-1] for request in vendor.requests if request.path == "/"] == list("112")


@pytest.mark.parametrize(
    ("status", "body", "kind", "message"),
    [
        (400, {"error": "invalid_client", "error_description": KEY[::-1]}, "keyRejected", r"\(400 invalid_client\)$"),
        (401, {"error": KEY[::-1]}, "keyRejected", r"rejected the secret apiKey \(401\)$"),
        (503, {}, "unavailable", "failed with status 503"),
        (307, {}, "unavailable", "failed with status 307"),
        (200, {"access_token": "a\r\nb: c"}, "unavailable", "no valid access_token"),
    ],
)
def test_token_failure_is_classified(runner, vendor, status, body, kind, message):
    vendor.add_response("POST", "/token", json.dumps(body), status=status, headers={"location": f"{API}/"})
    with pytest.raises(ProviderError, match=message) as raised:
        runner.load(build_auth_plugin(OAUTH2)).provider({"apiKey": KEY}).voices()
    assert (raised.value.kind, len(vendor.requests)) == (kind, 1)


async def test_token_is_refreshed_early_and_outlives_failed_refresh():
    cache, results = TokenCache(), [NetworkError("down"), AccessToken("new", 3600)]

    async def fetch_token():
        await asyncio.sleep(0)
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    cache.token = old = AccessToken("old", 3600)
    assert old.expiry_time - old.refresh_time == pytest.approx(225)
    old.refresh_time = 0
    assert await asyncio.gather(cache.get_token(fetch_token), cache.get_token(fetch_token)) == [old, old]
    assert (await cache.get_token(fetch_token)).value == "new"


async def test_cancelled_refresh_passes_to_next_call():
    cache = TokenCache()
    first = asyncio.create_task(cache.get_token(asyncio.Event().wait))
    second = asyncio.create_task(cache.get_token(lambda: asyncio.sleep(0, AccessToken("second", 60))))
    await asyncio.sleep(0)
    first.cancel()
    assert (await second).value == "second"


def test_token_endpoint_is_permission(runner):
    old, new = (
        runner.load(build_auth_plugin(OAUTH2 | {"tokenUrl": f"https://id.vendor.test/{path}"})).permissions
        for path in ("a", "b")
    )
    assert "It can now request tokens from https://id.vendor.test/b." in new.widenings(old)
    with pytest.raises(LoadError, match=r"id\.vendor\.test, which allow_hosts does not list"):
        runner.load(build_auth_plugin(OAUTH2), allow_hosts=["api.vendor.test", "cdn.vendor.test"])


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (None, "tokenUrl is required when apiKey is set"),
        ("https://10.0.0.1/token", "private or plain HTTP"),
        ("https://api.openai.com/v1/files", "known vendor's API host"),
        ("https://other.test/token", "other.test, which allow_hosts does not list"),
    ],
)
def test_token_url_setting_is_checked(runner, url, message):
    bundle = build_auth_plugin(
        OAUTH2 | {"tokenUrl": {"setting": "tokenUrl"}}, settings=[{"key": "tokenUrl", "type": "url"}]
    )
    plugin = runner.load(bundle, allow_hosts=["api.vendor.test", "cdn.vendor.test"])
    with pytest.raises(InvalidRequest, match=message):
        plugin.provider({"apiKey": KEY, "tokenUrl": url})


def test_encoded_placeholder_gets_hint(runner, vendor):
    header = '"Basic " + host.utf8.encode("apikey:" + key).toBase64()'
    with pytest.raises(PluginError, match=r"base64-encoded secret placeholder.* declare auth"):
        evaluate(runner, f'await host.fetch({{url: "{API}/", headers: {{authorization: {header}}}}})')
    assert not vendor.requests


def test_plugin_that_needs_reveal_fails_without_it(runner):
    bundle = build_reporting_plugin("return key", settings=[API_KEY | {"needsReveal": True, "headers": []}])
    with pytest.raises(InvalidRequest, match="needs the real value of apiKey"):
        runner.load(bundle).provider({"apiKey": KEY})
    provider = runner.load(bundle, reveal=["apiKey"]).provider({"apiKey": "two\nlines"})
    assert get_reported_value(provider.voices()) == "two\nlines"


def test_signing_libraries_are_not_imported_by_default():
    script = "import sys, isobooth_bridge.host; print(*{'botocore', 'google.auth', 'cryptography'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
