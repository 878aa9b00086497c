"""The restrictions that a guest applies to itself before any plugin code runs. Forked workers inherit them."""

import _signal
import ctypes
import os
import resource
import select
import struct
import sys

from isobooth.sandbox.guest.system_calls import PRCTL, SECCOMP, invoke_system_call
from isobooth.sandbox.guest.wire import PARENT_DEATH_PIPE, SOCKET

NICE_INCREMENT = 10
SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_SECCOMP_SET_MODE_FILTER = 1
_PR_SET_NO_NEW_PRIVS = 38
_PR_SET_THP_DISABLE = 41


def wait_for_host() -> None:
    """Exits if the host died between spawning this process and arming the parent-death pipe.

    The host sends nothing until the pipe is armed, and from then on the kernel kills this process.
    """
    if PARENT_DEATH_PIPE in select.select([SOCKET, PARENT_DEATH_PIPE], [], [])[0]:
        os._exit(0)


def reset_inherited_state() -> None:
    """Drops the host's descriptors, working directory and priority, and disables core dumps."""
    close_inherited_descriptors()
    os.chdir("/")
    os.nice(NICE_INCREMENT)
    disable_core_dumps()
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    if sys.platform == "linux":
        raise_oom_score()


def close_inherited_descriptors() -> None:
    """Closes each open descriptor above 2. os.closerange tries every number on builds without close_range(2)."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            # Unlike os.close, this ignores EBADF from the descriptor that listdir used.
            ctypes.CDLL(None).close(descriptor)


def disable_core_dumps() -> None:
    """Keeps call data out of core dumps. Linux pipes a dump to a handler under any limit but 1, even under 0."""
    limit = 1 if resource.getrlimit(resource.RLIMIT_CORE)[1] else 0
    resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))


def raise_oom_score() -> None:
    """Makes this process the OOM killer's first choice."""
    with open("/proc/self/oom_score_adj", "wb") as score_file:
        score_file.write(b"1000")


def limit_memory(memory_bytes: int) -> None:
    """Limits the address space to what is mapped now plus `memory_bytes`."""
    with open("/proc/self/statm", "rb") as statm:
        limit = int(statm.read().split()[0]) * resource.getpagesize() + memory_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def limit_cpu(timer_seconds: float, rlimit_seconds: int, *, is_renewable: bool) -> None:
    """Terminates this process after `timer_seconds` more of CPU time (0 for no timer), or `rlimit_seconds` in total.

    SIGPROF and SIGXCPU have no handler, so they are fatal even in a loop that the engine can't interrupt. If
    `is_renewable`, the hard limit stays, so that the host can raise the soft one for a live invocation.
    """
    hard_limit = resource.getrlimit(resource.RLIMIT_CPU)[1] if is_renewable else rlimit_seconds
    resource.setrlimit(resource.RLIMIT_CPU, (rlimit_seconds, hard_limit))
    _signal.setitimer(_signal.ITIMER_PROF, timer_seconds)


def disable_huge_pages() -> None:
    """Makes each page fault add one base page, so that the fault count bounds a worker's private memory."""
    invoke_system_call(PRCTL, _PR_SET_THP_DISABLE, 1, 0, 0, 0)


def set_no_new_privileges() -> None:
    """Allows an unprivileged process to load a seccomp filter."""
    invoke_system_call(PRCTL, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def load_filter(instructions: bytes, flags: int = 0) -> int:
    """Loads the BPF `instructions`. Returns the listener's descriptor if `flags` requests one. Raises OSError."""
    code = ctypes.create_string_buffer(instructions)
    program = ctypes.create_string_buffer(struct.pack("HP", len(instructions) // 8, ctypes.addressof(code)))
    return invoke_system_call(SECCOMP, _SECCOMP_SET_MODE_FILTER, flags, ctypes.addressof(program))
