"""Reads the caller's text or audio on one task, so that a reader can be cancelled without ending the input."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Self

# An item that takes this long is paced in real time. After a shorter or longer wait, more are likely to be ready.
_MIN_PACED_SECONDS, _MAX_PACED_SECONDS = 0.005, 0.025


class InputReader[T]:
    """An async context manager. It reads `source` at most `max_count` items ahead of `read_item`."""

    def __init__(self, source: AsyncIterable[T], max_count: int = 2) -> None:
        self._source = source
        self._max_count = max_count
        self._items: deque[T] = deque()
        self._item_added = asyncio.Event()
        self._item_taken = asyncio.Event()
        self._idle_consumer: Callable[[T], Awaitable[None]] | None = None
        self._consumer_error: Exception | None = None

    async def __aenter__(self) -> Self:
        self._pump = asyncio.create_task(self._pump_items())
        self._pump.add_done_callback(lambda _: self._item_added.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pump.cancel()
        await asyncio.gather(self._pump, return_exceptions=True)

    @property
    def ready_item(self) -> T | None:
        """The next item, if `read_item` would return it without waiting."""
        return self._items[0] if self._items else None

    async def peek_item(self) -> T | None:
        """Returns the next item and leaves it unread, or None at the end. Raises what the source raised."""
        while not self._items:
            if self._pump.done():
                return self._pump.result()
            self._item_added.clear()
            await self._item_added.wait()
        return self._items[0]

    async def read_item(self) -> T | None:
        if await self.peek_item() is None:
            return None
        self._item_taken.set()
        return self._items.popleft()

    async def forward_items(self, consume: Callable[[T], Awaitable[None]]) -> None:
        """Awaits `consume` for each item in turn, to the end. Raises what it or the source raised.

        A paced item is consumed on the task that read it, which saves a task switch. Others are queued first, so that
        `consume` can read `ready_item` too.
        """
        self._consumer_error = None
        while self._items or not self._pump.done():
            if self._items:
                self._item_taken.set()
                await consume(self._items.popleft())
                continue
            self._item_added.clear()
            self._idle_consumer = consume
            try:
                await self._item_added.wait()
            finally:
                self._idle_consumer = None
            if self._consumer_error:
                raise self._consumer_error
        self._pump.result()

    async def _pump_items(self) -> None:
        iterator, start_time, paced_count = aiter(self._source), time.monotonic(), 0
        try:
            async for item in iterator:
                wait_seconds = (now := time.monotonic()) - start_time
                start_time = now
                if self._idle_consumer and _MIN_PACED_SECONDS <= wait_seconds <= _MAX_PACED_SECONDS:
                    try:
                        await self._idle_consumer(item)
                    except Exception as error:
                        # The input outlives its consumer: a plugin may connect again.
                        self._idle_consumer, self._consumer_error = None, error
                        self._item_added.set()
                    # A source that blocks, such as a microphone's `read`, would never let other tasks run.
                    if not (paced_count := (paced_count + 1) % self._max_count):
                        await asyncio.sleep(0)
                    continue
                self._idle_consumer = None
                self._items.append(item)
                self._item_added.set()
                while len(self._items) >= self._max_count:
                    self._item_taken.clear()
                    await self._item_taken.wait()
                    start_time = time.monotonic()
        finally:
            if aclose := getattr(iterator, "aclose", None):
                await aclose()
