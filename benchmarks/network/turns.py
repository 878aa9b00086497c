"""What a user waits for over a 100 ms network: the first audio of a turn, and long work."""

import asyncio
import statistics
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from functools import partial
from importlib.util import find_spec

from benchmarks import samples
from benchmarks.network import clients
from benchmarks.network.vendor_server import FIRST_AUDIO_SECONDS, ROUND_TRIP_SECONDS, SPEECH_BYTES_PER_CHARACTER
from benchmarks.targets import TargetResult, compare_values, compare_with_limit
from benchmarks.vendor import VendorController
from benchmarks.workloads import check_condition
from isobooth.audio.wav import encode_wav

PAUSE_SECONDS = 30
_CLIENT_COUNT = 5
_MAX_FIRST_AUDIO_MS = 1000 * (ROUND_TRIP_SECONDS + FIRST_AUDIO_SECONDS) + 15
_TEXT = "The ferry leaves at seven."
_HTTP, _SOCKET = "openai-compatible", "deepgram"
_SDK_PART_CHARACTERS, _SDK_PART_SECONDS = 4096, 600


async def _time_first_audio(speak: clients.Speaker) -> float:
    start, first_ms, byte_count = time.perf_counter(), 0.0, 0
    async for pcm in speak(_TEXT):
        first_ms = first_ms or 1000 * (time.perf_counter() - start)
        byte_count += len(pcm)
    # LiveKit pads its last frame.
    check_condition(0 <= byte_count - len(_TEXT) * SPEECH_BYTES_PER_CHARACTER <= 960, "the audio has the wrong length")
    return first_ms


async def _time_call[T](call: Awaitable[T]) -> tuple[T, float]:
    start = time.perf_counter()
    return await call, 1000 * (time.perf_counter() - start)


async def measure_turn_after_pause(vendor: VendorController) -> list[TargetResult]:
    """Every client speaks once, waits, and is timed on its second turn. They share the wait, and are timed in turn."""
    openers = {
        _HTTP: partial(clients.open_isobooth, _HTTP),
        _SOCKET: partial(clients.open_isobooth, _SOCKET),
        "OpenAI SDK": clients.open_openai_sdk,
        "OpenAI SDK, keep-alive tuned": partial(clients.open_openai_sdk, is_tuned=True),
        "Deepgram SDK": clients.open_deepgram_sdk,
    } | ({"LiveKit, pooled socket": clients.open_livekit} if find_spec("livekit") else {})
    timings: dict[str, list[float]] = {name: [] for name in openers}
    async with AsyncExitStack() as stack:
        speakers = []
        for name in [*openers] * _CLIENT_COUNT:
            await _time_first_audio(speak := await stack.enter_async_context(openers[name](vendor)))
            speakers.append((name, speak, time.monotonic() + PAUSE_SECONDS))
        for name, speak, due_time in speakers:
            await asyncio.sleep(due_time - time.monotonic())
            timings[name].append(await _time_first_audio(speak))
    medians = {name: statistics.median(values) for name, values in timings.items()}
    rows = []
    for plugin, title, targets in (
        (_HTTP, "HTTP", {"OpenAI SDK": 2, "OpenAI SDK, keep-alive tuned": None}),
        (_SOCKET, "WebSocket", {"Deepgram SDK": 2, "LiveKit, pooled socket": 1}),
    ):
        title = f"first audio after {PAUSE_SECONDS} s, {title}"
        rows += [
            compare_values(title, name, medians[plugin], medians[name], targets[name])
            for name in targets
            if name in medians
        ]
        rows.append(compare_with_limit(title, medians[plugin], _MAX_FIRST_AUDIO_MS))
    return rows


async def measure_prewarmed_turn(vendor: VendorController) -> list[TargetResult]:
    rows = []
    for plugin, protocol, sdk_name, open_sdk in (
        (_HTTP, "HTTP", "OpenAI SDK", clients.open_openai_sdk),
        (_SOCKET, "WebSocket", "Deepgram SDK", clients.open_deepgram_sdk),
    ):
        measured, baseline = [], []
        for _ in range(_CLIENT_COUNT):
            async with clients.open_provider(plugin, vendor) as provider, open_sdk(vendor) as sdk:
                await provider.prewarm(**clients.get_speak_options(provider))
                measured.append(await _time_first_audio(clients.create_speaker(provider)))
                baseline.append(await _time_first_audio(sdk))
        title, median = f"first audio after prewarm(), {protocol}", statistics.median(measured)
        rows.append(compare_values(title, sdk_name, median, statistics.median(baseline), 2))
        rows.append(compare_with_limit(title, median, _MAX_FIRST_AUDIO_MS))
    return rows


async def measure_cached_phrase(vendor: VendorController) -> list[TargetResult]:
    async with clients.open_provider(_HTTP, vendor) as provider, clients.open_openai_sdk(vendor) as sdk:
        speakers = (clients.create_speaker(provider.with_cache()), sdk)
        measured, baseline = [
            statistics.median([await _time_first_audio(speak) for _ in range(7)]) for speak in speakers
        ]
    return [compare_values("a cached phrase", "OpenAI SDK, warm", measured, baseline, 100)]


async def measure_article(vendor: VendorController) -> list[TargetResult]:
    async def speak_part_by_part() -> int:
        parts = (text[start : start + _SDK_PART_CHARACTERS] for start in range(0, len(text), _SDK_PART_CHARACTERS))
        return sum([len(pcm) for part in parts async for pcm in sdk(part)])

    text = samples.generate_text(20 * 60)
    async with clients.open_provider(_HTTP, vendor) as provider, clients.open_openai_sdk(vendor) as sdk:
        speech, measured = await _time_call(provider.speak(text, voice=samples.VOICE, model=samples.SPEECH_MODEL))
        byte_count, baseline = await _time_call(speak_part_by_part())
    # The spaces between isobooth's parts are not spoken.
    check_condition(
        0 <= byte_count - len(speech.pcm) < 10 * SPEECH_BYTES_PER_CHARACTER, "the audio has the wrong length"
    )
    return [compare_values("a 20-minute article", "OpenAI SDK, part by part", measured, baseline, 2.5)]


async def measure_recording(vendor: VendorController) -> list[TargetResult]:
    async def transcribe_part_by_part() -> str:
        part_bytes, texts = _SDK_PART_SECONDS * samples.CLIP_RATE * 2, []
        for start in range(0, len(pcm), part_bytes):
            file = ("audio.wav", encode_wav(pcm[start : start + part_bytes], samples.CLIP_RATE), "audio/wav")
            texts.append((await sdk.audio.transcriptions.create(model=samples.TRANSCRIPTION_MODEL, file=file)).text)
        return " ".join(texts)

    pcm = samples.generate_pcm(60, samples.CLIP_RATE) * 60
    wav = encode_wav(pcm, samples.CLIP_RATE)
    async with clients.open_provider(_HTTP, vendor) as provider, clients.create_openai_client(vendor) as sdk:
        transcript, measured = await _time_call(provider.transcribe(wav, model=samples.TRANSCRIPTION_MODEL))
        sdk_text, baseline = await _time_call(transcribe_part_by_part())
    for text in (transcript.text, sdk_text):
        check_condition(round(sum(map(float, text.split()))) in (3600, 3601), "the vendor did not receive an hour")
    return [compare_values("an hour's recording", "OpenAI SDK, part by part", measured, baseline, 2.5)]
