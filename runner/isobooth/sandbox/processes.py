"""Spawns, kills and reaps guest processes. All are the host's children, one process group for each spawn.

The host application may ignore SIGCHLD or reap every child. An exit status can then be lost and a pid reused at any
time, so on Linux signals go through a pidfd or the parent-death pipe.
"""

import asyncio
import math
import mmap
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from isobooth.errors import PluginError, Reason
from isobooth.sandbox.guest.system_calls import PIDFD_OPEN, PIDFD_SEND_SIGNAL, invoke_system_call
from isobooth.sandbox.guest.wire import EXIT_OUT_OF_MEMORY, PARENT_DEATH_PIPE, SOCKET
from isobooth.sandbox.parent_death import ParentDeathPipe
from isobooth_bridge.limits import MIB, Limits

GUEST_MODULE = "isobooth.sandbox.guest.main"
# With these, the C library opens no time zone or locale file.
GUEST_ENVIRONMENT = {"TZ": "UTC0", "LC_ALL": "C"}
# pymalloc keeps each object size on its own pages, and a worker must copy every page that it writes to.
GUEST_ENVIRONMENT["PYTHONMALLOC"] = "malloc"
# glibc then reuses a freed block of up to 8 MiB, whose pages are already faulted in, instead of unmapping it.
GUEST_ENVIRONMENT |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(8 * MIB))
_REAP_DELAY_SECONDS = 0.05
# Two scheduler ticks at the lowest tick rate.
_CPU_RESOLUTION_SECONDS = 0.02
# Linux's per-process CPU clocks: the one that ITIMER_PROF counts, and the precise one.
_CPUCLOCK_PROF, _CPUCLOCK_SCHED = 0, 2


