"""The request and response schemas of OpenAI's audio API."""

from collections.abc import Iterable
from typing import Any, Literal, Self
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, model_validator

from isobooth.audio.wav import SAMPLE_RATE
from isobooth.models import SpeakRequest, TranscribeOptions
from isobooth.registry.records import ModelType, Record
from isobooth.service.encoding import ResponseFormat
from isobooth.service.schemas import ModelId, SpeechOptionFields, VoicePageResponse

_MAX_IGNORED_NAME_COUNT = 24
_MAX_IGNORED_NAME_LENGTH = 40


class LenientRequestBody(BaseModel):
    """Base of the request schemas. An unknown field is accepted and ignored."""

    model_config = ConfigDict(extra="allow")

    def list_ignored_fields(self) -> list[str]:
        """Returns the names of the fields that were sent with a value and have no effect."""
        return [name for name, value in (self.model_extra or {}).items() if value is not None]


def format_ignored_names(names: Iterable[str]) -> list[str]:
    """Returns `names` sorted and bounded. They are the client's text, so they are percent-encoded for a header."""
    unique_names = sorted({name[:_MAX_IGNORED_NAME_LENGTH] for name in names})[:_MAX_IGNORED_NAME_COUNT]
    return [quote(name, safe="", errors="replace")[:_MAX_IGNORED_NAME_LENGTH] for name in unique_names]


class VoiceReference(BaseModel):
    """OpenAI's object form of `voice`."""

    id: str


class OpenAISpeechRequest(LenientRequestBody, SpeechOptionFields):
    """The body of `POST /v1/audio/speech`. `language`, `text_format`, `timeout` and `sample_rate` are extensions."""

    model: ModelId
    input: str
    voice: str | VoiceReference
    response_format: ResponseFormat | None = "mp3"
    stream_format: Literal["audio", "sse"] | None = None
    sample_rate: int | None = Field(default=None, description=f"Speech is always {SAMPLE_RATE} Hz.")

    @model_validator(mode="after")
    def _validate_sample_rate(self) -> Self:
        # Every other format states its rate, so it still plays correctly.
        if self.response_format == "pcm" and self.sample_rate not in (None, SAMPLE_RATE):
            raise ValueError(f"sample_rate must be {SAMPLE_RATE} with response_format=pcm, not {self.sample_rate}")
        return self

    def to_request(self) -> SpeakRequest:
        """Returns the request for a streamed call that keeps no audio."""
        voice = self.voice if isinstance(self.voice, str) else self.voice.id
        options: dict[str, Any] = {**self.to_options()}
        return SpeakRequest(text=self.input, voice=voice, keep_audio=False, is_streamed=True, **options)

    def list_ignored_fields(self) -> list[str]:
        return super().list_ignored_fields() + ([] if self.sample_rate in (None, SAMPLE_RATE) else ["sample_rate"])


class TranscriptionHints(LenientRequestBody):
    """The fields that file transcription and a realtime session share."""

    language: str | None = None
    languages: list[str] | None = Field(default=[], description="Used if it has one item. Otherwise it is detected.")
    prompt: str | None = None
    keywords: list[str] | None = []

    def to_options(self) -> TranscribeOptions:
        """Returns the options for the call."""
        language = self.language or (self.languages[0] if self.languages and len(self.languages) == 1 else None)
        return {"language": language, "prompt": self.prompt or None, "keywords": self.keywords or None}

    def list_ignored_fields(self) -> list[str]:
        is_used = not self.languages or self.languages == [self.to_options()["language"]]
        return super().list_ignored_fields() + ([] if is_used else ["languages"])


class OpenAITranscriptionForm(TranscriptionHints):
    """The form of `POST /v1/audio/transcriptions`. `timeout` is an extension."""

    model: ModelId
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = []
    stream: bool = False
    timeout: float | None = None

    def to_options(self) -> TranscribeOptions:
        options = super().to_options()
        options["timeout"] = self.timeout
        options["diarize"] = self.response_format == "diarized_json"
        # Segments are built from word times.
        options["word_timestamps"] = self.response_format not in ("json", "text")
        return options

    def list_ignored_fields(self) -> list[str]:
        is_used = not self.timestamp_granularities or self.response_format == "verbose_json"
        return super().list_ignored_fields() + ([] if is_used else ["timestamp_granularities"])


class OpenAIModel(Record):
    """A model or an alias in OpenAI's schema, plus its `type`."""

    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = Field(description="The provider's name, or `alias`.")
    type: ModelType


class OpenAIModelList(Record):
    """The response of `GET /v1/models`."""

    object: Literal["list"] = "list"
    data: list[OpenAIModel]


class SpeechModelList(Record):
    """The response of `GET /v1/audio/models`."""

    models: list[OpenAIModel]


class ModelVoicePage(VoicePageResponse):
    """The response of `GET /v1/audio/voices`."""

    model: str
