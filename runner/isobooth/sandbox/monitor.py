"""Samples the CPU time and memory of the guests that are running plugin code, from one shared timer.

A call that ends before its first sample costs one dictionary entry. Memory can only grow while a process uses CPU time,
so it is read only then.
"""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from isobooth.sandbox.channel import Channel
from isobooth.sandbox.processes import Process
from isobooth_bridge.budget import Resource
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.limits import KIB

# Page tables, kernel structures and the usual content of the socket's buffers.
KERNEL_MEMORY_BYTES = 512 * KIB
_ACTIVE_INTERVAL_SECONDS = 0.01
_IDLE_INTERVAL_SECONDS = 0.05
# A worker is active if it has used this much CPU time since it was last active.
_ACTIVE_CPU_SECONDS = 0.001
_CPU_BOUND_SECONDS = 0.02
# A live worker accumulates CPU time without being CPU-bound, so its threshold is a fraction of its allowance.
_LIVE_CPU_BOUND_FRACTION = 0.2


class WorkerReservation(Protocol):
    """An account's share of the resource budget. `reserve` raises OverloadError."""

    @property
    def account(self) -> Hashable: ...
    def reserve(self, name: Resource, amount: int) -> None: ...
    def release(self, name: Resource, amount: int) -> None: ...
    def release_all(self) -> None: ...


class WorkerOwner(NamedTuple):
    """The invocation that a worker serves."""

    reservation: WorkerReservation
    """Holds only this worker's resources."""
    on_overload: Callable[[OverloadError], None]
    """Called if the worker's memory outgrows the account's share. It must release the worker."""
    is_live: bool = False
    """Whether the CPU allowance can be renewed."""


@dataclass(slots=True, eq=False)
class _Watch:
    channel: Channel
    owner: WorkerOwner | None
    charged_bytes: int
    due_time: float
    last_active_cpu_seconds: float = 0
    is_active: bool = False
    cpu_check_time: float = 0
    """Until then it can use at most half of its remaining allowance, since a guest has one thread."""


class UsageMonitor:
    """Kills a process after `cpu_seconds`, charges its memory to its owner, and deprioritises CPU-bound workers."""

    def __init__(self, cpu_seconds: float) -> None:
        self._cpu_seconds = cpu_seconds
        self._watches: dict[Process, _Watch] = {}
        self._cpu_bound_by_account: dict[Hashable, Process] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due_time = self._idle_due_time = 0.0

    def add_process(
        self, process: Process, channel: Channel, owner: WorkerOwner | None = None, charged_bytes: int = 0
    ) -> None:
        """Starts sampling `process`. `owner` has reserved `charged_bytes` of memory for it already."""
        due_time = asyncio.get_running_loop().time() + _ACTIVE_INTERVAL_SECONDS
        self._watches[process] = _Watch(channel, owner, charged_bytes, due_time)
        self._schedule_sampling(due_time)

    def remove_process(self, process: Process) -> None:
        """Stops sampling `process`, if it was added."""
        if (watch := self._watches.pop(process, None)) and watch.owner:
            self._release_priority(process, watch.owner)

    def _schedule_sampling(self, due_time: float) -> None:
        if self._timer:
            if self._timer_due_time <= due_time:
                return
            self._timer.cancel()
        self._timer_due_time = due_time
        self._timer = asyncio.get_running_loop().call_at(due_time, self._sample_due_processes)

    def _sample_due_processes(self) -> None:
        self._timer, now = None, asyncio.get_running_loop().time()
        # Idle processes share one time, since each sample costs less in a batch.
        if self._idle_due_time < now + _ACTIVE_INTERVAL_SECONDS:
            self._idle_due_time = now + _IDLE_INTERVAL_SECONDS
        try:
            for process, watch in list(self._watches.items()):
                # Sampling slightly early batches processes that were added at different times.
                if watch.due_time < now + _ACTIVE_INTERVAL_SECONDS:
                    watch.is_active = self._sample_process(process, watch, now)
                    watch.due_time = now + _ACTIVE_INTERVAL_SECONDS if watch.is_active else self._idle_due_time
        finally:
            if self._watches:
                due_time = min(watch.due_time for watch in self._watches.values())
                self._schedule_sampling(max(due_time, now + _ACTIVE_INTERVAL_SECONDS))

    def _sample_process(self, process: Process, watch: _Watch, now: float) -> bool:
        """Returns whether `process` is active."""
        can_skip = not watch.is_active and now < watch.cpu_check_time
        if can_skip and process.get_cpu_seconds() - watch.last_active_cpu_seconds < _ACTIVE_CPU_SECONDS:
            return False
        total_seconds, allowance_seconds = process.enforce_cpu_limit(self._cpu_seconds)
        watch.cpu_check_time = now + (self._cpu_seconds - allowance_seconds) / 2 - _IDLE_INTERVAL_SECONDS
        is_active = total_seconds - watch.last_active_cpu_seconds >= _ACTIVE_CPU_SECONDS
        if is_active:
            watch.last_active_cpu_seconds = total_seconds
        if not (owner := watch.owner):
            return is_active
        threshold = self._cpu_seconds * _LIVE_CPU_BOUND_FRACTION if owner.is_live else _CPU_BOUND_SECONDS
        if is_active and allowance_seconds > threshold:
            self._limit_priority(process, owner)
        else:
            self._release_priority(process, owner)
        # The first idle sample picks up the end of a burst.
        if is_active or watch.is_active:
            _charge_memory(process, watch, owner)
        return is_active

    def _limit_priority(self, process: Process, owner: WorkerOwner) -> None:
        """One CPU-bound worker of each account keeps its priority, so more of them win the account no more CPU time."""
        if process.is_deprioritised:
            return
        if self._cpu_bound_by_account.setdefault(owner.reservation.account, process) is not process:
            process.deprioritise()

    def _release_priority(self, process: Process, owner: WorkerOwner) -> None:
        if self._cpu_bound_by_account.get(owner.reservation.account) is process:
            del self._cpu_bound_by_account[owner.reservation.account]


def _charge_memory(process: Process, watch: _Watch, owner: WorkerOwner) -> None:
    if (private_bytes := process.read_private_bytes()) is None:
        return
    growth = KERNEL_MEMORY_BYTES + private_bytes + watch.channel.buffered_bytes - watch.charged_bytes
    try:
        if growth > 0:
            owner.reservation.reserve("memory", growth)
        else:
            owner.reservation.release("memory", -growth)
    except OverloadError as error:
        owner.on_overload(error)
    else:
        watch.charged_bytes += growth
