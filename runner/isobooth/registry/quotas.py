"""Monthly quotas and request rates. They are counted in the database, so they hold across replicas."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, select, text

from isobooth.registry.errors import QuotaExceeded, RequestRateExceeded
from isobooth.registry.records import AccountLimits
from isobooth.registry.statements import PreparedStatement
from isobooth.registry.tables import get_current_time, monthly_usage, usage

QUOTA_OF_METHOD = {"speak": "characters", "transcribe": "audio_seconds"}
_RATE_WINDOW = timedelta(minutes=1)

# SQLite and PostgreSQL share this syntax.
_ADD_CONSUMPTION = PreparedStatement(
    text(
        "INSERT INTO monthly_usage (account_id, month, characters, audio_seconds)"
        " VALUES (:account_id, :month, :characters, :audio_seconds) ON CONFLICT (account_id, month) DO UPDATE SET"
        " characters = monthly_usage.characters + excluded.characters,"
        " audio_seconds = monthly_usage.audio_seconds + excluded.audio_seconds"
    )
)


def _build_consumption_expression(method: str, quota: str) -> ColumnElement[float]:
    finished = select(monthly_usage.c[quota]).filter_by(account_id=bindparam("account_id"), month=bindparam("month"))
    # The reservation of an interrupted call expires with its lease.
    is_reserved = (usage.c.lease_expires_at > bindparam("now")) & (usage.c.reserved > usage.c[quota])
    unfinished = select(func.sum(case((is_reserved, usage.c.reserved), else_=usage.c[quota]))).where(
        usage.c.account_id == bindparam("account_id"),
        usage.c.lease_expires_at.is_not(None),
        usage.c.started_at >= bindparam("month_start"),
        usage.c.method == method,
        usage.c.call_id != bindparam("excluded_call_id"),
    )
    return func.coalesce(finished.scalar_subquery(), 0) + func.coalesce(unfinished.scalar_subquery(), 0)


# One statement each, so that a call that finishes meanwhile is counted exactly once.
_SELECT_CONSUMPTION = {
    method: select(_build_consumption_expression(method, quota)) for method, quota in QUOTA_OF_METHOD.items()
}
_SELECT_START_TIME = (
    select(usage.c.started_at)
    .where(usage.c.account_id == bindparam("account_id"), usage.c.started_at > bindparam("since"), usage.c.attempt == 1)
    .order_by(usage.c.started_at.desc())
    .offset(bindparam("offset"))
    .limit(1)
)


def get_month_start(time: datetime) -> datetime:
    """Returns the start of the calendar month of the UTC `time`."""
    return time.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def get_reset_time(time: datetime) -> datetime:
    """Returns the start of the calendar month after that of the UTC `time`."""
    return get_month_start(get_month_start(time) + timedelta(days=31))


def get_quota_limit(limits: AccountLimits, method: str) -> float | None:
    """Returns the quota in `limits` that `method` consumes, or None if it is unlimited."""
    return getattr(limits, f"monthly_{QUOTA_OF_METHOD[method]}") if method in QUOTA_OF_METHOD else None


def get_consumption(
    connection: Connection, account_id: str, method: str, time: datetime, excluded_call_id: str = ""
) -> float:
    """Returns how much of the quota of `method` is consumed or reserved in the month of `time`."""
    parameters = {"account_id": account_id, "month": f"{time:%Y-%m}", "month_start": get_month_start(time)}
    parameters |= {"now": get_current_time(), "excluded_call_id": excluded_call_id}
    return float(connection.execute(_SELECT_CONSUMPTION[method], parameters).scalar_one())


def add_consumption(connection: Connection, account_id: str, time: datetime, **amounts: float) -> None:
    """Adds `amounts`, by quota, to the month of `time`. That row stays locked until the transaction ends."""
    parameters = {"account_id": account_id, "month": f"{time:%Y-%m}", "characters": 0, "audio_seconds": 0.0}
    _ADD_CONSUMPTION.execute(connection, parameters | amounts)


def check_request_rate(connection: Connection, account_id: str, requests_per_minute: int) -> None:
    """Raises `RequestRateExceeded` if `account_id` has started `requests_per_minute` calls in the last minute."""
    since = get_current_time() - _RATE_WINDOW
    parameters = {"account_id": account_id, "since": since, "offset": requests_per_minute - 1}
    if started_at := connection.scalar(_SELECT_START_TIME, parameters):
        message = f"this account has reached its request rate (requests_per_minute={requests_per_minute:,})"
        raise RequestRateExceeded(message, (started_at - since).total_seconds())


def create_quota_error(method: str, limit: float, available: float, time: datetime) -> QuotaExceeded:
    """Returns the error for a call, started at `time`, that needs more than is `available` of `limit`."""
    quota, reset_time = QUOTA_OF_METHOD[method], get_reset_time(time)
    return QuotaExceeded(
        f"this call exceeds the account's monthly quota (monthly_{quota}={limit:,.15g}, "
        f"remaining={max(int(available), 0):,}), which resets on {reset_time:%Y-%m-%d}",
        quota,
        max((reset_time - get_current_time()).total_seconds(), 0),
    )
