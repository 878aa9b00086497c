import asyncio
import base64
import json
import math
import tracemalloc

import pytest
from aiohttp import WSMsgType, web

from isobooth import AsyncRunner, InvalidRequest, IsoboothError, Limits, PluginError, ProviderError, Runner
from tests.support.polling import wait_until, wait_until_async
from tests.support.scripts import build_plugin, generate_tone, load_provider

READ_FRAMES = """transcribe() {},
async transcribeStream({audio, sampleRate}, tools) {
  let byteCount = 0;
  for await (const frame of audio) {
    byteCount += frame.byteLength;
    await tools.emit({text: "partial", isFinal: false});
  }
  await tools.emit({text: `${byteCount / 2} ${sampleRate}`, isFinal: true, language: "en"});
}"""


def build_pipe_method(options="{}"):
    return f"""transcribe() {{}},
    async transcribeStream({{audio}}, tools) {{
      const socket = await host.connect({{url: "wss://api.vendor.test/"}});
      socket.pipe(audio, {options}).then(() => socket.send("end"), () => {{}});
      for await (const text of socket) await tools.emit({{text, isFinal: true}});
    }}"""


def serve_socket(vendor, on_message):
    async def handle(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            if message.type is WSMsgType.TEXT and message.data == "end":
                break
            await on_message(message.data, socket, request)
        await socket.send_str("done")
        await socket.close()
        return socket

    vendor.add_handler("GET", "/", handle)


def record_messages(vendor):
    messages = []

    async def record(data, *_):
        messages.append(data)

    serve_socket(vendor, record)
    return messages


def cut_frames(pcm, size):
    return [pcm[start : start + size] for start in range(0, len(pcm), size)]


@pytest.mark.parametrize("frame_bytes", [1, 641, 200_000])
def test_frames_of_any_size_are_resampled_for_plugin(runner, frame_bytes):
    provider = load_provider(runner, READ_FRAMES, provider={"streamSampleRate": 24000})
    with provider.transcribe_stream(cut_frames(generate_tone(1.5, 8000), frame_bytes), sample_rate=8000) as stream:
        *partials, final = stream
    assert partials and not any(event.is_final for event in partials)
    assert (final.text, final.start_seconds, final.end_seconds) == ("36000 24000", 0, pytest.approx(1.5))
    transcript = stream.transcript
    assert (transcript.text, transcript.language) == ("36000 24000", "en")
    assert (transcript.clip_seconds, transcript.billed_seconds) == pytest.approx((1.5, 1.5))


def test_pipe_rechunks_binary_audio(runner, vendor):
    messages, pcm = record_messages(vendor), generate_tone(1.01, 16000)
    provider = load_provider(runner, build_pipe_method("{minMilliseconds: 50, maxMilliseconds: 100}"))
    with provider.transcribe_stream([*cut_frames(pcm[:6400], 640), pcm[6400:]], sample_rate=16000) as stream:
        assert [event.text for event in stream] == ["done"]
    assert all(1600 <= len(message) <= 3200 for message in messages)
    assert b"".join(messages).rstrip(b"\0") == pcm.rstrip(b"\0")


@pytest.mark.parametrize(("is_queued", "expected_sizes"), [(True, [3200, 3200]), (False, [640] * 10)])
async def test_only_queued_frames_are_merged(async_runner, vendor, monkeypatch, is_queued, expected_sizes):
    async def generate_frames():
        for index, frame in enumerate(cut_frames(pcm, 640)):
            if not is_queued:
                await wait_until_async(lambda index=index: len(messages) == index)
            yield frame

    monkeypatch.setattr("isobooth.runtime.input_reader._MIN_PACED_SECONDS", math.inf if is_queued else 0)
    monkeypatch.setattr("isobooth.runtime.input_reader._MAX_PACED_SECONDS", math.inf)
    messages, pcm = record_messages(vendor), generate_tone(0.2, 16000)
    provider = (await async_runner.load(build_plugin(build_pipe_method()))).provider()
    async with provider.transcribe_stream(generate_frames(), sample_rate=16000) as stream:
        assert [event.text async for event in stream] == ["done"]
    assert (list(map(len, messages)), b"".join(messages)) == (expected_sizes, pcm)


def test_pipe_fills_json_template(runner, vendor):
    messages, pcm = record_messages(vendor), generate_tone(0.1, 16000)
    provider = load_provider(runner, build_pipe_method("{template: JSON.stringify({a: host.base64(audio), b: 1})}"))
    with provider.transcribe_stream(cut_frames(pcm, 640), sample_rate=16000) as stream:
        list(stream)
    assert b"".join(base64.b64decode(json.loads(message)["a"]) for message in messages) == pcm


async def test_pipe_sends_keep_alives_while_input_is_idle(async_runner, vendor, monkeypatch):
    async def wait_for_keep_alives():
        yield bytes(640)
        await asyncio.to_thread(wait_until, lambda: messages.count("alive") >= 2)

    monkeypatch.setattr("isobooth_bridge.live_audio.KEEP_ALIVE_SECONDS", 0.05)
    messages = record_messages(vendor)
    provider = (await async_runner.load(build_plugin(build_pipe_method("{keepAliveMessage: 'alive'}")))).provider()
    async with provider.transcribe_stream(wait_for_keep_alives(), sample_rate=16000) as stream:
        assert [event.text async for event in stream] == ["done"]


async def test_hour_of_audio_runs_under_default_limits_with_flat_memory(async_runner, vendor):
    async def generate_frames():
        for _ in range(3600):
            yield bytes(32_000)

    async def answer_each_message(data, socket, _):
        await socket.send_str("word")

    serve_socket(vendor, answer_each_message)
    provider = (await async_runner.load(build_plugin(build_pipe_method()))).provider()
    tracemalloc.start()
    try:
        async with provider.transcribe_stream(generate_frames(), sample_rate=16000) as stream:
            assert sum([1 async for _ in stream]) == 3601
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert stream.receipt.requests[0].bytes_sent > 3 * Limits().body_bytes
    assert stream.transcript.billed_seconds == 3600


def test_limits_hold_within_each_minute(vendor_options, vendor):
    record_messages(vendor)
    method = build_pipe_method("{template: 'x'.repeat(1e5) + host.base64(audio)}")
    with Runner(limits=Limits(body_bytes=4 << 20), **vendor_options) as runner:
        stream = load_provider(runner, method).transcribe_stream([bytes(16_000)] * 120, sample_rate=8000)
        with stream, pytest.raises(PluginError, match="body_bytes"):
            list(stream)


async def test_vendor_that_stops_reading_stops_the_input(async_runner, vendor):
    frame_count = 0

    async def generate_frames():
        nonlocal frame_count
        for frame_count in range(3600):  # noqa: B007
            yield bytes(32_000)

    serve_socket(vendor, lambda *_: asyncio.Event().wait())
    provider = (await async_runner.load(build_plugin(build_pipe_method()))).provider()
    async with provider.transcribe_stream(generate_frames(), sample_rate=16000):
        previous_count = -1
        while not frame_count or previous_count != frame_count:
            previous_count = frame_count
            await asyncio.sleep(0.3)
    assert frame_count < 1000


async def test_vendor_that_stops_reading_ends_call_at_deadline(vendor_options, vendor):
    serve_socket(vendor, lambda *_: asyncio.Event().wait())
    async with AsyncRunner(limits=Limits(deadline_seconds=2), **vendor_options) as runner:
        provider = (await runner.load(build_plugin(build_pipe_method()))).provider()
        async with provider.transcribe_stream([bytes(32_000)] * 3600, sample_rate=16000) as stream:
            with pytest.raises(IsoboothError, match="deadline_seconds"):
                await anext(stream)


async def test_piped_audio_counts_against_total_transfer_limit(vendor_options, vendor):
    record_messages(vendor)
    # A sent byte counts 7/3 times, with its base64 attachment: 4,900,000 of the 5,048,576 allowed.
    methods = """transcribe() {}, async transcribeStream({audio}) {
      const connect = () => host.connect({url: "wss://api.vendor.test/"});
      for (const size of [700_000, 700_000, 700_000]) await (await connect()).send(new Uint8Array(size));
      console.log("sent");
      await (await connect()).pipe(audio);
    }"""
    async with AsyncRunner(limits=Limits(body_bytes=1_000_000), **vendor_options) as runner:
        provider = (await runner.load(build_plugin(methods))).provider()
        async with provider.transcribe_stream([bytes(640)] * 400, sample_rate=16000) as stream:
            with pytest.raises(PluginError, match="total transfer size"):
                await anext(stream)
    assert stream.receipt.logs == ["sent"]


@pytest.mark.parametrize("frame_bytes", [640, 65_534, 65_536])
def test_piped_audio_is_counted_in_receipt(runner, vendor, frame_bytes):
    messages, pcm = record_messages(vendor), generate_tone(2, 48000)
    provider = load_provider(runner, build_pipe_method())
    with provider.transcribe_stream(cut_frames(pcm, frame_bytes), sample_rate=48000) as stream:
        list(stream)
    assert (b"".join(messages), stream.receipt.requests[0].bytes_sent) == (pcm, len(pcm) + len("end"))


async def test_dropped_socket_is_unavailable_after_final_results(async_runner, vendor):
    async def answer_and_drop(data, socket, request):
        await socket.send_str("so far")
        request.transport.close()

    async def generate_frames():
        yield bytes(640)
        await asyncio.Event().wait()

    serve_socket(vendor, answer_and_drop)
    provider = (await async_runner.load(build_plugin(build_pipe_method()))).provider()
    async with provider.transcribe_stream(generate_frames(), sample_rate=16000) as stream:
        assert (await anext(stream)).text == "so far"
        with pytest.raises(ProviderError) as error_info:
            await anext(stream)
    assert (error_info.value.kind, stream.transcript.text) == ("unavailable", "so far")


async def test_wait_for_frames_does_not_count_against_deadline():
    async def generate_frames():
        yield bytes(640)
        await asyncio.sleep(2.5)

    async with AsyncRunner(limits=Limits(deadline_seconds=2)) as runner:
        provider = (await runner.load(build_plugin(READ_FRAMES))).provider()
        async with provider.transcribe_stream(generate_frames(), sample_rate=16000, timeout=2) as stream:
            assert [event.text async for event in stream][-1] == "320 16000"


@pytest.mark.parametrize("declines", ["", ", transcribeStream: () => ({fallback: true})"])
def test_silence_is_never_sent_to_transcribe(runner, declines):
    provider = load_provider(runner, f"transcribe() {{ throw 1 }}{declines}")
    with provider.transcribe_stream([bytes(96_000)] * 5, sample_rate=48000) as stream:
        assert list(stream) == []
    assert (stream.transcript.clip_seconds, stream.transcript.billed_seconds) == (5, 0)


def test_native_word_times_are_estimated_on_request(runner):
    with load_provider(runner, READ_FRAMES).transcribe_stream(
        [bytes(32_000)], sample_rate=16000, word_timestamps=True
    ) as stream:
        list(stream)
    assert [(word.start_seconds, word.end_seconds) for word in stream.transcript.words] == [(0, 0.5), (0.5, 1)]
    assert stream.transcript.words_estimated


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "returned before the end of request.audio"),
        ("await tools.emit({text: 'a'})", "isFinal: Field required"),
        ("for (;;) await tools.emit({text: 'a'.repeat(1000), isFinal: true})", "too much text for 0 s"),
    ],
)
def test_invalid_stream_output_is_plugin_error(runner, body, message):
    provider = load_provider(runner, f"transcribe() {{}}, async transcribeStream(request, tools) {{ {body} }}")
    with (
        provider.transcribe_stream([bytes(640)], sample_rate=16000) as stream,
        pytest.raises(PluginError, match=message),
    ):
        list(stream)


@pytest.mark.parametrize(
    ("frames", "sample_rate", "message"),
    [
        ([], 7999, "sample_rate must be a whole number from 8,000 to 48,000, not 7999"),
        ([], 16000.0, "sample_rate must be a whole number"),
        (b"\0\0", 16000, "frames must be an iterable of bytes, not bytes"),
        (["a"], 16000, "each item of frames must be bytes, not str"),
    ],
)
def test_invalid_frames_are_rejected(runner, frames, sample_rate, message):
    stream = load_provider(runner, READ_FRAMES).transcribe_stream(frames, sample_rate=sample_rate)
    with stream, pytest.raises(InvalidRequest, match=message):
        list(stream)
