import asyncio
import json
import logging
import tracemalloc

import pytest
from aiohttp import web

from isobooth import AsyncRunner, Limits, PluginError, ProviderError, Runner
from isobooth.audio.wav import encode_wav
from tests.support.polling import wait_until, wait_until_async
from tests.support.scripts import API, RELAY_SPEAK, build_plugin, generate_tone, load_provider

SENTENCE = "This sentence has exactly fifty characters in it. "
BYTES_PER_CHARACTER = 48_000 // 15


def get_text(request):
    return json.loads(request.body)["text"]


def build_numbered_text(part_count):
    return "".join(f"{index} is the number of this particular sentence here. " for index in range(part_count))


async def speak_at_normal_rate(request):
    return web.Response(body=bytes(len((await request.json())["text"]) * BYTES_PER_CHARACTER))


async def speak_part_number(request):
    index = int((await request.json())["text"].split()[0])
    await asyncio.sleep(0.02 * (3 - index % 4))
    return web.Response(body=bytes([index, 0]) * 240)


def test_maximum_text_is_spoken_with_flat_memory(runner, vendor):
    vendor.add_handler("POST", "/", speak_at_normal_rate)
    provider, text = load_provider(runner, RELAY_SPEAK), SENTENCE * 2000
    fractions = []
    tracemalloc.start()
    try:
        with provider.speak_stream(text, voice="v", keep_audio=False, on_progress=fractions.append) as stream:
            byte_count = sum(map(len, stream))
        # The mock server's buffers are included.
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert " ".join(sorted(map(get_text, vendor.requests), key=len, reverse=True)) == text.strip()
    assert byte_count == stream.receipt.characters * BYTES_PER_CHARACTER > 300e6
    assert (stream.speech.pcm, stream.speech.duration_seconds) == (b"", byte_count / 48_000)
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_han_text_is_split_so_that_each_part_fits_body_bytes(runner, vendor):
    async def speak_four_characters_a_second(request):
        return web.Response(body=bytes(len((await request.json())["text"]) * 12_000))

    vendor.add_handler("POST", "/", speak_four_characters_a_second)
    speech = load_provider(runner, RELAY_SPEAK).speak("今天天气很好，我们去公园吧。" * 280, voice="v")
    assert speech.duration_seconds == 14 * 280 / 4


def test_parts_run_concurrently_and_arrive_in_order(runner, vendor):
    active_counts = [0]

    async def handle(request):
        active_counts.append(active_counts[-1] + 1)
        await wait_until_async(lambda: max(active_counts) == 4)
        response = await speak_part_number(request)
        active_counts.append(active_counts[-1] - 1)
        return response

    vendor.add_handler("POST", "/", handle)
    speech = load_provider(runner, RELAY_SPEAK, provider={"maxTextLength": 80}).speak(build_numbered_text(9), voice="v")
    assert speech.pcm == b"".join(bytes([index, 0]) * 240 for index in range(9))
    assert max(active_counts) == 4


def test_stream_prepares_only_one_part_ahead(runner, vendor):
    vendor.add_handler("POST", "/", speak_part_number)
    provider = load_provider(runner, RELAY_SPEAK, provider={"maxTextLength": 80})
    with provider.speak_stream(build_numbered_text(9), voice="v") as stream:
        wait_until(lambda: stream.receipt.audio_seconds == 0.02)
    assert len(vendor.requests) == 2
    assert stream.receipt.characters == sum(len(get_text(request)) for request in vendor.requests)


def test_parts_run_one_at_a_time_after_concurrent_429(runner, vendor):
    active, spoken = [], []

    async def allow_one_request(request):
        if active:
            return web.Response(status=429)
        active.append(request)
        await wait_until_async(lambda: len(vendor.requests) > 1)
        spoken.append((await request.json())["text"])
        active.clear()
        return web.Response(body=bytes([int(spoken[-1].split()[0]), 0]) * 240)

    vendor.add_handler("POST", "/", allow_one_request)
    speech = load_provider(runner, RELAY_SPEAK, provider={"maxTextLength": 80}).speak(build_numbered_text(9), voice="v")
    assert speech.pcm == b"".join(bytes([index, 0]) * 240 for index in range(9))
    assert len(spoken) == len(set(spoken)) == 9
    assert speech.receipt.characters == sum(map(len, spoken))
    assert 429 in [request.status for request in speech.receipt.requests]


def test_persistent_429_fails_after_one_repeat(runner, vendor):
    vendor.add_response("POST", "/", status=429)
    with pytest.raises(ProviderError) as error_info:
        load_provider(runner, RELAY_SPEAK, provider={"maxTextLength": 80}).speak(build_numbered_text(9), voice="v")
    assert (error_info.value.kind, error_info.value.overloaded) == ("rateLimited", False)
    assert (len(vendor.requests), error_info.value.receipt.characters) == (5, 0)


def test_usage_of_failed_call_counts_only_accepted_parts(runner, vendor):
    async def fail_from_third_part(request):
        is_late = int((await request.json())["text"].split()[0]) >= 2
        return web.Response(status=500) if is_late else await speak_part_number(request)

    vendor.add_handler("POST", "/", fail_from_third_part)
    provider = load_provider(runner, RELAY_SPEAK, provider={"maxTextLength": 80})
    with pytest.raises(ProviderError) as error_info:
        provider.speak(build_numbered_text(50), voice="v")
    assert error_info.value.receipt.characters == len(build_numbered_text(2)) - 2
    assert len(vendor.requests) <= 6


