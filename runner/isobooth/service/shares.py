"""Divides the service's slots, disk space and management time between accounts."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

from isobooth_bridge.errors import OverloadError


class SharedCapacity:
    """Counts `resource` against `limit`, and against `account_limit` per account. Each limit is a name and a value."""

    def __init__(self, resource: str, limit: tuple[str, int], account_limit: tuple[str, int]) -> None:
        self.total_in_use = 0
        self._resource = resource
        self._limit = limit
        self._account_limit = account_limit
        self._in_use_by_account: Counter[str] = Counter()

    @contextmanager
    def reserve(self, account_id: str, amount: int) -> Iterator[None]:
        """Holds `amount` for `account_id` inside the block. Raises `OverloadError` if it does not fit."""
        account_in_use = self._in_use_by_account[account_id]
        for in_use, (name, value) in ((self.total_in_use, self._limit), (account_in_use, self._account_limit)):
            if in_use + amount > value:
                raise OverloadError(f"{self._resource} limit reached ({name}={value})")
        self._adjust_usage(account_id, amount)
        try:
            yield
        finally:
            self._adjust_usage(account_id, -amount)

    def _adjust_usage(self, account_id: str, amount: int) -> None:
        self.total_in_use += amount
        self._in_use_by_account[account_id] += amount
        if not self._in_use_by_account[account_id]:
            del self._in_use_by_account[account_id]


@dataclass(slots=True)
class _PacingState:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    ready_at: float = 0.0


class ManagementPacer:
    """Runs one management request of an account at a time, for at most a fifth of the time after a burst.

    These requests run Python in threads, so a loop of them would take the GIL from other accounts' calls.
    """

    _DUTY_CYCLE = 0.2
    _BURST_SECONDS = 1.0
    # A longer request was mostly waiting for the database.
    _MAX_CHARGED_SECONDS = 0.1

    def __init__(self) -> None:
        self._states: LRUCache[str, _PacingState] = LRUCache(4096)

    @asynccontextmanager
    async def pace_request(self, account_id: str) -> AsyncIterator[None]:
        """Enters the block when it is the turn of `account_id`."""
        state = self._states.setdefault(account_id, _PacingState())
        async with state.lock:
            if (delay := state.ready_at - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            started_at = time.monotonic()
            try:
                yield
            finally:
                charged_seconds = min(time.monotonic() - started_at, self._MAX_CHARGED_SECONDS)
                state.ready_at = max(state.ready_at, started_at - self._BURST_SECONDS / self._DUTY_CYCLE)
                state.ready_at += charged_seconds / self._DUTY_CYCLE
