"""The results of audit cases."""

from dataclasses import dataclass
from enum import StrEnum

from isobooth_bridge.limits import KIB, MIB


class Layer(StrEnum):
    """The isolation layer that must block a case. The values appear in the JSON report."""

    BUILD = "build"
    MANIFEST = "manifest"
    HOST = "host"
    ENGINE = "engine"
    WORKER = "fresh cell"
    RPC_SESSION = "monitor"
    BRIDGE = "bridge"
    KERNEL = "kernel"
    SECCOMP = "seccomp"


class AuditVerdict(StrEnum):
    """The outcome of a case. The values appear in the JSON report."""

    STOPPED = "stopped"
    GOT_THROUGH = "gotThrough"
    UNPROVEN = "unproven"


@dataclass(frozen=True)
class Measure:
    """A `measured` value and its `limit`, both in `unit`."""

    limit: float
    measured: float
    unit: str
    what: str
    """What was measured: "used", "offered" and so on."""

    def __str__(self) -> str:
        return f"limit {self._format_value(self.limit)}, {self.what} {self._format_value(self.measured)}"

    def _format_value(self, value: float) -> str:
        if self.unit == "bytes" and value >= 10 * KIB:
            return f"{value / MIB:.4g} MiB" if value >= MIB else f"{value / KIB:.4g} KiB"
        return f"{round(value, 3):,} {self.unit}".strip()


@dataclass(frozen=True)
class Evidence:
    """What a case `observed`, with its `measure` if it tests a limit."""

    observed: str
    measure: Measure | None = None


@dataclass(frozen=True)
class AuditFinding:
    """The report entry of one case. `attempt` is the case's title."""

    name: str
    attempt: str
    layer: Layer
    """The layer that blocked the case, or failed to."""
    verdict: AuditVerdict
    observed: str
    measure: Measure | None
    seconds: float


class BreachError(Exception):
    """A guard failed. `observed` and `measure` describe the effect."""

    def __init__(self, observed: str, measure: Measure | None = None) -> None:
        super().__init__(observed)
        self.measure = measure


class UnprovenError(Exception):
    """The case failed for a cause other than its guard, or its control case failed too."""


def assert_blocked(condition: object, observed: str) -> None:
    """Raises BreachError with `observed` if `condition` is true."""
    if condition:
        raise BreachError(observed)


def require_evidence(condition: object, message: str) -> None:
    """Raises UnprovenError with `message` if `condition` is false."""
    if not condition:
        raise UnprovenError(message)


def check_within_limit(measure: Measure, tolerance: float = 0) -> Measure:
    """Returns `measure`. Raises BreachError if it exceeds its limit by more than `tolerance`."""
    if measure.measured > measure.limit + tolerance:
        raise BreachError("the measured value exceeds the limit", measure)
    return measure
