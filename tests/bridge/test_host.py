import asyncio
import email
import email.policy

import pytest
from aiohttp import web

from isobooth import Limits, PluginError, ProviderError, Runner
from isobooth_bridge.arguments import StreamArguments
from isobooth_bridge.errors import InvalidArgumentError
from isobooth_bridge.host import HostApi
from tests.support.polling import wait_until
from tests.support.scripts import API, API_KEY, KEY, build_reporting_plugin, evaluate, get_reported_value

CONNECT = 'const socket = await host.connect({url: "wss://api.vendor.test/", headers: {authorization: key}});'
READ_ALL = "const all = []; for await (const m of socket) all.push(typeof m === 'string' ? m : [...m]);"


def create_chunked_handler(*chunks):
    async def handle_request(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0.005)
        return response

    return handle_request


def create_websocket_handler(exchange_messages):
    async def handle_request(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await exchange_messages(socket, request)
        return socket

    return handle_request


def test_multipart_preserves_order_and_escapes_names(runner, vendor):
    vendor.add_response("GET", "/clip", b"\xff\x00remote")
    evaluate(
        runner,
        f"""const clip = (await host.fetch({{url: "{API}/clip", responseEncoding: "handle"}})).body;
        await host.fetch({{url: "{API}/", method: "POST", multipart: [
          {{name: "a", filename: "a.bin", contentType: "x/a", data: new Uint8Array([0, 1])}},
          {{name: 'b"\\r\\nX: 1', value: "é\\0"}},
          {{name: "c", filename: "c.wav", contentType: "audio/wav", data: clip}},
          {{name: "d", filename: "d.bin", contentType: "x/d", data: new Uint8Array([2])}},
        ]}})""",
    )
    received = vendor.requests[1]
    header_block = f"Content-Type: {received.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(header_block + received.body, policy=email.policy.HTTP).iter_parts()
    assert [
        (part.get_param("name", header="content-disposition"), part.get_payload(decode=True)) for part in parts
    ] == [
        ("a", b"\0\1"),
        ("b%22%0D%0AX: 1", "é\0".encode()),
        ("c", b"\xff\x00remote"),
        ("d", b"\2"),
    ]


@pytest.mark.parametrize("encoding", ["utf8", "base64", "handle", "lines"])
def test_error_response_has_headers_and_text_in_every_encoding(runner, vendor, encoding):
    vendor.add_response("GET", "/", "é" + "x" * 9000, status=429, headers={"Retry-After": "3"})
    received = evaluate(runner, f'return host.fetch({{url: "{API}/", responseEncoding: "{encoding}"}})')
    assert (received["status"], received["headers"]["retry-after"], received["errorText"]) == (
        429,
        "3",
        "é" + "x" * 8190,
    )


def test_lines_are_reassembled_across_chunks(runner, vendor):
    vendor.add_handler(
        "GET",
        "/",
        create_chunked_handler(b"\xef\xbb\xbfa\r", b"\n\r\nb\xc3", b"\xa9\0\rc\n" + KEY[:9].encode(), KEY[9:].encode()),
    )
    body = f"""const all = [];
      for await (const line of (await host.fetch({{url: "{API}/", responseEncoding: "lines"}})).body) all.push(line);
      return all"""
    assert evaluate(runner, body) == ["a", "", "bé\0", "c", "*" * len(KEY)]


def test_websocket_transfers_text_and_bytes_with_redaction(runner, vendor):
    async def exchange_messages(socket, request):
        await socket.send_str(await socket.receive_str() + request.headers["authorization"])
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4000, message=b"done")

    vendor.add_handler("GET", "/", create_websocket_handler(exchange_messages))
    body = f"""{CONNECT} await socket.send("é\\0"); await socket.send(new Uint8Array([0, 255])); {READ_ALL}
      return [socket.status, all, socket.closeCode, socket.closeReason]"""
    assert evaluate(runner, body) == [101, ["é\0" + "*" * len(KEY), [0, 255]], 4000, "done"]
    assert vendor.requests[0].headers["authorization"] == KEY


@pytest.mark.parametrize("status", [401, 302])
def test_rejected_handshake_is_returned_without_redirect(runner, vendor, status):
    vendor.add_response("GET", "/", "no", status=status, headers={"Location": "/next"})
    assert evaluate(runner, f"{CONNECT} return [socket.status, socket.errorText]") == [status, "no"]
    assert len(vendor.requests) == 1


def test_websocket_disconnect_raises_error(runner, vendor):
    async def exchange_messages(socket, request):
        await socket.send_str("half")
        request.transport.close()

    vendor.add_handler("GET", "/", create_websocket_handler(exchange_messages))
    with pytest.raises(ProviderError, match="broke"):
        evaluate(runner, CONNECT + READ_ALL)


@pytest.mark.parametrize("sizes", [[2000], [600, 600]])
def test_websocket_messages_count_as_one_body(vendor_options, vendor, sizes):
    async def exchange_messages(socket, request):
        for size in sizes:
            await socket.send_bytes(bytes(size))
        await socket.receive()

    vendor.add_handler("GET", "/", create_websocket_handler(exchange_messages))
    with Runner(limits=Limits(body_bytes=1000), **vendor_options) as runner, pytest.raises(PluginError) as raised:
        evaluate(runner, CONNECT + READ_ALL)
    assert raised.value.reason == "limit"


def test_websocket_closes_when_call_ends(runner, vendor):
    vendor.add_handler("GET", "/", create_websocket_handler(lambda socket, request: socket.receive()))
    assert evaluate(runner, f"{CONNECT} return socket.status") == 101
    wait_until(lambda: vendor.open_connections == 0)


