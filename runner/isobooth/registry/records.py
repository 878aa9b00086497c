"""The registry's result types, which are also the schemas of `--json` and the HTTP API. None contains a key."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from isobooth.errors import FailureKind
from isobooth_bridge.policy.permissions import Permissions

ModelType = Literal["tts", "stt"]
KeyChoice = Literal["keep", "clear"]
METHOD_OF_MODEL_TYPE: dict[ModelType, str] = {"tts": "speak", "stt": "transcribe"}


class Record(BaseModel):
    """Base class of the immutable result types."""

    model_config = ConfigDict(frozen=True, from_attributes=True, defer_build=True)


class AccountLimits(Record):
    """An account's quotas for each calendar month in UTC, and its request rate. None means unlimited."""

    model_config = ConfigDict(extra="forbid")

    monthly_characters: int | None = Field(default=None, description="Characters of text sent to be spoken.")
    monthly_audio_seconds: float | None = Field(default=None, description="Seconds of audio sent to be transcribed.")
    requests_per_minute: int | None = Field(default=None, description="Calls that may start in any 60 seconds.")


class QuotaStatus(Record):
    """An account's consumption in this month, including what its running calls have reserved."""

    limits: AccountLimits
    characters: int
    audio_seconds: float
    resets_at: datetime


class AccountInfo(Record):
    """An account."""

    name: str
    limits: AccountLimits
    created_at: datetime


class TokenInfo(Record):
    """An access token's metadata."""

    id: str
    account: str
    operator: bool
    calls_only: bool = Field(description="It can make calls and list models, but can't manage the account.")
    expires_at: datetime | None
    label: str
    created_at: datetime


class NewToken(TokenInfo):
    """A newly created access token, with its value."""

    token: str = Field(repr=False, description="Returned only at creation.")


class OptionInfo(Record):
    """One option of a `select` setting."""

    value: str
    label: str | None


class SettingInfo(Record):
    """A setting that a plugin's manifest declares."""

    key: str
    title: str | None
    description: str | None
    type: Literal["secret", "text", "select", "url", "number", "boolean"]
    required: bool
    default: str | None
    options: list[OptionInfo]
    min: float | None
    max: float | None
    integer: bool
    multiline: bool = Field(description="A secret that may have several lines.")


class Kind(Record):
    """An installed plugin from which providers can be created."""

    kind: str
    display_name: str
    label: str = Field(description='As in "OpenAI Voice · from plugin".')
    methods: list[str]
    features: list[str]
    settings: list[SettingInfo]


class PublisherInfo(Record):
    """A publisher that the operator trusts."""

    name: str
    public_key: str
    created_at: datetime


class BundlePublisher(Record):
    """The publisher whose signature of a bundle was verified."""

    public_key: str
    name: str | None = Field(description="The operator's name for it. Null if it is not trusted.")
    trusted: bool
    signed_at: datetime = Field(description="The time in the signature, from the publisher's clock.")


class SignaturePolicy(Record):
    """The registry's requirement of signatures."""

    require_signature: bool = Field(description="Every plugin that is not shipped needs a trusted signature.")
    blocked_kinds: list[str] = Field(description="Installed kinds whose calls fail because of that requirement.")


class BundleInfo(Kind):
    """A stored bundle and its permissions."""

    sha256: str
    size: int
    source: str = Field(description='"shipped:NAME", an absolute path, or "upload".')
    publisher: BundlePublisher | None = Field(description="Null if the bundle is unsigned.")
    permissions: Permissions


class Review(BundleInfo):
    """A bundle, and what installing it would change."""

    installed_sha256: str | None = Field(description="The hash of the bundle installed for this kind.")
    takeover: bool = Field(description="This kind is installed from a different publisher or source.")
    providers: int = Field(description="How many providers the kind has, in all accounts.")
    widenings: list[str] = Field(description="Hosts and uses of secrets that the installed bundle does not have.")
    warnings: list[str]
    needs_approval: bool = Field(description="Installing leaves it pending until it is approved.")
    key_choices: list[KeyChoice] = Field(description="The values of `keys` that an approval can honor.")
    broken_providers: int = Field(description="How many providers it would leave with invalid settings.")
    broken_models: int = Field(description="How many models would stop working.")
    unapproved_endpoints: list[str] = Field(description="Endpoints beyond the vendor table that need approval.")
    review_id: str = Field(description="Pass it to install or approve, which reject a review that is out of date.")


