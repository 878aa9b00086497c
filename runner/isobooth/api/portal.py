"""An event loop on a thread of its own, through which blocking callers use the async API."""

import asyncio
import os
import threading
import weakref
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from isobooth.errors import InvalidRequest
from isobooth.runtime.fork_safety import pin_after_fork
from isobooth.runtime.state import create_runner_closed_error


class _LoopThread:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self.loop = asyncio.new_event_loop()
        self._stop_requested = self.loop.create_future()
        self._thread = threading.Thread(target=self._run_loop, name="isobooth", daemon=True)
        self._thread.start()
        pin_after_fork(self)

    def _run_loop(self) -> None:
        # On exit, asyncio.Runner cancels every task, which shuts down the loop's Runtime.
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.get_loop().run_until_complete(self._stop_requested)

    def stop(self) -> None:
        if self._pid == os.getpid():
            self.loop.call_soon_threadsafe(self._stop_requested.set_result, None)

    def join(self) -> None:
        self._thread.join()


class Portal:
    """Starts its thread on first use in each process, so it survives `os.fork`."""

    def __init__(self) -> None:
        self._threads: dict[int, tuple[_LoopThread, weakref.finalize[[], Portal]]] = {}
        self._locks: dict[int, threading.Lock] = {}
        self.is_closed = False

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if self.is_closed:
                coroutine.close()
                raise create_runner_closed_error()
            if pid not in self._threads:
                thread = _LoopThread()
                stop = weakref.finalize(self, thread.stop)
                stop.atexit = False
                self._threads[pid] = thread, stop
            future = asyncio.run_coroutine_threadsafe(coroutine, self._threads[pid][0].loop)
        try:
            return future.result()
        except CancelledError:
            # Only the loop's shutdown cancels a coroutine that a caller still waits for.
            raise create_runner_closed_error() from None
        except BaseException:
            # After Ctrl-C, the call must not continue.
            future.cancel()
            raise

    def run_cleanup(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Does nothing once the runner is closed, since closing it has freed everything."""
        with suppress(InvalidRequest):
            self.run_coroutine(coroutine)

    def close(self) -> None:
        """Returns once the loop has shut its Runtime down. Any number of threads may call it."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self.is_closed = True
        if entry := self._threads.get(os.getpid()):
            thread, stop = entry
            stop()
            thread.join()