class Process:
    """A guest process in `group`. Its `pid` came from the kernel, never from a guest."""

    def __init__(self, pid: int, group: ProcessGroup) -> None:
        self.pid = pid
        self.group = group
        self.has_exited = False
        self.was_killed = False
        self.is_out_of_memory = False
        self.is_deprioritised = False
        self._pidfd: int | None = None
        self._exit_code: int | None = None
        self._cpu_seconds = 0.0
        self._startup_cpu_seconds = 0.0
        self._cpu_timer_start = 0.0
        self._allowance_start = 0.0
        self._has_exceeded_cpu = False
        self._earliest_cpu_expiry = float("inf")
        self._may_have_exceeded_cpu = False

    def open_pidfd(self) -> None:
        """Lets `kill` signal this process without the rest of its group. Raises OSError."""
        self._pidfd = invoke_system_call(PIDFD_OPEN, self.pid, 0)

    def get_cpu_seconds(self) -> float:
        """Returns the CPU time used, without the interpreter's startup."""
        self._cpu_seconds = self._read_cpu_clock(_CPUCLOCK_SCHED) or self._cpu_seconds
        return max(0.0, self._cpu_seconds - self._startup_cpu_seconds)

    def exclude_startup_cpu(self) -> None:
        """Restarts `cpu_seconds` from zero. Called when a spawned guest has started its CPU timer."""
        self._startup_cpu_seconds += self.get_cpu_seconds()
        self._cpu_timer_start = self._read_cpu_clock(_CPUCLOCK_PROF) or 0.0

    def expect_cpu_expiry(self, remaining_seconds: float) -> None:
        """Records the earliest time at which the kernel can end the process, in case its exit status is lost."""
        # A guest has one thread, so its CPU time grows no faster than real time.
        self._earliest_cpu_expiry = time.monotonic() + remaining_seconds - _CPU_RESOLUTION_SECONDS

    def enforce_cpu_limit(self, limit_seconds: float) -> tuple[float, float]:
        """Kills the process if its allowance of `limit_seconds` is used up, whatever timer it has.

        Returns the CPU time used in total, and since the allowance began.
        """
        total_seconds = self.get_cpu_seconds()
        used_seconds = total_seconds - self._allowance_start
        if used_seconds >= limit_seconds:
            self._has_exceeded_cpu = True
            self.kill()
        elif not self.was_killed and (timer_seconds := self._read_cpu_clock(_CPUCLOCK_PROF)) is not None:
            self.expect_cpu_expiry(limit_seconds + self._cpu_timer_start - timer_seconds)
        return total_seconds, used_seconds

    def renew_cpu_limit(self, limit_seconds: float) -> None:
        """Starts a new allowance of `limit_seconds` and forfeits unused CPU time. It does not extend a CPU timer.

        RLIMIT_CPU, which counts whole seconds, ends the worker if the host stops sampling it.
        """
        if sys.platform != "linux" or self.was_killed or self.check_reaped():
            return
        self._allowance_start = self.get_cpu_seconds()
        self._cpu_timer_start = self._read_cpu_clock(_CPUCLOCK_PROF) or self._cpu_timer_start
        self.expect_cpu_expiry(limit_seconds)
        # ValueError: the host's own hard limit is lower, so the previous soft limit stays.
        with suppress(ProcessLookupError, ValueError):
            hard_limit = resource.prlimit(self.pid, resource.RLIMIT_CPU)[1]
            soft_limit = math.ceil(self._cpu_timer_start + limit_seconds)
            resource.prlimit(self.pid, resource.RLIMIT_CPU, (soft_limit, hard_limit))

    def deprioritise(self) -> None:
        """Gives the process only the CPU time that others leave idle. Without privilege this can't be undone."""
        self.is_deprioritised = True
        if sys.platform == "linux" and not self.was_killed and not self.check_reaped():
            # gVisor has no SCHED_IDLE.
            with suppress(OSError):
                os.sched_setscheduler(self.pid, os.SCHED_IDLE, os.sched_param(0))

    def read_private_bytes(self) -> int | None:
        """Returns an upper bound of the resident memory that no other process shares, or None if it is unreadable."""
        try:
            # Unlike smaps, these files don't wait for the process's memory map lock.
            _, resident_pages, file_pages, *_ = self._read_proc_file("statm").split()
            page_count = int(resident_pages) - int(file_pages)
            if self is not self.group.leader:
                # A forked worker shares each page with its fork server until a page fault copies it.
                stat_fields = self._read_proc_file("stat").rpartition(b")")[2].split()
                page_count = min(page_count, int(stat_fields[7]) + int(stat_fields[9]))
        except OSError, ValueError:
            return None
        return page_count * mmap.PAGESIZE

    def kill(self) -> None:
        """Sends SIGKILL and schedules reaping. A process without a pidfd is the only member of its group."""
        if self.has_exited or self.was_killed:
            return
        self.was_killed = True
        self._check_cpu_expiry()
        if self._pidfd is None:
            self.group.kill()
        else:
            self._send_signal(signal.SIGKILL)
            self.group.schedule_reap()

    def check_reaped(self) -> bool:
        """Returns whether the process has been reaped, and records it if the application did that."""
        if self._pidfd is not None and not self._send_signal(0):
            self.record_exit(None)
        return self.has_exited

    def record_exit(self, exit_code: int | None, cpu_seconds: float = 0) -> None:
        """Releases the process's resources. `exit_code` is None if the application reaped it."""
        if self.has_exited:
            return
        self.has_exited = True
        self._exit_code = exit_code
        self._cpu_seconds = max(cpu_seconds, self._cpu_seconds)
        self._check_cpu_expiry()
        self.group.members.pop(self.pid, None)
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None

    async def wait_for_exit_error(self, limits: Limits) -> PluginError:
        """Kills a process that has disconnected, and returns the error that says which of `limits` ended it."""
        self.kill()
        self.group.reap()
        if not self.check_reaped():
            await _wait_for_child(os.P_PID, self.pid)
            self.group.reap()
            self.record_exit(None)
        code = self._exit_code
        is_out_of_memory = self.is_out_of_memory or code == EXIT_OUT_OF_MEMORY
        if code is None and self._may_have_exceeded_cpu and not is_out_of_memory:
            limit_total = self._startup_cpu_seconds + self._allowance_start + limits.cpu_seconds
            self._cpu_seconds = max(self._cpu_seconds, limit_total)
            self._has_exceeded_cpu = True
        self._has_exceeded_cpu |= self.get_cpu_seconds() - self._allowance_start >= limits.cpu_seconds
        if self._has_exceeded_cpu or code in (-signal.SIGPROF, -signal.SIGXCPU):
            return PluginError(Reason.CPU, f"the plugin used more than {limits.cpu_seconds:g} s of CPU")
        if is_out_of_memory:
            return PluginError(Reason.MEMORY, f"the plugin needed more than {limits.memory_bytes:,} bytes of memory")
        if code is None:
            return PluginError(Reason.CRASHED, "the plugin's process exited, and the application reaped its status")
        outcome = f"was terminated by signal {-code}" if code < 0 else f"exited with status {code}"
        return PluginError(Reason.CRASHED, f"the plugin's process {outcome}")

    def _check_cpu_expiry(self) -> None:
        self._may_have_exceeded_cpu |= time.monotonic() >= self._earliest_cpu_expiry
        self._earliest_cpu_expiry = float("inf")

    def _read_proc_file(self, name: str) -> bytes:
        with open(f"/proc/{self.pid}/{name}", "rb", buffering=0) as file:
            return file.read(mmap.PAGESIZE)

    def _read_cpu_clock(self, clock_type: int) -> float | None:
        if not self.has_exited:
            with suppress(OSError):
                return time.clock_gettime(~self.pid << 3 | clock_type)
        return None

    def _send_signal(self, number: int) -> bool:
        assert self._pidfd is not None
        try:
            invoke_system_call(PIDFD_SEND_SIGNAL, self._pidfd, number, 0, 0)
        except ProcessLookupError:
            return False
        return True


