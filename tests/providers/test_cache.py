import asyncio

import pytest
from aiohttp import web

from isobooth import FallbackTarget, InvalidRequest, ProviderError
from tests.support.scripts import RELAY_SPEAK, build_plugin, generate_tone, load_provider


@pytest.fixture
def provider(runner, vendor):
    vendor.add_response("POST", "/", generate_tone(1))
    return load_provider(runner, RELAY_SPEAK)


def test_repeat_is_a_hit_that_sends_and_bills_nothing(provider, vendor):
    cached = provider.with_cache()
    first, second = (cached.speak("Hi [happy] there", voice="v", instructions="Warm") for _ in range(2))
    assert (second, second.words, second.receipt.ignored_options) == (first, first.words, ["instructions"])
    assert (first.receipt.cache_hit, second.receipt.cache_hit) == (False, True)
    assert (second.receipt.outcome, second.receipt.characters, second.receipt.requests) == ("ok", 0, [])
    with cached.speak_stream("Hi [happy] there", voice="v", instructions="Warm", timeout=5) as stream:
        assert b"".join(stream) == first.pcm
    assert len(vendor.requests) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"voice": "w"},
        {"model": "m"},
        {"language": "de"},
        {"speed": 2},
        {"instructions": "a"},
        {"text_format": "markdown"},
    ],
    ids=str,
)
def test_key_covers_whole_request(provider, change):
    cached = provider.with_cache()
    cached.speak("Hi", voice="v")
    assert not cached.speak("Hi", **{"voice": "v"} | change).receipt.cache_hit


def test_only_complete_results_are_stored(provider, vendor):
    vendor.add_response("POST", "/", generate_tone(100))
    cached = provider.with_cache()
    with cached.speak_stream("Hi", voice="v") as stream:
        next(stream)
    vendor.add_response("POST", "/", status=503)
    for _ in range(2):
        with pytest.raises(ProviderError):
            cached.speak("Hi", voice="v")
    assert len(vendor.requests) == 3


def test_size_is_bounded_and_oldest_entry_is_evicted(provider):
    cached = provider.with_cache(max_bytes=120_000)
    assert [cached.speak(text, voice="v").receipt.cache_hit for text in "abacab"] == [
        False,
        False,
        True,
        False,
        True,
        False,
    ]
    tiny = provider.with_cache(max_bytes=1000)
    assert [tiny.speak("a", voice="v").receipt.cache_hit for _ in range(2)] == [False, False]
    with pytest.raises(InvalidRequest, match="max_bytes must be a whole number above 0"):
        provider.with_cache(max_bytes=0)


@pytest.mark.parametrize("is_first_cancelled", [False, True])
async def test_identical_calls_in_flight_share_one(async_runner, vendor, is_first_cancelled):
    async def answer_slowly(_):
        await asyncio.sleep(0.1)
        return web.Response(body=generate_tone(1))

    vendor.add_handler("POST", "/", answer_slowly)
    cached = (await async_runner.load(build_plugin(RELAY_SPEAK))).provider().with_cache()
    calls = [asyncio.create_task(cached.speak("Hi", voice="v"), eager_start=True) for _ in range(8)]
    if is_first_cancelled:
        calls.pop(0).cancel()
    assert {speech.pcm for speech in await asyncio.gather(*calls)} == {generate_tone(1)}
    assert len(vendor.requests) == 1


def test_speech_of_backup_is_not_stored(runner, provider, vendor):
    backup = load_provider(runner, "speak: () => ({audio: new Uint8Array(2)})")
    cached = runner.create_fallback_provider([FallbackTarget(provider), FallbackTarget(backup)]).with_cache()
    vendor.add_response("POST", "/", status=503)
    assert cached.speak("Hi", voice="v").pcm == bytes(2)
    vendor.add_response("POST", "/", generate_tone(1))
    assert cached.speak("Hi", voice="v").pcm == generate_tone(1)
