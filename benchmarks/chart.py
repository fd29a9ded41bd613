"""The chart of our speed over the fastest peer's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure

FASTER, SLOWER = "#2171b5", "#c0392b"


def draw(ratios_by_kind: Mapping[str, Sequence[float]], path: Path) -> None:
    figure = Figure(figsize=(9, 0.8 + 0.36 * len(ratios_by_kind)), layout="constrained")
    axes, rng, names = figure.subplots(), np.random.default_rng(0), []
    for place, (kind, ratios) in enumerate(ratios_by_kind.items()):
        colors, mean = [FASTER if r >= 1 else SLOWER for r in ratios], geometric_mean(ratios)
        axes.scatter(ratios, place + rng.uniform(-0.2, 0.2, len(ratios)), 14, colors, alpha=0.5)
        axes.vlines(mean, place - 0.36, place + 0.36, "black")
        names.append(f"{kind}: {mean:.1f}×")
    axes.axvline(1, color="grey", linewidth=0.8, linestyle=":")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.2g}×")
    axes.set_xlabel("Speed over the fastest peer's: each benchmark, and their geometric mean")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