class ProcessGroup:
    """Spawns the `main` of module `program` as the leader of a new process group. Raises OSError."""

    def __init__(self, program: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._reap_timer: asyncio.TimerHandle | None = None
        self._is_killed = False
        self.is_gone = False
        self.on_gone: Callable[[ProcessGroup], None] | None = None
        """Called once every member has been reaped."""
        self.connection, guest_socket = socket.socketpair()
        with guest_socket, ExitStack() as on_error:
            on_error.enter_context(self.connection)
            self._pipe = ParentDeathPipe()
            on_error.callback(self._pipe.close)
            pid = _spawn_guest(program, guest_socket.fileno(), self._pipe.read_descriptor)
            # The group must exist before it can be a signal's target. `wait_for_host` in the guest covers the gap.
            if sys.platform == "linux":
                self._pipe.arm(pid)
            on_error.pop_all()
        self.leader = Process(pid, self)
        self.members = {pid: self.leader}

    def register_process(self, pid: int) -> Process:
        """Returns the member with `pid`, which is added if it is new. Raises OSError if no pidfd can be opened."""
        if (process := self.members.get(pid)) is None or process.check_reaped():
            process = Process(pid, self)
            process.open_pidfd()
            self.members[pid] = process
        return process

    def reap(self) -> None:
        """Reaps the members that have exited, and none of the application's other children."""
        while not self.is_gone:
            try:
                pid, status, usage = os.wait4(-self.leader.pid, os.WNOHANG)
            except ChildProcessError:
                self.is_gone = True
                self._pipe.close()
                for member in list(self.members.values()):
                    member.record_exit(None)
                if self.on_gone:
                    self.on_gone(self)
                return
            if not pid:
                return
            if process := self.members.get(pid):
                process.record_exit(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime)

    def schedule_reap(self) -> None:
        """Reaps killed members shortly, in one batch."""
        if not self._reap_timer and not self.is_gone and not self._loop.is_closed():
            self._reap_timer = self._loop.call_later(_REAP_DELAY_SECONDS, self._reap_killed_members)

    def kill(self) -> None:
        """Sends SIGKILL to every member, and schedules reaping."""
        if self.is_gone or self._is_killed:
            return
        self._is_killed = True
        if sys.platform == "linux":
            self._pipe.kill_group()
        else:
            self.reap()
            if not self.is_gone:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.leader.pid, signal.SIGKILL)
        self.schedule_reap()

    async def wait(self) -> None:
        """Returns once every member has exited and been reaped."""
        self.reap()
        while not self.is_gone:
            await _wait_for_child(os.P_PGID, self.leader.pid)
            self.reap()

    def _reap_killed_members(self) -> None:
        self._reap_timer = None
        self.reap()
        unreaped = [member for member in list(self.members.values()) if member.was_killed and not member.check_reaped()]
        if self._is_killed or unreaped:
            self.schedule_reap()


async def _wait_for_child(id_type: int, child_id: int) -> None:
    """Returns once a matching child can be reaped or none is left. A thread also works where pidfds don't exist."""
    loop, has_exited = asyncio.get_running_loop(), asyncio.Event()

    def wait_and_notify() -> None:
        with suppress(ChildProcessError):
            os.waitid(id_type, child_id, os.WEXITED | os.WNOWAIT)
        # The loop is closed if the waiter was cancelled at shutdown.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(has_exited.set)

    try:
        # Not the default executor, which may be saturated or shut down.
        threading.Thread(target=wait_and_notify, name="isobooth-waitid", daemon=True).start()
    except RuntimeError:
        # No thread is available. Only killed processes are awaited, so this blocks briefly.
        wait_and_notify()
    await has_exited.wait()


def build_guest_command(program: str) -> list[str]:
    """Returns the command that runs the `main` of module `program`. Run it with `GUEST_ENVIRONMENT` alone."""
    import_paths = [str(Path(__file__).parents[2])]
    for name in ("_quickjs", "av"):
        if (spec := find_spec(name)) and spec.origin:
            import_paths.append(str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]))
    bootstrap = f"import sys; sys.path += sys.argv[1:]; from {program} import main; main()"
    return [sys.executable, "-P", "-s", "-S", "-c", bootstrap, *import_paths]


def _spawn_guest(program: str, socket_descriptor: int, pipe_descriptor: int) -> int:
    return os.posix_spawn(
        sys.executable,
        build_guest_command(program),
        GUEST_ENVIRONMENT,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, socket_descriptor, SOCKET),
            (os.POSIX_SPAWN_DUP2, pipe_descriptor, PARENT_DEATH_PIPE),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ],
        setpgroup=0,
        setsigmask=(),
        setsigdef=(signal.SIGPROF, signal.SIGXCPU, signal.SIGSEGV, signal.SIGIO),
    )
