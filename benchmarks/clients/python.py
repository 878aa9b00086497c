"""isobooth's async and sync APIs."""

import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient, SpeechOutput, TimedResult, time_first_audio
from benchmarks.samples import CLIP_RATE, TRANSCRIPTION_MODEL, VOICE
from benchmarks.vendor import HOST, VendorController
from benchmarks.vendor_server import LIVE_HOST, REJECTED_MODEL
from isobooth import AsyncPlugin, AsyncRunner, FallbackTarget, Limits, Provider, Runner, Speech, VoicePage
from isobooth.config import RunnerOptions

type ProviderWrapper = Callable[[Any, Any], Any]
"""Takes a runner and a provider, both async or both sync, and returns the provider to call."""


def add_cache(runner: Any, provider: Any) -> Any:
    return provider.with_cache()


def add_rejecting_target(runner: Any, provider: Any) -> Any:
    return runner.create_fallback_provider([FallbackTarget(provider, model=REJECTED_MODEL), FallbackTarget(provider)])


def _build_runner_options(vendor: VendorController, limits: Limits | None = None) -> RunnerOptions:
    return {"routes": dict.fromkeys((HOST, LIVE_HOST), vendor.origin), "ca_file": vendor.ca_file, "limits": limits}


def _create_provider(runner: Any, plugin: Any, build: PluginBuild, wrapper: ProviderWrapper | None) -> Any:
    provider = plugin.provider(build.settings, private_origins=build.private_origins)
    return wrapper(runner, provider) if wrapper else provider


def _get_voice_ids(page: VoicePage) -> list[str]:
    return [voice.id for voice in page.voices]


def _create_speech_output(speech: Speech) -> SpeechOutput:
    return SpeechOutput(speech.pcm, [word.start_seconds for word in speech.words])


class AsyncApiClient(BenchmarkClient):
    def __init__(
        self, runner: AsyncRunner, plugin: AsyncPlugin, build: PluginBuild, wrapper: ProviderWrapper | None = None
    ) -> None:
        self._runner = runner
        self._build = build
        self._provider = _create_provider(runner, plugin, build, wrapper)
        self._model = build.speech_model

    async def list_voices(self) -> list[str]:
        return _get_voice_ids(await self._provider.voices())

    async def speak(self, text: str, **options: Any) -> SpeechOutput:
        return SpeechOutput((await self._provider.speak(text, voice=VOICE, model=self._model, **options)).pcm)

    async def speak_with_words(self, text: str) -> SpeechOutput:
        return _create_speech_output(await self._provider.speak(text, voice=VOICE, model=self._model))

    async def speak_tokens(self, tokens: list[str]) -> SpeechOutput:
        async with self._provider.speak_stream(tokens, voice=VOICE, model=self._model) as stream:
            return SpeechOutput(b"".join([chunk async for chunk in stream]))

    async def measure_first_audio(self, text: str) -> TimedResult:
        return await time_first_audio(self._provider.speak_stream(text, voice=VOICE, model=self._model))

    async def transcribe(self, clip: bytes) -> str:
        return (await self._provider.transcribe(clip, model=TRANSCRIPTION_MODEL)).text

    async def transcribe_to_srt(self, clip: bytes) -> str:
        return (await self._provider.transcribe(clip, model=TRANSCRIPTION_MODEL, word_timestamps=True)).to_srt()

    async def transcribe_frames(self, frames: list[bytes], model: str) -> list[str]:
        async with self._provider.transcribe_stream(frames, sample_rate=CLIP_RATE, model=model) as stream:
            return [event.text async for event in stream]

    async def load_and_list_voices(self) -> TimedResult:
        # A unique bundle hash prevents reuse of an existing fork server.
        file = self._build.file.with_name("cold.js")
        file.write_text(f"/* {uuid.uuid4()} */{self._build.bundle.text}", encoding="utf-8")
        start = time.perf_counter()
        plugin = await self._runner.load(file)
        ids = await AsyncApiClient(self._runner, plugin, self._build).list_voices()
        seconds = time.perf_counter() - start
        await plugin.aclose()
        return TimedResult(ids, seconds)


class SyncApiClient(BenchmarkClient):
    """Blocks the benchmark's event loop, which has no other tasks during a call."""

    def __init__(self, provider: Provider, build: PluginBuild) -> None:
        self._provider = provider
        self._model = build.speech_model

    async def list_voices(self) -> list[str]:
        return _get_voice_ids(self._provider.voices())

    async def speak(self, text: str, **options: Any) -> SpeechOutput:
        return SpeechOutput(self._provider.speak(text, voice=VOICE, model=self._model, **options).pcm)

    async def speak_with_words(self, text: str) -> SpeechOutput:
        return _create_speech_output(self._provider.speak(text, voice=VOICE, model=self._model))

    async def speak_tokens(self, tokens: list[str]) -> SpeechOutput:
        with self._provider.speak_stream(tokens, voice=VOICE, model=self._model) as stream:
            return SpeechOutput(b"".join(stream))

    async def transcribe(self, clip: bytes) -> str:
        return self._provider.transcribe(clip, model=TRANSCRIPTION_MODEL).text

    async def transcribe_to_srt(self, clip: bytes) -> str:
        return self._provider.transcribe(clip, model=TRANSCRIPTION_MODEL, word_timestamps=True).to_srt()

    async def transcribe_frames(self, frames: list[bytes], model: str) -> list[str]:
        with self._provider.transcribe_stream(frames, sample_rate=CLIP_RATE, model=model) as stream:
            return [event.text for event in stream]


@asynccontextmanager
async def open_async_client(
    build: PluginBuild, vendor: VendorController, limits: Limits | None = None, wrapper: ProviderWrapper | None = None
) -> AsyncIterator[BenchmarkClient]:
    async with AsyncRunner(**_build_runner_options(vendor, limits)) as runner:
        yield AsyncApiClient(runner, await runner.load(build.file), build, wrapper)


@asynccontextmanager
async def open_sync_client(
    build: PluginBuild, vendor: VendorController, wrapper: ProviderWrapper | None = None
) -> AsyncIterator[BenchmarkClient]:
    with Runner(**_build_runner_options(vendor)) as runner:
        yield SyncApiClient(_create_provider(runner, runner.load(build.file), build, wrapper), build)
