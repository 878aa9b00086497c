"""Service configuration."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from yarl import URL

from isobooth_bridge.limits import MIB, Limits

LogLevel = Literal["debug", "info", "warning", "error"]


def _normalize_origin(text: str) -> str:
    url = URL(text)
    has_only_origin = url.host and "*" not in text and url.path_qs == "/" and not (url.user or url.fragment)
    if url.scheme not in ("http", "https") or not has_only_origin:
        raise ValueError("expected a scheme, a host and an optional port, such as https://app.example.com")
    return str(url.origin())


class ServiceOptions(BaseModel):
    """The runner's options and the admission limits, which apply per process. Serializable for workers and replicas.

    Raises `pydantic.ValidationError` for an unknown field or a value out of range.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)

    limits: Limits = Field(default_factory=Limits)
    routes: dict[str, str] = {}
    ca_file: str | None = None
    proxy: str | None = Field(default=None, repr=False)
    confinement: Literal["seccomp", "process"] = "seccomp"
    cues: tuple[str, ...] | None = None
    slots: int = Field(default=256, ge=2)
    """Maximum concurrent requests. Further requests get status 429."""
    account_slots: int | None = Field(default=None, ge=1)
    """Maximum concurrent requests per account. Must be below `slots`. Default: `slots // 2`."""
    recording_bytes: int = Field(default=2048 * MIB, ge=1)
    """Maximum size of an uploaded recording. The default holds three hours of 48 kHz stereo 16-bit WAV."""
    spool_bytes: int | None = Field(default=None, ge=1)
    """Maximum disk space of all uploads in progress. Default: 4 times `recording_bytes`."""
    upload_seconds: float = Field(default=60, gt=0)
    """Timeout for a request body that has stopped arriving, and for the first message of a WebSocket."""
    stall_seconds: float = Field(default=60, gt=0)
    """Timeout for a client that has stopped reading. It starts when the audio already sent would end playing."""
    drain_seconds: float | None = Field(default=None, ge=0)
    """How long requests may continue after a shutdown begins. Default: `limits.deadline_seconds`."""
    cache_bytes: int = Field(default=0, ge=0)
    """Maximum size of the speech cache. 0 disables it."""
    cors_origins: tuple[Annotated[str, AfterValidator(_normalize_origin)], ...] = ()
    """The origins of the browser apps that may call the service."""
    log_level: LogLevel = "info"
    """Applied by `isobooth serve` and the Ray entry point. `create_app` does not configure logging."""

    @model_validator(mode="after")
    def _validate_related_limits(self) -> Self:
        if self.effective_account_slots >= self.slots:
            raise ValueError(f"account_slots={self.account_slots} must be below slots={self.slots}")
        if self.effective_spool_bytes < 2 * self.recording_bytes:
            raise ValueError(
                f"spool_bytes={self.spool_bytes} must be at least twice recording_bytes={self.recording_bytes}"
            )
        return self

    @property
    def effective_account_slots(self) -> int:
        """`account_slots`, or its default."""
        return self.account_slots or self.slots // 2

    @property
    def effective_spool_bytes(self) -> int:
        """`spool_bytes`, or its default."""
        return self.spool_bytes or 4 * self.recording_bytes

    @property
    def effective_drain_seconds(self) -> float:
        """`drain_seconds`, or its default."""
        return self.limits.deadline_seconds if self.drain_seconds is None else self.drain_seconds

    def to_runner_options(self) -> dict[str, Any]:
        """Returns the keyword arguments for `Runner` and `AsyncRunner`."""
        return {name: getattr(self, name) for name in ("limits", "routes", "ca_file", "proxy", "confinement", "cues")}
