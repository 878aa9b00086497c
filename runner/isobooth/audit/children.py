"""Reads /proc for the processes that the audit has started."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Child(NamedTuple):
    """A snapshot of a live process."""

    pid: int
    parent_pid: int
    group_id: int
    nice: int
    cpu_seconds: float

    @property
    def is_group_leader(self) -> bool:
        """Whether the host spawned it: a fork server, or a worker where there is none."""
        return self.pid == self.group_id

    def read_proc_file(self, name: str) -> str:
        """Returns the text of /proc/PID/`name`."""
        return Path(f"/proc/{self.pid}/{name}").read_text(errors="replace")

    def list_sockets(self) -> list[str]:
        """Returns the kernel's name, such as `socket:[123]`, of each socket that the process holds."""
        targets = []
        with suppress(FileNotFoundError, ProcessLookupError):
            targets = [os.readlink(path) for path in Path(f"/proc/{self.pid}/fd").iterdir()]
        return [target for target in targets if target.startswith("socket:")]


def read_process_info(pid: int) -> Child | None:
    """Returns process `pid`, or None if it has exited."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        # The fields of proc_pid_stat(5) from the third on: the second is a name, which may hold spaces.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        if fields[0] not in b"ZX":
            cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            return Child(pid, int(fields[1]), int(fields[2]), int(fields[16]), cpu_seconds)
    return None


def list_children(parent_pid: int) -> list[Child]:
    """Returns the live children of `parent_pid`."""
    processes = (read_process_info(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [child for child in processes if child and child.parent_pid == parent_pid]


class NewChildren:
    """Tracks the children that this process starts after construction."""

    def __init__(self) -> None:
        self._initial_pids = {child.pid for child in list_children(os.getpid())}

    def list_processes(self) -> list[Child]:
        """Returns the new children that are alive."""
        return [child for child in list_children(os.getpid()) if child.pid not in self._initial_pids]

    def list_group_leaders(self) -> list[Child]:
        """Returns the new children that lead a process group."""
        return [child for child in self.list_processes() if child.is_group_leader]
