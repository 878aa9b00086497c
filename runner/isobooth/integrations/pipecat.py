"""A TTS and an STT service for Pipecat, over any provider. Needs the `pipecat` extra."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Any

from pipecat.frames.frames import (
    CancelFrame,
    EndFrame,
    Frame,
    InterimTranscriptionFrame,
    StartFrame,
    STTMuteFrame,
    TranscriptionFrame,
    TTSAudioRawFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.settings import STTSettings, TTSSettings
from pipecat.services.stt_service import STTService
from pipecat.services.tts_service import TextAggregationMode, TTSService
from pipecat.transcriptions.language import Language
from pipecat.utils.errors import ErrorCategory
from pipecat.utils.time import time_now_iso8601

from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE
from isobooth.errors import FailureKind, InvalidRequest, IsoboothError, ProviderError
from isobooth.integrations.speech import SILENCE, AnyProvider, TimedSpeechStream, convert_to_async, prewarm_provider
from isobooth.models import SpeakOptions, TranscribeOptions
from isobooth.results import TranscriptEvent, get_pcm_seconds

__all__ = ["IsoboothSTTService", "IsoboothTTSService"]

_ERROR_CATEGORIES = {
    FailureKind.KEY_REJECTED: ErrorCategory.AUTHENTICATION,
    FailureKind.NO_CREDIT: ErrorCategory.QUOTA,
    FailureKind.RATE_LIMITED: ErrorCategory.RATE_LIMIT,
    FailureKind.UNAVAILABLE: ErrorCategory.SERVER,
    # INVALID_REQUEST would disable the service for the rest of the conversation because of one sentence.
    FailureKind.REQUEST_REJECTED: ErrorCategory.UNKNOWN,
}
_DEFAULT_TIMEOUT_SECONDS = 10
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 8
_MAX_BACKLOG_SECONDS = 10
# Pipecat's voice activity detector and the vendor disagree on where speech ends by about this much.
_SPEECH_END_TOLERANCE_SECONDS = 0.3


class IsoboothTTSService(TTSService):
    """Speaks each sentence with `provider`, async or blocking.

    `options` are those of `provider.speak`, and those of Pipecat's `TTSService`.
    """

    def __init__(
        self,
        provider: AnyProvider,
        *,
        voice: str,
        model: str | None = None,
        language: str | None = None,
        **options: Any,
    ) -> None:
        self._provider = convert_to_async(provider)
        self._options = _pop_call_options(options, SpeakOptions)
        self._context_seconds: dict[str, float] = {}
        super().__init__(
            settings=TTSSettings(model=model, voice=voice, language=language),
            sample_rate=SAMPLE_RATE,
            text_aggregation_mode=TextAggregationMode.SENTENCE,
            push_start_frame=True,
            push_stop_frames=True,
            push_text_frames=False,
            **options,
        )

    def can_generate_metrics(self) -> bool:
        return True

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await prewarm_provider(self._provider)

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None]:
        settings = {"voice": self._settings.voice, **_get_call_settings(self._settings)}
        stream = TimedSpeechStream(self._provider, text, self._options | settings)
        start_seconds = self._context_seconds.get(context_id, 0)
        keepalive_task = self.create_task(self._keep_context_open(context_id))
        is_healthy = True
        try:
            async with stream:
                async for item in stream:
                    if isinstance(item, bytes):
                        yield self._create_audio_frame(item, context_id)
                    else:
                        word_times = [(word.text.strip(), start_seconds + word.start_seconds) for word in item]
                        await self.add_word_timestamps(word_times, context_id)
        except IsoboothError as error:
            is_healthy = isinstance(error, InvalidRequest) or _get_kind(error) is FailureKind.REQUEST_REJECTED
            await _report_error(self, error, ErrorCategory.APPLICATION)
        finally:
            await self.cancel_task(keepalive_task)
            if stream.receipt.characters:
                await self.start_tts_usage_metrics(text[: stream.receipt.characters])
        # Pipecat disables a service after three turns with no audio, which must count only the service's own failures.
        if is_healthy and not stream.has_audio:
            yield self._create_audio_frame(SILENCE, context_id)

    async def on_audio_context_completed(self, context_id: str) -> None:
        self._context_seconds.pop(context_id, None)

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        self._context_seconds.pop(context_id, None)

    def _create_audio_frame(self, pcm: bytes, context_id: str) -> TTSAudioRawFrame:
        self._context_seconds[context_id] = self._context_seconds.get(context_id, 0) + get_pcm_seconds(len(pcm))
        return TTSAudioRawFrame(pcm, SAMPLE_RATE, 1, context_id=context_id)

    async def _keep_context_open(self, context_id: str) -> None:
        """Pipecat ends a context that is idle for `stop_frame_timeout_s`, even while its request is pending."""
        while True:
            self._refresh_audio_context(context_id)
            await asyncio.sleep(self._stop_frame_timeout_s / 3)


class IsoboothSTTService(STTService):
    """Transcribes the pipeline's audio with `provider`, async or blocking.

    `options` are those of `provider.transcribe_stream`, and those of Pipecat's `STTService`.
    """

    def __init__(
        self, provider: AnyProvider, *, model: str | None = None, language: str | None = None, **options: Any
    ) -> None:
        self._provider = convert_to_async(provider)
        self._options = _pop_call_options(options, TranscribeOptions)
        # None ends the current call, and the next audio starts another.
        self._audio_queue: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._transcribe_task: asyncio.Task[None] | None = None
        self._is_stopping = False
        self._retry_seconds = _MIN_RETRY_SECONDS
        # Positions in all of the audio received.
        self._queued_seconds = self._dequeued_seconds = 0.0
        self._speech_end_seconds: float | None = None
        super().__init__(settings=STTSettings(model=model, language=language), **options)

    def can_generate_metrics(self) -> bool:
        return True

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await prewarm_provider(self._provider)
        self._transcribe_task = self.create_task(self._run_calls())

    async def stop(self, frame: EndFrame) -> None:
        self._is_stopping = True
        self._audio_queue.shutdown()
        if self._transcribe_task:
            await self._transcribe_task
        await super().stop(frame)

    async def cancel(self, frame: CancelFrame) -> None:
        await self._cancel_calls()
        await super().cancel(frame)

    async def cleanup(self) -> None:
        await self._cancel_calls()
        await super().cleanup()  # type: ignore[no-untyped-call]

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, VADUserStartedSpeakingFrame):
            self._speech_end_seconds = None
        elif isinstance(frame, VADUserStoppedSpeakingFrame):
            self._speech_end_seconds = self._queued_seconds - frame.stop_secs
        elif isinstance(frame, STTMuteFrame) and frame.mute:
            # A vendor drops a socket that gets no audio.
            self._enqueue_audio(None)
        await super().process_frame(frame, direction)

    async def run_stt(self, audio: bytes) -> AsyncGenerator[Frame | None]:
        self._enqueue_audio(audio)
        yield None

    async def _update_settings(self, delta: STTSettings) -> dict[str, Any]:  # type: ignore[override]
        if changed_settings := await super()._update_settings(delta):
            self._enqueue_audio(None)
        return changed_settings

    async def _cancel_calls(self) -> None:
        if task := self._transcribe_task:
            self._transcribe_task = None
            await self.cancel_task(task)

    def _enqueue_audio(self, pcm: bytes | None) -> None:
        with suppress(asyncio.QueueShutDown):
            self._audio_queue.put_nowait(pcm)
            self._queued_seconds += self._get_duration(pcm)

    async def _dequeue_audio(self) -> bytes | None:
        pcm = await self._audio_queue.get()
        self._dequeued_seconds += self._get_duration(pcm)
        return pcm

    def _get_duration(self, pcm: bytes | None) -> float:
        return len(pcm) / (self.sample_rate * SAMPLE_BYTES) if pcm else 0

    async def _run_calls(self) -> None:
        with suppress(asyncio.QueueShutDown):
            while True:
                if not (first_pcm := await self._dequeue_audio()) or not self.is_usable:
                    continue
                try:
                    await self._run_call(first_pcm)
                except IsoboothError as error:
                    # Every call has the same arguments, so an invalid one is a permanent failure.
                    await _report_error(self, error, ErrorCategory.INVALID_REQUEST)
                    if self._is_stopping:
                        return
                    await self._wait_before_retry()

    async def _wait_before_retry(self) -> None:
        await asyncio.sleep(self._retry_seconds)
        self._retry_seconds = min(2 * self._retry_seconds, _MAX_RETRY_SECONDS)
        while self._queued_seconds - self._dequeued_seconds > _MAX_BACKLOG_SECONDS:
            await self._dequeue_audio()

    async def _run_call(self, first_pcm: bytes) -> None:
        async def read_frames() -> AsyncIterator[bytes]:
            yield first_pcm
            with suppress(asyncio.QueueShutDown):
                while pcm := await self._dequeue_audio():
                    yield pcm

        start_seconds = self._dequeued_seconds - self._get_duration(first_pcm)
        options = self._options | _get_call_settings(self._settings)
        async with self._provider.transcribe_stream(read_frames(), sample_rate=self.sample_rate, **options) as stream:
            async for event in stream:
                self._retry_seconds = _MIN_RETRY_SECONDS
                if event.text.strip():
                    await self._push_result(event, event.language or options["language"], start_seconds)

    async def _push_result(self, event: TranscriptEvent, language_code: str | None, start_seconds: float) -> None:
        language = Language(language_code) if language_code and language_code in Language else None
        fields = (event.text.strip(), self._user_id, time_now_iso8601(), language, event)
        if not event.is_final:
            await self.push_frame(InterimTranscriptionFrame(*fields))
            return
        # With `finalized`, Pipecat ends the user's turn without waiting for more text.
        end_seconds = start_seconds + event.end_seconds + _SPEECH_END_TOLERANCE_SECONDS
        is_finalized = self._speech_end_seconds is not None and end_seconds >= self._speech_end_seconds
        await self.emit_stt_usage_metrics()  # type: ignore[no-untyped-call]
        await self.push_frame(TranscriptionFrame(*fields, finalized=is_finalized))


def _pop_call_options(options: dict[str, Any], options_type: Any) -> dict[str, Any]:
    """Removes the keys of the TypedDict `options_type` from `options`, and returns them with their values."""
    names = options.keys() & options_type.__optional_keys__
    return {"timeout": _DEFAULT_TIMEOUT_SECONDS} | {name: options.pop(name) for name in names}


def _get_call_settings(settings: TTSSettings | STTSettings) -> dict[str, Any]:
    return {"model": settings.model, "language": str(settings.language) if settings.language else None}


def _get_kind(error: IsoboothError) -> FailureKind | None:
    return error.kind if isinstance(error, ProviderError) else None


async def _report_error(service: FrameProcessor, error: IsoboothError, invalid_request_category: ErrorCategory) -> None:
    kind = _get_kind(error)
    default_category = invalid_request_category if isinstance(error, InvalidRequest) else ErrorCategory.UNKNOWN
    await service.push_error(
        f"{kind}: {error}" if kind else str(error),
        exception=error,
        category=_ERROR_CATEGORIES[kind] if kind else default_category,
        # QUOTA alone leaves the service usable, so a ServiceSwitcher would not fail over.
        force_treat_as_permanent=kind is FailureKind.NO_CREDIT,
    )
