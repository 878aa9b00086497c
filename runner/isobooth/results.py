"""What calls return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from isobooth.audio.subtitles import TranscriptSegment, format_srt, format_vtt, group_words
from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE, encode_wav
from isobooth.audio.words import SpeechFeatures, Word, estimate_words
from isobooth.errors import InvalidRequest
from isobooth.text.cues import Cue
from isobooth_bridge.receipt import Receipt


def get_pcm_seconds(byte_count: int) -> float:
    return byte_count / (SAMPLE_RATE * SAMPLE_BYTES)


def shift_words(words: list[Word], offset: float, scale: float = 1) -> list[Word]:
    """Multiplies each time by `scale`, and then adds `offset`."""
    return [
        Word(
            word.text,
            word.start_seconds * scale + offset,
            word.end_seconds * scale + offset,
            word.speaker,
            word.confidence,
        )
        for word in words
    ]


@dataclass(frozen=True, slots=True)
class Voice:
    """A voice: its `id` for `speak`, its `name`, the `sample_url` of a preview, and what the vendor says of it."""

    id: str
    name: str
    sample_url: str | None = None
    languages: tuple[str, ...] = ()
    gender: Literal["female", "male", "neutral"] | None = None
    description: str | None = None


@dataclass(frozen=True)
class VoicePage:
    """The result of `voices`. `next_cursor` is None on the last page."""

    voices: list[Voice]
    next_cursor: str | None
    receipt: Receipt = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class TranscriptEvent:
    """One result of `transcribe_stream`, timed from the start of the audio. A partial one replaces the previous."""

    text: str
    is_final: bool
    start_seconds: float
    end_seconds: float
    words: list[Word] = field(default_factory=list)
    language: str | None = None
    words_estimated: bool = False


@dataclass(frozen=True)
class Transcript:
    """The result of `transcribe`. `words` is empty unless the vendor timed them or `word_timestamps` was set."""

    text: str
    billed_seconds: float
    clip_seconds: float
    receipt: Receipt = field(repr=False, compare=False)
    _results: list[TranscriptEvent] = field(default_factory=list, repr=False)

    @property
    def language(self) -> str | None:
        """The first language that the vendor reported."""
        return next((result.language for result in self._results if result.language), None)

    @cached_property
    def words(self) -> list[Word]:
        """The word timings, with speakers and confidence where the vendor gives them."""
        return [word for result in self._results for word in result.words]

    @property
    def words_estimated(self) -> bool:
        """True if the host estimated any of `words`."""
        return any(result.words_estimated for result in self._results)

    @cached_property
    def segments(self) -> list[TranscriptSegment]:
        """Phrases of subtitle length where there are `words`, and otherwise one segment for each part or utterance."""
        segments = []
        for result in self._results:
            if result.words:
                segments += group_words(result.words)
            elif text := result.text.strip():
                segments.append(TranscriptSegment(text, result.start_seconds, result.end_seconds))
        return segments

    def to_srt(self) -> str:
        """Returns `segments` as SubRip subtitles."""
        return format_srt(self.segments)

    def to_vtt(self) -> str:
        """Returns `segments` as WebVTT subtitles."""
        return format_vtt(self.segments)


@dataclass(slots=True)
class SpeechSegment:
    """The speech of one invocation, and its range in the call's PCM."""

    text: str
    start_byte: int
    end_byte: int
    words: list[Word] | None = None
    """Timed from `start_byte`. None until they are known."""
    is_complete: bool = False
    is_estimated: bool = False
    features: SpeechFeatures | None = field(default=None, compare=False)
    """Stands for the audio when that is not kept."""

    def resolve_words(self, pcm: bytes) -> list[Word]:
        """Returns the words, timed from the start of the call. `pcm` is the segment's own, if it needs an estimate."""
        if self.words is None:
            self.words, self.features = estimate_words(self.text, self.features or pcm), None
        return shift_words(self.words, get_pcm_seconds(self.start_byte))


@dataclass(frozen=True)
class Speech:
    """The result of `speak`: `pcm` is 24 kHz, 16-bit little-endian mono, and `text` is the input without `cues`."""

    pcm: bytes = field(repr=False)
    text: str
    cues: list[Cue]
    receipt: Receipt = field(repr=False, compare=False)
    _segments: list[SpeechSegment] = field(repr=False, compare=False)

    @property
    def duration_seconds(self) -> float:
        """The duration of the audio, even with `keep_audio=False`."""
        return get_pcm_seconds(self._segments[-1].end_byte if self._segments else 0)

    @property
    def words_estimated(self) -> bool:
        """True if the host estimates any of `words` from the audio."""
        return any(segment.is_estimated for segment in self._segments)

    @cached_property
    def words(self) -> list[Word]:
        """The word timings. Where the plugin returned none, they are estimated on first access."""
        return [
            word
            for segment in self._segments
            for word in segment.resolve_words(self.pcm[segment.start_byte : segment.end_byte])
        ]

    def wav(self) -> bytes:
        """Returns `pcm` as a WAV file. Raises `InvalidRequest` if the audio was not kept."""
        if self.duration_seconds and not self.pcm:
            raise InvalidRequest("this speech has no audio, because keep_audio was False")
        return encode_wav(self.pcm)