def test_usage_counts_text_sent_before_a_disconnect(runner, vendor):
    vendor.add_handler("POST", "/", lambda _: asyncio.Event().wait())
    with load_provider(runner, RELAY_SPEAK).speak_stream("Hello [happy] there", voice="v") as stream:
        wait_until(lambda: vendor.requests)
    assert (stream.receipt.outcome, stream.receipt.characters) == ("cancelled", len("Hello there"))


async def test_slow_reader_does_not_count_against_deadline(vendor_options, vendor):
    vendor.add_response("POST", "/", generate_tone(20))
    async with AsyncRunner(limits=Limits(deadline_seconds=2), **vendor_options) as runner:
        provider = (await runner.load(build_plugin(RELAY_SPEAK))).provider()
        async with provider.speak_stream("Hi", voice="v") as stream:
            await anext(stream)
            await asyncio.sleep(2.5)
            async for _ in stream:
                pass
    assert stream.speech.pcm == generate_tone(20)


@pytest.mark.parametrize(
    ("limits", "timeout", "message"),
    [
        (Limits(deadline_seconds=1.5), None, "api.vendor.test: no response within 1.5 s"),
        (Limits(), 0.3, "timeout=0.3 s"),
    ],
)
def test_silent_vendor_is_unavailable(vendor_options, vendor, limits, timeout, message):
    vendor.add_handler("POST", "/", lambda _: asyncio.Event().wait())
    with Runner(limits=limits, **vendor_options) as runner, pytest.raises(ProviderError, match=message) as error_info:
        load_provider(runner, RELAY_SPEAK).speak("Hi", voice="v", timeout=timeout)
    assert error_info.value.kind == "unavailable"


def test_timeout_ends_at_first_audio(runner):
    method = "async speak(_, tools) { await tools.emit({audio: new Uint8Array(480)}); await host.sleep(2200); }"
    assert load_provider(runner, method).speak("Hi", voice="v", timeout=2).pcm == bytes(480)


def test_audio_of_call_is_bounded_by_its_text():
    with Runner(limits=Limits(body_bytes=4 << 20)) as runner:
        provider = load_provider(runner, "speak: () => ({audio: new Uint8Array(3e6)})")
        assert len(provider.speak("Hi.", voice="v").pcm) == 3e6
        stream = provider.speak_stream(["Hi. ", "Ho."], voice="v")
        with stream, pytest.raises(PluginError, match=r"call's audio is larger than .* for \d characters"):
            list(stream)


def test_text_limit_can_come_from_a_setting(runner):
    plugin = runner.load(
        build_plugin(
            "maxTextLength: {setting: 'limit'}, speak: ({text}) => (console.log(text), {audio: new Uint8Array(2)})",
            settings=[{"key": "limit", "type": "text"}],
        )
    )
    assert len(plugin.provider({"limit": "100"}).speak(SENTENCE * 4, voice="v").receipt.logs) == 2
    assert len(plugin.provider().speak(SENTENCE * 4, voice="v").receipt.logs) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("[0, .2, .4, .4, .4, .4, .4]", "stop advancing at 0.4 s"),
        ("[0, 100, 200, 300, 400, 500, 600]", "milliseconds"),
    ],
)
def test_unusable_timings_are_estimated_and_logged(runner, words, cause):
    result = f"{{audio: new Uint8Array(48000), words: {words}.map((startSeconds) => ({{text: 'a', startSeconds}}))}}"
    speech = load_provider(runner, f"speak: () => ({result})").speak("a a a a a a a", voice="v")
    assert speech.words_estimated
    assert cause in speech.receipt.logs[0]


def test_fault_in_host_has_own_outcome_and_traceback(runner, caplog, monkeypatch):
    def fail(*_):
        raise RuntimeError("a bug")

    monkeypatch.setattr("isobooth.calls.speak.extract_cues", fail)
    with caplog.at_level(logging.ERROR, "isobooth"), pytest.raises(RuntimeError) as error_info:
        load_provider(runner, "speak() {}").speak("Hi", voice="v")
    assert error_info.value.receipt.outcome == "internalError"
    assert "in fail" in caplog.text


def test_clip_too_large_for_plugin_without_limit_is_retried_in_parts(vendor_options, vendor):
    vendor.add_response("POST", "/", "word")
    method = f"""async transcribe({{audioBase64}}) {{
      const bytes = [...Uint8Array.fromBase64(audioBase64)];
      return {{text: (await host.fetch({{url: "{API}/", method: "POST", body: "" + bytes.length}})).body}};
    }}"""
    with Runner(limits=Limits(memory_bytes=48 << 20), **vendor_options) as runner:
        transcript = load_provider(runner, method).transcribe(encode_wav(generate_tone(200, 16000), 16000))
    assert transcript.text.split() == ["word"] * len(vendor.requests)
    assert sum(int(request.body) - 44 for request in vendor.requests) == 200 * 32000
    assert transcript.receipt.audio_seconds == pytest.approx(200)
