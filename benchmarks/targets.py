"""Performance targets, and their evaluation against measured timings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks.timing import TimingSummary


@dataclass(frozen=True)
class TargetResult:
    """One row of a comparison table."""

    workload: str
    baseline: str
    measured: str
    baseline_value: str
    result: str
    target: str
    met: bool | None
    """None where there is no target."""
    speedup: float | None = None
    target_speedup: float | None = None
    floor: str = ""
    """The result of a minimal program that does only the unavoidable work."""
    is_floor_met: bool | None = None


def add_floor(result: TargetResult, floor: TargetResult) -> TargetResult:
    """Returns `result` with `floor`, which is the minimal program's row for the same baseline and target."""
    return replace(result, floor=floor.result or floor.measured, is_floor_met=floor.met)


@dataclass(frozen=True)
class PerformanceTarget:
    """The minimum `speedup` of `implementation` over `baselines`. None compares without a target."""

    implementation: str
    baselines: tuple[str, ...]
    """The fastest of these is the baseline."""
    speedup: float | None = None
    """Below 1 where isobooth may be slower."""

    def evaluate(self, workload: str, timings: Sequence[TimingSummary], *, by_throughput: bool = False) -> TargetResult:
        """Returns the result for `timings`, by median latency or, with `by_throughput`, by calls per second."""

        def get_speed(timing: TimingSummary) -> float:
            return timing.calls_per_second if by_throughput else 1 / timing.median_ms

        def format_timing(timing: TimingSummary) -> str:
            return (
                f"{timing.calls_per_second:.0f} calls/s" if by_throughput else f"{format_number(timing.median_ms)} ms"
            )

        measured = next(timing for timing in timings if timing.name == self.implementation)
        baseline = max((timing for timing in timings if timing.name in self.baselines), key=get_speed)
        ratio = get_speed(measured) / get_speed(baseline)
        return _build_result(
            workload, baseline.name, format_timing(measured), format_timing(baseline), ratio, self.speedup
        )


def compare_values(
    workload: str, baseline: str, measured_ms: float, baseline_ms: float, speedup: float | None
) -> TargetResult:
    """Returns the row for two times, with the target `speedup`."""
    measured_text, baseline_text = (f"{format_number(value)} ms" for value in (measured_ms, baseline_ms))
    return _build_result(workload, baseline, measured_text, baseline_text, baseline_ms / measured_ms, speedup)


def compare_with_limit(workload: str, measured: float, maximum: float, unit: str = "ms") -> TargetResult:
    """Returns the row for a value that has an absolute target."""
    return TargetResult(
        workload, "", f"{format_number(measured)} {unit}", "", "", f"at most {maximum:g} {unit}", measured <= maximum
    )


def _build_result(
    workload: str, baseline: str, measured: str, baseline_value: str, ratio: float, speedup: float | None
) -> TargetResult:
    met = None if speedup is None else ratio >= speedup
    return TargetResult(
        workload,
        baseline,
        measured,
        baseline_value,
        format_speedup(ratio),
        _format_target(speedup),
        met,
        ratio,
        speedup,
    )


def _format_target(speedup: float | None) -> str:
    if speedup is None:
        return "none"
    if speedup == 1:
        return "no slower"
    return f"{speedup:g}x faster" if speedup > 1 else f"within {1 / speedup:g}x"


def format_number(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def format_speedup(speedup: float) -> str:
    return f"{format_number(speedup)}x faster" if speedup >= 1 else f"{format_number(1 / speedup)}x slower"
