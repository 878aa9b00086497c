"""Splits work on a large buffer into slices. A thread would not help: each bytes method holds the GIL."""

import asyncio
import time
from collections.abc import AsyncIterator

from isobooth_bridge.limits import KIB

WINDOW_BYTES = 128 * KIB
_SLICE_SECONDS = 0.001


class TimeSlice:
    """Yields to the event loop once a millisecond of work has passed."""

    def __init__(self) -> None:
        self._end_time = time.perf_counter() + _SLICE_SECONDS

    async def yield_if_expired(self) -> None:
        if time.perf_counter() > self._end_time:
            await asyncio.sleep(0)
            self._end_time = time.perf_counter() + _SLICE_SECONDS


async def iter_windows(data: bytes) -> AsyncIterator[bytes]:
    """Yields `data` in windows, and lets other tasks run between them. Consume it to the end."""
    time_slice = TimeSlice()
    for start in range(0, len(data), WINDOW_BYTES):
        await time_slice.yield_if_expired()
        yield data[start : start + WINDOW_BYTES]