class PluginDependent(Record):
    """What one account loses when a plugin is removed with its providers."""

    account: str
    providers: int
    keys: int
    models: int


class PluginInfo(BundleInfo):
    """An installed plugin."""

    reveal: list[str] = Field(description="Secret settings whose real value the plugin is given.")
    installed_at: datetime
    pending: Review | None


class Installation(Record):
    """The result of installing a bundle."""

    status: Literal["installed", "upgraded", "unchanged", "pending"]
    plugin: PluginInfo


class Banner(Record):
    """A persistent vendor failure of a provider: a rejected key or exhausted credit."""

    kind: FailureKind
    message: str
    methods: list[str] = Field(description="The methods that must succeed to clear it.")
    raised_at: datetime


class ModelInfo(Record):
    """A model of a provider."""

    id: str = Field(description='As in "main/tts-1".')
    provider: str
    name: str
    type: ModelType
    problem: str | None = Field(description="Set if an upgrade removed the plugin's method for this type.")
    created_at: datetime


class AliasTarget(Record):
    """One model of an alias."""

    model_config = ConfigDict(extra="forbid")

    model: str = Field(description='As in "main/tts-1".')
    voices: dict[str, str] = Field(default={}, description="The caller's voice ids, mapped to this model's.")


class AliasInfo(Record):
    """A name for an ordered list of models. A call goes to the next one when one fails."""

    id: str = Field(description="Equal to `name`.")
    name: str
    type: ModelType
    targets: list[AliasTarget]
    timeout: float | None = Field(description="The default `timeout` of each attempt, in seconds.")
    problem: str | None = Field(description="Set if a target no longer exists or works.")
    created_at: datetime


class ProviderInfo(Record):
    """A provider, without the values of its secrets."""

    name: str
    kind: str
    label: str
    settings: dict[str, str] = Field(description='Every value but the secrets, as text: "1.5", "true".')
    secrets_set: list[str] = Field(description="The secret settings that have a value.")
    private_origins: list[str]
    banner: Banner | None
    problem: str | None = Field(description="The validation error of its settings, such as a missing key.")
    models: list[ModelInfo]
    created_at: datetime


class StoredRequest(Record):
    """One outbound request in a stored receipt."""

    method: str
    host: str | None = Field(description="Null if the request was denied.")
    status: int | None
    bytes_sent: int
    bytes_received: int
    seconds: float
    refused: bool
    failed: bool = Field(description="The request failed with a network error.")


class StoredReceipt(Record):
    """A receipt without the parts that can carry a user's text: paths, log lines and messages."""

    requests: list[StoredRequest]
    settings_read: list[str]
    cpu_seconds: float
    seconds: float
    log_lines: int


class UsageRecord(Record):
    """The usage of one call."""

    id: int
    started_at: datetime
    account: str
    token_id: str | None
    request_id: str | None
    alias: str | None
    attempt: int = Field(description="Counts from 1 within one call to an alias.")
    provider: str
    kind: str
    model: str | None
    method: str
    outcome: str
    cache_hit: bool
    characters: int
    audio_seconds: float
    billed_seconds: float
    receipt: StoredReceipt


class UsageTotal(Record):
    """Usage summed by account and method, and optionally by model or token. The other keys are null."""

    account: str
    token_id: str | None = None
    provider: str | None = None
    model: str | None = None
    method: str
    calls: int
    failures: int = Field(description="Calls whose outcome is neither `ok` nor `cancelled`.")
    cancelled: int
    cache_hits: int
    characters: int
    audio_seconds: float
    billed_seconds: float
