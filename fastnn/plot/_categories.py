"""A categorical RBM's couplings and weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, BboxTransform

from fastnn._base.checks import check, integer
from fastnn._estimator.frames import column_names
from fastnn.plot._common import PALETTE, VERBATIM, axes, require

MOST_NAMED = 40  # columns
LEAST_SHOWN = 0.02  # of the largest weight
LONGEST_STRETCHED = 2  # characters; a longer name is written on a bar
BOLD = FontProperties(family="DejaVu Sans", weight="bold")


def couplings(model: Any, *, cmap: Any = "Blues", ax: Axes | None = None) -> Axes:
    """Draw the matrix of `couplings()`. Entries below zero, which are only noise, are left blank.

    Parameters
    ----------
    model : a fitted CategoricalRBM
    cmap : str or Colormap, default="Blues"
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    require(model, ["couplings"], "a CategoricalRBM")
    ax, strengths = axes(ax), model.couplings()
    image = ax.imshow(strengths, cmap, vmin=0, vmax=strengths.max() or 1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="coupling")
    _label_columns(ax.xaxis, model, rotation=90)
    _label_columns(ax.yaxis, model)
    return ax


def unit_weights(model: Any, unit: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a hidden unit's weights as a logo: each state's name is as tall as its weight.

    States that raise the unit's input stand above the line, and those that lower it hang below.

    Parameters
    ----------
    model : a fitted CategoricalRBM
    unit : int, optional
        By default the one that adds most to the couplings.
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    require(model, ["couplings"], "a CategoricalRBM")
    if unit is None:
        unit = _most_coupling_unit(model)
    check("unit", unit, integer(0, len(model.components_) - 1))
    ax, weights = axes(ax, (9, 3)), model.unit_weights(unit)
    least = LEAST_SHOWN * max(np.abs(own).max() for own in weights)
    names = [[*map(str, own.tolist())] for own in model.categories_]
    colors = {
        name: PALETTE[i % len(PALETTE)] for i, name in enumerate(sorted({*np.concatenate(names)}))
    }
    for column, (own, states) in enumerate(zip(weights, names, strict=True)):
        ends = {True: 0.0, False: 0.0}
        for state in np.argsort(np.abs(own)):
            if abs(weight := float(own[state])) > least:
                start = ends[weight > 0]
                ends[weight > 0] += weight
                box = Bbox.from_bounds(column - 0.45, min(start, start + weight), 0.9, abs(weight))
                _draw_name(ax, states[state], box, colors[states[state]])
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.set(xlim=(-0.6, len(weights) - 0.4), ylabel="weight", title=f"Hidden unit {unit}")
    ax.autoscale(axis="y")
    _label_columns(ax.xaxis, model, rotation=90)
    return ax


def _most_coupling_unit(model: Any) -> int:
    """Weights on rare states, or within one column, couple little."""
    W, starts, frequencies = model.components_, model.edges_[:-1], model.offset_visible_
    means, squares = (np.add.reduceat(own * frequencies, starts, axis=1) for own in (W, W * W))
    by_column = (squares - means**2) * model._unit_variances()[:, None]
    return int((by_column.sum(axis=1) ** 2 - np.square(by_column).sum(axis=1)).argmax())


def _draw_name(ax: Axes, name: str, box: Bbox, color: Any) -> None:
    if len(name) <= LONGEST_STRETCHED and name.isascii() and name.isalnum():
        glyph = TextPath((0, 0), name, prop=BOLD)
        outline = glyph.transformed(BboxTransform(glyph.get_extents(), box))
        ax.add_patch(PathPatch(outline, facecolor=color, linewidth=0))
        return
    bar = ax.add_patch(
        Rectangle((box.x0, box.y0), box.width, box.height, facecolor=color, alpha=0.6)
    )
    centre = box.x0 + box.width / 2, box.y0 + box.height / 2
    text = ax.text(
        *centre, name, ha="center", va="center", size="x-small", clip_on=True, **VERBATIM
    )
    text.set_clip_path(bar)


def _label_columns(axis: Any, model: Any, **style: Any) -> None:
    if (names := column_names(model)) is not None and len(names) <= MOST_NAMED:
        axis.set_ticks(range(len(names)), names.tolist(), size="small", **style, **VERBATIM)
    else:
        axis.set_major_locator(MaxNLocator(integer=True))
        axis.set_label_text("column")
