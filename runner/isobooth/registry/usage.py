"""Reading, exporting and pruning usage records."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

from sqlalchemy import ColumnElement, Connection, Select, case, delete, func, select

from isobooth.errors import InvalidRequest
from isobooth.registry import quotas
from isobooth.registry.accounts import find_account, get_limits
from isobooth.registry.database import Database
from isobooth.registry.names import check_time, match_name
from isobooth.registry.processes import has_process_ended
from isobooth.registry.records import QuotaStatus, UsageRecord, UsageTotal
from isobooth.registry.tables import accounts, get_current_time, usage

MAX_PAGE_SIZE = 1000
_PRUNE_BATCH_SIZE = 5000
_ACCOUNT_NAME = accounts.c.name.label("account")
_GROUP_COLUMNS = {"model": (usage.c.provider, usage.c.model), "token": (usage.c.token_id,), "account": ()}
_CSV_COLUMNS = [name for name in UsageRecord.model_fields if name != "receipt"]
# A spreadsheet evaluates a cell that starts with =, +, - or @, in its ASCII or full-width form.
# Where the list separator is a semicolon, a cell also starts after each one.
_FORMULA_START = re.compile(r';(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])')

UsageGrouping = Literal["model", "token", "account"]


class UsageFilters(TypedDict, total=False):
    """A record matches if `since` <= its start time < `until`, and each other value equals its field."""

    provider: str | None
    token_id: str | None
    request_id: str | None
    since: datetime | None
    until: datetime | None


class Usage:
    """The usage records of `account`, or of all accounts if it is None. A call appears once it has ended.

    A method raises `InvalidRequest` for an invalid argument, such as a time without a zone.
    """

    def __init__(self, database: Database, account: str | None = None) -> None:
        self._database = database
        self._account = account

    def recent(
        self, *, limit: int = 50, before: int | None = None, **filters: Unpack[UsageFilters]
    ) -> list[UsageRecord]:
        """Returns up to `limit` records with an id below `before`, newest first."""
        if not 1 <= limit <= MAX_PAGE_SIZE:
            raise InvalidRequest(f"limit must be from 1 to {MAX_PAGE_SIZE}, not {limit}")
        query = select(usage, _ACCOUNT_NAME).order_by(usage.c.id.desc()).limit(limit)
        if before is not None:
            if not 0 <= before < 2**63:
                raise InvalidRequest(f"before must be the id of a usage record, not {before}")
            query = query.where(usage.c.id < before)
        with self._database.connect() as connection:
            rows = connection.execute(self._apply_filters(connection, query, filters))
            return [UsageRecord.model_validate(row) for row in rows]

    def totals(self, *, group_by: UsageGrouping = "model", **filters: Unpack[UsageFilters]) -> list[UsageTotal]:
        """Returns sums by account and method, and within those by `group_by`."""
        if group_by not in _GROUP_COLUMNS:
            raise InvalidRequest(f"group_by must be one of {', '.join(_GROUP_COLUMNS)}, not {group_by!r:.40}")
        group = (_ACCOUNT_NAME, *_GROUP_COLUMNS[group_by], usage.c.method)
        query = select(
            *group,
            func.count().label("calls"),
            func.count(case((usage.c.outcome.not_in(("ok", "cancelled")), 1))).label("failures"),
            func.count(case((usage.c.outcome == "cancelled", 1))).label("cancelled"),
            func.count(case((usage.c.cache_hit, 1))).label("cache_hits"),
            *(func.sum(usage.c[name]).label(name) for name in ("characters", "audio_seconds", "billed_seconds")),
        )
        query = query.group_by(*group).order_by(*(column.nulls_first() for column in group))
        with self._database.connect() as connection:
            rows = connection.execute(self._apply_filters(connection, query, filters))
            return [UsageTotal.model_validate(row) for row in rows]

    def export_csv(self, **filters: Unpack[UsageFilters]) -> Iterator[str]:
        """Returns chunks of CSV with every matching record, oldest first. No cell is a formula in a spreadsheet."""
        columns = (_ACCOUNT_NAME if name == "account" else usage.c[name] for name in _CSV_COLUMNS)
        with self._database.connect() as connection:
            query = self._apply_filters(connection, select(*columns), filters)
        return self._generate_csv(query.order_by(usage.c.id).limit(MAX_PAGE_SIZE))

    def _generate_csv(self, query: Select[*tuple[Any, ...]]) -> Iterator[str]:
        yield ",".join(_CSV_COLUMNS) + "\r\n"
        last_id = -1
        while True:
            # A query for each chunk, so that a slow download holds no connection.
            with self._database.connect() as connection:
                rows = connection.execute(query.where(usage.c.id > last_id)).all()
            if not rows:
                return
            last_id, chunk = rows[-1].id, io.StringIO()
            columns = map(_format_csv_column, zip(*rows, strict=True))
            csv.writer(chunk, quoting=csv.QUOTE_STRINGS).writerows(zip(*columns, strict=True))
            yield chunk.getvalue()

    def get_quota(self) -> QuotaStatus:
        """Returns the account's limits and its consumption in this month."""
        if self._account is None:
            raise InvalidRequest("a quota belongs to one account: use registry.account(name).usage")
        now = get_current_time()
        with self._database.connect() as connection:
            account_id = find_account(connection, self._account).account_id
            return QuotaStatus(
                limits=get_limits(connection, account_id),
                characters=round(quotas.get_consumption(connection, account_id, "speak", now)),
                audio_seconds=quotas.get_consumption(connection, account_id, "transcribe", now),
                resets_at=quotas.get_reset_time(now),
            )

    def _apply_filters(
        self, connection: Connection, query: Select[*tuple[Any, ...]], filters: UsageFilters
    ) -> Select[*tuple[Any, ...]]:
        conditions = [_build_ended_condition(connection)]
        if self._account is not None:
            conditions.append(usage.c.account_id == find_account(connection, self._account).account_id)
        value: Any
        for name, value in filters.items():
            if name not in UsageFilters.__optional_keys__:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if value is None:
                continue
            if name == "since":
                conditions.append(usage.c.started_at >= check_time(name, value))
            elif name == "until":
                conditions.append(usage.c.started_at < check_time(name, value))
            else:
                conditions.append(match_name(usage.c[name], value))
        return query.join_from(usage, accounts, usage.c.account_id == accounts.c.id).where(*conditions)


