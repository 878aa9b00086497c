import asyncio
import base64
import json
from contextlib import closing

import numpy as np
import pytest
from aiohttp import web

from isobooth import Limits, PluginError, ProviderError, Runner
from isobooth.audio.decoding import SPEECH_FORMAT
from isobooth.audio.wav import encode_wav
from isobooth.media.worker import MediaJob
from tests.audio.samples import encode_pcm16, encode_with_ffmpeg, generate_tone, measure_pitch
from tests.media.samples import encode_tone
from tests.support.scripts import KEY, RELAY_SPEAK, build_plugin, load_provider

# Two seconds each.
SPEECH = {
    "mp3": lambda: encode_tone("mp3", "mp3", rate=22050),
    "bare mp3": lambda: encode_tone("mp3", "mp3", rate=24000, id3v2_version="0", write_xing="0"),
    "aac": lambda: encode_tone("adts", "aac", rate=24000),
    "tagged aac": lambda: encode_tone("adts", "aac", write_id3v2="1"),
    "opus": lambda: encode_tone("ogg", "libopus", page_duration="100000"),
    "flac": lambda: encode_tone("flac", "flac", rate=44100),
    "tagged flac": lambda: b"ID3\4\0\0\0\0\1\0" + bytes(128) + encode_tone("flac", "flac"),
    "webm": lambda: encode_tone("webm", "libopus", live="1"),
    "m4a": lambda: encode_tone("ipod", "aac"),
}


def load_emitting_provider(runner, *chunks):
    """Each chunk is its bytes and its `format`."""
    values = [{"audioBase64": base64.b64encode(data).decode(), "format": audio_format} for data, audio_format in chunks]
    return load_provider(
        runner, f"async speak(request, tools) {{ for (const chunk of {json.dumps(values)}) await tools.emit(chunk) }}"
    )


async def decode_in_chunks(media, reservation, data, chunk_size):
    """Returns the PCM, and the number of input bytes that preceded the first of it."""
    chunks, first_audio_offset = [], None

    async def collect_pcm(pcm):
        chunks.append(pcm)

    with closing(media.create_speech_reader(reservation, collect_pcm)) as reader:
        for start in range(0, len(data), chunk_size):
            await reader.feed(data[start : start + chunk_size], SPEECH_FORMAT)
            first_audio_offset = first_audio_offset or (start + chunk_size if any(chunks) else None)
        await reader.finish_stream()
    return b"".join(chunks), first_audio_offset


@pytest.mark.parametrize("name", SPEECH)
def test_compressed_response_is_decoded(runner, vendor, name):
    vendor.add_response("POST", "/", SPEECH[name]())
    speech = load_provider(runner, RELAY_SPEAK).speak("Hello", voice="v")
    assert speech.duration_seconds == pytest.approx(2, abs=0.1)
    assert measure_pitch(speech.pcm) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("name", SPEECH)
async def test_output_is_independent_of_chunk_size(media, reservation, name):
    results = [await decode_in_chunks(media, reservation, SPEECH[name](), size) for size in (7, 1 << 30)]
    assert results[0][0] == results[1][0] != b""


@pytest.mark.parametrize("name", ["mp3", "bare mp3", "aac", "opus", "webm", "flac"])
async def test_audio_is_emitted_before_most_of_stream_arrives(media, reservation, name):
    data = SPEECH[name]()
    _, first_audio_offset = await decode_in_chunks(media, reservation, data, 100)
    assert first_audio_offset < (0.7 if name == "flac" else 0.2) * len(data)


async def test_stream_yields_audio_while_vendor_withholds_the_rest(async_runner, vendor):
    data, loop, has_audio = SPEECH["mp3"](), asyncio.get_running_loop(), asyncio.Event()

    async def send_in_two_steps(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(data[:3000])
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.wait_for(has_audio.wait(), 30), loop))
        await response.write(data[3000:])
        return response

    vendor.add_handler("POST", "/", send_in_two_steps)
    provider = (await async_runner.load(build_plugin(RELAY_SPEAK))).provider({"apiKey": KEY})
    byte_count = 0
    async with provider.speak_stream("Hello", voice="v") as stream:
        async for pcm in stream:
            has_audio.set()
            byte_count += len(pcm)
    assert byte_count == pytest.approx(96000, abs=2400)


