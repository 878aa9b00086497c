"""Raw Linux system calls. Whether `os` wraps these depends on how Python was built, so they go through syscall(2)."""

import ctypes
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The numbers differ between x86-64 and AArch64, except for calls added since Linux 5.1.
SECCOMP, CLONE, SETITIMER, PRCTL = (277, 220, 103, 167) if os.uname().machine == "aarch64" else (317, 56, 38, 157)
PIDFD_SEND_SIGNAL = 424
PIDFD_OPEN = 434
# From <linux/seccomp.h>. The request's fields are id, flags, srcfd, newfd and newfd_flags.
SECCOMP_IOCTL_NOTIF_ADDFD = 0x40182103
SECCOMP_ADDFD_FLAG_SETFD = 1
ADDFD_REQUEST = struct.Struct("=QIIII")

# PyDLL holds the GIL across the call, so a cloned child starts out holding it.
_libc = ctypes.PyDLL(None, use_errno=True)


def invoke_system_call(number: int, *arguments: int) -> int:
    """Returns the result of system call `number`. Raises OSError if it fails."""
    result: int = _libc.syscall(*map(ctypes.c_long, (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prepare_system_call(number: int, *arguments: int) -> Callable[[], int]:
    """Returns a function that makes the call and returns -1 on failure. It writes to few pages, which suits `clone`."""
    syscall, parameters = ctypes.PyDLL(None).syscall, tuple(map(ctypes.c_long.from_param, (number, *arguments)))
    return lambda: syscall(*parameters)
