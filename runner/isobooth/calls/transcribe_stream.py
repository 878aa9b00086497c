"""`transcribe_stream`: passes live audio to a plugin's `transcribeStream`, or its utterances to `transcribe`."""

import math
from collections.abc import AsyncIterator
from functools import partial
from itertools import accumulate, pairwise

from isobooth.audio.wav import SAMPLE_BYTES, encode_wav
from isobooth.audio.words import Word
from isobooth.calls.audio_input import MAX_UTTERANCE_SECONDS, InvocationAudio, LiveAudio
from isobooth.calls.context import CallContext
from isobooth.calls.invocation import Invocation
from isobooth.calls.messages import (
    RequestMessage,
    ReturnedMessage,
    TranscribeStreamResult,
    TranscriptChunk,
    is_fallback,
    validate_result,
)
from isobooth.calls.parts import MAX_CONCURRENT_PARTS, PartJob, PartRunner
from isobooth.calls.transcribe import MIN_MEAN_PART_SECONDS, ClipTranscriber, convert_language
from isobooth.errors import InvalidRequest, PluginError, Reason
from isobooth.media.recordings import Clip
from isobooth.models import DurationEvent, EventSink, TranscribeStreamRequest
from isobooth.results import TranscriptEvent
from isobooth.runtime.input_reader import InputReader

_UTTERANCE_RATE = 16_000
_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS = 0.01, 1
_READ_AHEAD_CHUNKS = 5
# Many times the fastest speech. It bounds what the host keeps of an hour's results.
_FREE_CHARACTERS, _MAX_CHARACTERS_PER_SECOND = 10_000, 500
_RESULT_OVERHEAD_CHARACTERS = 20