def test_websocket_enforces_egress_policy(runner):
    with pytest.raises(PluginError, match=r"other\.test is not in"):
        evaluate(runner, 'await host.connect({url: "wss://other.test/"})')


def test_utf8_round_trips_nul_and_multibyte_text(runner):
    body = """const bytes = host.utf8.encode("\\0é\\0\\0😀\\ud800\\0");
      const {decode, encode} = host.utf8;
      return [[...bytes], decode(bytes), decode(new Uint8Array([255])), encode("").length]"""
    text = "\0é\0\0😀\ufffd\0"
    assert evaluate(runner, body) == [list(text.encode()), text, "\ufffd", 0]


def test_sleeps_above_in_flight_limit_are_queued(runner):
    body = "return (await Promise.all(Array.from({length: 300}, () => host.sleep(1)))).length"
    assert evaluate(runner, body) == 300


def test_settings_get_rejects_secret(runner):
    bundle = build_reporting_plugin(
        """return [await host.settings.get("style"), await host.settings.get("unset"),
          await host.settings.get("apiKey").catch(String), await host.settings.get("toString").catch(String)]""",
        settings=[API_KEY, {"key": "style", "type": "text", "default": "calm"}, {"key": "unset", "type": "text"}],
    )
    page = runner.load(bundle).provider({"apiKey": KEY}).voices()
    assert get_reported_value(page) == [
        "calm",
        None,
        "TypeError: read apiKey with host.settings.getSecret",
        "TypeError: the manifest has no setting toString",
    ]
    assert page.receipt.settings_read == ["apiKey", "style", "unset"]


def test_open_websocket_count_is_limited(runner, vendor):
    vendor.add_handler("GET", "/", create_websocket_handler(lambda socket, request: socket.receive()))
    assert evaluate(runner, f"for (let i = 0; i < 8; i++) {{ {CONNECT} await socket.close() }} return 1") == 1
    with pytest.raises(PluginError, match=r"open WebSocket limit.*at most 4") as raised:
        evaluate(runner, f"for (let i = 0; i < 5; i++) {{ {CONNECT} }}")
    assert raised.value.reason == "limit"


@pytest.mark.parametrize("pings", [3, 1001])
def test_pings_are_answered_up_to_limit(runner, vendor, pings):
    async def handle_request(request):
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        for _ in range(pings):
            await socket.ping(b"are you there")
            pong = await socket.receive()
        if not socket.closed:
            await socket.send_bytes(pong.data)
        return socket

    vendor.add_handler("GET", "/", handle_request)
    result = evaluate(runner, f"{CONNECT} return socket.receive().then(host.utf8.decode, String)")
    assert result == (
        "are you there"
        if pings == 3
        else "NetworkError: api.vendor.test: received more than 1,000 WebSocket pings in 60 s"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (r'multipart: [{name: "a", contentType: "x/a\r\nX: 1", data: new Uint8Array(1)}]', "contains a line break"),
        ('multipart: [{name: "a"}]', "either value or data"),
        ('multipart: [{name: "a", value: "b"}], body: "c"', "both body and multipart"),
    ],
)
def test_invalid_multipart_is_rejected_before_sending(runner, vendor, content, message):
    with pytest.raises(PluginError, match=message):
        evaluate(runner, f'await host.fetch({{url: "{API}/", method: "POST", {content}}})')
    assert vendor.requests == []


def test_send_on_closed_websocket_raises_error(runner, vendor):
    vendor.add_handler("GET", "/", create_websocket_handler(lambda socket, request: socket.receive()))
    with pytest.raises(PluginError, match="closed WebSocket"):
        evaluate(runner, f'{CONNECT} await socket.close(); await socket.send("late")')


@pytest.mark.parametrize(
    ("operation", "message"), [("read_lines", "not a line reader"), ("receive_message", "not an open socket")]
)
async def test_stream_operation_rejects_handle_of_other_type(operation, message):
    host = HostApi(client=None, budget=None)
    with pytest.raises(InvalidArgumentError, match=message):
        await getattr(host, operation)(StreamArguments(stream=host.create_handle(b"clip")), None)


def test_queued_socket_messages_keep_order_type_and_redaction(runner, vendor):
    texts = ["", "\x01\x04", "\x01", "\x04\0é", KEY, *map(str, range(200))]

    async def send_burst(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        for text in texts:
            await socket.send_str(text)
            await socket.send_bytes(text.encode())
        await socket.close()
        return socket

    vendor.add_handler("GET", "/", send_burst)
    script = f"""const socket = await host.connect({{url: "{API}/"}});
      await host.sleep(200);
      const messages = await Promise.all(Array.from({{length: 100}}, () => socket.receive()));
      for await (const message of socket) messages.push(message);
      return messages.map((message) => typeof message === "string" ? message : [...message])"""
    redacted = [text.replace(KEY, "*" * len(KEY)) for text in texts]
    assert evaluate(runner, script) == [message for text in redacted for message in (text, list(text.encode()))]


@pytest.mark.parametrize("character", ["a", "é"])
def test_long_text_body_arrives_whole(runner, vendor, character):
    async def count_characters(request):
        text = await request.text()
        return web.Response(text=f"{text.count(character)} of {len(text)}")

    vendor.add_handler("POST", "/", count_characters)
    script = f'return (await host.fetch({{url: "{API}/", method: "POST", body: "{character}".repeat(400_000)}})).body'
    assert evaluate(runner, script) == "400000 of 400000"
