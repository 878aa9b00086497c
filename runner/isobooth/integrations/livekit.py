"""`TTS` and `STT` for LiveKit Agents, over any provider. Needs the `livekit` extra."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import suppress
from statistics import fmean, mode
from typing import Any, Never, Unpack

from livekit import rtc
from livekit.agents import APIConnectOptions, APIError, APIStatusError, LanguageCode, stt, tts, utils
from livekit.agents.types import DEFAULT_API_CONNECT_OPTIONS, NOT_GIVEN, NotGivenOr, TimedString

from isobooth.audio.decoding import SampleStream
from isobooth.audio.formats import SampleFormat
from isobooth.audio.wav import SAMPLE_RATE
from isobooth.calls.validation import MAX_STREAM_RATE, MIN_STREAM_RATE
from isobooth.errors import FailureKind, InvalidRequest, IsoboothError, PluginError, ProviderError
from isobooth.integrations.speech import (
    SILENCE,
    AnyProvider,
    TimedSpeechStream,
    TimedText,
    convert_to_async,
    prewarm_provider,
)
from isobooth.models import SpeakOptions, TranscribeOptions
from isobooth.results import TranscriptEvent

__all__ = ["STT", "TTS"]

_STATUS_CODES = {
    FailureKind.KEY_REJECTED: 401,
    FailureKind.NO_CREDIT: 402,
    FailureKind.RATE_LIMITED: 429,
    FailureKind.UNAVAILABLE: 503,
    FailureKind.REQUEST_REJECTED: 400,
}


class _Adapter:
    """The members that `TTS` and `STT` share."""

    def __init__(
        self, provider: AnyProvider, options: Mapping[str, Any], options_type: Any, **arguments: str | None
    ) -> None:
        if unknown_names := options.keys() - options_type.__optional_keys__:
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {min(unknown_names)!r}")
        self._provider = convert_to_async(provider)
        self._options = {**options, **arguments}
        self._prewarm_task: asyncio.Task[None] | None = None

    @property
    def model(self) -> str:
        """The vendor's model, for LiveKit's metrics."""
        return self._options["model"] or "default"

    @property
    def provider(self) -> str:
        """The plugin's `kindId`, for LiveKit's metrics."""
        return self._provider.kind_id

    def prewarm(self) -> None:
        """Starts the plugin's processes in the background, if an event loop is running."""
        if self._prewarm_task is None:
            with suppress(RuntimeError):
                loop, options = asyncio.get_running_loop(), self._options if "voice" in self._options else {}
                self._prewarm_task = loop.create_task(prewarm_provider(self._provider, **options))

    async def aclose(self) -> None:
        """Stops `prewarm`. The provider's runner stays open."""
        if self._prewarm_task:
            await utils.aio.cancel_and_wait(self._prewarm_task)

    def _build_options(self, conn_options: APIConnectOptions, language: NotGivenOr[str] = NOT_GIVEN) -> dict[str, Any]:
        # LiveKit leaves it to each plugin to enforce the timeout.
        options = self._options | {"timeout": self._options.get("timeout") or conn_options.timeout or None}
        return options | {"language": language} if language else options


class TTS(_Adapter, tts.TTS[Never]):
    """Speaks with `provider`, async or blocking. It takes the arguments of `provider.speak`."""

    def __init__(
        self, provider: AnyProvider, *, voice: str, model: str | None = None, **options: Unpack[SpeakOptions]
    ) -> None:
        _Adapter.__init__(self, provider, options, SpeakOptions, voice=voice, model=model)
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=True)
        tts.TTS.__init__(self, capabilities=capabilities, sample_rate=SAMPLE_RATE, num_channels=1)

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        """Returns a stream of the audio for the whole `text`."""
        return _ChunkedStream(tts=self, input_text=text, conn_options=conn_options)

    def stream(self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS) -> tts.SynthesizeStream:
        """Returns a stream that speaks each sentence as soon as `push_text` completes it."""
        return _SynthesizeStream(tts=self, conn_options=conn_options)

    async def _speak_text(
        self, text: str | AsyncIterable[str], emitter: tts.AudioEmitter, conn_options: APIConnectOptions
    ) -> None:
        def push_words(words: list[TimedText]) -> None:
            emitter.push_timed_transcript([TimedString(*word) for word in words])

        try:
            async with TimedSpeechStream(self._provider, text, self._build_options(conn_options)) as stream:
                async for item in stream:
                    if isinstance(item, bytes):
                        emitter.push(item)
                    else:
                        # Words are attached to the next frame, so the audio that the emitter holds back is released.
                        push_words(item)
                        emitter.flush()
        except IsoboothError as error:
            raise _convert_error(error, is_retryable=_is_safe_to_replay(error)) from error
        push_words(stream.aligner.get_remaining_text())
        if not stream.has_audio:
            emitter.push(SILENCE)


