"""`speak`: divides whole or incremental text into parts, and runs an invocation for each."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE
from isobooth.calls.audio_assembler import AudioAssembler
from isobooth.calls.context import CallContext
from isobooth.calls.invocation import Invocation
from isobooth.calls.messages import RequestMessage, ReturnedMessage, is_fallback
from isobooth.calls.parts import MAX_CONCURRENT_PARTS, MAX_CONCURRENT_STREAM_PARTS, PartJob, PartRunner
from isobooth.calls.validation import MAX_SPEED, MIN_SPEED, check_string
from isobooth.errors import InvalidRequest, PluginError, Reason
from isobooth.models import (
    AudioEvent,
    Event,
    EventSink,
    ProgressEvent,
    SegmentEndEvent,
    SegmentEvent,
    SpeakRequest,
    TextEvent,
)
from isobooth.results import get_pcm_seconds
from isobooth.runtime.input_reader import InputReader
from isobooth.text.cues import Cue, extract_cues
from isobooth.text.splitting import TextLimit, TextPart, split_text
from isobooth.text.utf16 import get_utf16_length

# Shorter text is prepared in less time than a thread takes to wake.
_MAX_INLINE_TEXT_LENGTH = 2000
# For a plugin that states no limit. It is that of the specification's vendor.
_DEFAULT_MAX_UNITS = 4096
# Slow speech, in Latin letters or in Han characters. It sizes a part so that its audio fits Limits.body_bytes.
_MIN_TEXT_BYTES_PER_SECOND = 8
_MIN_PART_BYTES = 200
# A plugin cannot multiply its limits with tiny parts: a call's parts and audio are in proportion to its text.
_FREE_PART_COUNT = 8
_MIN_MEAN_PART_LENGTH = 40
_MAX_SECONDS_PER_CHARACTER = 0.5
# A letter after any cues and opening marks: the text has something to speak, though its first sentence is incomplete.
_FIRST_WORD = re.compile(r"""(?:[\s"'“«¿¡*_#]|\[[^\]]*\])*[^\W\d_]""")
_MAX_PREFIX_LENGTH = 200
_FIRST_WORD_MARKER = TextPart("", [])


class SpeakCall:
    def __init__(self, request: SpeakRequest, call: CallContext, cue_names: tuple[str, ...]) -> None:
        self._request = request
        self._call = call
        self._cue_names = cue_names
        self._speed = request.speed or 1
        self._has_speak_stream = "speakStream" in call.plugin.stream_methods
        self._text_length = self._part_count = self._audio_bytes = 0
        declared = call.plugin.manifest.model_provider
        max_seconds = get_pcm_seconds(call.limits.body_bytes) * min(self._speed, 1)
        max_bytes = max(int(max_seconds * _MIN_TEXT_BYTES_PER_SECOND), _MIN_PART_BYTES)
        self._limit = TextLimit(
            call.plugin.get_max_text_length(call.settings) or declared.max_text_bytes or _DEFAULT_MAX_UNITS,
            min(max_bytes, declared.max_text_bytes or max_bytes),
        )
        min_speed, max_speed = declared.speed_range or (MIN_SPEED, MAX_SPEED)
        vendor_speed = self._speed if self._speed != 1 and min_speed <= self._speed <= max_speed else None
        self._options = {"voiceId": request.voice, "model": request.model, "language": request.language}
        self._options |= call.select_hints(speed=vendor_speed, instructions=request.instructions)

    async def run(self, emit: EventSink) -> None:
        text = self._request.text
        if isinstance(text, str):
            await self._speak_text(text, emit)
            return
        async with InputReader(self._read_sentences(text)) as sentences:
            while self._has_speak_stream and (first := await sentences.peek_item()):
                if first is _FIRST_WORD_MARKER:
                    # The plugin connects while the rest of the sentence arrives.
                    await sentences.read_item()
                elif not first.text:
                    break
                if not await self._speak_natively(sentences, emit):
                    break
            await self._run_parts(self._create_sentence_jobs(sentences), emit)

    async def _speak_text(self, text: str, emit: EventSink) -> None:
        self._call.timeout.restart()
        is_inline = len(text) < _MAX_INLINE_TEXT_LENGTH and self._request.text_format == "plain"
        event, parts = self._split_text(text) if is_inline else await self._call.run_cpu_job(self._split_text, text)
        self._admit_parts(len(parts), len(event.text))
        await emit(event)
        if len(parts) == 1:
            await self._speak_part(parts[0], emit)
            await emit(ProgressEvent(1.0))
            return

        async def speak_part(index: int, emit_part: EventSink) -> None:
            await self._speak_part(parts[index], emit_part)
            await emit_part(ProgressEvent((index + 1) / len(parts)))

        async def create_jobs() -> AsyncIterator[PartJob]:
            for index in range(len(parts)):
                yield partial(speak_part, index)

        await self._run_parts(create_jobs(), emit)

    def _split_text(self, text: str) -> tuple[TextEvent, list[TextPart]]:
        if self._request.text_format == "markdown":
            from isobooth.text.markdown import strip_markdown

            text = strip_markdown(text)
        text, cues = extract_cues(text, self._cue_names)
        return TextEvent(text, cues), split_text(
            text, cues, self._limit, language=self._request.language
        ) if text else []

    def _admit_parts(self, part_count: int, text_length: int) -> None:
        self._part_count += part_count
        self._text_length += text_length
        is_limit_tiny = min(self._limit.max_units, self._limit.max_bytes or 0) < 2 * _MIN_MEAN_PART_LENGTH
        if is_limit_tiny and self._part_count > (
            maximum := _FREE_PART_COUNT + self._text_length // _MIN_MEAN_PART_LENGTH
        ):
            raise PluginError(
                Reason.LIMIT,
                f"the plugin's text limit divides {self._text_length:,} characters into {self._part_count:,} parts; "
                f"at most {maximum:,} are allowed",
            )

    async def _run_parts(self, jobs: AsyncIterator[PartJob], emit: EventSink) -> None:
        concurrency = MAX_CONCURRENT_STREAM_PARTS if self._request.is_streamed else MAX_CONCURRENT_PARTS
        await PartRunner(emit, self._call.reservation, concurrency).run_jobs(jobs)

    async def _read_sentences(self, tokens: AsyncIterable[str]) -> AsyncIterator[TextPart]:
        from isobooth.text.streaming import SentenceStream

        is_markdown, max_length = self._request.text_format == "markdown", self._call.limits.text_length
        stream = SentenceStream(self._cue_names, self._limit, is_markdown=is_markdown, language=self._request.language)
        length, prefix, needs_marker = 0, "", self._has_speak_stream
        async for token in tokens:
            check_string("each item of text", token, max_length)
            if (length := length + len(token)) > max_length:
                raise InvalidRequest(f"text has more than {max_length:,} characters (Limits.text_length)")
            is_inline = len(token) < _MAX_INLINE_TEXT_LENGTH
            for part in stream.feed(token) if is_inline else await self._call.run_cpu_job(stream.feed, token):
                yield self._admit_sentence(part)
            if needs_marker and not self._part_count and len(prefix) < _MAX_PREFIX_LENGTH:
                prefix += token[:_MAX_PREFIX_LENGTH]
                if _FIRST_WORD.match(prefix):
                    needs_marker = False
                    yield _FIRST_WORD_MARKER
        for part in stream.flush():
            yield self._admit_sentence(part)

    def _admit_sentence(self, part: TextPart) -> TextPart:
        if not self._part_count:
            self._call.timeout.restart()
        self._admit_parts(1, len(part.text))
        return part

    async def _create_sentence_jobs(self, sentences: InputReader[TextPart]) -> AsyncIterator[PartJob]:
        while part := await sentences.read_item():
            yield partial(self._speak_part, part, text_event=_create_text_event(part))

    async def _speak_part(self, part: TextPart, emit: EventSink, text_event: TextEvent | None = None) -> None:
        # Held back until the first output, since a part that the vendor rejects with 429 may run again.
        events: list[Event] = [text_event] if text_event else []
        if part.text and not (text_event and _is_unspeakable(part.text)):
            segment = _Segment(self._call, self._count_audio, emit, [*events, SegmentEvent(part.text)], len(part.text))
            await self._invoke("speak", _serialize_part(part), segment)
        elif text_event:
            await emit(text_event)

    async def _speak_natively(self, sentences: InputReader[TextPart], emit: EventSink) -> bool:
        """Feeds one `speakStream` as much text as fits Limits.body_bytes. False if the plugin declines to stream."""
        segment = _Segment(self._call, self._count_audio, emit, [], 0)
        remaining_bytes = max(self._limit.max_bytes or 0, _MIN_PART_BYTES)

        async def read_text() -> dict[str, Any] | None:
            nonlocal remaining_bytes
            with segment.invocation.deadline:
                part = await sentences.peek_item()
            segment.is_input_empty = not segment.character_count and not (part and part.text)
            if not part or not part.text or (remaining_bytes := remaining_bytes - _count_bytes(part.text)) < 0:
                return None
            await sentences.read_item()
            segment.add_text(part)
            return _serialize_part(part)

        segment.invocation.host.text_input = read_text
        return await self._invoke("speakStream", {}, segment)

    async def _invoke(self, method: str, arguments: dict[str, Any], segment: _Segment) -> bool:
        def get_tempo() -> float:
            is_native = "speed" in self._options and "speed" not in invocation.ignored_options
            return 1 if is_native else self._speed

        try:
            async with (
                segment.invocation as invocation,
                AudioAssembler(invocation, self._call, segment.emit, get_tempo, self._request.is_streamed) as assembler,
            ):
                await invocation.start(method, arguments | self._options, is_streamed=self._request.is_streamed)
                while isinstance((output := await invocation.receive_output()).message, RequestMessage):
                    await assembler.add_emitted(output.message.args, output.attachment)
                    invocation.acknowledge(output.message)
                assert isinstance(output.message, ReturnedMessage)
                if method == "speakStream" and not segment.character_count:
                    if (segment.is_input_empty or is_fallback(output.message.result)) and not assembler.byte_count:
                        return False
                    raise PluginError(Reason.BAD_RESULT, "speakStream returned without reading request.text")
                words = await assembler.finish(output.message.result, output.attachment)
        finally:
            segment.record_usage()
        await segment.emit(SegmentEndEvent(words))
        return True

    def _count_audio(self, byte_count: int) -> None:
        self._call.timeout.stop()
        self._audio_bytes += byte_count
        self._call.receipt.audio_seconds = get_pcm_seconds(self._audio_bytes)
        seconds = self._text_length * _MAX_SECONDS_PER_CHARACTER / min(self._speed, 1)
        if self._audio_bytes > (maximum := self._call.limits.body_bytes + int(seconds * SAMPLE_RATE * SAMPLE_BYTES)):
            raise PluginError(
                Reason.LIMIT, f"the call's audio is larger than {maximum:,} bytes for {self._text_length:,} characters"
            )
        if self._request.keep_audio:
            self._call.reservation.reserve("memory", byte_count)


class _Segment:
    """One invocation's events, and the characters that it has sent to the vendor."""

    def __init__(
        self,
        call: CallContext,
        count_audio: Callable[[int], None],
        emit: Callable[[Event], Awaitable[None]],
        text_events: list[Event],
        character_count: int,
    ) -> None:
        self.invocation = Invocation(call)
        self.character_count = character_count
        self.is_input_empty = False
        self._receipt = call.receipt
        self._count_audio = count_audio
        self._emit = emit
        self._text_events = text_events
        self._recorded_count = 0
        self._has_audio = False

    def add_text(self, part: TextPart) -> None:
        self._text_events += (_create_text_event(part), SegmentEvent(part.separator + part.text))
        self.character_count += len(part.text)

    def record_usage(self) -> None:
        if self._recorded_count < self.character_count and (self._has_audio or self.invocation.has_reached_vendor):
            self._receipt.characters += self.character_count - self._recorded_count
            self._recorded_count = self.character_count

    async def emit(self, event: Event) -> None:
        if isinstance(event, AudioEvent):
            self._has_audio = True
            self.record_usage()
            self._count_audio(len(event.pcm))
        with self.invocation.deadline:
            while self._text_events:
                await self._emit(self._text_events.pop(0))
            await self._emit(event)


def _is_unspeakable(text: str) -> bool:
    from isobooth.text.boundaries import is_only_punctuation

    return is_only_punctuation(text)


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def _serialize_part(part: TextPart) -> dict[str, Any]:
    return {"text": part.text, "cues": [{"name": cue.name, "offset": cue.offset} for cue in part.cues]}


def _create_text_event(part: TextPart) -> TextEvent:
    offset = get_utf16_length(part.separator)
    return TextEvent(part.separator + part.text, [Cue(cue.name, cue.offset + offset) for cue in part.cues])
