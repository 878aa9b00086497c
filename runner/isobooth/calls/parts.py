"""Runs the parts of a call concurrently, and delivers their events in order."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable

from isobooth.errors import FailureKind, ProviderError
from isobooth.models import AudioEvent, Event, EventSink
from isobooth.runtime.resources import Reservation

MAX_CONCURRENT_PARTS = 4
# An interruption wastes what was paid for, so a stream prepares only the part after the one that is playing.
MAX_CONCURRENT_STREAM_PARTS = 2
_MAX_RETRY_DELAY_SECONDS = 5

type PartJob = Callable[[EventSink], Awaitable[None]]


class PartRejectedError(Exception):
    """The vendor answered a part with 429 and accepted none of its requests, so nothing was billed."""

    def __init__(self, error: ProviderError) -> None:
        assert error.kind is FailureKind.RATE_LIMITED
        self.error = error


class _Part:
    """Buffers its events until the parts before it have been delivered."""

    def __init__(self, job: PartJob, reservation: Reservation) -> None:
        self.job = job
        self.was_concurrent = False
        self._reservation = reservation
        self._events: deque[Event] = deque()
        self._emit: EventSink | None = None
        self.task = asyncio.ensure_future(job(self._add_event))

    @property
    def has_failed(self) -> bool:
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)

    async def deliver_events(self, emit: EventSink) -> None:
        while self._events:
            event = self._events.popleft()
            await emit(event)
            if isinstance(event, AudioEvent):
                self._reservation.release("memory", len(event.pcm))
        self._emit = emit
        await asyncio.wait([self.task])
        self.task.result()

    async def _add_event(self, event: Event) -> None:
        if self._emit:
            await self._emit(event)
            return
        if isinstance(event, AudioEvent):
            self._reservation.reserve("memory", len(event.pcm))
        self._events.append(event)


class PartRunner:
    """If the vendor rejects a concurrent part with 429, that part is repeated and the rest run one at a time."""

    def __init__(self, emit: EventSink, reservation: Reservation, concurrency: int) -> None:
        self._emit = emit
        self._reservation = reservation
        self._concurrency = concurrency
        self._parts: deque[_Part] = deque()
        self._changed = asyncio.Event()

    async def run_jobs(self, jobs: AsyncIterator[PartJob]) -> None:
        starter = asyncio.create_task(self._start_parts(jobs))
        starter.add_done_callback(lambda _: self._changed.set())
        try:
            while True:
                await self._wait_until(lambda: self._parts or starter.done())
                if not self._parts:
                    starter.result()
                    return
                await self._deliver_first_part()
                self._parts.popleft()
                self._changed.set()
        finally:
            tasks = [starter, *(part.task for part in self._parts)]
            self._parts.clear()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _start_parts(self, jobs: AsyncIterator[PartJob]) -> None:
        async for job in jobs:
            await self._wait_until(self._can_start_part)
            self._parts.append(_Part(job, self._reservation))
            if len(active_parts := [part for part in self._parts if not part.task.done()]) > 1:
                for part in active_parts:
                    part.was_concurrent = True
            self._changed.set()

    def _can_start_part(self) -> bool:
        return len(self._parts) < self._concurrency and not any(part.has_failed for part in self._parts)

    async def _deliver_first_part(self) -> None:
        first_part = self._parts[0]
        try:
            await first_part.deliver_events(self._emit)
            return
        except PartRejectedError as rejection:
            if not first_part.was_concurrent:
                raise
            delay = min(rejection.error.retry_after_seconds or 0, _MAX_RETRY_DELAY_SECONDS)
        self._concurrency = 1
        await asyncio.wait([part.task for part in self._parts])
        await asyncio.sleep(delay)
        await first_part.job(self._emit)

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
