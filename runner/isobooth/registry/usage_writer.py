"""Commits usage changes on a dedicated thread, and retries the final ones until the database accepts them."""

import logging
import threading
import uuid
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from isobooth.registry.accounts import Caller
from isobooth.registry.database import Database
from isobooth.registry.errors import QuotaExceeded, RequestRateExceeded, StorageError
from isobooth.registry.processes import get_process_id
from isobooth.registry.resolver import ResolvedProvider
from isobooth.registry.tables import get_current_time
from isobooth.registry.usage_changes import UsageChange, apply_change, write_health_check
from isobooth.registry.usage_spool import UsageSpool
from isobooth_bridge.receipt import Receipt

logger = logging.getLogger("isobooth.registry")

_RETRY_INTERVAL_SECONDS = 0.25
_CLOSE_TIMEOUT_SECONDS = 5
_MAX_QUEUE_LENGTH_FOR_DISCARDS = 1000


@dataclass(slots=True, eq=False)
class UsageEntry:
    """The usage of one call to `target`. `receipt` is updated while the call runs."""

    target: ResolvedProvider
    caller: Caller
    method: str
    model: str | None
    receipt: Receipt
    alias: str | None = None
    attempt: int = 1
    outcome: str = "interrupted"
    call_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started_at: datetime = field(default_factory=get_current_time)

    @property
    def request_id(self) -> str | None:
        return self.caller.request_id

    @property
    def characters(self) -> int:
        return 0 if self.receipt.cache_hit else self.receipt.characters

    @property
    def audio_seconds(self) -> float:
        return 0.0 if self.receipt.cache_hit else self.receipt.audio_seconds

    def build_row(self) -> dict[str, Any]:
        """Returns a snapshot for the usage table, which another thread can read."""
        return {
            "call_id": self.call_id,
            "process_id": get_process_id(),
            "account_id": self.caller.account_id,
            "token_id": self.caller.token_id,
            "request_id": self.request_id,
            "alias": self.alias,
            "attempt": self.attempt,
            "started_at": self.started_at,
            "provider": self.target.name,
            "kind": self.target.kind,
            "model": self.model,
            "method": self.method,
            "outcome": self.outcome,
            "cache_hit": self.receipt.cache_hit,
            "characters": self.characters,
            "audio_seconds": self.audio_seconds,
            "billed_seconds": 0.0 if self.receipt.cache_hit else self.receipt.billed_seconds,
            "receipt": _build_stored_receipt(self.receipt),
        }


def has_accepted_request(receipt: Receipt) -> bool:
    """Returns True if any request in `receipt` has a status below 300."""
    return any(request.status is not None and request.status < 300 for request in receipt.requests)


