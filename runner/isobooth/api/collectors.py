"""Builds a call's result from its events."""

import threading
from collections.abc import Callable

from isobooth.audio.words import SpeechFeatures, Word, estimate_words, get_text_prefix
from isobooth.models import (
    AudioEvent,
    DurationEvent,
    Event,
    ProgressEvent,
    ResetEvent,
    SegmentEndEvent,
    SegmentEvent,
    SpokenTextEvent,
    TextEvent,
    WordsEvent,
)
from isobooth.results import Speech, SpeechSegment, Transcript, TranscriptEvent, get_pcm_seconds, shift_words
from isobooth.text.cues import Cue
from isobooth.text.utf16 import get_utf16_length
from isobooth_bridge.buffers import ByteBuffer
from isobooth_bridge.receipt import Receipt

type ProgressCallback = Callable[[float], object] | None

# Scripts from Thai to the CJK blocks, except Hangul, put no spaces between words.
_UNSPACED_RANGES = (("\u0e00", "\u109f"), ("\u1780", "\u17ff"), ("\u3000", "\u9fff"), ("\uff00", "\uffef"))


class SpeechCollector:
    """Events arrive on the event loop. The methods that read words may run on any thread."""

    def __init__(self, on_progress: ProgressCallback, *, keep_audio: bool = True, speed: float | None = None) -> None:
        self._on_progress = on_progress
        self._keep_audio = keep_audio
        self._speed = speed or 1
        self._pcm_lock = threading.Lock()
        self._reset()

    async def add_event(self, event: Event) -> None:
        match event:
            case AudioEvent():
                self._add_audio(event)
            case TextEvent():
                self._texts.append(event.text)
                self._cues += [Cue(cue.name, cue.offset + self._text_length) for cue in event.cues]
                self._text_length += get_utf16_length(event.text)
            case SegmentEvent():
                if not self._segments or self._segments[-1].is_complete:
                    end_byte = self._segments[-1].end_byte if self._segments else 0
                    self._segments.append(SpeechSegment("", end_byte, end_byte))
                self._segments[-1].text += event.text
            case WordsEvent():
                self._segments[-1].words = (self._segments[-1].words or []) + event.words
            case SpokenTextEvent():
                self._divide_segment(event.text)
            case SegmentEndEvent():
                segment = self._segments[-1]
                segment.words, segment.is_estimated = event.words, not event.words
                segment.features = None if event.words else segment.features
                segment.is_complete = True
            case ProgressEvent() if self._on_progress:
                self._on_progress(event.fraction)
            case ResetEvent():
                self._reset()

    def build_speech(self, receipt: Receipt) -> Speech:
        with self._pcm_lock:
            pcm = self._pcm.to_bytes()
        segments = [segment for segment in self._segments if segment.end_byte > segment.start_byte]
        return Speech(pcm, "".join(self._texts), self._cues, receipt, segments)

    def get_known_words(self) -> list[Word]:
        """The words of complete segments, and those that the vendor has timed in the current one."""
        return [word for segment in list(self._segments) for word in self._get_words(segment, is_exhaustive=False)]

    def get_spoken_text(self, played_seconds: float) -> str:
        """The text up to the last word of which at least half was played."""
        text, end = "".join(self._texts), 0
        for segment in list(self._segments):
            start = max(text.find(segment.text, end), end)
            received_seconds = get_pcm_seconds(segment.end_byte)
            if segment.is_complete and played_seconds >= received_seconds:
                end = start + len(segment.text)
                continue
            words, limit = self._get_words(segment, is_exhaustive=True), min(played_seconds, received_seconds)
            if heard_words := [word for word in words if word.start_seconds + word.end_seconds <= 2 * limit]:
                end = start + len(get_text_prefix(segment.text, heard_words))
            break
        return text[:end].strip()

    def _get_words(self, segment: SpeechSegment, *, is_exhaustive: bool) -> list[Word]:
        if segment.words is not None:
            return segment.resolve_words(b"")
        if not segment.is_complete and not is_exhaustive:
            return []
        with self._pcm_lock:
            pcm = self._pcm.read_range(segment.start_byte, segment.end_byte) if self._keep_audio else b""
        if segment.is_complete:
            return segment.resolve_words(pcm)
        words = estimate_words(segment.text, segment.features or pcm, is_complete=False, speed=self._speed)
        return shift_words(words, get_pcm_seconds(segment.start_byte))

    def _add_audio(self, event: AudioEvent) -> None:
        segment = self._segments[-1]
        if self._keep_audio:
            with self._pcm_lock:
                self._pcm.add(event.pcm)
        else:
            segment.features = segment.features or SpeechFeatures()
            segment.features.add(event.pcm)
        segment.end_byte += len(event.pcm)

    def _divide_segment(self, spoken_text: str) -> None:
        segment = self._segments[-1]
        length = len(get_text_prefix(segment.text, [Word(text, 0, 0) for text in spoken_text.split()]))
        self._segments.append(SpeechSegment(segment.text[length:], segment.end_byte, segment.end_byte))
        segment.text, segment.is_estimated, segment.is_complete = segment.text[:length], True, True

    def _reset(self) -> None:
        self._texts: list[str] = []
        self._text_length = 0
        self._cues: list[Cue] = []
        self._pcm = ByteBuffer()
        self._segments: list[SpeechSegment] = []


class TranscriptCollector:
    def __init__(self, on_progress: ProgressCallback) -> None:
        self._on_progress = on_progress
        self._results: list[TranscriptEvent] = []
        self._seconds = 0.0

    async def add_event(self, event: Event) -> None:
        match event:
            case TranscriptEvent(is_final=True):
                self._results.append(event)
                self._seconds = max(self._seconds, event.end_seconds)
            case DurationEvent():
                self._seconds = event.seconds
            case ProgressEvent() if self._on_progress:
                self._on_progress(event.fraction)
            case ResetEvent():
                self._results.clear()

    def build_transcript(self, receipt: Receipt) -> Transcript:
        results = list(self._results)
        text = results[0].text if len(results) == 1 else _join_texts([result.text.strip() for result in results])
        return Transcript(text, receipt.billed_seconds, self._seconds, receipt, results)


def _join_texts(texts: list[str]) -> str:
    chunks: list[str] = []
    for text in filter(None, texts):
        if chunks and not all(
            any(low <= edge <= high for low, high in _UNSPACED_RANGES) for edge in (chunks[-1][-1], text[0])
        ):
            chunks.append(" ")
        chunks.append(text)
    return "".join(chunks)
