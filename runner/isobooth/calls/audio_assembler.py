"""Decodes the audio that one invocation emits and returns, and validates its word timings."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from isobooth.audio.decoding import SPEECH_FORMAT
from isobooth.audio.formats import InvalidAudioError, NotAudioError, SampleFormat
from isobooth.audio.words import Word
from isobooth.calls.context import CallContext
from isobooth.calls.error_mapping import VendorAudioError
from isobooth.calls.invocation import Invocation
from isobooth.calls.messages import SpeakResult, validate_result
from isobooth.calls.word_timings import MAX_INLINE_WORDS, MAX_WORDS, validate_words
from isobooth.errors import PluginError, Reason
from isobooth.models import AudioEvent, EventSink, SpokenTextEvent, WordsEvent
from isobooth.results import get_pcm_seconds, shift_words
from isobooth_bridge.attachments import IncomingAttachment
from isobooth_bridge.http.response import Response
from isobooth_bridge.limits import KIB
from isobooth_bridge.receipt import RequestRecord
from isobooth_bridge.time_slicing import TimeSlice

if TYPE_CHECKING:
    from isobooth.audio.tempo import TempoChanger

_DECODER_COST_BYTES = 32 * KIB
_TEMPO_SLICE_BYTES = 96 * KIB
_MAX_BATCH_COUNT = 16


class AudioAssembler:
    """`get_tempo` is the factor by which the host must change the speed. It is read at the first audio."""

    def __init__(
        self,
        invocation: Invocation,
        call: CallContext,
        emit: EventSink,
        get_tempo: Callable[[], float],
        is_streamed: bool,
    ) -> None:
        self._call = call
        self._get_tempo = get_tempo
        self._tempo = 0.0
        self._tempo_changer: TempoChanger | None = None
        self._is_streamed = is_streamed
        self._host, self._client, self._budget = invocation.host, invocation.client, invocation.budget
        self._emit = emit
        self._reader = call.runtime.media.create_speech_reader(call.reservation, self._emit_pcm)
        self._words: list[Any] | None = []
        self._time_slice = TimeSlice()
        self._batch_pcm: list[bytes] | None = None
        self._has_audio = False
        self._is_reading_response = False
        self._marked_byte_count = 0
        self.byte_count = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reader.close()
        # It refers back to this object, and the cycle would keep the call's audio until a garbage collection.
        del self._reader

    async def add_emitted(self, value: object, attachment: IncomingAttachment) -> None:
        """Adds a chunk or, if the caller is not streaming, a list of chunks."""
        name = "the chunk for tools.emit"
        if self._is_streamed or not isinstance(value, list) or len(value) > _MAX_BATCH_COUNT:
            await self.add_chunk(value, attachment, name)
            return
        self._batch_pcm = []
        for chunk in value:
            await self._time_slice.yield_if_expired()
            await self.add_chunk(chunk, attachment, name)
        pcm, self._batch_pcm = b"".join(self._batch_pcm), None
        await self._emit_output(pcm)

    async def add_chunk(self, value: object, attachment: IncomingAttachment, name: str) -> None:
        chunk = validate_result(SpeakResult, value, name)
        if chunk.format is None and isinstance(value, dict) and "sampleRate" in value:
            raise PluginError(Reason.BAD_RESULT, f"{name}.sampleRate: Unknown field; write format: {{ sampleRate }}")
        self._tempo = self._tempo or self._get_tempo()
        if chunk.spoken_text and self._is_streamed and not self._words and self.byte_count > self._marked_byte_count:
            self._marked_byte_count = self.byte_count
            await self._emit(SpokenTextEvent(chunk.spoken_text))
        # Timings count from the invocation's start, which a mark has moved.
        if chunk.words is not None and not self._marked_byte_count:
            await self._add_words(chunk.words)
        if chunk.audio is None:
            return
        self._has_audio = True
        raw_format = chunk.format.to_sample_format() if chunk.format else SPEECH_FORMAT
        source = self._host.resolve_content(chunk.audio, attachment)
        try:
            if isinstance(source, Response):
                await self._decode_response(source, raw_format)
                return
            if not self._reader.is_continuation(source, raw_format):
                await self._reader.finish_stream()
            await self._decode(source, raw_format)
        except InvalidAudioError as error:
            raise self._attribute_error(error) from None

    async def finish(self, result: object, attachment: IncomingAttachment) -> list[Word] | None:
        """Adds the method's result, and returns the plugin's word timings if they are valid."""
        if result is not None or not self._has_audio:
            await self.add_chunk(result, attachment, "the result of speak")
        if not self._has_audio:
            raise PluginError(Reason.BAD_RESULT, "the result of speak has neither audioBase64 nor audio")
        try:
            await self._reader.finish_stream()
            if not self.byte_count and not all(map(_is_unused_socket, self._client.records)):
                raise NotAudioError("the response contains no audio")
        except InvalidAudioError as error:
            raise self._attribute_error(error) from None
        if self._tempo_changer:
            await self._emit_output(await self._call.run_cpu_job(self._tempo_changer.flush))
        try:
            if self._words is None:
                raise ValueError(f"words is not a list of at most {MAX_WORDS:,}")
            if len(self._words) > MAX_INLINE_WORDS:
                return await self._call.run_cpu_job(self._convert_words, self._words, get_pcm_seconds(self.byte_count))
            return self._convert_words(self._words, get_pcm_seconds(self.byte_count)) if self._words else None
        except ValueError as error:
            self._call.record_log(f"[the plugin's word timings were replaced by estimates: {error}]")
            return None

    async def _add_words(self, values: object) -> None:
        if self._words is None or not isinstance(values, list) or len(self._words) + len(values) > MAX_WORDS:
            self._words = None
            return
        self._words += values
        if self._is_streamed and 0 < len(values) <= MAX_INLINE_WORDS:
            try:
                words = self._convert_words(values, None)
            except ValueError:
                return  # `finish` logs it.
            await self._emit(WordsEvent(words))

    def _convert_words(self, values: list[Any], duration: float | None) -> list[Word]:
        words = validate_words(values, duration)
        return words if self._tempo == 1 else shift_words(words, 0, 1 / self._tempo)

    async def _decode_response(self, response: Response, raw_format: SampleFormat) -> None:
        """A response is a stream of its own, so each is checked from its first byte."""
        await self._reader.finish_stream()
        if not response.ok:
            raise PluginError(Reason.BAD_RESULT, f"the plugin gave the body of a {response.status} response as audio")
        if response.is_text:
            media_type = self._client.redactor.redact_message(response.media_type, 100)
            raise VendorAudioError(f"{response.host} sent {media_type} where audio was expected")
        self._is_reading_response, start_byte = True, self.byte_count
        async for data in response.iter_chunks():
            await self._decode(data, raw_format)
        await self._reader.finish_stream()
        if self.byte_count == start_byte:
            raise NotAudioError("the response contains no audio")
        self._is_reading_response = False

    async def _decode(self, data: bytes, raw_format: SampleFormat) -> None:
        # Counted, or one handle emitted repeatedly could keep the host busy while yielding no audio.
        self._budget.count_bytes(len(data) + (0 if self._reader.has_open_stream else _DECODER_COST_BYTES))
        await self._reader.feed(data, raw_format)

    async def _emit_pcm(self, pcm: bytes) -> None:
        self.byte_count += len(pcm)
        self._budget.check_body_size(self.byte_count, "the invocation's audio")
        if self._tempo == 1:
            await self._emit_output(pcm)
            return
        for start in range(0, len(pcm), _TEMPO_SLICE_BYTES):
            await self._emit_output(
                await self._call.run_cpu_job(self._change_tempo, pcm[start : start + _TEMPO_SLICE_BYTES])
            )

    def _change_tempo(self, pcm: bytes) -> bytes:
        from isobooth.audio.tempo import TempoChanger

        self._tempo_changer = self._tempo_changer or TempoChanger(self._tempo)
        return self._tempo_changer.feed(pcm)

    async def _emit_output(self, pcm: bytes) -> None:
        if self._batch_pcm is not None:
            self._batch_pcm.append(pcm)
        elif pcm:
            await self._emit(AudioEvent(pcm))

    def _attribute_error(self, error: InvalidAudioError) -> Exception:
        has_response = any(record.status and record.status < 300 for record in self._client.records)
        if self._is_reading_response or (has_response and isinstance(error, NotAudioError)):
            return VendorAudioError(f"the vendor's audio can't be played: {error}")
        return PluginError(Reason.BAD_RESULT, f"the result of speak: {error}")


def _is_unused_socket(record: RequestRecord) -> bool:
    """A plugin may connect before it knows that the text has nothing to speak."""
    return record.method == "WEBSOCKET" and record.status in (None, 101) and not record.bytes_sent
