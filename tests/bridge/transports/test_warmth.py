"""Connections and WebSockets that are opened before a call needs them."""

import asyncio
import queue
import time

import pytest
from aiohttp import web

from isobooth import FallbackTarget, InvalidRequest
from isobooth.runtime.resources import ResourceBudget
from isobooth_bridge.transports import warmth
from tests.support.polling import wait_until
from tests.support.scripts import API, KEY, build_reporting_plugin, get_reported_value, load_provider

FETCH = f'return (await host.fetch({{url: "{API}/", method: "POST"}})).body'
CONNECT = """const socket = await host.connect({
  url: "wss://api.vendor.test/?voice=" + request.search, headers: {authorization: key}, prewarm: !request.mine
});
const greeting = await socket.receive();
await socket.send("ping");
return [greeting, await socket.receive()]"""


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(warmth, "_START_DELAY_SECONDS", 0.05)
    monkeypatch.setattr(warmth, "_CHECK_SECONDS", 0.02)


@pytest.fixture
def spares(monkeypatch):
    """The WebSockets that the host has opened in advance."""
    spares, open_spare = [], warmth.SpareSocket.open

    async def record_spare(spare, open_socket):
        is_open = await open_spare(spare, open_socket)
        spares.append(spare)
        return is_open

    monkeypatch.setattr(warmth.SpareSocket, "open", record_spare)
    return spares


@pytest.fixture
def socket_provider(runner, vendor):
    async def greet_and_echo(request):
        socket, number = web.WebSocketResponse(), len(vendor.requests)
        await socket.prepare(request)
        await socket.send_str(f"{number} {KEY}")
        async for message in socket:
            await socket.send_str(message.data)
        return socket

    vendor.add_handler("GET", "/", greet_and_echo)
    return create_provider(runner, CONNECT)


def create_provider(runner, script):
    return runner.load(build_reporting_plugin(script)).provider({"apiKey": KEY})


def get_socket_number(provider, **options):
    greeting, echo = get_reported_value(provider.voices(**options))
    assert (greeting.split()[1], echo) == ("*" * len(KEY), "ping")
    return int(greeting.split()[0])


def list_ports(vendor):
    transports = [connection.transport for connection in vendor._server.connections]
    return [transport.get_extra_info("peername")[1] for transport in transports if transport]


def add_port_handler(vendor, **headers):
    async def report_port(request):
        return web.Response(text=str(request.transport.get_extra_info("peername")[1]), headers=headers)

    vendor.add_handler("POST", "/", report_port)


def test_first_call_uses_connection_of_prewarm(runner, vendor):
    add_port_handler(vendor)
    provider = create_provider(runner, FETCH)
    provider.prewarm()
    ports = wait_until(lambda: list_ports(vendor))
    assert vendor.requests == []
    assert int(get_reported_value(provider.voices())) in ports


def test_connection_is_replaced_before_announced_timeout(runner, vendor):
    add_port_handler(vendor, **{"Keep-Alive": "timeout=1, max=100"})
    provider = create_provider(runner, FETCH)
    first_port = int(get_reported_value(provider.voices()))
    wait_until(lambda: set(list_ports(vendor)) - {first_port}, timeout=3)
    assert int(get_reported_value(provider.voices())) != first_port
    assert len(vendor.requests) == 2


def test_unsolicited_response_is_not_given_to_next_request(runner, vendor):
    async def respond_twice(request):
        stray = b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 5\r\n\r\nstray"
        asyncio.get_running_loop().call_later(0.3, request.transport.write, stray)
        return web.Response(text="fine")

    vendor.add_handler("POST", "/", respond_twice)
    provider = create_provider(runner, FETCH)
    provider.voices()
    wait_until(lambda: vendor.open_connections == 0, timeout=3)
    assert get_reported_value(provider.voices()) == "fine"


def test_warmth_ends(runner, vendor, monkeypatch):
    monkeypatch.setattr(warmth, "WARM_SECONDS", 1)
    create_provider(runner, FETCH).prewarm()
    wait_until(lambda: vendor.open_connections)
    wait_until(lambda: vendor.open_connections == 0, timeout=4)


def test_busy_runner_opens_nothing_in_advance(runner, vendor, monkeypatch):
    monkeypatch.setattr(ResourceBudget, "is_half_free", lambda _: False)
    create_provider(runner, FETCH).prewarm()
    time.sleep(0.2)
    assert vendor.open_connections == 0


def test_idle_timeout_follows_announcement_and_observed_close():
    timeout = warmth.IdleTimeout()
    assert [timeout.needs_replacement(seconds) for seconds in (None, 3, 4)] == [True, False, True]
    timeout.record_announcement(10)
    assert [timeout.needs_replacement(seconds) for seconds in (4, 8)] == [False, True]
    timeout.record_close(2)
    assert [timeout.is_usable(seconds, is_spare=False) for seconds in (1.5, 1.9)] == [True, False]
    timeout.record_close(0.1)
    assert not timeout.needs_replacement(None)


