"""The registry's errors."""

from isobooth.errors import InvalidRequest, IsoboothError


class NotFound(InvalidRequest):
    """The resource does not exist, or belongs to another account."""


class Conflict(InvalidRequest):
    """The change conflicts with the stored state."""


class StaleReview(Conflict):
    """The installed plugin changed after the review that is being approved."""


class QuotaExceeded(IsoboothError):
    """The account's monthly `quota`, "characters" or "audio_seconds", is spent. It resets in `retry_after_seconds`."""

    def __init__(self, message: str, quota: str = "", retry_after_seconds: float = 0.0) -> None:
        super().__init__(message)
        self.quota = quota
        self.retry_after_seconds = retry_after_seconds


class RequestRateExceeded(IsoboothError):
    """The account has reached its `requests_per_minute`. It may call again in `retry_after_seconds`."""

    def __init__(self, message: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class StorageError(IsoboothError):
    """The database or the master key can't be used."""
