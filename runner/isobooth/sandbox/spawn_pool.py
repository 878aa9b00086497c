"""Spawns a new interpreter for each worker, with spares started ahead of need.

It replaces the fork server where seccomp user notification is unavailable, and under `confinement="process"`. Without
notifications the host can't approve a fork or learn a forked process's pid from the kernel.
"""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Protocol

from isobooth.errors import PluginError
from isobooth.sandbox.fork_server import PluginProcess
from isobooth.sandbox.worker_pool import SPARE_WORKERS, Worker


class GuestStarter(Protocol):
    """`PluginProcess.start`, bound to one plugin."""

    def __call__(self, *, is_live: bool = False) -> Coroutine[None, None, PluginProcess]: ...


class SpawnPool:
    """Workers made by `start_guest`. `first_guest` is loaded already and becomes the first spare."""

    def __init__(self, first_guest: PluginProcess, start_guest: GuestStarter) -> None:
        self._start_guest = start_guest
        self._loop = asyncio.get_running_loop()
        self._spares: deque[asyncio.Future[PluginProcess]] = deque()
        self.created_worker_count = 0
        self.is_retired = False
        first_spare = self._loop.create_future()
        first_spare.set_result(first_guest)
        self._add_spare(first_spare)

    async def acquire_worker(self, is_live: bool) -> Worker:
        """Returns the oldest spare, or else a new process. Raises what `PluginProcess.start` raises."""
        # A spare's CPU timer is running and can't be renewed, so a live invocation needs a new process.
        spare = self._spares.popleft() if self._spares and not is_live else None
        while not self.is_retired and len(self._spares) < SPARE_WORKERS:
            self._add_spare(self._loop.create_task(self._start_guest(), name="isobooth-spare"))
        guest = (await self._claim_spare(spare) if spare else None) or await self._start_guest(is_live=is_live)
        self.created_worker_count += 1
        return Worker(guest.group.leader, guest.channel)

    def release_worker(self, worker: Worker) -> None:
        """Stops an acquired `worker`."""
        worker.stop()

    def retire(self) -> None:
        """Stops the spares. Acquired workers keep running."""
        self.is_retired = True
        while self._spares:
            self._discard_spare(self._spares.pop())

    def retire_if_stuck(self) -> None:
        """Does nothing: a spare that hangs while loading delays only the call that claims it."""

    def _add_spare(self, spare: asyncio.Future[PluginProcess]) -> None:
        self._spares.append(spare)
        spare.add_done_callback(self._watch_spare)

    def _watch_spare(self, spare: asyncio.Future[PluginProcess]) -> None:
        guest = _get_loaded_guest(spare)
        if spare not in self._spares:
            return
        if guest:
            # An idle spare sends nothing, so a readable socket means that it is dead or compromised.
            self._loop.add_reader(guest.channel.socket, self._remove_spare, spare)
        else:
            self._spares.remove(spare)

    def _remove_spare(self, spare: asyncio.Future[PluginProcess]) -> None:
        self._spares.remove(spare)
        self._discard_spare(spare)

    def _discard_spare(self, spare: asyncio.Future[PluginProcess]) -> None:
        spare.cancel()
        if guest := _get_loaded_guest(spare):
            self._loop.remove_reader(guest.channel.socket)
            guest.stop()

    async def _claim_spare(self, spare: asyncio.Future[PluginProcess]) -> PluginProcess | None:
        """Returns None if `spare` failed to start or has exited, which must not fail the call."""
        with suppress(PluginError, OSError):
            try:
                guest = await spare
            except asyncio.CancelledError:
                self._discard_spare(spare)
                raise
            self._loop.remove_reader(guest.channel.socket)
            guest.group.reap()
            if not guest.group.is_gone:
                return guest
            guest.stop()
        return None


def _get_loaded_guest(spare: asyncio.Future[PluginProcess]) -> PluginProcess | None:
    return spare.result() if spare.done() and not spare.cancelled() and not spare.exception() else None
