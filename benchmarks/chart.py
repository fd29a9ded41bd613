"""The chart of our speed over the fastest peer's."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .scoreboard import Speed

FASTER, SLOWER = "#2171b5", "#c0392b"


def draw(speeds: Sequence[Speed], path: Path) -> None:
    figure = Figure(figsize=(9, 0.7 + 0.32 * len(speeds)), layout="constrained")
    axes, ratios = figure.subplots(), [speed.ratio for speed in speeds]
    names = [speed.work.replace("`", "") for speed in speeds]
    bars = axes.barh(names, ratios, 0.6, color=[FASTER if r >= 1 else SLOWER for r in ratios])
    labels = [f"{speed.shown_ratio}× {speed.fastest_peer}" for speed in speeds]
    axes.bar_label(bars, labels, padding=6, size=9)
    axes.axvline(1, color="grey", linewidth=0.8, linestyle=":")
    axes.set(xlim=(0, 1.35 * max(ratios)), xlabel="fastnn's speed over the fastest peer's")
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
