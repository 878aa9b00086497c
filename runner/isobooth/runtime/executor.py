"""Runs the host's CPU-heavy work off the event loop, on few threads, taking accounts in turn."""

import asyncio
import math
import os
import time
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

# A job holds the GIL, which slows the event loop for everyone. While other accounts are active, an account's next job
# therefore waits for a multiple of the duration of a long one.
_LONG_JOB_CPU_SECONDS = 0.02
_COOLDOWN_FACTOR = 3
_MAX_COOLDOWN_SECONDS = 2
_ACTIVITY_WINDOW_SECONDS = 1


class FairExecutor:
    """An account has at most one job running or queued for a thread, so a backlog delays only that account."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(max(2, os.process_cpu_count() or 1), "isobooth-cpu")
        self._locks: weakref.WeakValueDictionary[Hashable, asyncio.Lock] = weakref.WeakValueDictionary()
        self._last_account: Hashable = None
        self._last_submitted_at = self._other_submitted_at = -math.inf

    async def run_job[T, *Arguments](self, account: Hashable, job: Callable[[*Arguments], T], *args: *Arguments) -> T:
        loop, lock = asyncio.get_running_loop(), self._locks.setdefault(account, asyncio.Lock())

        cooldown_seconds = 0.0

        def run_timed_job() -> T:
            nonlocal cooldown_seconds
            started_at, cpu_started_at = time.monotonic(), time.thread_time()
            try:
                return job(*args)
            finally:
                is_long = time.thread_time() - cpu_started_at > _LONG_JOB_CPU_SECONDS
                if is_long and self._has_other_activity(account, started_at - _ACTIVITY_WINDOW_SECONDS):
                    cooldown_seconds = min(_COOLDOWN_FACTOR * (time.monotonic() - started_at), _MAX_COOLDOWN_SECONDS)

        def release_lock(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                if cooldown_seconds:
                    loop.call_soon_threadsafe(loop.call_later, cooldown_seconds, lock.release)
                else:
                    loop.call_soon_threadsafe(lock.release)

        await lock.acquire()
        if account != self._last_account:
            self._last_account, self._other_submitted_at = account, self._last_submitted_at
        self._last_submitted_at = time.monotonic()
        future = self._threads.submit(run_timed_job)
        # A cancelled caller's job keeps its thread, so the account's turn ends only with the job.
        future.add_done_callback(release_lock)
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _has_other_activity(self, account: Hashable, since: float) -> bool:
        return (self._other_submitted_at if account == self._last_account else self._last_submitted_at) > since
