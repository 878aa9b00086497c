"""Has a fork server fork workers ahead of need, without trusting it.

The fork server waits in `clone` until the host needs a worker. The new worker waits in `setitimer`. There the host
replaces the socket that it inherited with its own, and resumes it once it is leased. So no other guest ever holds a
call's socket, and the worker keeps none that another guest holds.
"""

import asyncio
import socket
from collections import deque
from functools import partial
from typing import NamedTuple

from isobooth.sandbox.channel import Channel
from isobooth.sandbox.fork_server import PluginProcess
from isobooth.sandbox.guest.system_calls import CLONE, SETITIMER
from isobooth.sandbox.processes import Process
from isobooth.sandbox.seccomp_listener import Notification

SPARE_WORKERS = 2
_MAX_PENDING_FORKS = 8


class Worker(NamedTuple):
    """A process that has the plugin loaded and serves one invocation."""

    process: Process
    channel: Channel

    def stop(self) -> None:
        """Kills the process and closes its channel."""
        self.process.kill()
        self.channel.close()


class _Spare(NamedTuple):
    worker: Worker
    timer_call: Notification


class WorkerPool:
    """The workers of `fork_server`, which the pool owns."""

    def __init__(self, fork_server: PluginProcess) -> None:
        assert fork_server.listener
        self._fork_server = fork_server
        self._listener = fork_server.listener
        self._group = fork_server.group
        self._loop = asyncio.get_running_loop()
        self._spares: deque[_Spare] = deque()
        self._waiters: deque[asyncio.Future[_Spare | OSError | None]] = deque()
        self._clone_call: Notification | None = None
        # Approved forks whose child has not yet called setitimer, and children that are receiving their socket.
        self._unidentified_count = 0
        self._connecting_workers: set[Worker] = set()
        self._busy_count = 0
        self._worker_count_at_last_check: int | None = None
        self.created_worker_count = 0
        self.is_retired = False
        self._loop.add_reader(self._listener.descriptor, self._handle_notification)
        # A loaded fork server sends nothing, so a readable socket means that it is dead or compromised.
        self._loop.add_reader(fork_server.channel.socket, self.retire)
        fork_server.channel.send(b"")

    async def acquire_worker(self, is_live: bool) -> Worker | None:
        """Returns a running worker, or None if the fork server exited first. Raises OSError if descriptors run out.

        If `is_live`, the worker gets no CPU timer, since the host could not renew one.
        """
        resume_worker = self._listener.skip_call if is_live else self._listener.allow_call
        while spare := await self._acquire_spare():
            # This fails if the spare was killed or stopped while it waited.
            if resume_worker(spare.timer_call):
                return spare.worker
            self.release_worker(spare.worker)
        return None

    def release_worker(self, worker: Worker) -> None:
        """Stops an acquired `worker`, and requests its replacement."""
        worker.stop()
        self._busy_count -= 1
        self._approve_fork_if_needed()
        if self.is_retired and not self._busy_count:
            self._fork_server.stop()

    def retire(self) -> None:
        """Kills the fork server and the spares. Acquired workers keep running."""
        if self.is_retired:
            return
        self.is_retired = True
        self._loop.remove_reader(self._listener.descriptor)
        self._loop.remove_reader(self._fork_server.channel.socket)
        self._group.leader.kill()
        while self._spares:
            self._spares.pop().worker.stop()
        while self._connecting_workers:
            self._connecting_workers.pop().stop()
        while self._resolve_waiter(None):
            pass
        if not self._busy_count:
            self._fork_server.stop()

    def retire_if_stuck(self) -> None:
        """Retires a fork server that owes workers and has delivered none since the previous check."""
        is_behind = len(self._spares) < SPARE_WORKERS and (self._unidentified_count or not self._clone_call)
        if is_behind and self._worker_count_at_last_check == self.created_worker_count:
            self.retire()
        self._worker_count_at_last_check = self.created_worker_count if is_behind else None

    async def _acquire_spare(self) -> _Spare | None:
        self._group.reap()
        if self._spares:
            self._busy_count += 1
            # Otherwise it is replaced when the call ends, so that the fork doesn't compete with the call.
            if len(self._spares) == 1:
                self._loop.call_soon(self._approve_fork_if_needed)
            return self._spares.popleft()
        if self.is_retired:
            return None
        waiter: asyncio.Future[_Spare | OSError | None] = self._loop.create_future()
        self._waiters.append(waiter)
        self._approve_fork_if_needed()
        try:
            result = await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and isinstance(unused_spare := waiter.result(), _Spare):
                self.release_worker(unused_spare.worker)
            raise
        if isinstance(result, OSError):
            raise result
        return result

    def _approve_fork_if_needed(self) -> None:
        target_count = min(_MAX_PENDING_FORKS, len(self._waiters) + SPARE_WORKERS - len(self._spares))
        pending_count = self._unidentified_count + len(self._connecting_workers)
        if self._clone_call and not self.is_retired and pending_count < target_count:
            self._unidentified_count += self._listener.allow_call(self._clone_call)
            self._clone_call = None

    def _handle_notification(self) -> None:
        try:
            notification = self._listener.receive_notification()
        except EOFError:
            self.retire()
            return
        if not notification:
            return
        if notification.system_call == CLONE and notification.pid == self._group.leader.pid:
            self._clone_call = notification
            self._approve_fork_if_needed()
            return
        known_process = self._group.members.get(notification.pid)
        is_new = known_process is None or known_process.check_reaped()
        is_worker = is_new and notification.system_call == SETITIMER and self._unidentified_count > 0
        self._unidentified_count -= is_worker
        try:
            process = self._group.register_process(notification.pid)
        except ProcessLookupError:
            pass
        except OSError as error:
            # Without a pidfd the process can't be killed alone. It stays suspended until its group is killed.
            while self._resolve_waiter(error):
                pass
            self.retire()
        else:
            if not self._listener.is_pending(notification):
                # The call was interrupted, so the pidfd may refer to another process that has the caller's pid.
                if is_new:
                    process.record_exit(None)
            elif is_worker:
                self._connect_worker(process, notification)
                return
            else:
                process.kill()
        self._approve_fork_if_needed()

    def _connect_worker(self, process: Process, timer_call: Notification) -> None:
        try:
            host_socket, worker_socket = socket.socketpair()
        except OSError as error:
            process.kill()
            while self._resolve_waiter(error):
                pass
            return
        spare = _Spare(Worker(process, Channel(host_socket, process)), timer_call)
        self._connecting_workers.add(spare.worker)
        self._listener.install_socket(timer_call, worker_socket, partial(self._register_spare, spare))

    def _register_spare(self, spare: _Spare, has_socket: bool) -> None:
        if self.is_retired:
            return
        self._connecting_workers.remove(spare.worker)
        self.created_worker_count += has_socket
        if has_socket and self._resolve_waiter(spare):
            self._busy_count += 1
        elif has_socket and len(self._spares) < SPARE_WORKERS:
            self._spares.append(spare)
        else:
            spare.worker.stop()
        self._approve_fork_if_needed()

    def _resolve_waiter(self, result: _Spare | OSError | None) -> bool:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(result)
                return True
        return False
