"""The schemas of what a worker sends: RPC messages, and the results of the plugin's methods."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from isobooth.audio.formats import MAX_RATE, MIN_RATE, SampleEncoding, SampleFormat
from isobooth.errors import PluginError, Reason
from isobooth_bridge.attachments import Content
from isobooth_bridge.schemas import ClosedSchema, Items, Schema, format_validation_error, limit_length

MAX_VOICES = 10_000
# The bytes of one sample, and their encoding.
_RAW_ENCODINGS = {
    "pcm16": (2, SampleEncoding.INTEGER),
    "float32": (4, SampleEncoding.FLOAT),
    "mulaw": (1, SampleEncoding.MU_LAW),
    "alaw": (1, SampleEncoding.A_LAW),
}


def validate_result[T: Schema](schema: type[T], value: object, name: str) -> T:
    if value is None:
        raise PluginError(Reason.BAD_RESULT, f"{name} is missing; is there a `return`?")
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        message = format_validation_error(error, name)
    raise PluginError(Reason.BAD_RESULT, message)


def is_fallback(result: object) -> bool:
    """True if a stream method declined, so that the host uses `speak` or `transcribe`."""
    return isinstance(result, dict) and result.get("fallback") is True


class LogMessage(Schema):
    line: str


class SettingReadMessage(Schema):
    key: str


class IgnoredOptionMessage(Schema):
    name: Literal["speed", "instructions", "prompt", "keywords", "wordTimestamps"]


type NotificationMessage = LogMessage | SettingReadMessage | IgnoredOptionMessage


class ReadHandleMessage(Schema):
    """The worker blocks until the host has sent the bytes of a handle."""

    handle: int


class RequestMessage(Schema):
    """`tools.emit`, or an operation of `host`. The host answers each one, and validates `args` separately."""

    op: str
    id: Annotated[int, Field(lt=2**31)]
    args: Any = None


class ReturnedMessage(Schema):
    result: Any = None


class FailedMessage(Schema):
    failure: Any = None
    """A `Failure`. If it is invalid, the plugin is at fault and not the protocol."""


class ThrownMessage(Schema):
    op: Literal["threw", "unsendable", "stalled"]
    message: str = ""
    stack: str = ""
    request: int | None = None
    """The id of the request whose error was thrown."""


type FinalMessage = ReturnedMessage | FailedMessage | ThrownMessage


class Failure(Schema):
    kind: Literal["keyRejected", "noCredit", "rateLimited", "unavailable", "requestRejected"]
    message: str
    retry_after_seconds: float | None = None


class VoiceSummary(Schema):
    id: Annotated[str, limit_length(1024)]
    name: Annotated[str, limit_length(1024)]
    sample_url: Annotated[str, limit_length(8192)] | None = None
    languages: Annotated[Items[Annotated[str, limit_length(64)]], Field(max_length=256)] | None = None
    gender: Literal["female", "male", "neutral"] | None = None
    description: Annotated[str, limit_length(8192)] | None = None


class VoicesResult(Schema):
    voices: Annotated[Items[VoiceSummary], Field(max_length=MAX_VOICES)]
    next_cursor: Annotated[str, limit_length(8192)] | None = None


class RawAudioFormat(ClosedSchema):
    sample_rate: Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)]
    encoding: Literal["pcm16", "float32", "mulaw", "alaw"] = "pcm16"

    def to_sample_format(self) -> SampleFormat:
        return SampleFormat(self.sample_rate, 1, *_RAW_ENCODINGS[self.encoding])


class SpeakResult(Schema):
    audio: Content | None = None
    format: RawAudioFormat | None = None
    spoken_text: Annotated[str, limit_length(8192)] | None = None
    words: Any = None
    """Validated separately, because invalid timings are replaced and not rejected."""


class WordTiming(Schema):
    text: Annotated[str, limit_length(1024)]
    start_seconds: Annotated[float, Field(ge=0)]
    end_seconds: float | None = None
    speaker: Annotated[str, limit_length(64)] | None = None
    confidence: Annotated[float, Field(ge=0, le=1.001)] | None = None


class WordTimings(Schema):
    words: Items[WordTiming]


class TranscribeStreamResult(Schema):
    duration_seconds: Annotated[float, Field(ge=0)] | None = None


class TranscribeResult(TranscribeStreamResult):
    text: str
    language: Annotated[str, limit_length(64)] | None = None
    words: Any = None


class TranscriptChunk(Schema):
    text: str
    is_final: bool
    start_seconds: Annotated[float, Field(ge=0)] | None = None
    end_seconds: Annotated[float, Field(ge=0)] | None = None
    language: Annotated[str, limit_length(64)] | None = None
    words: Any = None
