"""Tries the system calls that guests need, in a disposable process, since an outer filter may kill the caller.

Each step prints its stage and name before it runs, so the last line of output identifies the step that failed.
"""

import _signal
import _socket
import fcntl
import os
import select
import struct
from collections.abc import Callable
from contextlib import suppress

from isobooth.sandbox.guest import confine
from isobooth.sandbox.guest.system_calls import (
    ADDFD_REQUEST,
    PIDFD_OPEN,
    PIDFD_SEND_SIGNAL,
    SECCOMP_IOCTL_NOTIF_ADDFD,
    invoke_system_call,
)

# BPF_RET | BPF_K with SECCOMP_RET_ALLOW.
_ALLOW_ALL = struct.pack("HBBI", 6, 0, 0, 0x7FFF0000)


def _try_addfd(listener: int) -> None:
    """No notification has id 0, so Linux 5.9 and later fail with ENOENT. Older kernels fail with EINVAL."""
    with suppress(FileNotFoundError):
        fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, ADDFD_REQUEST.pack(0, 0, listener, 0, 0))


def main() -> None:
    """Prints `stage<TAB>step` for each step, then `<TAB>error` if it raises. A complete run ends with `done`."""
    sender, receiver = _socket.socketpair()
    pidfds: list[int] = []
    listeners: list[int] = []
    stages: dict[str, dict[str, Callable[[], object]]] = {
        "process": {
            "the system call prlimit64": confine.disable_core_dumps,
            "the system call setpgid": lambda: os.setpgid(0, 0),
            "the system call chdir": lambda: os.chdir("/"),
            "the system call getpriority": lambda: os.getpriority(os.PRIO_PROCESS, 0),
            "the system call setpriority": lambda: os.nice(confine.NICE_INCREMENT),
            "the system call setitimer": lambda: _signal.setitimer(_signal.ITIMER_PROF, 0),
            "the system call select (pselect6)": lambda: select.select([], [], [], 0),
            "listing /dev/fd": lambda: os.listdir("/dev/fd"),
            "writing /proc/self/oom_score_adj": confine.raise_oom_score,
            "reading /proc/self/statm": lambda: confine.limit_memory(2**30),
        },
        "filter": {
            "the system call prctl": confine.set_no_new_privileges,
            "the system call seccomp": lambda: confine.load_filter(_ALLOW_ALL),
        },
        "fork": {
            "seccomp user notification": lambda: listeners.append(
                confine.load_filter(_ALLOW_ALL, confine.SECCOMP_FILTER_FLAG_NEW_LISTENER)
            ),
            "SECCOMP_IOCTL_NOTIF_ADDFD": lambda: _try_addfd(listeners[0]),
            "the system call pidfd_open": lambda: pidfds.append(invoke_system_call(PIDFD_OPEN, os.getpid(), 0)),
            "the system call pidfd_send_signal": lambda: invoke_system_call(PIDFD_SEND_SIGNAL, pidfds[0], 0, 0, 0),
            "the system call sendmsg": lambda: sender.sendmsg([b"."]),
            "the system call recvmsg": lambda: receiver.recvmsg(1),
        },
    }
    for stage, steps in stages.items():
        for name, run_step in steps.items():
            os.write(1, f"\n{stage}\t{name}".encode())
            try:
                run_step()
            except (OSError, ValueError) as error:
                os.write(1, f"\t{error}".encode())
                return
    os.write(1, b"\ndone")
