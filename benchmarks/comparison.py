"""Runs the scenarios and evaluates their targets."""

import gc
from contextlib import AsyncExitStack
from dataclasses import replace

from benchmarks import worker_usage
from benchmarks.builds import HANDLES
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.memory import measure_waiting_calls, run_in_subprocess
from benchmarks.network.scenarios import run_network_scenarios
from benchmarks.report import format_scenario_table
from benchmarks.results import ComparisonResults, ScenarioResult
from benchmarks.scenarios import ASYNC, FLOOR, SCENARIOS, Scenario
from benchmarks.targets import TargetResult, add_floor, format_number
from benchmarks.timing import BenchmarkCase, Schedule, measure_cases

_SCHEDULE, _QUICK_SCHEDULE = Schedule(8, 0.22), Schedule(3, 0.1)
_CONCURRENT_SCHEDULE, _QUICK_CONCURRENT_SCHEDULE = Schedule(3, 2.0), Schedule(1, 1.0)
_WAITING_TITLE = "1,000 waiting"
_WAITING_CALLS = 1000
_MAX_MB_PER_WAITING_CALL = 1.5


async def run_scenarios(environment: BenchmarkEnvironment, row_filter: str, quick: bool) -> ComparisonResults:
    """Runs the scenarios whose title contains `row_filter`, and returns their timings and target results."""
    comparison = ComparisonResults()
    for scenario in SCENARIOS:
        if row_filter in scenario.title:
            result = await _run_scenario(scenario, environment, quick)
            print(format_scenario_table([result]), end="\n\n", flush=True)
            comparison.scenarios.append(result)
            comparison.target_results += _evaluate_targets(scenario, result)
    if row_filter in worker_usage.TITLE:
        comparison.target_results += await worker_usage.measure_worker_usage(environment)
    if row_filter in _WAITING_TITLE:
        comparison.target_results.append(await _evaluate_waiting_memory(environment))
    comparison.target_results[:0] = await run_network_scenarios(environment.directory, row_filter)
    return comparison


async def _run_scenario(scenario: Scenario, environment: BenchmarkEnvironment, quick: bool) -> ScenarioResult:
    schedules = (
        (_SCHEDULE, _QUICK_SCHEDULE)
        if scenario.concurrency == 1
        else (_CONCURRENT_SCHEDULE, _QUICK_CONCURRENT_SCHEDULE)
    )
    implementations = scenario.implementations
    async with AsyncExitStack() as stack:
        cases = []
        for implementation in implementations:
            build = environment.get_build(implementation.plugin_name or scenario.plugin_name)
            client = await stack.enter_async_context(implementation.open_client(build, environment.vendor))
            cases.append(BenchmarkCase(implementation.name, client, implementation.workload or scenario.workload))
        # Freezing keeps a full collection from traversing every peer's imported objects during a timed call.
        gc.collect()
        gc.freeze()
        timings = await measure_cases(cases, environment.vendor, schedules[quick], scenario.concurrency)
        gc.unfreeze()
    bundle_bytes = len(environment.get_build(scenario.plugin_name).bundle.code.encode())
    return ScenarioResult(
        scenario.title,
        bundle_bytes,
        scenario.concurrency,
        timings,
        [implementation.fresh_state for implementation in implementations],
    )


def _evaluate_targets(scenario: Scenario, result: ScenarioResult) -> list[TargetResult]:
    rows = []
    for target in scenario.targets:
        if any(timing.name == target.implementation for timing in result.timings):
            by_throughput = scenario.concurrency > 1
            row = target.evaluate(scenario.title, result.timings, by_throughput=by_throughput)
            if target.speedup and target.implementation == ASYNC.name and FLOOR in scenario.implementations:
                floor_target = replace(target, implementation=FLOOR.name)
                row = add_floor(row, floor_target.evaluate(scenario.title, result.timings, by_throughput=by_throughput))
            if row.baseline == ASYNC.name:
                row = replace(row, baseline="our async API")
            variant = target.implementation.removeprefix(f"{ASYNC.name}, ")
            rows.append(
                row if target.implementation == ASYNC.name else replace(row, workload=f"{scenario.title}, {variant}")
            )
    return rows


async def _evaluate_waiting_memory(environment: BenchmarkEnvironment) -> TargetResult:
    waiting = await run_in_subprocess(
        measure_waiting_calls, environment.get_build(HANDLES), environment.vendor, _WAITING_CALLS
    )
    return TargetResult(
        _WAITING_TITLE,
        baseline="",
        measured=f"{format_number(waiting.mb_per_call)} MB each",
        baseline_value="",
        result=f"{waiting.failed} failed",
        target=f"{_MAX_MB_PER_WAITING_CALL} MB, none failed",
        met=waiting.mb_per_call <= _MAX_MB_PER_WAITING_CALL and not waiting.failed,
    )
