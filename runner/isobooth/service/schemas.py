"""The request and response schemas of /api. The registry's record schemas are in `isobooth.registry.records`."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from isobooth import Transcript
from isobooth.models import SpeakOptions, TranscribeOptions
from isobooth.registry.plugins import KeyChoice
from isobooth.registry.records import AccountLimits, AliasTarget, ModelType, Record
from isobooth_bridge.receipt import Receipt

ModelId = Annotated[
    str, Field(description="An alias, PROVIDER/MODEL, or a model name that only one provider of the account has.")
]


class StrictRequestBody(BaseModel):
    """Base of the request schemas. Rejects unknown fields."""

    model_config = ConfigDict(extra="forbid")


class SpeechOptionFields(BaseModel):
    """The options of a speech call. The call validates their ranges."""

    language: str | None = None
    speed: float | None = Field(default=None, description="From 0.25 to 4.")
    instructions: str | None = None
    text_format: Literal["plain", "markdown"] = "plain"
    timeout: float | None = Field(default=None, description="The most seconds to wait for the first audio.")

    def to_options(self) -> SpeakOptions:
        """Returns the options for the call."""
        return {
            "language": self.language,
            "speed": None if self.speed == 1 else self.speed,
            "instructions": self.instructions or None,
            "text_format": self.text_format,
            "timeout": self.timeout,
        }


class SpeechRequestBody(StrictRequestBody, SpeechOptionFields):
    """The body of `POST /api/speech`."""

    model: ModelId
    input: str
    voice: str


class SpeechStartMessage(StrictRequestBody, SpeechOptionFields):
    """The first message on `/api/speech/stream`. Without `input`, the text follows in `TextMessage`s."""

    type: Literal["start"]
    model: ModelId
    input: str | None = None
    voice: str


class TextMessage(StrictRequestBody):
    """More of the text to speak, cut anywhere."""

    type: Literal["text"]
    text: str


class TranscriptionForm(StrictRequestBody):
    """The form of `POST /api/transcriptions`."""

    model: ModelId
    language: str | None = None
    prompt: str | None = None
    keywords: list[str] = []
    diarize: bool = False
    word_timestamps: bool = False
    timeout: float | None = Field(default=None, description="The most seconds to wait for the result.")

    def to_options(self) -> TranscribeOptions:
        """Returns the options for the call."""
        return {
            "language": self.language,
            "prompt": self.prompt or None,
            "keywords": self.keywords or None,
            "diarize": self.diarize,
            "word_timestamps": self.word_timestamps,
            "timeout": self.timeout,
        }


class TranscriptionStartMessage(TranscriptionForm):
    """The first message on `/api/transcriptions/stream`."""

    type: Literal["start"]
    sample_rate: int


class ListItem(Record):
    """Base of the schemas that occur in long lists."""

    @model_validator(mode="before")
    @classmethod
    def _allow_thread_switch(cls, value: object) -> object:
        """pydantic holds the GIL for a whole list, unless it calls Python for each item."""
        return value


class VoiceSchema(ListItem):
    """One voice of a provider."""

    id: str
    name: str
    sample_url: str | None
    languages: list[str]
    gender: str | None
    description: str | None


class VoicePageResponse(Record):
    """One page of voices. `next_cursor` is null on the last page."""

    voices: list[VoiceSchema]
    next_cursor: str | None
    receipt: Receipt


class WordSchema(ListItem):
    """One spoken word and its timestamps."""

    text: str
    start_seconds: float
    end_seconds: float | None


class CueSchema(ListItem):
    """One cue that was removed from the input."""

    name: str
    offset: int = Field(description="A UTF-16 index into `text`.")


class SpeechMetadata(Record):
    """The fields of `SpeechResponse` other than the audio."""

    text: str = Field(description="The input with cues removed.")
    duration_seconds: float
    words: list[WordSchema]
    words_estimated: bool
    cues: list[CueSchema]
    receipt: Receipt


class SpeechResponse(SpeechMetadata):
    """The response of `POST /api/speech`."""

    audio_base64: str = Field(description="A WAV file: 24 kHz, 16-bit, mono.")


class TranscriptWordSchema(WordSchema):
    """One transcribed word."""

    speaker: str | None
    confidence: float | None


class SegmentSchema(WordSchema):
    """One phrase of subtitle length, or one part of the recording if there are no word times."""

    speaker: str | None


class TranscriptEventSchema(Record):
    """One live result. A partial result replaces the previous partial one."""

    text: str
    is_final: bool
    start_seconds: float
    end_seconds: float
    words: list[TranscriptWordSchema]


class TranscriptResponse(Record):
    """The response of `POST /api/transcriptions`."""

    text: str
    language: str | None
    billed_seconds: float
    clip_seconds: float
    words: list[TranscriptWordSchema]
    words_estimated: bool
    segments: list[SegmentSchema]
    srt: str
    vtt: str
    receipt: Receipt

    @model_validator(mode="before")
    @classmethod
    def _add_subtitles(cls, transcript: Transcript) -> dict[str, object]:
        subtitles: dict[str, object] = {"srt": transcript.to_srt(), "vtt": transcript.to_vtt()}
        return {name: getattr(transcript, name) for name in cls.model_fields if name not in subtitles} | subtitles


class ServiceLimits(Record):
    """The limits that a client can check before a call."""

    recording_bytes: int
    text_length: int
    cache_bytes: int = Field(description="0 if speech is not cached.")


class IdentityResponse(Record):
    """The account and role of the request's token."""

    account: str
    operator: bool
    calls_only: bool
    limits: ServiceLimits


