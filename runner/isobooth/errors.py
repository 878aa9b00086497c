"""The public errors, divided by the party at fault."""

from enum import StrEnum
from functools import partial
from typing import Any

from isobooth.text.escaping import escape_controls
from isobooth_bridge.receipt import Receipt


class FailureKind(StrEnum):
    """The cause of a `ProviderError`."""

    KEY_REJECTED = "keyRejected"
    NO_CREDIT = "noCredit"
    RATE_LIMITED = "rateLimited"
    UNAVAILABLE = "unavailable"
    REQUEST_REJECTED = "requestRejected"

    @property
    def shows_banner(self) -> bool:
        """True when only the account's owner can fix it."""
        return self in (FailureKind.KEY_REJECTED, FailureKind.NO_CREDIT)


class Reason(StrEnum):
    """The cause of a `PluginError`."""

    THREW = "threw"
    BAD_RESULT = "badResult"
    EGRESS_DENIED = "egressDenied"
    CPU = "cpu"
    MEMORY = "memory"
    DEADLINE = "deadline"
    LIMIT = "limit"
    CRASHED = "crashed"
    STALLED = "stalled"


class IsoboothError(Exception):
    """The root of every error that isobooth raises. Its message is one line, and safe to print."""

    def __init__(self, message: str) -> None:
        super().__init__(escape_controls(message))


class ProviderError(IsoboothError):
    """The vendor or the account failed. Has `kind`, `retry_after_seconds` and the call's `receipt`."""

    def __init__(
        self, kind: FailureKind, message: str, *, retry_after_seconds: float | None = None, overloaded: bool = False
    ) -> None:
        super().__init__(message)
        self.overloaded = overloaded
        """True for a `rateLimited` that comes from this host's own limits, and not from the vendor."""
        self.kind = kind
        self.retry_after_seconds = retry_after_seconds
        self.receipt = Receipt()

    @property
    def shows_banner(self) -> bool:
        """True for `keyRejected` and `noCredit`."""
        return self.kind.shows_banner

    def __reduce__(self) -> tuple[Any, ...]:
        # Task queues and process pools pickle errors.
        return partial(type(self), self.kind), self.args, self.__dict__


class PluginError(IsoboothError):
    """The plugin failed. Has `reason`, the TypeScript `stack` and the call's `receipt`. It never shows a banner."""

    shows_banner = False

    def __init__(self, reason: Reason, message: str, *, stack: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.stack = stack
        self.receipt = Receipt()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self.reason), self.args, self.__dict__


class LoadError(IsoboothError):
    """The plugin didn't build or load. `reason` is set when its top-level code threw or exceeded a limit."""

    def __init__(self, message: str, *, reason: Reason | None = None, stack: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.stack = stack


class InvalidRequest(IsoboothError):
    """The caller's arguments, settings or options are invalid."""


def create_overload_error(cause: str) -> ProviderError:
    message = f"this host is overloaded: {cause}"
    return ProviderError(FailureKind.RATE_LIMITED, message, retry_after_seconds=1, overloaded=True)
