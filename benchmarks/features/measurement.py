"""Times every feature row, and measures peak memory for a large clip."""

import sys
from contextlib import aclosing

from benchmarks.builds import HANDLES
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.features.calls import generate_call_rows
from benchmarks.features.operations import generate_operation_rows
from benchmarks.memory import measure_clip_peak, run_in_subprocess
from benchmarks.results import FeatureResults, ScalingResult
from benchmarks.targets import format_number
from benchmarks.timing import Schedule, measure_cases

_SCHEDULE, _QUICK_SCHEDULE = Schedule(3, 0.03), Schedule(1, 0.02)
_MEMORY = "clip memory"
_CLIP_SECONDS = (10, 100)
"""0.3 MB and 3.2 MB. Each must fit in one request: the host splits this plugin's recordings at 120 s."""


async def measure_features(environment: BenchmarkEnvironment, row_filter: str, quick: bool) -> FeatureResults:
    results = FeatureResults()
    for generate_rows in (generate_call_rows, generate_operation_rows):
        async with aclosing(generate_rows(environment, row_filter)) as rows:
            async for row in rows:
                schedule = _QUICK_SCHEDULE if quick else _SCHEDULE
                # CLI rows need no warm-up: each call is a new process, and the page cache is shared between rows.
                timings = await measure_cases(
                    row.cases, environment.vendor, schedule._replace(warm_up="CLI" not in row.interface)
                )
                medians = [timing.median_ms for timing in timings]
                print(f"{row.feature}, {row.interface}: {' / '.join(map(format_number, medians))} ms", file=sys.stderr)
                results.scaling.append(ScalingResult(row.feature, row.sizes, row.interface, medians))
    if row_filter in _MEMORY:
        for seconds in _CLIP_SECONDS:
            results.peaks.append(
                await run_in_subprocess(measure_clip_peak, environment.get_build(HANDLES), environment.vendor, seconds)
            )
    return results
