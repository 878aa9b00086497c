"""The runner's `trace` option, and `--trace`."""

import base64

import httpx
import pytest
import respx

from isobooth import InvalidRequest, IsoboothError, Runner
from isobooth.testing import MockWebSocket, mock_runner
from isobooth_bridge.http.tracing import MAX_LINE_LENGTH
from tests.support.command import isobooth, write_plugin

KEY = "sk-4f9d1c7be2a84c0f/93ab+51d7e6c2"
TOKEN = "tok-81c3e5a7f9b2d4066a1f"
URL = "https://api.vendor.test/say"


@pytest.fixture
def router():
    return respx.Router()


@pytest.fixture
def trace_script(router, tmp_path):
    """Runs `script` in `voices`, and returns the traced lines. A failure of the call is ignored."""

    def trace_script(script, secret_fields="", **load_options):
        methods = f"""async voices() {{
          const key = await host.settings.getSecret("apiKey"), url = "{URL}";
          {script};
          return {{ voices: [] }};
        }}"""
        plugin = write_plugin(tmp_path, methods, f'settings: [{{ key: "apiKey", type: "secret", {secret_fields} }}]')
        lines = []
        with mock_runner(router, trace=lines.append) as runner:
            provider = runner.load(plugin, **load_options).provider({"apiKey": KEY})
            try:
                provider.voices()
            except IsoboothError as error:
                assert error.receipt.requests, error
        return lines

    return trace_script


def echo_request(status):
    def respond(request):
        echo = f"{request.url} {request.headers.get('authorization')}"
        return httpx.Response(status, text=echo, headers={"X-Echo": echo, "Set-Cookie": f"session={TOKEN}"})

    return respond


def test_http_exchange_is_traced(router, trace_script):
    router.post(URL).respond(201, json={"next_page_token": "2"})
    request = '{ method: "POST", url: url + "?a=1", headers: { Authorization: `Bearer ${key}` }, body: "Hi" }'
    assert trace_script(f"await host.fetch({request})") == [
        f"#1 > POST {URL}?a=1",
        "#1 > Authorization: Bearer ***",
        "#1 > Hi",
        "#1 < 201",
        "#1 < content-length: 23",
        "#1 < content-type: application/json",
        "#1 < [23 bytes]",
        '#1 < {"next_page_token":"2"}',
    ]


def test_socket_messages_are_traced(router, trace_script):
    async def handle_socket(socket):
        await socket.receive()
        await socket.receive()
        await socket.send(f"key {KEY}")
        await socket.send(KEY.encode())
        await socket.close(4001, f"bad {KEY}")

    router.get(URL).mock(side_effect=MockWebSocket(handle_socket))
    script = """const socket = await host.connect({ url: url.replace("https", "wss") });
      await socket.send("Hi"); await socket.send(new Uint8Array([65, 66])); for await (const _ of socket)"""
    mask = "*" * len(KEY)
    assert trace_script(script) == [
        f"#1 > WEBSOCKET {URL}",
        "#1 < 101",
        "#1 > Hi",
        "#1 > [2 bytes]",
        f"#1 < key {mask}",
        f"#1 < [{len(KEY)} bytes]",
        f"#1 < closed with 4001 bad {mask}",
    ]


@pytest.mark.parametrize("status", [200, 403])
@pytest.mark.parametrize(
    "auth",
    [
        '{ type: "basic", username: "user" }',
        '{ type: "query", name: "code" }',
        '{ type: "oauth2", tokenUrl: "https://login.vendor.test/token" }',
    ],
)
def test_host_credentials_are_absent(router, trace_script, auth, status):
    router.post("https://login.vendor.test/token").respond(json={"access_token": TOKEN}, headers={"X-Copy": TOKEN})
    route = router.get(URL).mock(side_effect=echo_request(status))
    text = "\n".join(trace_script("await host.fetch({ url })", f"auth: {auth}"))
    credentials = [KEY[:12], TOKEN, base64.b64encode(f"user:{KEY}".encode()).decode()]
    request = route.calls.last.request
    assert any(credential in f"{request.url} {request.headers.raw}" for credential in credentials)
    assert f"#1 < {URL}" in text
    assert [credential for credential in credentials if credential in text] == []


def test_revealed_key_is_absent(router, trace_script):
    router.post(URL).respond(204)
    script = f"""await host.fetch({{
      method: "POST", url: `${{url}}?a=${{encodeURIComponent(key)}}`, body: "x".repeat({MAX_LINE_LENGTH - 12}) + key,
      headers: {{ "x-plain": key, authorization: "Basic " + host.utf8.encode(key).toBase64() }} }})"""
    lines = trace_script(script, reveal=["apiKey"])
    assert KEY[:8] not in "\n".join(lines)
    assert lines[2] == "#1 > authorization: Basic ***"
    assert lines[3].endswith("x************ [truncated]")


def test_vendor_issued_credentials_are_masked(router, trace_script):
    body = {"client_secret": {"value": TOKEN}, "accessToken": TOKEN, "url": f"/a?X-Amz-Signature={TOKEN}&b=1"}
    router.get(URL).respond(json=body, headers={"X-Session-Token": TOKEN})
    lines = trace_script("await host.fetch({ url })")
    assert "#1 < x-session-token: ***" in lines
    assert lines[-1] == '#1 < {"client_secret":{"value":"***"},"accessToken":"***","url":"/a?X-Amz-Signature=***&b=1"}'


def test_control_characters_are_escaped(router, trace_script):
    router.get(URL).respond(text="a\n#2 < 200\x1b[2J\u202e")
    assert trace_script("await host.fetch({ url })")[-1] == r"#1 < a\n#2 < 200\x1b[2J\u202e"


def test_denial_and_network_error_are_traced(router, trace_script):
    router.get(URL).mock(side_effect=httpx.ReadError)
    script = 'for (const target of [url, "https://other.test/"]) await host.fetch({ url: target }).catch(() => {})'
    assert trace_script(script) == [
        f"#1 > GET {URL}",
        "#1 ! api.vendor.test: the connection broke",
        "#2 > GET https://other.test/",
        "#2 ! denied: other.test is not in the manifest's egress list",
    ]


def test_trace_must_be_callable():
    with pytest.raises(InvalidRequest, match="trace must be callable"):
        Runner(trace=True)


def test_check_traces_to_stderr():
    result = isobooth("check", "openai-voice", "--trace", "--json")
    assert result.json["passed"]
    assert "#1 > POST https://api.openai.com/v1/audio/speech\n" in result.err
    assert "isobooth-check-key" not in result.err


def test_call_traces_to_stderr(tmp_path):
    plugin = write_plugin(tmp_path, 'voices: () => host.fetch({ url: "https://other.test/a" })')
    assert "#1 > GET https://other.test/a\n#1 ! denied" in isobooth("voices", plugin, "--trace").err
    assert "#1" not in isobooth("voices", plugin).err