class SetAliasRequest(StrictRequestBody):
    """The body of `PUT /api/aliases/{name}`."""

    targets: list[AliasTarget]
    timeout: float | None = Field(default=None, description="The most seconds to wait for each target.")


class UpdateProviderRequest(StrictRequestBody):
    """The body of `PATCH /api/providers/{provider}`."""

    settings: dict[str, str | None] = Field(default={}, description="Omitted keys are unchanged. Null unsets a key.")
    private_origins: list[str] = Field(
        default=[],
        max_length=16,
        description="Operator only: private or plain-HTTP origins that the provider's `url` settings may use.",
    )


class CreateProviderRequest(UpdateProviderRequest):
    """The body of `POST /api/providers`."""

    name: str
    kind: str


class CreateModelRequest(StrictRequestBody):
    """The body of `POST /api/providers/{provider}/models`."""

    name: str
    type: ModelType


class ReviewPluginRequest(StrictRequestBody):
    """Exactly one of `shipped` and `files`. The service never reads a path on its own file system."""

    shipped: str | None = Field(default=None, description="The name of a plugin that ships with isobooth.")
    files: dict[str, str] | None = Field(
        default=None,
        description="File contents by relative path: a directory with an index.ts, or one .ts or .js file.",
    )

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if (self.shipped is None) == (self.files is None):
            raise ValueError("set either shipped or files, but not both")
        return self


class ReviewedBundleRequest(StrictRequestBody):
    """Names a bundle that was reviewed."""

    sha256: str = Field(description="The bundle hash that the review returned.")
    review_id: str | None = Field(default=None, description="From the review. If it is outdated, the status is 409.")


class InstallPluginRequest(ReviewedBundleRequest):
    """The body of `POST /api/plugins`."""

    allow_endpoints: list[str] = Field(default=[], description="Approves the review's `unapproved_endpoints`.")


class ApprovePluginRequest(ReviewedBundleRequest):
    """The body of `POST /api/plugins/{kind}/approve`."""

    keys: KeyChoice | None = Field(default=None, description="Required for a takeover of a kind that has providers.")


class RevealSecretsRequest(StrictRequestBody):
    """The keys of the secret `settings` whose plaintext the plugin may read."""

    settings: list[str]


class TrustPublisherRequest(StrictRequestBody):
    """The body of `POST /api/publishers`."""

    name: str
    public_key: str


class SetSignaturePolicyRequest(StrictRequestBody):
    """The body of `PUT /api/signature-policy`."""

    require_signature: bool


class CreateAccountRequest(StrictRequestBody):
    """The body of `POST /api/accounts`."""

    name: str


class SetQuotaRequest(AccountLimits):
    """The body of `PUT /api/accounts/{name}/quota`."""

    # FastAPI cannot take a body whose schema is deferred.
    model_config = ConfigDict(defer_build=False)


class CreateTokenRequest(StrictRequestBody):
    """The body of `POST /api/tokens`."""

    account: str
    operator: bool = False
    label: str = ""
    calls_only: bool = False
    expires_at: datetime | None = None


class PruneUsageResponse(Record):
    """The count of deleted usage records."""

    records: int
