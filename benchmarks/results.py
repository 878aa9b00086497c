"""The results of a run, in the structure that `--json` writes."""

from dataclasses import dataclass, field

from benchmarks.memory import ClipPeak
from benchmarks.targets import TargetResult
from benchmarks.timing import TimingSummary


@dataclass(frozen=True)
class ScenarioResult:
    title: str
    bundle_bytes: int
    concurrency: int
    timings: list[TimingSummary]
    fresh_state: list[str]
    """One value for each of `timings`."""


@dataclass
class ComparisonResults:
    scenarios: list[ScenarioResult] = field(default_factory=list)
    target_results: list[TargetResult] = field(default_factory=list)


@dataclass(frozen=True)
class ScalingResult:
    feature: str
    sizes: str
    interface: str
    medians_ms: list[float]
    """For small, medium and large inputs, or a single value if the feature has no input."""


@dataclass
class FeatureResults:
    scaling: list[ScalingResult] = field(default_factory=list)
    peaks: list[ClipPeak] = field(default_factory=list)


@dataclass
class BenchmarkResults:
    machine: str
    comparison: ComparisonResults | None = None
    features: FeatureResults | None = None