def test_call_takes_spare_socket_with_redacted_greeting(socket_provider, vendor, spares):
    assert get_socket_number(socket_provider, search="a") == 1
    wait_until(lambda: spares)
    assert get_socket_number(socket_provider, search="b") == 3
    assert get_socket_number(socket_provider, search="a") == 2
    assert vendor.requests[1].headers["authorization"] == KEY


SPEAK_STREAM = """speak() {}, async speakStream(request) {
  const texts = [];
  for await (const part of request.text) texts.push(part.text);
  const socket = await host.connect({url: "wss://api.vendor.test/?voice=" + request.voiceId, prewarm: true});
  console.log((await socket.receive()).split(" ")[0], ...texts);
  return {audioBase64: "AAAAAA=="};
}"""


@pytest.mark.usefixtures("socket_provider")
@pytest.mark.parametrize("wrapper", ["none", "cache", "fallback"])
def test_first_stream_uses_socket_of_prewarm(runner, vendor, spares, wrapper):
    provider = load_provider(runner, SPEAK_STREAM)
    if wrapper == "cache":
        provider = provider.with_cache()
    elif wrapper == "fallback":
        provider = runner.create_fallback_provider([FallbackTarget(provider, voices={"alto": "mapped"})])
    provider.prewarm(voice="alto")
    assert (len(spares), len(vendor.requests)) == (1, 1)
    with provider.speak_stream(["Good day."], voice="alto") as stream:
        list(stream)
    assert stream.receipt.logs == ["1 Good day."]


@pytest.mark.usefixtures("socket_provider")
def test_dry_run_is_bounded_after_plugin_emits_audio(runner, vendor, monkeypatch):
    monkeypatch.setattr("isobooth.calls.sandbox_provider._MAX_DRY_RUN_SECONDS", 0.5)
    methods = """speak() {}, async speakStream(request, tools) {
      for await (const _ of request.text) await tools.emit({audio: new Uint8Array(4800).fill(7)});
      await host.sleep(5000);
      await host.connect({url: "wss://api.vendor.test/", prewarm: true});
    }"""
    load_provider(runner, methods).prewarm(voice="alto")
    assert not vendor.requests


def test_prewarm_rejects_invalid_option_and_ignores_plugin_failure(runner, vendor):
    provider = load_provider(runner, "speak() {}, speakStream() { throw new Error('broken'); }")
    with pytest.raises(InvalidRequest, match="speed must be a number"):
        provider.prewarm(voice="alto", speed=9)
    provider.prewarm(voice="alto")
    assert not vendor.requests


def test_socket_without_prewarm_has_no_spare(socket_provider, vendor):
    get_socket_number(socket_provider, mine=True)
    time.sleep(0.3)
    assert len(vendor.requests) == 1


@pytest.mark.parametrize("fault", ["close", "flood", "reject"])
def test_failed_spare_is_neither_used_nor_repeated(socket_provider, vendor, spares, fault):
    greet_and_echo = vendor._handlers["GET", "/"]

    async def fail_second_socket(request):
        if len(vendor.requests) != 2:
            return await greet_and_echo(request)
        if fault == "reject":
            return web.Response(status=429)
        await (socket := web.WebSocketResponse()).prepare(request)
        await (socket.close() if fault == "close" else socket.send_bytes(bytes(100_000)))
        await socket.receive()
        return socket

    vendor.add_handler("GET", "/", fail_second_socket)
    get_socket_number(socket_provider)
    wait_until(lambda: spares and (fault == "reject" or spares[0].idle_seconds is None))
    time.sleep(0.2)
    assert len(vendor.requests) == 2
    assert get_socket_number(socket_provider) == 3


def test_closing_plugin_closes_spare_socket(runner, socket_provider, spares):
    plugin = runner.load(build_reporting_plugin(CONNECT))
    provider = plugin.provider({"apiKey": KEY})
    get_socket_number(provider)
    wait_until(lambda: spares)
    plugin.close()
    wait_until(lambda: spares[0].idle_seconds is None, timeout=3)


def test_speak_stream_starts_before_first_sentence_ends(runner, vendor):
    methods = f"""speak() {{}}, async speakStream(request, tools) {{
      await host.fetch({{url: "{API}/"}});
      for await (const {{text}} of request.text) await tools.emit({{audio: new Uint8Array(2 * text.length)}});
    }}"""
    tokens = queue.SimpleQueue()
    tokens.put("[happy] Hello")
    with load_provider(runner, methods).speak_stream(iter(tokens.get, None), voice="v") as stream:
        wait_until(lambda: vendor.requests)
        tokens.put(" there.")
        tokens.put(None)
        assert len(b"".join(stream)) == 2 * len("Hello there.")
