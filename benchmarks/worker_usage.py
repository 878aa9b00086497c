"""The page faults and CPU time of one worker, from its fork to its exit, beside those of a bare fork."""

import asyncio
import os
from pathlib import Path

from benchmarks.builds import HANDLES
from benchmarks.client import BenchmarkClient
from benchmarks.clients.python import open_async_client
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.peers.bare_fork import open_bare_fork
from benchmarks.targets import TargetResult, add_floor, compare_values, compare_with_limit
from benchmarks.timing import BenchmarkCase, run_batch
from benchmarks.vendor import VendorController
from benchmarks.workloads import create_speak_workload

TITLE = "one worker for a speak"
_MAX_PAGE_FAULTS = 120
_BATCH_SECONDS = 3
_REAP_SECONDS = 0.2


async def measure_worker_usage(environment: BenchmarkEnvironment) -> list[TargetResult]:
    build, vendor = environment.get_build(HANDLES), environment.vendor
    async with open_async_client(build, vendor) as client:
        fault_count, cpu_ms = await _measure_children(os.getpid(), client, vendor)
    async with open_bare_fork(build, vendor) as bare_fork:
        floor_fault_count, floor_cpu_ms = await _measure_children(bare_fork.server_pid, bare_fork, vendor)
    fault_rows = [
        compare_with_limit(f"{TITLE}, page faults", count, _MAX_PAGE_FAULTS, "faults")
        for count in (fault_count, floor_fault_count)
    ]
    return [
        add_floor(*fault_rows),
        compare_values(f"{TITLE}, CPU", "bare fork", cpu_ms, floor_cpu_ms, None),
    ]


async def _measure_children(parent_pid: int, client: BenchmarkClient, vendor: VendorController) -> tuple[float, float]:
    """Returns the page faults and CPU milliseconds of the children that `parent_pid` reaped, for each call."""
    totals, call_count = [], 0
    for seconds in (0, _BATCH_SECONDS):
        call_count = len((await run_batch(BenchmarkCase(TITLE, client, create_speak_workload(10)), vendor, seconds))[0])
        await asyncio.sleep(_REAP_SECONDS)
        totals.append(_read_child_totals(parent_pid))
    fault_count, cpu_ms = ((end - start) / call_count for start, end in zip(*totals, strict=True))
    return fault_count, cpu_ms


def _read_child_totals(pid: int) -> tuple[int, float]:
    # proc_pid_stat(5): cminflt, cutime and cstime are fields 11, 16 and 17.
    fields = [b"", b"", b"", *Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()]
    return int(fields[11]), 1000 * (int(fields[16]) + int(fields[17])) / os.sysconf("SC_CLK_TCK")
