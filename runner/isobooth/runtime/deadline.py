"""A timer that does not count the time spent waiting for the caller."""

import asyncio
from collections.abc import Callable


class Deadline:
    """Calls `on_expiry` after `seconds`. The time inside a `with` block of it is not counted."""

    def __init__(self, seconds: float | None, on_expiry: Callable[[], None]) -> None:
        self._seconds = seconds
        self._on_expiry = on_expiry
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._expires_at: float | None = None
        self._paused_at = 0.0
        self._pause_depth = 0

    def create_copy(self) -> Deadline:
        """Returns a stopped timer with the same duration and callback."""
        return Deadline(self._seconds, self._on_expiry)

    def restart(self) -> None:
        """Starts the timer with its full duration. With `seconds=None` it never expires."""
        if self._seconds is not None:
            self._paused_at = self._loop.time()
            self._expires_at = self._paused_at + self._seconds
            self._schedule()

    def stop(self) -> None:
        self._expires_at = None
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def pause(self) -> None:
        """Stops counting until `resume`. Pauses may overlap."""
        if not self._pause_depth:
            self._paused_at = self._loop.time()
        self._pause_depth += 1

    def resume(self) -> None:
        self._pause_depth -= 1
        if not self._pause_depth and self._expires_at is not None:
            self._expires_at += self._loop.time() - self._paused_at
            self._schedule()

    def __enter__(self) -> None:
        self.pause()

    def __exit__(self, *_: object) -> None:
        self.resume()

    def _schedule(self) -> None:
        # An early timer is left in place, which is cheaper than replacing it for each chunk of audio.
        if not self._timer and self._expires_at is not None:
            self._timer = self._loop.call_at(self._expires_at, self._check_expiry, self._expires_at)

    def _check_expiry(self, scheduled_for: float) -> None:
        self._timer = None
        if self._pause_depth:
            return
        if self._expires_at == scheduled_for:
            self._on_expiry()
        else:
            self._schedule()
