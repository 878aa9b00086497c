"""Timing summaries, target evaluation and report generation."""

import pytest

from benchmarks.report import REPORT_PATH, format_sections, format_target_table, replace_sections
from benchmarks.targets import PerformanceTarget, add_floor, compare_with_limit
from benchmarks.timing import Batch, TimingSummary, summarise_batches

TIMINGS = [
    TimingSummary("isobooth", 9, 2, 3, 100),
    TimingSummary("slow", 9, 8, 9, 80),
    TimingSummary("fast", 9, 3, 4, 50),
]


def test_summary_combines_all_batches():
    batches = [Batch([ms / 1000 for ms in range(start, 201, 2)], seconds=2) for start in (1, 2)]
    assert summarise_batches("isobooth", batches) == TimingSummary(
        "isobooth", 200, pytest.approx(100.5), pytest.approx(198), 50
    )


@pytest.mark.parametrize(("speedup", "met"), [(1.4, True), (1.6, False), (None, None)])
def test_target_uses_fastest_baseline(speedup, met):
    target_result = PerformanceTarget("isobooth", ("slow", "fast"), speedup).evaluate("workload", TIMINGS)
    assert (target_result.baseline, target_result.result, target_result.met) == ("fast", "1.50x faster", met)


def test_concurrent_target_compares_throughput():
    target_result = PerformanceTarget("fast", ("isobooth", "slow"), 1 / 1.2).evaluate(
        "workload", TIMINGS, by_throughput=True
    )
    assert (target_result.baseline_value, target_result.result, target_result.target) == (
        "100 calls/s",
        "2.00x slower",
        "within 1.2x",
    )
    assert target_result.met is False


@pytest.mark.parametrize(("measured", "met"), [(5, True), (5.1, False)])
def test_absolute_target_is_an_upper_bound(measured, met):
    assert compare_with_limit("workload", measured, 5).met is met


@pytest.mark.parametrize(
    ("measured", "floor", "outcome"), [(5, 4, "met"), (7, 4, "**missed**"), (7, 6, "floor misses too")]
)
def test_outcome_tells_whether_floor_misses(measured, floor, outcome):
    row = add_floor(*(compare_with_limit("workload", value, 5) for value in (measured, floor)))
    cells = format_target_table([row]).splitlines()[-1].split("|")
    assert [cell.strip() for cell in cells[-3:-1]] == [f"{floor}.00 ms", outcome]


def test_replace_sections_preserves_prose():
    target_results = [PerformanceTarget("isobooth", ("fast",), 2).evaluate("new scenario", TIMINGS)]
    sections = format_sections("A machine.", target_results)
    before = REPORT_PATH.read_text(encoding="utf-8")
    after = replace_sections(before, sections)
    assert "| new scenario |" in after
    blank = dict.fromkeys(sections, "")
    assert replace_sections(after, blank) == replace_sections(before, blank)
    with pytest.raises(ValueError, match="no markers for machine"):
        replace_sections("# Performance", sections)
