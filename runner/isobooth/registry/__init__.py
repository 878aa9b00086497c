"""Installed plugins, accounts, providers, models and usage. Needs the `server` extra."""

from isobooth.registry.accounts import DEFAULT_ACCOUNT, Caller
from isobooth.registry.calls import Calls
from isobooth.registry.errors import Conflict, NotFound, QuotaExceeded, RequestRateExceeded, StaleReview, StorageError
from isobooth.registry.records import AccountLimits, AliasTarget
from isobooth.registry.registry import Account, Registry
from isobooth.registry.sources import Shipped, Upload

__all__ = [
    "DEFAULT_ACCOUNT",
    "Account",
    "AccountLimits",
    "AliasTarget",
    "Caller",
    "Calls",
    "Conflict",
    "NotFound",
    "QuotaExceeded",
    "Registry",
    "RequestRateExceeded",
    "Shipped",
    "StaleReview",
    "StorageError",
    "Upload",
]