def test_emitted_files_and_fragments_are_decoded_in_order(runner):
    mp3, ogg, pcm = SPEECH["mp3"](), SPEECH["opus"](), encode_pcm16(generate_tone(0.5, frequency=880))
    page_offset = ogg.index(b"OggS", 2000)
    parts = [mp3[:3001], mp3[3001:], mp3, ogg[:page_offset], ogg[page_offset:], SPEECH["flac"](), encode_wav(pcm)]
    speech = load_emitting_provider(runner, *((part, None) for part in parts)).speak("Hello", voice="v")
    assert speech.duration_seconds == pytest.approx(8.5, abs=0.1)
    assert speech.pcm.endswith(pcm)


def test_concatenated_mp3s_in_one_response_are_all_decoded(runner, vendor):
    vendor.add_response("POST", "/", SPEECH["mp3"]() * 3)
    assert load_provider(runner, RELAY_SPEAK).speak("Hi", voice="v").duration_seconds == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize("name", ["mp3", "opus", "flac", "m4a"])
def test_damaged_response_is_unavailable(runner, vendor, name):
    vendor.add_response("POST", "/", SPEECH[name]()[:45] + bytes(range(200)) * 100)
    with pytest.raises(ProviderError, match=r"can't be played: .*(damaged|decoded|no audio track)") as raised:
        load_provider(runner, RELAY_SPEAK).speak("Hi", voice="v")
    assert raised.value.kind == "unavailable"


def test_decoded_size_counts_against_body_limit(vendor_options, vendor):
    vendor.add_response("POST", "/", SPEECH["opus"]())
    with Runner(limits=Limits(body_bytes=96_100), **vendor_options) as runner:
        assert load_provider(runner, RELAY_SPEAK).speak("Hi", voice="v").duration_seconds == pytest.approx(2)
    with (
        Runner(limits=Limits(body_bytes=95_000), **vendor_options) as runner,
        pytest.raises(PluginError, match="audio exceeds 95,000 bytes"),
    ):
        load_provider(runner, RELAY_SPEAK).speak("Hi", voice="v")


def test_compressed_stream_count_is_limited(runner, monkeypatch):
    monkeypatch.setattr("isobooth.media.speech.MAX_COMPRESSED_STREAMS", 2)
    chunk = (SPEECH["opus"](), None)
    assert load_emitting_provider(runner, chunk, chunk).speak("Hi", voice="v").duration_seconds == pytest.approx(4)
    with pytest.raises(PluginError, match="more than 2 compressed files"):
        load_emitting_provider(runner, chunk, chunk, chunk).speak("Hi", voice="v")


def test_failed_invocation_releases_its_media_worker(runner, monkeypatch):
    closed_jobs, close_job = [], MediaJob.close
    monkeypatch.setattr("isobooth.media.worker.MediaJob.close", lambda job: closed_jobs.append(job) or close_job(job))
    provider = load_emitting_provider(runner, (SPEECH["mp3"]()[:3000], None), (b"", {"sampleRate": 1}))
    with pytest.raises(PluginError, match="sampleRate"):
        provider.speak("Hi", voice="v")
    assert len(closed_jobs) == 1


@pytest.mark.parametrize(
    ("encoding", "container"), [("pcm16", "s16le"), ("float32", "f32le"), ("mulaw", "mulaw"), ("alaw", "alaw")]
)
def test_raw_encoding_is_converted(runner, encoding, container):
    data = encode_with_ffmpeg(container, f"pcm_{container}", rate=8000)
    audio_format = {"sampleRate": 8000, "encoding": encoding}
    provider = load_emitting_provider(runner, (data[:1001], audio_format), (data[1001:], audio_format))
    samples = np.frombuffer(provider.speak("Hi", voice="v").pcm, "<i2")
    assert np.abs(samples / 32767 - generate_tone(2))[500:-500].max() < 0.03


def test_mulaw_that_resembles_mp3_frames_is_not_detected(runner):
    data = b"\xff\xe3\x18\xc0".ljust(72, b"\xff") * 100
    provider = load_emitting_provider(runner, (data, {"sampleRate": 8000, "encoding": "mulaw"}))
    assert provider.speak("Hi", voice="v").duration_seconds == 0.9


def test_unknown_encoding_error_lists_valid_ones(runner):
    with pytest.raises(PluginError, match=r"format\.encoding.*'float32', 'mulaw'"):
        load_emitting_provider(runner, (bytes(100), {"sampleRate": 8000, "encoding": "mp3"})).speak("Hi", voice="v")
