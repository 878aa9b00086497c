"""Usage metering and quotas, around the provider protocol. A record is committed before its call starts."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Buffer, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from isobooth.calls.error_mapping import get_outcome
from isobooth.errors import FailureKind, InvalidRequest, IsoboothError
from isobooth.models import (
    CallRequest,
    DurationEvent,
    Event,
    EventSink,
    SpeakRequest,
    TranscribeRequest,
    TranscribeStreamRequest,
)
from isobooth.registry.errors import QuotaExceeded, RequestRateExceeded, StorageError
from isobooth.registry.usage_changes import BannerChange, UsageChange
from isobooth.registry.usage_writer import UsageEntry, UsageWriter, has_accepted_request

_WRITE_TIMEOUT_SECONDS = 5
_HEALTH_TIMEOUT_SECONDS = 3
_CLOSE_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.1
_CHECKPOINT_INTERVAL_SECONDS = 1
# A live call reserves this much quota ahead, so that most of its input needs no write.
_RESERVED_AHEAD_CHARACTERS = 200
_RESERVED_AHEAD_SECONDS = 5
_MIN_RESERVED_SECONDS = 0.01
# 0.2 s at the lowest sample rate.
_MAX_CHUNK_BYTES = 3200
_BANNER_OUTCOMES = {kind.value for kind in FailureKind if kind.shows_banner}


class UsageMeter:
    """Records calls in `writer`, and shows each final entry to `observe`."""

    def __init__(self, writer: UsageWriter, observe: Callable[[UsageEntry], None] | None) -> None:
        self._writer = writer
        self._observe = observe
        # The time and the request count and characters of each running call's last write.
        self._checkpoints: dict[UsageEntry, tuple[float, tuple[int, int]]] = {}
        self._checkpoint_task: asyncio.Task[None] | None = None
        self._active_count = 0
        self._is_idle = asyncio.Event()

    async def run_call(self, entry: UsageEntry, request: CallRequest, emit: EventSink) -> None:
        """Runs `request` on `entry.target`. Raises `StorageError`, `QuotaExceeded` or `RequestRateExceeded` before any
        request to the vendor. The first two can also end a live call.
        """
        self._active_count += 1
        self._is_idle.clear()
        entry.receipt.plugin = entry.target.kind
        try:
            text = request.text if isinstance(request, SpeakRequest) else None
            reserved = await self._start_record(entry, len(text) if isinstance(text, str) else 0)
            await self._run_recorded_call(entry, request, emit, reserved)
        finally:
            self._active_count -= 1
            if not self._active_count:
                self._is_idle.set()

    async def check_health(self) -> None:
        """Raises `StorageError` unless a write commits, together with every record that is waiting."""
        await self.commit_change(None, _HEALTH_TIMEOUT_SECONDS)

    async def commit_change(self, change: UsageChange | None, timeout_seconds: float) -> float:
        """Returns the quota that `change` reserved. Only a final change stays queued after a failure."""
        future = self._writer.submit(change)
        try:
            async with asyncio.timeout(timeout_seconds):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            raise StorageError(f"usage can't be recorded: no commit within {timeout_seconds} s") from None
        finally:
            if not (change and change.is_final):
                self._writer.withdraw(future)

    async def aclose(self) -> None:
        """Waits briefly for the records of calls that are ending, such as those just cancelled."""
        if self._active_count:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_idle.wait(), _CLOSE_TIMEOUT_SECONDS)
        if self._checkpoint_task:
            self._checkpoint_task.cancel()
            await asyncio.wait([self._checkpoint_task])
        await asyncio.to_thread(self._writer.close)

    async def _start_record(self, entry: UsageEntry, amount: int) -> float:
        change = UsageChange("start", entry.build_row(), entry.target.limits, amount, amount)
        try:
            reserved = await self.commit_change(change, _WRITE_TIMEOUT_SECONDS)
        except StorageError, asyncio.CancelledError:
            self._writer.discard_start(change)
            raise
        self._checkpoints[entry] = (time.monotonic(), (0, 0))
        if not self._checkpoint_task or self._checkpoint_task.done():
            self._checkpoint_task = asyncio.create_task(self._write_checkpoints())
        return reserved

    async def _run_recorded_call(
        self, entry: UsageEntry, request: CallRequest, emit: EventSink, reserved: float
    ) -> None:
        implementation, receipt = entry.target.implementation, entry.receipt
        try:
            if reserved == math.inf:
                await implementation.run_call(request, receipt, emit)
            else:
                await QuotaGuard(self, entry, reserved).run_call(request, emit)
            entry.outcome = "ok"
        except BaseException as error:
            entry.outcome = receipt.outcome = get_call_outcome(error)
            vars(error)["receipt"] = receipt
            raise
        finally:
            del self._checkpoints[entry]
            await self._finish_record(entry)

    async def _finish_record(self, entry: UsageEntry) -> None:
        is_rejected = entry.outcome in ("invalidRequest", "quotaExceeded")
        is_recordable = not is_rejected or entry.characters or entry.audio_seconds or entry.receipt.requests
        change = UsageChange(
            "finish" if is_recordable else "discard", entry.build_row(), banner=_get_banner_change(entry)
        )
        try:
            await self.commit_change(change, _WRITE_TIMEOUT_SECONDS)
        except StorageError:
            # The result is paid for, so the caller gets it. The writer retries.
            await asyncio.to_thread(self._writer.spool_final_changes)
        finally:
            if is_recordable and self._observe:
                self._observe(entry)

    async def _write_checkpoints(self) -> None:
        """Keeps the rows of running calls current, so that they are accurate if the process is killed."""
        while self._checkpoints:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            now, futures = time.monotonic(), []
            for entry, (write_time, written_counts) in self._checkpoints.items():
                counts = (len(entry.receipt.requests), entry.characters)
                if counts != written_counts or now - write_time >= _CHECKPOINT_INTERVAL_SECONDS:
                    self._checkpoints[entry] = (now, counts)
                    futures.append(self._writer.submit(UsageChange("checkpoint", entry.build_row())))
            if futures:
                # The writer logs a failure, and the next checkpoint replaces this one.
                with suppress(StorageError):
                    await asyncio.wrap_future(futures[-1])


class QuotaGuard:
    """Reserves quota for input whose size is unknown at the start of a call, before that input reaches the vendor."""

    def __init__(self, meter: UsageMeter, entry: UsageEntry, reserved: float) -> None:
        self._meter = meter
        self._entry = entry
        self._reserved = reserved
        self._error: IsoboothError | None = None

    async def run_call(self, request: CallRequest, emit: EventSink) -> None:
        """Live input is cut off at the quota, so the results for what was sent precede the error."""

        async def check_duration(event: Event) -> None:
            is_recording = isinstance(request, TranscribeRequest)
            if is_recording and isinstance(event, DurationEvent) and not await self._reserve_quota(event.seconds, 0):
                # To the provider, any other error of this sink is a fault in the host.
                raise InvalidRequest(str(self._error))
            await emit(event)

        if isinstance(request, SpeakRequest) and isinstance(request.text, AsyncIterable):
            request = replace(request, text=self._limit_text(request.text))
        elif isinstance(request, TranscribeStreamRequest) and isinstance(request.frames, AsyncIterable):
            request = replace(request, frames=self._limit_frames(request.frames))
        try:
            await self._entry.target.implementation.run_call(request, self._entry.receipt, check_duration)
        except InvalidRequest:
            if not self._error:
                raise
        if self._error:
            raise self._error

    async def _limit_text(self, text: AsyncIterable[str]) -> AsyncIterator[str]:
        length = 0
        async with _close_iterator(text) as tokens:
            async for token in tokens:
                length += len(token) if isinstance(token, str) else 0
                if not await self._reserve_quota(length, _RESERVED_AHEAD_CHARACTERS):
                    return
                yield token

    async def _limit_frames(self, source: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """Counts the audio sent to the vendor, not the frames: silence may never be sent."""
        async with _close_iterator(source) as frames:
            async for frame in frames:
                for chunk in _split_frame(frame):
                    seconds = self._entry.audio_seconds + _MIN_RESERVED_SECONDS
                    if not await self._reserve_quota(seconds, _RESERVED_AHEAD_SECONDS):
                        return
                    yield chunk

    async def _reserve_quota(self, amount: float, extra_amount: float) -> bool:
        if amount > self._reserved:
            change = UsageChange(
                "reserve", self._entry.build_row(), self._entry.target.limits, amount, amount + extra_amount
            )
            try:
                self._reserved = await self._meter.commit_change(change, _WRITE_TIMEOUT_SECONDS)
            except (QuotaExceeded, StorageError) as error:
                self._error = error
        return not self._error


def _split_frame(frame: Any) -> Iterator[bytes]:
    """The quota is checked for each chunk, so one large frame can't exceed it."""
    if not isinstance(frame, Buffer):
        # The provider reports the wrong type.
        yield frame
        return
    data = frame if type(frame) is bytes else memoryview(frame).tobytes()
    for start in range(0, len(data), _MAX_CHUNK_BYTES):
        yield data[start : start + _MAX_CHUNK_BYTES]


@asynccontextmanager
async def _close_iterator[T](source: AsyncIterable[T]) -> AsyncIterator[AsyncIterator[T]]:
    iterator = aiter(source)
    try:
        yield iterator
    finally:
        if isinstance(iterator, AsyncGenerator):
            await iterator.aclose()


def get_call_outcome(error: BaseException) -> str:
    """Returns the outcome of a call that raised `error`."""
    if isinstance(error, QuotaExceeded):
        return "quotaExceeded"
    if isinstance(error, RequestRateExceeded):
        return "requestRateExceeded"
    return "internalError" if isinstance(error, StorageError) else get_outcome(error)


def _get_banner_change(entry: UsageEntry) -> BannerChange | None:
    target = entry.target
    if entry.outcome in _BANNER_OUTCOMES:
        return BannerChange(target.provider_id, target.version, kind=entry.outcome)
    if entry.method in target.banner_methods and entry.outcome == "ok" and has_accepted_request(entry.receipt):
        return BannerChange(target.provider_id, target.version, raised_at=target.banner_at)
    return None
