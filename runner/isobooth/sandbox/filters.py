"""Compiles the guests' seccomp filters. This runs in the host, so that guests need not load libseccomp."""

import errno
import functools
import mmap
import os
import platform
import sys
from typing import Any, NamedTuple

from isobooth.errors import LoadError
from isobooth.sandbox.guest.wire import CLONE_FLAGS, ITIMER_PROF, SOCKET
from isobooth.sandbox.preflight import detect_fork_server_support

_FUTEX_WAKE_PRIVATE = 129
_INT_MASK = 0xFFFFFFFF


class Filters(NamedTuple):
    """The BPF programs that a guest loads."""

    notify_filter: bytes
    """Suspends `clone` and `setitimer` until the host responds. Empty where fork servers can't run."""
    allow_filter: bytes
    """Fails every unlisted system call with EPERM. Lists `clone` and `setitimer` only with a `notify_filter`."""


def create_confinement_error(cause: str) -> LoadError:
    """Returns the error for a platform that has no usable seccomp because of `cause`."""
    return LoadError(
        f"the plugin can't be confined here: {cause}. For development only, "
        'Runner(confinement="process") runs it without the system-call filter'
    )


@functools.cache
def compile_filters() -> Filters:
    """Returns the filters for this platform. Blocks on the first call. Raises LoadError if none can be loaded."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise create_confinement_error(
            f"seccomp needs Linux on x86-64 or AArch64, not {sys.platform} on {platform.machine()}"
        )
    # This comes first, because libseccomp calls seccomp(2), for which an outer filter may kill the host.
    has_fork_server = detect_fork_server_support()
    try:
        import pyseccomp as seccomp

        rules, notify_program = _list_allowed_calls(seccomp), b""
        if has_fork_server:
            rules += _list_fork_server_rules(seccomp)
            notify_filter = seccomp.SyscallFilter(seccomp.ALLOW)
            for name in ("clone", "setitimer"):
                notify_filter.add_rule(seccomp.NOTIFY, name)
            notify_program = _export_bpf(notify_filter)
        allow_filter = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
        for name, *conditions in rules:
            allow_filter.add_rule(seccomp.ALLOW, name, *conditions)
    except (ImportError, OSError, RuntimeError) as error:
        raise create_confinement_error(f"libseccomp 2.5 or later is needed ({error})") from None
    return Filters(notify_program, _export_bpf(allow_filter))


def _list_allowed_calls(seccomp: Any) -> list[tuple[Any, ...]]:
    """Returns the rules for every guest: a system call's name, then conditions on its arguments."""
    argument, equals, masked_equals = seccomp.Arg, seccomp.EQ, seccomp.MASKED_EQ
    return [
        ("read", argument(0, equals, SOCKET)),
        ("write", argument(0, equals, SOCKET)),
        # Memory that is not executable, shared or file-backed.
        (
            "mmap",
            argument(2, masked_equals, mmap.PROT_EXEC, 0),
            argument(3, masked_equals, _INT_MASK, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS),
        ),
        ("munmap",),
        ("mremap",),
        ("brk",),
        ("madvise", argument(2, equals, mmap.MADV_DONTNEED)),
        ("futex", argument(1, equals, _FUTEX_WAKE_PRIVATE)),
        # For Date, on machines without a vDSO clock. Other clock ids can refer to another process.
        ("clock_gettime", argument(0, equals, 0)),
        ("clock_gettime", argument(0, equals, 1)),
        ("gettimeofday",),
        ("exit",),
        ("exit_group",),
    ]


def _list_fork_server_rules(seccomp: Any) -> list[tuple[Any, ...]]:
    argument, equals = seccomp.Arg, seccomp.EQ
    return [
        # Both also need the host's approval: see worker_pool.py.
        ("clone", argument(0, equals, CLONE_FLAGS)),
        ("setitimer", argument(0, equals, ITIMER_PROF)),
    ]


def _export_bpf(syscall_filter: Any) -> bytes:
    # A pipe needs no writable directory, and even a one-page buffer holds 512 instructions.
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as reader:
        with open(write_descriptor, "wb") as writer:
            # An oversized program is then truncated, and rejected below, instead of blocking forever.
            os.set_blocking(write_descriptor, False)
            syscall_filter.export_bpf(writer)
        program = reader.read()
    if len(program) >= mmap.PAGESIZE:
        raise create_confinement_error(f"the seccomp filter has {len(program)} bytes and may be truncated")
    return program
