import asyncio
import gc
import threading
import time
import tracemalloc
from contextlib import suppress

import pytest
from aiohttp import web

from isobooth import AsyncRunner, InvalidRequest, Limits, PluginError, ProviderError, Runner
from tests.support.polling import wait_until
from tests.support.scripts import API, build_plugin, generate_tone, load_provider

RELAY = f'async speak() {{ return {{audio: (await host.fetch({{url: "{API}/", responseEncoding: "handle"}})).body}} }}'


def create_streaming_handler(send):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await send(response, request)
        return response

    return handler


def test_stream_yields_whole_samples_while_vendor_sends(runner, vendor):
    audio, first_chunk_read = generate_tone(0.24), threading.Event()

    async def send(response, request):
        await response.write(audio[:4063])
        await asyncio.to_thread(first_chunk_read.wait)
        for start, end in [(4063, 5760), (5760, 9823), (9823, len(audio))]:
            await response.write(audio[start:end])
            await asyncio.sleep(0.01)

    vendor.add_handler("GET", "/", create_streaming_handler(send))
    with load_provider(runner, RELAY).speak_stream("Hi", voice="v") as stream:
        chunks = [next(stream)]
        with pytest.raises(InvalidRequest, match="not been read to its end"):
            _ = stream.speech
        first_chunk_read.set()
        chunks += stream
    assert all(chunk and len(chunk) % 2 == 0 for chunk in chunks)
    assert b"".join(chunks) == stream.speech.pcm == audio


def test_slow_reader_applies_back_pressure_and_exit_disconnects(runner, vendor):
    sent = []

    async def send(response, request):
        for _ in range(480):
            await response.write(bytes(65536))
            sent.append(65536)

    vendor.add_handler("GET", "/", create_streaming_handler(send))
    with load_provider(runner, RELAY).speak_stream("Hi", voice="v") as stream:
        next(stream)
        time.sleep(0.5)
        assert sum(sent) < 20 << 20
    wait_until(lambda: vendor.open_connections == 0)
    assert stream.receipt.outcome == "cancelled"
    with pytest.raises(InvalidRequest, match="closed before its end"):
        next(stream)


def test_broken_stream_raises(runner, vendor):
    async def send(response, request):
        await response.write(generate_tone(0.1))
        await asyncio.sleep(0.05)
        request.transport.close()

    vendor.add_handler("GET", "/", create_streaming_handler(send))
    with load_provider(runner, RELAY).speak_stream("Hi", voice="v") as stream:
        for read in (lambda: list(stream), lambda: next(stream), lambda: stream.speech):
            with pytest.raises(ProviderError, match="broke"):
                read()


def test_worker_limit_during_emit_ends_call(vendor_options, vendor):
    vendor.add_handler("GET", "/", create_streaming_handler(lambda response, request: asyncio.Event().wait()))
    method_source = f"""async speak(_, tools) {{
      tools.emit({{audio: (await host.fetch({{url: "{API}/", responseEncoding: "handle"}})).body}}); for (;;); }}"""
    with Runner(limits=Limits(cpu_seconds=0.2), **vendor_options) as runner, pytest.raises(PluginError) as error_info:
        load_provider(runner, method_source).speak("Hi", voice="v")
    assert error_info.value.reason == "cpu"


def test_emit_waits_for_reader_and_chunks_may_split_samples(runner):
    method_source = """async speak(_, tools) {
      for (const bytes of [[1, 0, 2], [0, 3, 0]]) {
        await tools.emit({audio: new Uint8Array(bytes)});
        console.log("on");
      }
      return {audio: new Uint8Array([4, 0])};
    }"""
    with load_provider(runner, method_source).speak_stream("Hi", voice="v") as stream:
        time.sleep(0.2)
        assert stream.receipt.logs == []
        assert b"".join(stream) == bytes([1, 0, 2, 0, 3, 0, 4, 0])


async def test_cancelled_reads_lose_no_chunk(async_runner):
    method_source = """async speak(_, tools) {
      for (let i = 1; i <= 50; i++) await tools.emit({audio: new Uint8Array(400).fill(i + 128)});
      return {};
    }"""
    chunks = []
    async with (
        (await async_runner.load(build_plugin(method_source))).provider().speak_stream("Hi", voice="v") as stream
    ):
        while len(chunks) < 50:
            reading = asyncio.ensure_future(anext(stream))
            await asyncio.sleep(0)
            reading.cancel()
            with suppress(asyncio.CancelledError):
                chunks.append(await reading)
    assert chunks == [bytes([index + 128]) * 400 for index in range(1, 51)]


def test_unawaited_emits_keep_order(runner):
    method_source = (
        "speak(_, tools) { for (let i = 0; i < 300; i++) tools.emit({audio: new Uint8Array([i % 256, 0])}) }"
    )
    speech = load_provider(runner, method_source).speak("Hi", voice="v")
    assert speech.pcm[::2] == bytes(number % 256 for number in range(300))


def test_failure_after_audio_raises(runner):
    method_source = """async speak(_, tools) {
      await tools.emit({audio: new Uint8Array(480)}); return tools.fail("noCredit", "spent") }"""
    with load_provider(runner, method_source).speak_stream("Hi", voice="v") as stream:
        assert next(stream) == bytes(480)
        with pytest.raises(ProviderError, match="spent"):
            next(stream)


async def test_idle_reader_cannot_hold_call_past_session_limit():
    async with AsyncRunner(limits=Limits(session_seconds=1)) as runner:
        plugin = await runner.load(build_plugin("speak: () => ({audio: new Uint8Array(480)})"))
        async with plugin.provider().speak_stream("Hi", voice="v") as stream:
            await asyncio.sleep(1.2)
            assert stream.receipt.outcome == "deadline"
            with pytest.raises(PluginError):
                [chunk async for chunk in stream]


async def test_early_exit_frees_audio_without_garbage_collector(async_runner):
    method_source = "async speak(_, tools) { for (;;) await tools.emit({audio: new Uint8Array(1e6)}) }"
    provider = (await async_runner.load(build_plugin(method_source))).provider()
    gc.disable()
    tracemalloc.start()
    try:
        async with provider.speak_stream("Hi", voice="v") as stream:
            for _ in range(8):
                await anext(stream)
        del stream
        assert tracemalloc.get_traced_memory()[0] < 3e6
    finally:
        tracemalloc.stop()
        gc.enable()


def test_response_handle_cannot_be_emitted_twice(runner, vendor):
    vendor.add_response("GET", "/", generate_tone(0.1))
    speak = f"""async speak(request, tools) {{
      const audio = (await host.fetch({{url: "{API}/", responseEncoding: "handle"}})).body;
      await tools.emit({{audio}});
      return {{audio}};
    }}"""
    with pytest.raises(PluginError, match="handle is spent"):
        load_provider(runner, speak).speak("Hi", voice="a")


def test_empty_base64_response_is_unavailable(runner, vendor):
    vendor.add_response("GET", "/", b"")
    speak = f'async speak() {{ await host.fetch({{url: "{API}/"}}); return {{audioBase64: ""}} }}'
    with pytest.raises(ProviderError, match="contains no audio"):
        load_provider(runner, speak).speak("Hi", voice="a")


def test_stream_is_read_once_inside_its_block(runner):
    stream = load_provider(runner, 'speak() { return {audioBase64: "AAA="} }').speak_stream("Hi", voice="a")
    with pytest.raises(InvalidRequest, match="inside a `with` block"):
        next(iter(stream))
    with stream:
        assert list(stream) == [bytes(2)]
    with pytest.raises(InvalidRequest, match="only once"), stream:
        pass
