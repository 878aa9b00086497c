"""Connections that fail at awkward moments, against raw loopback servers."""

import asyncio
import socket
import struct
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import uvloop
from aiohttp import web

from isobooth import AsyncRunner, IsoboothError, ProviderError, Runner
from isobooth.mock_server import create_tls_context
from isobooth_bridge.transports import aiohttp_connections, aiohttp_websocket
from isobooth_bridge.transports.resolvers import SystemResolver
from tests.support.polling import wait_until, wait_until_async
from tests.support.scripts import API, build_plugin, build_reporting_plugin, evaluate, generate_tone, get_reported_value

SPEAK = f"""async speak(_, tools) {{
  await tools.emit({{audio: (await host.fetch({{url: "{API}/", responseEncoding: "handle"}})).body}}) }}"""
CONNECT = 'const socket = await host.connect({url: "wss://api.vendor.test/"});'


@contextmanager
def serve_raw(handle_connection, tls_context=None):
    """Yields runner routes to a server that calls `handle_connection` once a request has begun, and then closes."""

    def accept_connections():
        while True:
            try:
                connection = listener.accept()[0]
            except OSError:
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with tls_context.wrap_socket(connection, server_side=True) if tls_context else connection as stream:
                stream.recv(4096)
                handle_connection(stream)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=accept_connections)).start()
        try:
            yield {"api.vendor.test": f"{'https' if tls_context else 'http'}://127.0.0.1:{listener.getsockname()[1]}"}
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def enable_reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@pytest.mark.parametrize("is_reset", [False, True])
def test_close_delimited_body_ends_only_with_orderly_close(is_reset):
    def send_audio(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + generate_tone(0.1))
        time.sleep(0.1)
        if is_reset:
            enable_reset(connection)

    with serve_raw(send_audio) as routes, Runner(routes=routes) as runner:
        provider = runner.load(build_plugin(SPEAK)).provider()
        if not is_reset:
            assert provider.speak("Hi", voice="v").pcm == generate_tone(0.1)
            return
        with pytest.raises(ProviderError, match="the connection broke") as raised:
            provider.speak("Hi", voice="v")
    assert raised.value.kind == "unavailable"


