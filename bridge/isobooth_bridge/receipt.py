"""The record of a call's requests, resource usage and outcome."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(slots=True)
class RequestRecord:
    """One request, redirect hop or WebSocket. The query string is never kept."""

    method: str
    host: str
    path: str
    status: int | None = None
    bytes_sent: int = 0
    bytes_received: int = 0
    seconds: float = 0.0
    refused: str | None = None
    """The reason that the policy denied the request."""
    error: str | None = None
    """The network error, if the request failed."""


@dataclass(slots=True)
class Receipt:
    """One call's outcome, requests, settings read, CPU and elapsed time, and log lines."""

    plugin: str = ""
    """The plugin's `kindId`."""
    method: str = ""
    outcome: str = ""
    """`ok`, `cancelled`, `invalidRequest`, `overloaded`, `internalError`, a failure kind or a plugin error's reason."""
    requests: list[RequestRecord] = field(default_factory=list)
    settings_read: list[str] = field(default_factory=list)
    cpu_seconds: float = 0.0
    seconds: float = 0.0
    logs: list[str] = field(default_factory=list)
    characters: int = 0
    """The characters of the parts that reached the vendor and that it did not reject."""
    audio_seconds: float = 0.0
    """The speech received, or the recorded audio that reached the vendor."""
    billed_seconds: float = 0.0
    ignored_options: list[str] = field(default_factory=list)
    """The hints that the plugin does not support."""
    attempts: list[Receipt] = field(default_factory=list)
    """The receipt of each target that a fallback provider tried."""
    used_backup: bool = False
    """True if the last of `attempts` was not the fallback provider's first target."""
    cache_hit: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as JSON-serializable values."""
        return asdict(self)
