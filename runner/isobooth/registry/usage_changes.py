"""The writes that make up a usage record: an insert before the call, checkpoints, and the final values."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, text, update

from isobooth.registry import quotas
from isobooth.registry.accounts import increment_revision
from isobooth.registry.records import AccountLimits
from isobooth.registry.statements import PreparedStatement
from isobooth.registry.tables import get_current_time, providers, usage

LEASE_DURATION = timedelta(seconds=10)

_NO_LIMITS = AccountLimits()
_INSERT = PreparedStatement(insert(usage).inline())
_UPDATE_UNFINISHED = PreparedStatement(
    update(usage).where(usage.c.call_id == bindparam("key"), usage.c.lease_expires_at.is_not(None))
)
_MUTABLE_COLUMNS = ("outcome", "characters", "audio_seconds", "billed_seconds", "cache_hit", "receipt")
_WRITE_HEALTH_CHECK = text(
    "INSERT INTO properties (name, value) VALUES ('health_checked_at', :time)"
    " ON CONFLICT (name) DO UPDATE SET value = excluded.value"
)


@dataclass(frozen=True, slots=True)
class BannerChange:
    """Sets the banner `kind` if the provider is still at `version`. With no `kind`, clears the one from `raised_at`."""

    provider_id: str
    version: int
    kind: str | None = None
    raised_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class UsageChange:
    """One write of `row`, a snapshot of a call's usage. "start" and "reserve" check `limits`, and reserve between
    `min_amount` and `max_amount` of the quota in total.
    """

    action: Literal["start", "reserve", "checkpoint", "finish", "discard"]
    row: dict[str, Any]
    limits: AccountLimits | None = None
    min_amount: float = 0
    max_amount: float = 0
    banner: BannerChange | None = None

    @property
    def is_final(self) -> bool:
        """True if the change must be retried until it is committed."""
        return self.action in ("finish", "discard")

    @property
    def is_single_statement(self) -> bool:
        """True if the change is atomic without a transaction."""
        return self.action != "finish" and (self.limits is None or self.limits == _NO_LIMITS)


def apply_change(connection: Connection, change: UsageChange) -> float:
    """Returns the quota reserved. Raises `QuotaExceeded` or `RequestRateExceeded` before it changes anything."""
    row = change.row
    if change.action == "discard":
        connection.execute(delete(usage).filter_by(call_id=row["call_id"]))
        return 0
    if change.action == "finish":
        _finish_record(connection, change)
        return 0
    lease: dict[str, Any] = {"lease_expires_at": get_current_time() + LEASE_DURATION}
    reserved = _reserve_quota(connection, change)
    if reserved < math.inf:
        lease["reserved"] = reserved
    if change.action == "start":
        _INSERT.execute(connection, row | lease)
    else:
        _update_unfinished_record(connection, row, lease)
    return reserved


def write_health_check(connection: Connection) -> None:
    """Writes a row that nothing reads, to test that the database commits."""
    connection.execute(_WRITE_HEALTH_CHECK, {"time": get_current_time().isoformat()})


def _reserve_quota(connection: Connection, change: UsageChange) -> float:
    if change.limits is None:
        return math.inf
    account_id, method, started_at = (change.row[name] for name in ("account_id", "method", "started_at"))
    limit = quotas.get_quota_limit(change.limits, method)
    rate = change.limits.requests_per_minute if change.action == "start" and change.row["attempt"] == 1 else None
    if rate or limit is not None:
        # Locks the account's row, which serializes the checks below across replicas.
        quotas.add_consumption(connection, account_id, started_at)
    if rate:
        quotas.check_request_rate(connection, account_id, rate)
    if limit is None:
        return math.inf
    available = limit - quotas.get_consumption(connection, account_id, method, started_at, change.row["call_id"])
    if available <= 0 or available < change.min_amount:
        raise quotas.create_quota_error(method, limit, available, started_at)
    return min(change.max_amount, available)


def _update_unfinished_record(connection: Connection, row: dict[str, Any], lease: dict[str, Any]) -> bool:
    parameters = {name: row[name] for name in _MUTABLE_COLUMNS} | lease | {"key": row["call_id"]}
    return bool(_UPDATE_UNFINISHED.execute(connection, parameters).rowcount)


def _finish_record(connection: Connection, change: UsageChange) -> None:
    """Idempotent, because a commit may succeed although the connection fails, and then the change is repeated."""
    row, no_lease = change.row, dict.fromkeys(("lease_expires_at", "process_id", "reserved"))
    if not _update_unfinished_record(connection, row, no_lease):
        if connection.scalar(select(usage.c.id).filter_by(call_id=row["call_id"])):
            return
        # A failover to an asynchronous standby can lose the insert.
        _INSERT.execute(connection, row | no_lease)
    if (quota := quotas.QUOTA_OF_METHOD.get(row["method"])) and row[quota]:
        quotas.add_consumption(connection, row["account_id"], row["started_at"], **{quota: row[quota]})
    if change.banner:
        _change_banner(connection, change.banner, row["method"])


def _change_banner(connection: Connection, change: BannerChange, method: str) -> None:
    stored = connection.execute(select(providers).filter_by(id=change.provider_id)).first()
    values: dict[str, Any]
    if stored and change.kind and stored.version == change.version:
        methods = sorted({*stored.banner_methods, method})
        values = {"banner": change.kind, "banner_at": get_current_time(), "banner_methods": methods}
    elif stored and not change.kind and stored.banner_at == change.raised_at:
        # Only the banner that was set when the call began: the call proves nothing about a later one.
        methods = [other for other in stored.banner_methods if other != method]
        values = {"banner_methods": methods} | ({} if methods else {"banner": None, "banner_at": None})
    else:
        return
    connection.execute(update(providers).filter_by(id=stored.id).values(values))
    increment_revision(connection, stored.account_id)
