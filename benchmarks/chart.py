"""The chart of our lead over the fastest peer."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .scoreboard import Speed

COLOURS = {"target met": "#2171b5", "target missed": "#f0a030", "a peer is faster": "#c0392b"}
TARGET = {"marker": "|", "color": "black", "markersize": 13, "markeredgewidth": 2, "ls": ""}


def _outcome(speed: Speed) -> str:
    if speed.ratio < 1:
        return "a peer is faster"
    return "target met" if speed.ratio >= speed.target else "target missed"


def draw(speeds: Sequence[Speed], path: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(speeds)), layout="constrained")
    axes, places = figure.subplots(), range(len(speeds))
    outcomes = [_outcome(speed) for speed in speeds]
    axes.barh(places, [speed.ratio for speed in speeds], 0.6, color=[COLOURS[o] for o in outcomes])
    axes.plot([speed.target for speed in speeds], places, **TARGET)
    axes.axvline(1, color="grey", linewidth=0.8, linestyle=":")
    ends = [max(speed.ratio, speed.target) for speed in speeds]
    for place, end, speed in zip(places, ends, speeds, strict=True):
        label = f"{speed.shown_ratio}× {speed.fastest_peer}"
        axes.annotate(label, (end, place), (6, 0), textcoords="offset points", va="center", size=9)
    axes.set_yticks(places, [speed.work.replace("`", "") for speed in speeds], size=9)
    axes.set(xlim=(0, 1.35 * max(ends)), xlabel="fastnn's speed over the fastest peer's")
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    keys = [Patch(color=colour, label=name) for name, colour in COLOURS.items() if name in outcomes]
    keys.append(Line2D([], [], label="target", **TARGET))
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=110)