def _build_ended_condition(connection: Connection) -> ColumnElement[bool]:
    """A call has ended if its final values are stored, its lease has expired, or its process is known to be gone."""
    now, lease = get_current_time(), usage.c.lease_expires_at
    process_ids = connection.scalars(select(usage.c.process_id).where(lease.is_not(None), lease > now).distinct())
    return lease.is_(None) | (lease <= now) | usage.c.process_id.in_(list(filter(has_process_ended, process_ids)))


def _format_csv_column(values: Sequence[Any]) -> Sequence[Any]:
    """`values` have one type, or are None. Most columns need no change, so each is checked as a whole."""
    match next((value for value in values if value is not None), None):
        case datetime():
            return [value and value.isoformat(timespec="microseconds").replace("+00:00", "Z") for value in values]
        case bool():
            return ["true" if value else "false" for value in values]
        case str() if _FORMULA_START.search(";" + ";".join(filter(None, values))):
            return [value and _FORMULA_START.sub(";'", f";{value}")[1:] for value in values]
    return values


def delete_usage_before(database: Database, before: datetime) -> int:
    """Deletes records older than `before` and returns their count. Batches let other writes run in between."""
    now = get_current_time()
    # Quotas read this month's unfinished records.
    is_unused = usage.c.lease_expires_at.is_(None) | (usage.c.lease_expires_at < quotas.get_month_start(now))
    batch = select(usage.c.id).where(usage.c.started_at < check_time("before", before), is_unused)
    statement = delete(usage).where(usage.c.id.in_(batch.order_by("id").limit(_PRUNE_BATCH_SIZE)))
    total_count = 0
    while True:
        with database.connect_usage_writer() as connection:
            row_count = connection.execute(statement).rowcount
        total_count += row_count
        if row_count < _PRUNE_BATCH_SIZE:
            return total_count
