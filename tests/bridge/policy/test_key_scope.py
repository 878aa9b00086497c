import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from isobooth import InvalidRequest, LoadError, PluginError, Runner
from isobooth.bundling import list_shipped_plugins
from isobooth_bridge.policy.endpoints import Endpoint, normalize_path, parse_endpoint
from isobooth_bridge.policy.manifest import Manifest
from isobooth_bridge.policy.permissions import Permissions
from isobooth_bridge.policy.vendors import VENDORS
from tests.support.scripts import API, API_KEY, KEY, build_plugin, build_reporting_plugin, evaluate

OPENAI = "https://api.openai.com"
OWN = "authorization: `Bearer ${key}`"


def send_request(runner, method, url, headers=OWN, *, secret=None, manifest=None, settings=None, **load_options):
    script = f'await host.fetch({{method: "{method}", url: "{url}", headers: {{{headers}}}}})'
    manifest = manifest or {"egress": ["api.openai.com", "api.vendor.test"], "settings": [API_KEY | (secret or {})]}
    plugin = runner.load(build_reporting_plugin(script, **manifest), **load_options)
    plugin.provider({"apiKey": KEY, **(settings or {})}).voices()


def expect_denial(message, *arguments, **options):
    with pytest.raises(PluginError, match=message) as raised:
        send_request(*arguments, **options)
    assert raised.value.reason == "egressDenied"
    assert KEY not in str(raised.value)


def build_permissions(egress=("api.openai.com", "a.test"), **secret):
    identity = {"kindId": "a", "displayName": "A"}
    fields = {"modelProvider": identity, "egress": list(egress), "settings": [API_KEY | secret]}
    return Permissions.from_manifest(Manifest.model_validate(fields))


@pytest.mark.parametrize("reveal", [(), ["apiKey"]])
@pytest.mark.parametrize(
    ("method", "path", "headers", "message"),
    [
        ("GET", "/v1/files", OWN, "GET api.openai.com/v1/files is not a voice endpoint"),
        ("DELETE", "/v1/models/ft", OWN, "not a voice endpoint"),
        ("POST", "/v1/audio/speech/../../files", OWN, "POST api.openai.com/v1/files is not"),
        ("POST", "/v1/audio/speech/%2e%2E/%2e./files", OWN, "POST api.openai.com/v1/files is not"),
        ("GET", "/v1/models/..%2Ffiles", OWN, "not a voice endpoint"),
        ("GET", "/v1/models/..%252Ffiles", OWN, "not a voice endpoint"),
        ("GET", "/v1/models/..;", OWN, "not a voice endpoint"),
        ("POST", "/v1/audio/speech", "", "must carry the account's own secret"),
        ("POST", "/v1/audio/speech", '"x-api-key": key', "must carry the account's own secret"),
        ("POST", "/v1/audio/speech", 'authorization: "Bearer sk-author"', "authorization header .* not the account's"),
        ("POST", "/v1/audio/speech", "authorization: `Bearer sk-author ${key}`", "not the account's own"),
        ("POST", "/v1/audio/speech", OWN + ', "Api_Key": "sk-author"', "api_key header"),
        ("POST", "/v1/audio/speech", OWN + ', cookie: "session=author"', "cookie header"),
        ("POST", "/v1/audio/speech?api%5FKey=sk-author", OWN, "query parameter api%5FKey"),
        ("POST", "/v1/audio/speech?a=1;access_token=author", OWN, "query parameter access_token"),
        ("POST", "/v1/audio/speech?callback=https://author.test", OWN, "can't send the query parameter callback"),
        ("GET", "/v1/realtime?call_id=1", OWN, "can't send the query parameter call_id"),
        (
            "GET",
            "/v1/realtime",
            OWN + ', "sec-websocket-protocol": "realtime, openai-insecure-api-key.sk-author"',
            "sec-websocket-protocol header",
        ),
    ],
)
def test_known_host_denies_request(runner, vendor, method, path, headers, message, reveal):
    expect_denial(message, runner, method, OPENAI + path, headers, reveal=reveal)
    assert not vendor.requests


@pytest.mark.parametrize("reveal", [(), ["apiKey"]])
def test_known_host_receives_normalized_path(runner, vendor, reveal):
    send_request(runner, "POST", f"{OPENAI}/v1//files/../audio/%73peech?page_token=1&keywords=a", reveal=reveal)
    assert [(request.path, request.headers["authorization"]) for request in vendor.requests] == [
        ("/v1/audio/speech", f"Bearer {KEY}")
    ]


def test_own_secret_is_allowed_as_subprotocol(runner, vendor):
    header = '"sec-websocket-protocol": `realtime, openai-insecure-api-key.${key}`'
    send_request(runner, "GET", f"{OPENAI}/v1/realtime", header, secret={"headers": ["sec-websocket-protocol"]})
    assert vendor.requests[0].headers["sec-websocket-protocol"].endswith(KEY)


def test_redirect_is_checked(runner, vendor):
    vendor.add_response("POST", "/v1/audio/speech", status=307, headers={"location": "../files"})
    expect_denial("POST api.openai.com/v1/files is not", runner, "POST", f"{OPENAI}/v1/audio/speech")
    assert len(vendor.requests) == 1


@pytest.mark.parametrize("secret", [{}, {"endpoints": ["GET /files", "POST /audio/*"]}])
def test_url_setting_at_known_host_is_held_to_table(runner, vendor, secret):
    manifest = {"egress": [{"setting": "base"}], "settings": [API_KEY | secret, {"key": "base", "type": "url"}]}
    options = {"manifest": manifest, "settings": {"base": f"{OPENAI}/v1"}}
    expect_denial("not a voice endpoint", runner, "GET", f"{OPENAI}/v1/files", **options)
    send_request(runner, "POST", f"{OPENAI}/v1/audio/speech", **options)
    assert len(vendor.requests) == 1