@pytest.mark.parametrize("loop_factory", [asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("uses_tls", [False, True])
@pytest.mark.parametrize("length_header", [b"Content-Length: 7\r\n", b""])
def test_early_response_survives_reset_during_upload(tmp_path, loop_factory, uses_tls, length_header):
    def reject_upload(connection):
        connection.sendall(b"HTTP/1.1 401 No\r\nConnection: close\r\n%b\r\nbad key" % length_header)
        enable_reset(connection)

    async def upload_repeatedly(routes):
        script = f"""const statuses = [], body = "x".repeat(1e7);
          while (statuses.length < 6) statuses.push((await host.fetch({{url: "{API}/", method: "POST", body}})).status);
          return statuses"""
        async with AsyncRunner(routes=routes, ca_file=ca_file) as runner:
            return get_reported_value(await (await runner.load(build_reporting_plugin(script))).provider().voices())

    tls_context = create_tls_context(ca_file := str(tmp_path / "ca.pem"))
    with serve_raw(reject_upload, tls_context if uses_tls else None) as routes:
        assert asyncio.run(upload_repeatedly(routes), loop_factory=loop_factory) == [401] * 6


def test_transport_timeout_during_emit_is_unavailable():
    class StalledStream(httpx.AsyncByteStream):
        async def __aiter__(self):
            yield generate_tone(0.1)
            raise TimeoutError

    transport = httpx.MockTransport(lambda _: httpx.Response(200, stream=StalledStream()))
    with Runner(transport=transport) as runner, pytest.raises(ProviderError, match="connection broke") as raised:
        runner.load(build_plugin(SPEAK)).provider().speak("Hi", voice="v")
    assert raised.value.kind == "unavailable"


def test_bytes_sent_is_zero_without_connection():
    upload = build_reporting_plugin(f'await host.fetch({{url: "{API}/", method: "POST", body: "four"}})')

    def get_bytes_sent(routes):
        with Runner(routes=routes) as runner, pytest.raises(IsoboothError) as raised:
            runner.load(upload).provider().voices()
        return raised.value.receipt.requests[0].bytes_sent

    with serve_raw(enable_reset) as routes:
        assert get_bytes_sent(routes) == 4
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        assert get_bytes_sent({"api.vendor.test": f"http://127.0.0.1:{unlistening.getsockname()[1]}"}) == 0


def test_long_response_header_is_accepted_up_to_limit(runner, vendor):
    script = f'return host.fetch({{url: "{API}/"}}).then((response) => response.headers.a0.length, String)'
    vendor.add_response("GET", "/", headers={"a0": "x" * 9000})
    assert evaluate(runner, script) == 9000
    vendor.add_response("GET", "/", headers={f"a{index}": "x" * 9000 for index in range(15)})
    assert "response headers exceed 131,072 bytes" in evaluate(runner, script)


def test_ping_behind_unread_messages_is_answered(runner, vendor):
    async def send_audio_then_ping(request):
        websocket = web.WebSocketResponse(autoping=False)
        await websocket.prepare(request)
        for _ in range(120):
            await websocket.send_bytes(bytes(24_000))
        await websocket.ping()
        await websocket.receive()
        has_pong.set()
        return websocket

    async def wait_for_pong(_):
        await asyncio.wait_for(has_pong.wait(), 10)
        return web.Response()

    has_pong = asyncio.Event()
    vendor.add_handler("GET", "/", send_audio_then_ping)
    vendor.add_handler("GET", "/pong", wait_for_pong)
    script = f"""{CONNECT} const {{status}} = await host.fetch({{url: "{API}/pong"}});
      let count = 0; for await (const _ of socket) count++; return [status, count]"""
    assert evaluate(runner, script) == [200, 120]


def test_ping_limit_is_rate(runner, vendor, monkeypatch):
    async def send_pings(request):
        websocket = web.WebSocketResponse(autoping=False)
        await websocket.prepare(request)
        for _ in range(12):
            await websocket.ping()
            await websocket.receive()
            await asyncio.sleep(0.03)
        await websocket.send_str("alive")
        return websocket

    monkeypatch.setattr(aiohttp_websocket, "_MAX_PINGS", 5)
    monkeypatch.setattr(aiohttp_websocket, "_PING_WINDOW_SECONDS", 0.05)
    vendor.add_handler("GET", "/", send_pings)
    assert evaluate(runner, f"{CONNECT} return socket.receive()") == "alive"


def test_idle_socket_sends_ping(runner, vendor, monkeypatch):
    async def report_frame_type(request):
        websocket = web.WebSocketResponse(autoping=False)
        await websocket.prepare(request)
        await websocket.send_str((await websocket.receive()).type.name)
        return websocket

    monkeypatch.setattr(aiohttp_websocket, "_IDLE_PING_SECONDS", 0.05)
    vendor.add_handler("GET", "/", report_frame_type)
    assert evaluate(runner, f"{CONNECT} return socket.receive()") == "PING"


def test_send_that_crosses_close_leaves_reason_readable(runner, vendor):
    async def reject_session(request):
        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        await websocket.send_str("bad key")
        await websocket.close(code=4001)
        return websocket

    vendor.add_handler("GET", "/", reject_session)
    script = f"""{CONNECT} await host.sleep(100); await socket.send("audio");
      return [await socket.receive(), await socket.receive(), socket.closeCode, await socket.send("").catch(String)]"""
    assert evaluate(runner, script) == ["bad key", None, 4001, "NetworkError: api.vendor.test: the connection broke"]


def test_idle_connections_are_bounded(runner, vendor, monkeypatch):
    async def respond_when_all_arrived(_):
        await wait_until_async(lambda: len(vendor.requests) == 10)
        return web.Response()

    monkeypatch.setattr(aiohttp_connections, "_MAX_IDLE_CONNECTIONS", 3)
    vendor.add_handler("GET", "/", respond_when_all_arrived)
    evaluate(runner, f'await Promise.all(Array.from({{length: 10}}, () => host.fetch({{url: "{API}/"}})))')
    wait_until(lambda: vendor.open_connections == 3)


async def test_slow_domain_cannot_take_all_resolver_threads(monkeypatch):
    release, started_hosts = threading.Event(), []

    def resolve_slowly(host, *_):
        if host.endswith("slow.test"):
            started_hosts.append(host)
            release.wait(30)
        return []

    monkeypatch.setattr(socket, "getaddrinfo", resolve_slowly)
    resolver = SystemResolver()
    try:
        for _ in range(2):
            lookups = [asyncio.create_task(resolver.resolve(f"h{index}.slow.test")) for index in range(200)]
            await wait_until_async(lambda: len(started_hosts) >= 4)
            assert await asyncio.wait_for(resolver.resolve("api.vendor.test"), 10) == []
            for lookup in lookups:
                lookup.cancel()
            await asyncio.wait(lookups)
        assert len(started_hosts) == 4
    finally:
        release.set()
        await resolver.close()


@pytest.mark.parametrize("extra_bytes", [0, 1, 126])
def test_large_message_arrives_whole(runner, vendor, extra_bytes):
    async def compare_message(request):
        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        await websocket.send_str(str(await websocket.receive_str() == "é" * 0xFFFF * 17 + "a" * extra_bytes))
        return websocket

    vendor.add_handler("GET", "/", compare_message)
    message = f'"é".repeat(0xffff * 17) + "a".repeat({extra_bytes})'
    assert evaluate(runner, f"{CONNECT} await socket.send({message}); return socket.receive()") == "True"
