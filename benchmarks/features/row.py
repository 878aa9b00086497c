"""One feature through one interface, ready to be timed."""

from typing import NamedTuple

from benchmarks.timing import BenchmarkCase

SCALES = (1, 10, 100)
"""The input scales: small, medium and large."""


class FeatureRow(NamedTuple):
    feature: str
    sizes: str
    interface: str
    cases: list[BenchmarkCase]
    """One for each size."""
