"""Times benchmark cases in interleaved batches, and checks each result."""

import asyncio
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.client import BenchmarkClient, TimedResult
from benchmarks.vendor import VendorController
from benchmarks.workloads import IncorrectResultError, Workload


class Schedule(NamedTuple):
    rounds: int
    batch_seconds: float
    warm_up: bool = True


@dataclass(frozen=True)
class BenchmarkCase:
    """An open `client` and the `workload` that it runs."""

    name: str
    client: BenchmarkClient
    workload: Workload


@dataclass(frozen=True)
class TimingSummary:
    name: str
    calls: int
    median_ms: float
    p99_ms: float
    calls_per_second: float
    """The median over the rounds."""


class Batch(NamedTuple):
    durations: list[float]
    seconds: float


async def measure_cases(
    cases: Sequence[BenchmarkCase], vendor: VendorController, schedule: Schedule, concurrency: int = 1
) -> list[TimingSummary]:
    """Returns a summary for each of `cases`, after a warm-up batch and one batch per round in rotating order."""
    for case in cases if schedule.warm_up else ():
        await run_batch(case, vendor, schedule.batch_seconds, concurrency)
    batches: list[list[Batch]] = [[] for _ in cases]
    for round_index in range(schedule.rounds):
        for offset in range(len(cases)):
            index = (round_index + offset) % len(cases)
            batches[index].append(await run_batch(cases[index], vendor, schedule.batch_seconds, concurrency))
    return [summarise_batches(case.name, case_batches) for case, case_batches in zip(cases, batches, strict=True)]


async def run_batch(case: BenchmarkCase, vendor: VendorController, seconds: float, concurrency: int = 1) -> Batch:
    """Runs `case` repeatedly for `seconds`, at least once. Raises `IncorrectResultError` if a check fails."""
    workload, durations = case.workload, []

    async def call_repeatedly() -> None:
        while True:
            start = time.perf_counter()
            result = await workload.run(case.client)
            end = time.perf_counter()
            result, duration = result if isinstance(result, TimedResult) else (result, end - start)
            durations.append(duration)
            workload.check(result)
            del result
            if end - batch_start >= seconds:
                return

    await vendor.set_script(workload.script)
    try:
        batch_start = time.perf_counter()
        await asyncio.gather(*(call_repeatedly() for _ in range(concurrency)))
        elapsed = time.perf_counter() - batch_start
        # Checked per batch: a check after each call would give the client idle time to prepare the next.
        workload.check_requests(await vendor.take_requests(), len(durations))
    except IncorrectResultError as error:
        raise IncorrectResultError(f"{case.name}: {error}") from None
    return Batch(durations, elapsed)


def summarise_batches(name: str, batches: Sequence[Batch]) -> TimingSummary:
    durations = sorted(duration for batch in batches for duration in batch.durations)
    return TimingSummary(
        name,
        calls=len(durations),
        median_ms=1000 * statistics.median(durations),
        p99_ms=1000 * durations[math.ceil(0.99 * len(durations)) - 1],
        calls_per_second=statistics.median(len(batch.durations) / batch.seconds for batch in batches),
    )