class TranscribeStreamCall:
    def __init__(self, request: TranscribeStreamRequest, call: CallContext) -> None:
        self._request = request
        self._call = call
        self._transcriber = ClipTranscriber(request, call)
        self._final_seconds = 0.0
        self._character_count = 0

    async def run(self, emit: EventSink) -> None:
        call, rate = self._call, self._request.sample_rate
        async with InputReader(self._read_chunks(), _READ_AHEAD_CHUNKS) as chunks:
            if "transcribeStream" in call.plugin.stream_methods:
                audio = LiveAudio(chunks, rate, call.plugin.manifest.model_provider.stream_sample_rate or rate, call)
                if await self._transcribe_natively(audio, emit):
                    await emit(DurationEvent(audio.seconds))
                    return
            audio = LiveAudio(chunks, rate, self._transcriber.limits.sample_rate or min(rate, _UTTERANCE_RATE), call)
            await PartRunner(emit, call.reservation, MAX_CONCURRENT_PARTS).run_jobs(self._create_jobs(audio))
            await emit(DurationEvent(audio.seconds))

    async def _read_chunks(self) -> AsyncIterator[bytes]:
        bytes_per_second = self._request.sample_rate * SAMPLE_BYTES
        min_bytes, max_bytes = math.ceil(bytes_per_second * _MIN_CHUNK_SECONDS), bytes_per_second * _MAX_CHUNK_SECONDS
        remainder = b""
        async for frame in self._request.frames:
            try:
                data = remainder + memoryview(frame).tobytes() if remainder or type(frame) is not bytes else frame
            except TypeError:
                raise InvalidRequest(f"each item of frames must be bytes, not {type(frame).__name__}") from None
            if not remainder and min_bytes <= len(data) <= max_bytes and not len(data) % SAMPLE_BYTES:
                yield data
                continue
            end = 0 if len(data) < min_bytes else len(data) - len(data) % SAMPLE_BYTES
            remainder = data[end:]
            for start in range(0, end, max_bytes):
                yield data[start : min(start + max_bytes, end)]
        if last_chunk := remainder[: len(remainder) - len(remainder) % SAMPLE_BYTES]:
            yield last_chunk

    async def _create_jobs(self, audio: LiveAudio) -> AsyncIterator[PartJob]:
        limits, bytes_per_second = self._transcriber.limits, audio.sample_rate * SAMPLE_BYTES
        max_seconds = min(
            MAX_UTTERANCE_SECONDS, limits.max_seconds or math.inf, limits.max_bytes / bytes_per_second - 0.01
        )
        if max_seconds < MIN_MEAN_PART_SECONDS:
            message = f"live audio needs clips of {MIN_MEAN_PART_SECONDS} s, and the limits allow {max_seconds:.1f} s"
            raise PluginError(Reason.LIMIT, message)
        await audio.start_detector(max_seconds)
        part_number = 0
        while not audio.has_ended:
            for utterance in (await audio.read_chunk())[1]:
                part_number += 1
                seconds, wav = len(utterance.pcm) / bytes_per_second, encode_wav(utterance.pcm, audio.sample_rate)
                yield partial(
                    self._transcribe_utterance, Clip(wav, "audio/wav", seconds, utterance.start_seconds), part_number
                )

    async def _transcribe_utterance(self, clip: Clip, part_number: int, emit: EventSink) -> None:
        timeout = self._call.timeout.create_copy()
        timeout.restart()
        try:
            result = await self._transcriber.transcribe_clip(clip, part_number)
        finally:
            timeout.stop()
        if result.text.strip():
            self._count_result(result)
            await emit(result)

    async def _transcribe_natively(self, audio: LiveAudio, emit: EventSink) -> bool:
        """False if the plugin declines to stream."""
        call, invocation = self._call, Invocation(self._call)
        invocation.host.audio_input = InvocationAudio(audio, invocation, call)
        call.timeout.restart()
        async with invocation:
            await invocation.start("transcribeStream", {"sampleRate": audio.sample_rate, **self._transcriber.options})
            invocation.renew_limits()
            while isinstance(message := (await invocation.receive_output()).message, RequestMessage):
                event = await self._convert_chunk(message.args, audio.seconds)
                with invocation.deadline, call.timeout:
                    await emit(event)
                invocation.acknowledge(message)
            assert isinstance(message, ReturnedMessage)
            call.timeout.stop()
            if is_fallback(message.result) and not audio.seconds and not audio.has_ended:
                return False
            if not audio.has_ended:
                raise PluginError(Reason.BAD_RESULT, "transcribeStream returned before the end of request.audio")
            result = validate_result(TranscribeStreamResult, message.result or {}, "the result of transcribeStream")
        if result.duration_seconds is not None:
            call.receipt.billed_seconds = float(min(result.duration_seconds, math.ceil(audio.seconds)))
        return True

    async def _convert_chunk(self, value: object, audio_seconds: float) -> TranscriptEvent:
        chunk = validate_result(TranscriptChunk, value, "the chunk for tools.emit")
        words = await self._transcriber.convert_words(chunk.words, audio_seconds)
        start, end = (words[0].start_seconds, words[-1].end_seconds) if words else (self._final_seconds, audio_seconds)
        end = end if chunk.end_seconds is None else min(chunk.end_seconds, audio_seconds)
        start = min(start if chunk.start_seconds is None else chunk.start_seconds, end)
        if is_estimated := bool(not words and chunk.is_final and self._request.word_timestamps and chunk.text.strip()):
            words = _spread_words(chunk.text, start, end)
        language = convert_language(chunk.language)
        event = TranscriptEvent(chunk.text, chunk.is_final, start, end, words, language, is_estimated)
        if event.is_final:
            self._count_result(event, audio_seconds)
            self._final_seconds = end
        return event

    def _count_result(self, result: TranscriptEvent, audio_seconds: float = 0) -> None:
        texts = [result.text, *(word.text + (word.speaker or "") for word in result.words)]
        self._character_count += sum(map(len, texts)) + _RESULT_OVERHEAD_CHARACTERS * len(texts)
        seconds = max(audio_seconds, result.end_seconds)
        if self._character_count > _FREE_CHARACTERS + seconds * _MAX_CHARACTERS_PER_SECOND:
            raise PluginError(Reason.LIMIT, f"the plugin returned too much text for {seconds:.0f} s of audio")


def _spread_words(text: str, start: float, end: float) -> list[Word]:
    """Live audio is not kept, so each word gets a share of the time in proportion to its length."""
    texts = text.split()[:1000]
    offsets = list(accumulate(map(len, texts), initial=0))
    times = [start + (end - start) * offset / offsets[-1] for offset in offsets]
    return [Word(word, *span) for word, span in zip(texts, pairwise(times), strict=True)]
