"""One plugin's concurrency limit, and the worker pool that is started, replaced and stopped on its behalf."""

import asyncio
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from isobooth.errors import PluginError, Reason
from isobooth.sandbox.channel import Channel
from isobooth.sandbox.fork_server import PluginProcess, SandboxSpec
from isobooth.sandbox.monitor import KERNEL_MEMORY_BYTES, UsageMonitor, WorkerOwner, WorkerReservation
from isobooth.sandbox.processes import Process, ProcessGroup
from isobooth.sandbox.spawn_pool import SpawnPool
from isobooth.sandbox.worker_pool import Worker, WorkerPool
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.limits import KIB, MIB

_MAX_FAILED_STARTS = 3
# The pool serves leases in order, so this bounds how many of one account's can be ahead of another account's.
_MAX_PENDING_LEASES_PER_ACCOUNT = 3
# The private memory of a worker that serves a short call, and the host's descriptors for it. A forked worker has a
# socket and a pidfd. A spawned one has its own interpreter, a socket and both ends of a parent-death pipe.
_FORKED_MEMORY_BYTES, _FORKED_DESCRIPTOR_COUNT = 512 * KIB, 2
_SPAWNED_MEMORY_BYTES, _SPAWNED_DESCRIPTOR_COUNT = 5 * MIB, 3


class WorkerLease(NamedTuple):
    """A worker in use. `release` kills it, and must be called exactly once."""

    process: Process
    channel: Channel
    release: Callable[[], None]


class Supervisor:
    """Provides workers for `spec` on one event loop. `on_start` receives each process group that it spawns."""

    def __init__(self, spec: SandboxSpec, on_start: Callable[[ProcessGroup], None]) -> None:
        self._spec = spec
        self._monitor = UsageMonitor(spec.limits.cpu_seconds)
        self._start_guest = partial(PluginProcess.start, spec, on_start, self._monitor)
        self._slots = asyncio.Semaphore(spec.limits.concurrent_calls)
        self._lease_slots: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        self._start_lock = asyncio.Lock()
        self._pool: WorkerPool | SpawnPool | None = None
        self.call_count = 0
        """The number of running and queued calls."""
        self.last_used = time.monotonic()

    @property
    def is_running(self) -> bool:
        """Whether a fork server or spare workers are being kept."""
        return self._pool is not None and not self._pool.is_retired

    async def acquire_slot(self) -> None:
        """Acquires a concurrency slot, which `release_slot` releases. Raises OverloadError if the queue is full."""
        limits = self._spec.limits
        if self.call_count >= limits.concurrent_calls + limits.queued_calls:
            raise OverloadError(
                f"{self.call_count} calls to this plugin are running or waiting "
                f"(Limits.concurrent_calls={limits.concurrent_calls})"
            )
        self.call_count += 1
        try:
            await self._slots.acquire()
        except BaseException:
            self.call_count -= 1
            raise

    def release_slot(self) -> None:
        """Releases the slot that `acquire_slot` acquired."""
        self.call_count -= 1
        self.last_used = time.monotonic()
        self._slots.release()

    async def load(self) -> dict[str, Any]:
        """Starts the pool, and returns the plugin's unvalidated report. Raises what `PluginProcess.start` raises."""
        await self.acquire_slot()
        try:
            guest = await self._start_guest()
        finally:
            self.release_slot()
        self._create_pool(guest)
        return guest.report

    async def lease_worker(self, owner: WorkerOwner | None = None) -> WorkerLease:
        """Returns an unused worker, whose resources are charged to `owner` until it is released.

        Raises OverloadError if they don't fit or no process can be started, or PluginError if reloading fails.
        """
        try:
            charged_bytes = self._reserve_resources(owner.reservation) if owner else 0
            account = owner.reservation.account if owner else None
            async with self._lease_slots.setdefault(account, asyncio.Semaphore(_MAX_PENDING_LEASES_PER_ACCOUNT)):
                pool, worker = await self._acquire_worker(is_live=bool(owner and owner.is_live))
        except BaseException:
            if owner:
                owner.reservation.release_all()
            raise

        def release_worker() -> None:
            self._monitor.remove_process(worker.process)
            pool.release_worker(worker)
            if owner:
                owner.reservation.release_all()

        worker.process.enforce_cpu_limit(self._spec.limits.cpu_seconds)
        self._monitor.add_process(worker.process, worker.channel, owner, charged_bytes)
        return WorkerLease(worker.process, worker.channel, release_worker)

    def stop_pool(self) -> None:
        """Stops the fork server and the spares. The next lease starts new ones."""
        if self._pool:
            self._pool.retire()
            self._pool = None

    def check_health(self) -> None:
        """Retires a fork server that has stopped forking. Call it every few seconds."""
        if self._pool:
            self._pool.retire_if_stuck()

    def _reserve_resources(self, reservation: WorkerReservation) -> int:
        """Returns the bytes of memory that it reserved."""
        is_forked = self._spec.filters and self._spec.filters.notify_filter
        memory_bytes = KERNEL_MEMORY_BYTES + (_FORKED_MEMORY_BYTES if is_forked else _SPAWNED_MEMORY_BYTES)
        reservation.reserve("processes", 1)
        reservation.reserve("descriptors", _FORKED_DESCRIPTOR_COUNT if is_forked else _SPAWNED_DESCRIPTOR_COUNT)
        reservation.reserve("memory", memory_bytes)
        return memory_bytes

    async def _acquire_worker(self, is_live: bool) -> tuple[WorkerPool | SpawnPool, Worker]:
        failed_start_count = 0
        try:
            while failed_start_count < _MAX_FAILED_STARTS:
                pool = self._pool if self._pool and self.is_running else await self._restart_pool()
                if worker := await pool.acquire_worker(is_live):
                    return pool, worker
                failed_start_count += not pool.created_worker_count
        except OSError as error:
            raise OverloadError(f"no process could be started ({error.strerror})") from None
        raise PluginError(
            Reason.CRASHED, f"the plugin's fork server exited {failed_start_count} times without forking a worker"
        )

    def _create_pool(self, guest: PluginProcess) -> WorkerPool | SpawnPool:
        self._pool = WorkerPool(guest) if guest.listener else SpawnPool(guest, self._start_guest)
        return self._pool

    async def _restart_pool(self) -> WorkerPool | SpawnPool:
        async with self._start_lock:
            return self._pool if self._pool and self.is_running else self._create_pool(await self._start_guest())
