"""Plots each speedup as a bar: right of 1x where isobooth is faster, left where it is slower."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.targets import TargetResult, format_speedup

_FASTER, _SLOWER = "#2166ac", "#d6604d"
_ROW_INCHES = 0.21
# Text elements keep the file small, and a fixed salt makes element ids reproducible.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "isobooth"}


def draw_chart(target_results: Sequence[TargetResult], file: Path) -> None:
    """Writes the chart of `target_results` to `file` as SVG."""
    rows = sorted(((result.speedup, result) for result in target_results if result.speedup), key=lambda row: row[0])
    figure = Figure(figsize=(9, 1 + _ROW_INCHES * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, (ratio, target_result) in enumerate(rows):
        axes.barh(index, ratio - 1, left=1, height=0.7, color=_FASTER if ratio >= 1 else _SLOWER)
        if target_result.target_speedup:
            axes.plot(target_result.target_speedup, index, "k|", markersize=11, markeredgewidth=1.5)
        label = format_speedup(ratio) + (", missed" if target_result.met is False else "")
        axes.text(1.02, index, label, transform=axes.get_yaxis_transform(), va="center", fontsize=8)
    axes.set_xscale("log")
    axes.set_yticks(range(len(rows)), [f"{result.workload}  vs  {result.baseline}" for _, result in rows], fontsize=8)
    axes.set_ylim(-0.7, len(rows) - 0.3)
    low, high = axes.get_xlim()
    ticks = [tick for tick in (1 / 30, 1 / 10, 1 / 3, 1, 3, 10, 30, 100, 1000) if low <= tick <= high]
    axes.set_xticks(ticks, [f"{max(tick, 1 / tick):.0f}x" for tick in ticks], fontsize=8)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_xlabel("← slower    isobooth is    faster →\nA black mark is a target.", fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    with matplotlib.rc_context(_SVG):  # type: ignore[arg-type]
        figure.savefig(file, metadata={"Date": None, "Creator": None})
