"""Formats results as aligned Markdown tables, and writes them between the markers in docs/performance.md."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from benchmarks.memory import ClipPeak
from benchmarks.processes import REPOSITORY_ROOT
from benchmarks.results import ScalingResult, ScenarioResult
from benchmarks.targets import TargetResult, format_number

_OUTCOMES = {True: "met", False: "**missed**", None: ""}
REPORT_PATH = REPOSITORY_ROOT / "docs" / "performance.md"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=False)) + " |" for line in lines)


def format_target_table(target_results: Iterable[TargetResult]) -> str:
    return format_table(
        ["Scenario", "Baseline", "Measured", "Baseline value", "Result", "Target", "Floor", "Outcome"],
        (
            [
                result.workload,
                result.baseline,
                result.measured,
                result.baseline_value,
                result.result,
                result.target,
                result.floor,
                "floor misses too" if result.met is result.is_floor_met is False else _OUTCOMES[result.met],
            ]
            for result in target_results
        ),
    )


def format_scenario_table(scenarios: Iterable[ScenarioResult]) -> str:
    rows = []
    for scenario in scenarios:
        title = f"{scenario.title} ({scenario.bundle_bytes / 1000:.0f} KB)"
        for timing, fresh_state in zip(scenario.timings, scenario.fresh_state, strict=True):
            rate = f"{timing.calls_per_second:.0f}" if scenario.concurrency > 1 else ""
            values = [format_number(timing.median_ms), format_number(timing.p99_ms), f"{timing.calls:,}", rate]
            rows.append([title, timing.name, fresh_state, *values])
            title = ""
    return format_table(
        ["Scenario (bundle)", "Implementation", "Fresh state", "Median ms", "p99 ms", "Calls", "Calls/s"], rows
    )


def format_scaling_table(scaling: Iterable[ScalingResult]) -> str:
    rows, previous = [], None
    for growth in scaling:
        values = [format_number(median) for median in growth.medians_ms]
        if len(values) == 1:
            values = ["", *values, "", ""]
        else:
            values.append(f"{growth.medians_ms[2] / growth.medians_ms[1]:.1f}x")
        labels = ["", ""] if growth.feature == previous else [growth.feature, growth.sizes]
        rows.append([*labels, growth.interface, *values])
        previous = growth.feature
    return format_table(["Feature", "Inputs", "Interface", "Small ms", "Medium ms", "Large ms", "Growth"], rows)


def format_memory_table(peaks: Iterable[ClipPeak]) -> str:
    return format_table(
        ["Clip, MB", "Growth of the host's peak, MB", "Peak of the largest sandbox process, MB"],
        ([f"{value:.1f}" for value in (peak.clip_mb, peak.host_growth_mb, peak.sandbox_mb)] for peak in peaks),
    )


def replace_sections(page: str, sections: dict[str, str]) -> str:
    """Returns `page` with each of `sections` replaced. Raises `ValueError` if a section's markers are missing."""
    for name, content in sections.items():
        match = re.search(rf"<!-- {name} -->\n(.*?)<!-- /{name} -->", page, re.DOTALL)
        if not match:
            raise ValueError(f"the page has no markers for {name}")
        page = f"{page[: match.start(1)]}\n{content}\n\n{page[match.end(1) :]}"
    return page


def format_sections(machine: str, target_results: Iterable[TargetResult]) -> dict[str, str]:
    return {
        "machine": textwrap.fill(machine, 120, break_on_hyphens=False),
        "targets": format_target_table(target_results),
    }


def write_report(machine: str, target_results: Sequence[TargetResult]) -> None:
    """Writes the table and the chart of docs/performance.md."""
    # Imported lazily, so that matplotlib is not loaded while the peers are timed.
    from benchmarks.chart import draw_chart

    page = replace_sections(REPORT_PATH.read_text(encoding="utf-8"), format_sections(machine, target_results))
    REPORT_PATH.write_text(page, encoding="utf-8")
    draw_chart(target_results, REPORT_PATH.with_suffix(".svg"))