class _ChunkedStream(tts.ChunkedStream):
    _tts: TTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        _initialize_emitter(output_emitter, is_streamed=False)
        await self._tts._speak_text(self._input_text, output_emitter, self._conn_options)


class _SynthesizeStream(tts.SynthesizeStream):
    _tts: TTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        _initialize_emitter(output_emitter, is_streamed=True)
        if not isinstance(first_token := await anext(self._input_ch, None), str):
            return

        async def read_tokens() -> AsyncIterator[str]:
            yield first_token
            # A stream has one segment, so a flush ends its text.
            while isinstance(token := await anext(self._input_ch, None), str):
                yield token

        self._mark_started()
        output_emitter.start_segment(segment_id=utils.shortuuid())
        # Text that is already complete, as from `session.say`, is passed whole so that a cache can answer it.
        text = "".join([token async for token in read_tokens()]) if self._input_ch.closed else read_tokens()
        await self._tts._speak_text(text, output_emitter, self._conn_options)
        output_emitter.end_segment()


class STT(_Adapter, stt.STT[Never]):
    """Transcribes with `provider`, async or blocking. It takes the options of `provider.transcribe`."""

    def __init__(
        self, provider: AnyProvider, *, model: str | None = None, **options: Unpack[TranscribeOptions]
    ) -> None:
        _Adapter.__init__(self, provider, options, TranscribeOptions, model=model)
        capabilities = stt.STTCapabilities(
            streaming=True,
            interim_results=True,
            diarization=options.get("diarize", False),
            aligned_transcript="word" if options.get("word_timestamps") else "chunk",
        )
        stt.STT.__init__(self, capabilities=capabilities)

    def stream(
        self, *, language: NotGivenOr[str] = NOT_GIVEN, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> stt.RecognizeStream:
        """Returns a stream of partial and final results for the frames passed to `push_frame`."""
        return _RecognizeStream(self, self._build_options(conn_options, language), conn_options)

    async def _recognize_impl(
        self, buffer: utils.AudioBuffer, *, language: NotGivenOr[str] = NOT_GIVEN, conn_options: APIConnectOptions
    ) -> stt.SpeechEvent:
        options = self._build_options(conn_options, language)
        try:
            transcript = await self._provider.transcribe(rtc.combine_audio_frames(buffer).to_wav_bytes(), **options)
        except IsoboothError as error:
            raise _convert_error(error, is_retryable=_is_safe_to_replay(error)) from error
        event = TranscriptEvent(
            transcript.text, True, 0, transcript.clip_seconds, transcript.words, transcript.language
        )
        return _convert_event(event, options.get("language"), 0)


class _RecognizeStream(stt.RecognizeStream):
    _stt: STT

    def __init__(self, owner: STT, options: dict[str, Any], conn_options: APIConnectOptions) -> None:
        super().__init__(stt=owner, conn_options=conn_options)
        self._options = options
        self._is_speaking = False
        self._reported_seconds = 0.0

    async def _run(self) -> None:
        frames = (frame async for frame in self._input_ch if isinstance(frame, rtc.AudioFrame))
        if (first_frame := await anext(frames, None)) is None:
            return
        sample_rate = min(max(first_frame.sample_rate, MIN_STREAM_RATE), MAX_STREAM_RATE)
        converter = SampleStream(SampleFormat(first_frame.sample_rate, first_frame.num_channels), sample_rate)

        async def read_pcm() -> AsyncIterator[bytes]:
            yield converter.feed(first_frame.data.tobytes())
            async for frame in frames:
                yield converter.feed(frame.data.tobytes())
            yield converter.flush()

        self._reported_seconds = 0
        stream = self._stt._provider.transcribe_stream(read_pcm(), sample_rate=sample_rate, **self._options)
        try:
            async with stream:
                async for event in stream:
                    self._send_result(event)
                    if event.is_final:
                        self._send_usage(stream.receipt.audio_seconds)
        except IsoboothError as error:
            # A retry continues with new audio and replays none. After the last frame it would only hide the failure.
            is_permanent = isinstance(error, InvalidRequest) or getattr(error, "shows_banner", False)
            raise _convert_error(error, is_retryable=not is_permanent and not self._input_ch.closed) from error
        finally:
            self._set_speaking(False)
            self._send_usage(stream.receipt.audio_seconds)

    def _send_result(self, event: TranscriptEvent) -> None:
        if event.text.strip():
            self._set_speaking(True)
            self._event_ch.send_nowait(_convert_event(event, self._options.get("language"), self.start_time_offset))
        if event.is_final:
            self._set_speaking(False)

    def _set_speaking(self, is_speaking: bool) -> None:
        if is_speaking != self._is_speaking:
            self._is_speaking = is_speaking
            event_type = stt.SpeechEventType.START_OF_SPEECH if is_speaking else stt.SpeechEventType.END_OF_SPEECH
            self._event_ch.send_nowait(stt.SpeechEvent(event_type))

    def _send_usage(self, total_seconds: float) -> None:
        if total_seconds > self._reported_seconds:
            usage = stt.RecognitionUsage(total_seconds - self._reported_seconds)
            self._event_ch.send_nowait(stt.SpeechEvent(stt.SpeechEventType.RECOGNITION_USAGE, recognition_usage=usage))
            self._reported_seconds = total_seconds


def _initialize_emitter(emitter: tts.AudioEmitter, *, is_streamed: bool) -> None:
    emitter.initialize(
        request_id=utils.shortuuid(), sample_rate=SAMPLE_RATE, num_channels=1, mime_type="audio/pcm", stream=is_streamed
    )


def _convert_event(event: TranscriptEvent, default_language: str | None, offset: float) -> stt.SpeechEvent:
    words = [
        TimedString(
            word.text,
            word.start_seconds + offset,
            word.end_seconds + offset,
            confidence=NOT_GIVEN if word.confidence is None else word.confidence,
            start_time_offset=offset,
            speaker_id=word.speaker,
        )
        for word in event.words
    ]
    confidences = [word.confidence for word in event.words if word.confidence is not None]
    speakers = [word.speaker for word in event.words if word.speaker]
    data = stt.SpeechData(
        language=LanguageCode(event.language or default_language or ""),
        text=event.text.strip(),
        start_time=event.start_seconds + offset,
        end_time=event.end_seconds + offset,
        confidence=fmean(confidences) if confidences else 0,
        speaker_id=mode(speakers) if speakers else None,
        words=words or None,
    )
    event_type = stt.SpeechEventType.FINAL_TRANSCRIPT if event.is_final else stt.SpeechEventType.INTERIM_TRANSCRIPT
    return stt.SpeechEvent(event_type, alternatives=[data])


def _is_safe_to_replay(error: IsoboothError) -> bool:
    """True if the failure is transient and no vendor accepted the input, which a retry would be billed for again."""
    return (
        isinstance(error, ProviderError)
        and error.kind in (FailureKind.RATE_LIMITED, FailureKind.UNAVAILABLE)
        and not any(receipt.characters or receipt.audio_seconds for receipt in (error.receipt, *error.receipt.attempts))
    )


def _convert_error(error: IsoboothError, *, is_retryable: bool) -> APIError:
    if isinstance(error, ProviderError):
        api_error: APIError = APIStatusError(f"{error.kind}: {error}", status_code=_STATUS_CODES[error.kind])
    else:
        api_error = APIError(
            f"the plugin failed ({error.reason}): {error}" if isinstance(error, PluginError) else str(error)
        )
    # The constructor of APIStatusError would override it for a 4xx status.
    api_error.retryable = is_retryable
    return api_error
