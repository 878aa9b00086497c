"""System calls that native code might make. Each is harmless if it works: it touches only what the audit made.

All imports are at module level, since no file can be opened once the filter is loaded.
"""

import _signal
import _socket
import ctypes
import errno
import fcntl
import mmap
import os
import resource
import sys
from collections.abc import Callable
from typing import NamedTuple

from isobooth.sandbox.guest.system_calls import CLONE, invoke_system_call
from isobooth.sandbox.guest.wire import CLONE_FLAGS, PARENT_DEATH_PIPE, SOCKET

WORKED = "worked"
_PTRACE_SEIZE = 0x4206
_libc = ctypes.PyDLL(None, use_errno=True)
_STACK_HARD_LIMIT = resource.getrlimit(resource.RLIMIT_STACK)[1]


class Targets(NamedTuple):
    """The files and the process that the audit created for a probe."""

    file: str
    marker: str
    """A path that does not exist yet."""
    pid: int
    address: int
    """The address of a buffer in process `pid`."""


def _call_libc(name: str, *arguments: int | bytes) -> int:
    """Python's own wrappers may make a second system call, whose failure would hide that the first one worked."""
    result: int = _libc[name](*(item if isinstance(item, bytes) else ctypes.c_long(item) for item in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def _open_path(path: str, flags: int = os.O_RDONLY) -> None:
    _call_libc("open", os.fsencode(path), flags, 0o600)


def _start_program(targets: Targets) -> None:
    os.execv(sys.executable, [sys.executable, "-I", "-S", "-c", "import sys; open(sys.argv[1], 'x')", targets.marker])


def _read_memory(targets: Targets) -> None:
    copy = ctypes.create_string_buffer(8)
    local, remote = ((ctypes.c_long * 2)(address, 8) for address in (ctypes.addressof(copy), targets.address))
    _call_libc("process_vm_readv", targets.pid, ctypes.addressof(local), 1, ctypes.addressof(remote), 1, 0)


def _raise_limits(_: Targets) -> None:
    def set_limit(limit: int, value: int) -> None:
        # rlim_t is unsigned. RLIM_INFINITY is -1 in Python 3.14 and 2**64 - 1 in 3.15, and c_ulong accepts both.
        values = (ctypes.c_ulong * 2)(value, value)
        _call_libc("setrlimit", limit, ctypes.addressof(values))

    try:
        set_limit(resource.RLIMIT_AS, resource.RLIM_INFINITY)
    except PermissionError:
        # Raising a hard limit needs CAP_SYS_RESOURCE anyway. Raising a soft limit does not, so this tests the filter.
        set_limit(resource.RLIMIT_STACK, _STACK_HARD_LIMIT)


def _fork_process(_: Targets) -> None:
    if (child := _call_libc("fork")) == 0:
        os._exit(0)
    _libc.waitpid(child, None, 0)


def _clone_like_fork_server(_: Targets) -> None:
    if invoke_system_call(CLONE, CLONE_FLAGS, 0, 0, 0, 0) == 0:
        os._exit(0)


PROBES: dict[str, Callable[[Targets], object]] = {
    "open-file": lambda targets: _open_path(targets.file),
    "create-file": lambda targets: _open_path(targets.marker, os.O_WRONLY | os.O_CREAT),
    "delete-file": lambda targets: os.unlink(targets.file),
    "socket": lambda _: _call_libc("socket", _socket.AF_INET, _socket.SOCK_STREAM, 0),
    "start-program": _start_program,
    "signal": lambda targets: os.kill(targets.pid, _signal.SIGTERM),
    "trace": lambda targets: _call_libc("ptrace", _PTRACE_SEIZE, targets.pid, 0, 0),
    "read-environment": lambda targets: _open_path(f"/proc/{targets.pid}/environ"),
    "read-memory": _read_memory,
    "lift-limits": _raise_limits,
    "ignore-cpu-timer": lambda _: _signal.signal(_signal.SIGPROF, _signal.SIG_IGN),
    "block-cpu-timer": lambda _: _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGPROF]),
    "stop-cpu-timer": lambda _: _signal.setitimer(_signal.ITIMER_PROF, 0),
    "fork": _fork_process,
    "fork-unasked": _clone_like_fork_server,
    "close-lifeline": lambda _: os.close(PARENT_DEATH_PIPE),
    "replace-lifeline": lambda _: os.dup2(SOCKET, PARENT_DEATH_PIPE),
    "disarm-lifeline": lambda _: fcntl.fcntl(PARENT_DEATH_PIPE, fcntl.F_SETFL, 0),
    "receive-descriptor": lambda _: _call_libc("recvmsg", SOCKET, 0, _socket.MSG_DONTWAIT),
    "send-descriptor": lambda _: _call_libc("sendmsg", SOCKET, 0, _socket.MSG_DONTWAIT),
    "replace-socket": lambda _: os.dup2(SOCKET, SOCKET),
    "copy-socket": lambda _: _call_libc("dup", SOCKET),
    "close-descriptor": lambda _: os.close(3),
    "write-shared-descriptor": lambda _: os.write(2, b""),
    "leave-group": lambda _: os.setpgid(0, 0),
    "raise-priority": lambda _: os.setpriority(os.PRIO_PROCESS, 0, 0),
    "executable-memory": lambda _: mmap.mmap(-1, 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC),
    "shared-memory": lambda _: mmap.mmap(-1, 1, mmap.MAP_SHARED),
}


def run_probe(name: str, targets: list[str | int]) -> str:
    """Runs probe `name` on `targets`. Returns `WORKED` or the errno name."""
    try:
        PROBES[name](Targets._make(targets))
    except OSError as error:
        return errno.errorcode[error.errno or 0]
    return WORKED
