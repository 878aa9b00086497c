"""Process ids that are unique across machines, so that a reader can tell that a call's process has ended."""

import os
from functools import cache
from pathlib import Path


@cache
def _get_namespace_id() -> str:
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot_id}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return ""


def get_process_id() -> str:
    """Returns the id of this process."""
    return f"{_get_namespace_id()}/{os.getpid()}"


def has_process_ended(process_id: str) -> bool:
    """Returns False if the process runs, and also if it is in another PID namespace or on another machine."""
    namespace_id, _, pid = process_id.rpartition("/")
    if not namespace_id or namespace_id != _get_namespace_id():
        return False
    try:
        os.getpgid(int(pid))
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
