"""Requests, the events that answer them, and the provider protocol."""

import os
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Protocol, TypedDict

from isobooth.audio.words import Word
from isobooth.results import TranscriptEvent, VoicePage
from isobooth.text.cues import Cue
from isobooth_bridge.receipt import Receipt

type AudioSource = bytes | bytearray | memoryview | str | os.PathLike[str]
type TextSource = str | Iterable[str] | AsyncIterable[str]
type FrameSource = Iterable[bytes] | AsyncIterable[bytes]


class CallOptions(TypedDict, total=False):
    language: str | None
    timeout: float | None
    on_progress: Callable[[float], object] | None


class SpeakOptions(CallOptions, total=False):
    """The options of `speak` and `speak_stream`. docs/python.md describes each."""

    speed: float | None
    instructions: str | None
    text_format: Literal["plain", "markdown"]


class TranscribeOptions(CallOptions, total=False):
    """The options of `transcribe` and `transcribe_stream`. docs/python.md describes each."""

    prompt: str | None
    keywords: Iterable[str] | None
    diarize: bool
    word_timestamps: bool


@dataclass(frozen=True, kw_only=True)
class BaseRequest:
    """Fields that change only the pacing, and never the result, are left out of comparisons and hashes."""

    model: str | None = None
    timeout: float | None = field(default=None, compare=False)
    is_streamed: bool = field(default=False, compare=False)
    """True if events reach the caller before the call ends."""


@dataclass(frozen=True, kw_only=True)
class VoicesRequest(BaseRequest):
    method: ClassVar = "voices"
    search: str | None = None
    cursor: str | None = None
    mine: bool = False


@dataclass(frozen=True, kw_only=True)
class SpeakRequest(BaseRequest):
    method: ClassVar = "speak"
    text: str | AsyncIterable[str] = field(repr=False)
    voice: str
    language: str | None = None
    speed: float | None = None
    instructions: str | None = field(default=None, repr=False)
    text_format: Literal["plain", "markdown"] = "plain"
    keep_audio: bool = field(default=True, compare=False)


@dataclass(frozen=True, kw_only=True)
class BaseTranscribeRequest(BaseRequest):
    method: ClassVar = "transcribe"
    language: str | None = None
    prompt: str | None = field(default=None, repr=False)
    keywords: tuple[str, ...] | None = field(default=None, repr=False)
    diarize: bool = False
    word_timestamps: bool = False


@dataclass(frozen=True, kw_only=True)
class TranscribeRequest(BaseTranscribeRequest):
    audio: bytes | str | os.PathLike[str] = field(repr=False)
    media_type: str | None = None


@dataclass(frozen=True, kw_only=True)
class TranscribeStreamRequest(BaseTranscribeRequest):
    frames: AsyncIterable[bytes] = field(repr=False)
    sample_rate: int


class TextEvent(NamedTuple):
    """More of the text to be spoken, without its cues. The offsets of `cues` count from the start of `text`."""

    text: str
    cues: list[Cue]


class SegmentEvent(NamedTuple):
    """More of the text of the current segment, which is the speech of one invocation."""

    text: str


class AudioEvent(NamedTuple):
    """Whole samples of 24 kHz PCM."""

    pcm: bytes


class WordsEvent(NamedTuple):
    """Provisional timings of more words, from the start of the current segment."""

    words: list[Word]


class SpokenTextEvent(NamedTuple):
    """The audio of the current segment so far is the speech of `text`, so the rest starts a new segment."""

    text: str


class SegmentEndEvent(NamedTuple):
    words: list[Word] | None
    """All of the segment's timings. None if the plugin returned no valid ones."""


class DurationEvent(NamedTuple):
    """The duration of the audio to be transcribed, or of live audio so far."""

    seconds: float


class ProgressEvent(NamedTuple):
    fraction: float


class ResetEvent(NamedTuple):
    """The events so far are void: a fallback provider starts again before any has reached the caller."""


type CallRequest = VoicesRequest | SpeakRequest | TranscribeRequest | TranscribeStreamRequest
type SpeechEvent = TextEvent | SegmentEvent | AudioEvent | WordsEvent | SpokenTextEvent | SegmentEndEvent
type Event = SpeechEvent | TranscriptEvent | DurationEvent | VoicePage | ProgressEvent | ResetEvent
type EventSink = Callable[[Event], Awaitable[None]]


class ProviderProtocol(Protocol):
    """What the sandbox implements, and what every wrapper both implements and calls."""

    async def run_call(self, request: CallRequest, receipt: Receipt, emit: EventSink) -> None:
        """Passes each event of the call to `emit`, which applies back-pressure, and fills in `receipt`.

        Events are pushed, not yielded by a generator, so that deadlines hold while the caller is not reading.
        """

    async def prewarm(self, request: SpeakRequest | None = None) -> None:
        """Prepares for a call, such as `request`, without sending text or audio to the vendor."""
