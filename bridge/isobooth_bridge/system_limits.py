"""How much memory, and how many descriptors and processes, this machine leaves for a runner's calls."""

import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

# The application, and the service's clients, need the rest.
_FRACTION_OF_SYSTEM_LIMIT = 0.5


def _read_cgroup_limits(controller: str, *file_names: str) -> list[int]:
    """The numeric limits of this process's cgroup and its ancestors, in either cgroup version."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for group in (Path(path), *Path(path).parents):
                for file_name in file_names:
                    with suppress(OSError, ValueError):
                        limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{group}/{file_name}").read_text()))
    return limits


def _read_soft_limit(limit: int) -> int:
    soft_limit = resource.getrlimit(limit)[0]
    return 2**31 if soft_limit == resource.RLIM_INFINITY else soft_limit


@cache
def read_memory_capacity() -> int:
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [physical_bytes, *_read_cgroup_limits("memory", "memory.max", "memory.limit_in_bytes")]
    return int(min(limits) * _FRACTION_OF_SYSTEM_LIMIT)


def read_descriptor_capacity() -> int:
    return int(_read_soft_limit(resource.RLIMIT_NOFILE) * _FRACTION_OF_SYSTEM_LIMIT)


def read_process_capacity() -> int:
    limits = [_read_soft_limit(resource.RLIMIT_NPROC), *_read_cgroup_limits("pids", "pids.max")]
    return int(min(limits) * _FRACTION_OF_SYSTEM_LIMIT)
