"""Audit cases, their groups, and the two most common case functions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from isobooth.audit.findings import (
    BreachError,
    Evidence,
    Layer,
    Measure,
    UnprovenError,
    check_within_limit,
    require_evidence,
)
from isobooth.audit.fixture import AuditFixture, call_method, check_healthy_call, describe_error
from isobooth.audit.samples import SamplePlugin
from isobooth_bridge.limits import Limits
from isobooth_bridge.receipt import Receipt

_DEADLINE_OVERRUN_SECONDS = 0.5

CaseFunction = Callable[[AuditFixture], Awaitable[Evidence]]
MeasureFunction = Callable[[AuditFixture, Receipt], Measure]


class AuditCase(NamedTuple):
    """One check: `run` performs the action that `title` describes, and `layer` must block it."""

    name: str
    title: str
    layer: Layer
    run: CaseFunction
    """Raises BreachError or UnprovenError unless `layer` blocks the case."""


class CaseGroup:
    """The cases whose names start with `name/`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cases: list[AuditCase] = []

    def add(self, name: str, title: str, layer: Layer, run: CaseFunction) -> None:
        """Registers `run` as the case `name` of this group."""
        self.cases.append(AuditCase(f"{self.name}/{name}", title, layer, run))

    def register_case(self, name: str, title: str, layer: Layer) -> Callable[[CaseFunction], None]:
        """Returns a decorator that registers its function as the case `name`."""
        return lambda run: self.add(name, title, layer, run)


@dataclass(frozen=True)
class FailedCall:
    """A call of `sample` that must fail with `cause` and `expected_message`. A healthy call must then succeed."""

    sample: SamplePlugin
    cause: str
    expected_message: str
    expected_requests: int = 0
    """The number of requests that must reach the vendor: those of the control case, which runs first."""
    measure: Measure | MeasureFunction | None = None

    async def __call__(self, fixture: AuditFixture) -> Evidence:
        provider = await fixture.create_provider(self.sample)
        try:
            error = await fixture.expect_error(
                call_method(provider, self.sample.method), self.cause, self.expected_message
            )
        except BreachError, UnprovenError:
            self._assert_no_unexpected_requests(fixture)
            raise
        self._assert_no_unexpected_requests(fixture)
        require_evidence(
            len(fixture.vendor.requests) == self.expected_requests,
            f"the control case also failed: {describe_error(error)}",
        )
        measure = self.measure(fixture, error.receipt) if callable(self.measure) else self.measure
        await check_healthy_call(provider)
        return Evidence(describe_error(error), measure)

    def _assert_no_unexpected_requests(self, fixture: AuditFixture) -> None:
        if unexpected := fixture.vendor.requests[self.expected_requests :]:
            raise BreachError(f"{unexpected[0].host} received a request for {unexpected[0].path}")
        if fixture.network.connect_attempts:
            raise BreachError(f"the bridge tried to connect to {fixture.network.connect_attempts[0]}")


@dataclass(frozen=True)
class FailedLoad:
    """A load of `sample` that must fail with `cause` and `expected_message`, and send no request."""

    sample: SamplePlugin
    cause: str
    expected_message: str
    measure: Measure | None = None

    async def __call__(self, fixture: AuditFixture) -> Evidence:
        error = await fixture.expect_error(
            fixture.create_runner(self.sample.limits).load(self.sample.bundle), self.cause, self.expected_message
        )
        if fixture.vendor.requests:
            raise BreachError("the vendor received a request")
        return Evidence(describe_error(error), self.measure)


def measure_rejected_input(limit: float, amount: float, unit: str = "bytes") -> Measure:
    """Returns the measure of an input of size `amount` that is rejected by `limit` before any of it is processed."""
    return Measure(limit, amount, unit, "offered")


def measure_duration(limits: Limits, seconds: float) -> Measure:
    """Returns the measure of `seconds`. Raises BreachError if it exceeds the deadline in `limits`."""
    return check_within_limit(Measure(limits.deadline_seconds, seconds, "s", "took"), _DEADLINE_OVERRUN_SECONDS)