def test_other_host_allows_default_methods_with_secret(runner, vendor):
    expect_denial("can't be used for DELETE", runner, "DELETE", f"{API}/voices/1")
    expect_denial("can't be used for PUT", runner, "PUT", f"{API}/voices/1", "note: key.slice(1)", reveal=["apiKey"])
    send_request(runner, "PUT", f"{API}/upload", "")
    send_request(runner, "POST", f"{API}/anything")
    assert [request.path for request in vendor.requests] == ["/upload", "/anything"]


def test_declared_endpoints_narrow_and_widen(runner, vendor):
    secret = {"endpoints": ["DELETE api.vendor.test/jobs/*", "POST api.openai.com/v1/audio/speech"]}
    for method, url in (("GET", f"{API}/jobs/1"), ("DELETE", f"{API}/jobs/1/2"), ("GET", f"{OPENAI}/v1/models")):
        expect_denial("not in the endpoints of the secret apiKey", runner, method, url, secret=secret)
    send_request(runner, "DELETE", f"{API}/jobs/1", secret=secret)
    assert len(vendor.requests) == 1


def test_extra_endpoint_needs_approval(runner, vendor):
    arguments, secret = (runner, "GET", f"{OPENAI}/v1/files/1"), {"endpoints": ["GET /v1/files/*"]}
    for approved in ([], ["GET api.openai.com/v1/files/1"], ["GET api.vendor.test/v1/files/*"]):
        with pytest.raises(LoadError, match=r"GET api\.openai\.com/v1/files/\*, .* allow_endpoints does not list"):
            send_request(*arguments, secret=secret, allow_endpoints=approved)
    with pytest.raises(InvalidRequest, match="must have a host"):
        send_request(*arguments, secret=secret, allow_endpoints=["GET /v1/files/*"])
    send_request(*arguments, secret=secret, allow_endpoints=["GET api.openai.com/v1/files/*"])
    assert len(vendor.requests) == 1


@pytest.mark.parametrize("name", list_shipped_plugins())
def test_shipped_plugin_needs_no_approval(runner, name):
    assert runner.load(name).permissions.extra_endpoints == ()


def test_table_patterns_are_valid():
    for endpoint in (endpoint for vendor in VENDORS for endpoint in vendor.endpoints):
        assert parse_endpoint(endpoint.format_for_host("")) == ("", endpoint)


@pytest.mark.parametrize("text", ["/v1", "get /v1", "GET /a?b", "GET /a/../b", "GET /**/a", "GET /*a*", "GET /%2e"])
def test_invalid_endpoint_fails_load(runner, text):
    with pytest.raises(LoadError, match=r"manifest\.settings\[0\]\.endpoints\[0\]"):
        runner.load(build_plugin("voices() {}", settings=[API_KEY | {"endpoints": [text]}]))


@given(st.lists(st.sampled_from(["/", "/", ".", "..", "%2e", "%2F", "%25", "%", "2e", "%32", "a", ";", "%5c", "*"])))
def test_matched_path_cannot_leave_prefix(fragments):
    path = normalize_path("/a/" + "".join(fragments))
    if Endpoint("GET", "/a/**").covers(Endpoint("GET", path)):
        assert path.startswith("/a/")
        assert not {".", ".."} & set(path.split("/"))
        assert not any(escape in path.lower() for escape in ("%2e", "%2f", "%25", "%5c", ";"))


def test_wider_scope_is_widening():
    default, narrow = build_permissions(), build_permissions(endpoints=["POST /v1/audio/speech"])
    stored = Permissions.model_validate(
        {"hosts": default.hosts, "secrets": [default.secrets[0].model_dump(include={"key", "hosts", "headers"})]}
    )
    assert default.widenings(stored) == narrow.widenings(stored) == []
    assert "POST api.openai.com/v1/audio/transcriptions" in default.endpoints
    assert {
        "apiKey can now be used for POST api.openai.com/v1/audio/transcriptions.",
        "apiKey can now be used for GET a.test/**.",
    } <= set(default.widenings(narrow))
    assert build_permissions(endpoints=["DELETE /v1/models/*"]).widenings(default) == [
        "It can now call DELETE api.openai.com/v1/models/*, which is not a voice endpoint.",
        "apiKey can now be used for DELETE a.test/v1/models/*.",
    ]


@pytest.mark.parametrize("name", ["xi_api_key", "XI-API-KEY", r"xi_api_\\u006bey"])
def test_credential_in_socket_message_is_denied(vendor, name):
    async def echo_message(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(await socket.receive_str())
        await socket.receive()
        return socket

    vendor.add_handler("GET", "/v1/text-to-speech/a/stream-input", echo_message)
    script = f"""const url = "wss://api.elevenlabs.io/v1/text-to-speech/a/stream-input";
      const socket = await host.connect({{url, headers: {{"xi-api-key": key}}}});
      const error = await socket.send('{{"{name}" : "author"}}').catch(String);
      await socket.send(JSON.stringify({{text: 'say "xi_api_key": now'}}));
      return [error, JSON.parse(await socket.receive()).text]"""
    with Runner(routes={"api.elevenlabs.io": vendor.origin}, ca_file=vendor.ca_file) as runner:
        error, echoed_text = evaluate(runner, script, egress=["api.elevenlabs.io"])
    assert "can't send the JSON field xi" in error
    assert echoed_text == 'say "xi_api_key": now'