class UsageWriter:
    """Writes to `database`. The changes queued during one commit share the next, so a new call starts only after every
    earlier record is stored. Final changes that are delayed also go to `spool`, and its rows are committed at start-up.
    """

    def __init__(self, database: Database, spool: UsageSpool) -> None:
        self._database = database
        self._spool = spool
        self._condition = threading.Condition()
        # In order of submission. None is a health check.
        self._queue: dict[Future[float], UsageChange | None] = {}
        self._spooled_call_ids: set[str] = set()
        self._has_new_changes = self._is_closing = self._is_failing = False
        for row in spool.load_rows():
            self._spooled_call_ids.add(row["call_id"])
            self.submit(UsageChange("finish", row))
        self._thread = threading.Thread(target=self._run, name="isobooth-usage-writer", daemon=True)
        self._thread.start()

    def submit(self, change: UsageChange | None) -> Future[float]:
        """Queues `change`. The uncancellable future has the result of `apply_change`, or the first attempt's error."""
        future: Future[float] = Future()
        future.set_running_or_notify_cancel()
        with self._condition:
            self._queue[future] = change
            self._has_new_changes = True
            self._condition.notify()
        return future

    def withdraw(self, future: Future[float]) -> None:
        """Dequeues the change of `future`. A transaction that is in progress may still commit it."""
        with self._condition:
            self._queue.pop(future, None)

    def discard_start(self, change: UsageChange) -> None:
        """Undoes the withdrawn start `change`, which may have been committed nevertheless."""
        # Bounds the queue in a long outage. At worst, a call that never ran is listed as interrupted, with no usage.
        if len(self._queue) < _MAX_QUEUE_LENGTH_FOR_DISCARDS:
            self.submit(UsageChange("discard", change.row))

    def spool_final_changes(self) -> None:
        """Saves each final record that is not yet committed to the spool."""
        with self._condition:
            queued_rows = (change.row for change in self._queue.values() if change and change.action == "finish")
            rows = [row for row in queued_rows if row["call_id"] not in self._spooled_call_ids]
            self._spooled_call_ids.update(row["call_id"] for row in rows)
        for row in rows:
            self._spool.save_row(row)

    def close(self) -> None:
        """Commits the queued changes, or spools them if that fails or takes too long, and stops the thread."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)
        self.spool_final_changes()

    def _run(self) -> None:
        is_closing = False
        while not is_closing:
            with self._condition:
                timeout = _RETRY_INTERVAL_SECONDS if self._queue else None
                self._condition.wait_for(lambda: self._has_new_changes or self._is_closing, timeout)
                batch, is_closing, self._has_new_changes = dict(self._queue), self._is_closing, False
            if not batch:
                continue
            try:
                results = self._commit_batch(batch)
            except Exception as error:
                self._handle_failure(batch, error)
            else:
                self._handle_success(batch, results)

    def _commit_batch(self, batch: dict[Future[float], UsageChange | None]) -> dict[Future[float], float | Exception]:
        results: dict[Future[float], float | Exception] = dict.fromkeys(batch, 0.0)
        changes = [(future, change) for future, change in batch.items() if change]
        # Replicas lock accounts in the same order, so they can't deadlock. The sort is stable.
        changes.sort(key=lambda item: (item[1].row["account_id"], item[1].row["started_at"].month))
        if len(batch) == 1 and all(change.is_single_statement for _, change in changes):
            transaction: AbstractContextManager[Connection] = self._database.connect_usage_writer()
        else:
            transaction = self._database.begin_usage_write(is_exclusive=any(change.banner for _, change in changes))
        with transaction as connection:
            for future, change in changes:
                try:
                    results[future] = apply_change(connection, change)
                except (QuotaExceeded, RequestRateExceeded) as error:
                    results[future] = error.with_traceback(None)
            if len(changes) < len(batch):
                write_health_check(connection)
        return results

    def _handle_success(
        self, batch: dict[Future[float], UsageChange | None], results: dict[Future[float], float | Exception]
    ) -> None:
        if self._is_failing:
            logger.warning("usage is being recorded again")
        self._is_failing = False
        for future, change in batch.items():
            self.withdraw(future)
            if change and change.row["call_id"] in self._spooled_call_ids:
                self._spooled_call_ids.discard(change.row["call_id"])
                self._spool.delete_row(change.row)
            if future.done():
                continue
            if isinstance(result := results[future], Exception):
                future.set_exception(result)
            else:
                future.set_result(result)

    def _handle_failure(self, batch: dict[Future[float], UsageChange | None], error: Exception) -> None:
        if not self._is_failing:
            is_unexpected = not isinstance(error, StorageError)
            logger.error("usage can't be recorded, so new calls are rejected: %s", error, exc_info=is_unexpected)
        self._is_failing = True
        self.spool_final_changes()
        for future, change in batch.items():
            if not (change and change.is_final):
                self.withdraw(future)
            if not future.done():
                future.set_exception(StorageError(f"usage can't be recorded: {error}"))


def _build_stored_receipt(receipt: Receipt) -> dict[str, Any]:
    """Returns `StoredReceipt` fields. The only strings are those validated against the contract or the manifest."""
    return {
        "requests": [
            {
                "method": request.method,
                "host": None if request.refused else request.host,
                "status": request.status,
                "bytes_sent": request.bytes_sent,
                "bytes_received": request.bytes_received,
                "seconds": round(request.seconds, 6),
                "refused": request.refused is not None,
                "failed": request.error is not None,
            }
            for request in receipt.requests
        ],
        "settings_read": receipt.settings_read,
        "cpu_seconds": round(receipt.cpu_seconds, 6),
        "seconds": round(receipt.seconds, 6),
        "log_lines": len(receipt.logs),
    }
