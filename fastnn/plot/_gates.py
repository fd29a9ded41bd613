"""The regions that a gate or a tree gives to each expert."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from sklearn.base import is_classifier

from fastnn._base.checks import check, integer
from fastnn._base.tables import as_numbers, dense
from fastnn._base.types import Array
from fastnn._estimator.validation import read_rows
from fastnn.plot._common import PALETTE, VERBATIM, axes, dot_area, group_colors, legend, require
from fastnn.plot._plane import Plane, choose_plane

MARKERS, SHADES = "o^sDvP*X<>", ("white", "0.1", "0.6")
BLOCK_ROWS = 4096  # asked at a time, since a row may have many features and many leaves
INK, FULL_TINT = "0.2", 0.45


def gate_regions(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[int | str] | None = None,
    resolution: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """Colour each place by the expert with the largest share, and draw the rows of X on top.

    The colour fades as that expert's lead over the next one shrinks. With more than two features
    the regions are a slice, and the rows, which lie off it, have their own experts' colours.

    Parameters
    ----------
    model : a fitted mixture of experts, clustered network, tree, or ensemble with a gate
    X : array-like or sparse matrix of shape (n, n_features)
    y : array-like of shape (n,), optional
        With one feature, it is the vertical axis. With more, a classifier's labels choose the
        markers, and a regressor's targets are not drawn.
    features : two column names or numbers, optional
        Slice along these, with the others at their medians. By default, more than two features
        are sliced along the first principal components of their z-scores.
    resolution : int, default=200
        Grid points along each axis.
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    needed = "a mixture of experts, a clustered network, a tree or an ensemble with a gate"
    require(model, ["gate_weights", "credits"], needed)
    check("resolution", resolution, integer(2))
    rows = dense(read_rows(model, X, reset=False)).astype(np.float64)
    n, width = rows.shape
    names = getattr(X, "columns", getattr(model, "feature_names_in_", None))
    labels = None if y is None or (width > 1 and not is_classifier(model)) else _read_y(y, n)
    classes, codes = np.empty(0), np.zeros(n, int)
    if labels is not None and is_classifier(model):
        classes, codes = np.unique(labels, return_inverse=True)
    owners, leads = _leaders(model, rows)

    if width == 1 and features is None:
        heights = leads if labels is None else codes if len(classes) else as_numbers(labels, "y")
        y_name = "lead in share" if y is None else getattr(y, "name", None) or "y"
        titles = ["feature 0" if names is None else str(names[0]), str(y_name)]
        plane = Plane(np.c_[rows, heights], np.zeros(1), np.eye(2, 1), titles)
    else:
        plane = choose_plane(rows, names, features, standardize=True)
    xs, ys = (_grid_line(values, resolution) for values in plane.places.T)
    grid = np.stack(np.meshgrid(xs, ys), axis=2).reshape(-1, 2)
    bands = np.array_split(grid, len(grid) // BLOCK_ROWS + 1)
    answers = [_leaders(model, plane.origin + band @ plane.directions) for band in bands]
    regions, margins = (np.concatenate(a).reshape(len(ys), -1) for a in zip(*answers, strict=True))

    ax = axes(ax)
    _draw_regions(ax, xs, ys, regions, margins)
    handles = _expert_keys(model, np.union1d(regions, owners))
    if width == 1 and len(classes):
        ax.set_yticks(range(len(classes)), map(str, classes), **VERBATIM)
    if width == 1 or not len(classes):
        _scatter(ax, plane.places, n, group_colors(owners))
    else:
        handles += _draw_classes(ax, plane.places, classes, codes, owners if width > 2 else None)
    plane.name_axes(ax)
    if width > 2:
        ax.set_title(f"A slice through {width:,} features")
    if handles:
        # Beside the axes it hides no rows, but only a layout engine makes room there.
        has_room = ax.figure.get_layout_engine() is not None
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        legend(ax, handles, **beside if has_room else {"loc": "best"})
    return ax


def _read_y(y: Any, n_rows: int) -> Array:
    values = np.asarray(y)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"y must have shape ({n_rows},), as X has rows, not {values.shape}.")
    return values.ravel()


def _leaders(model: Any, rows: Array) -> tuple[Array, Array]:
    """Each row's first expert, and by how much its share exceeds the second's."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # X was checked
        shares = model.credits(rows) if hasattr(model, "credits") else model.gate_weights(rows)
    best = np.partition(np.c_[np.zeros(len(rows)), shares], -2, axis=1)
    return shares.argmax(axis=1), best[:, -1] - best[:, -2]


def _grid_line(values: Array, resolution: int) -> Array:
    margin = 0.05 * (np.ptp(values) or abs(values[0]) or 1)
    return np.linspace(values.min() - margin, values.max() + margin, resolution)


def _draw_regions(ax: Axes, xs: Array, ys: Array, regions: Array, margins: Array) -> None:
    picture = group_colors(regions)
    picture[..., 3] = FULL_TINT * (0.2 + 0.8 * margins.clip(0, 1))
    dx, dy = (xs[1] - xs[0]) / 2, (ys[1] - ys[0]) / 2
    extent = xs[0] - dx, xs[-1] + dx, ys[0] - dy, ys[-1] + dy
    ax.imshow(picture, extent=extent, origin="lower", aspect="auto", interpolation="nearest")
    # Every border has two sides, so the last region needs no outline. A signed margin crosses
    # zero between grid points, which makes the line smooth.
    sizes = np.maximum(margins, 1e-9)
    for expert in np.unique(regions)[:-1]:
        signed = np.where(regions == expert, sizes, -sizes)
        ax.contour(xs, ys, signed, levels=[0], colors=INK, linewidths=0.6)


def _expert_keys(model: Any, experts: Array) -> list[Artist]:
    """None unless each has a hue of its own: a pale twin looks like a faded region."""
    if len(set(experts % (len(PALETTE) // 2))) < len(experts):
        return []
    is_tree, is_ensemble = hasattr(model, "leaves_"), hasattr(model, "estimators_")
    noun = "leaf" if is_tree else "member" if is_ensemble else "expert"
    return [Patch(fc=tuple(group_colors(i)), alpha=0.7, label=f"{noun} {i}") for i in experts]


def _draw_classes(
    ax: Axes, places: Array, classes: Array, codes: Array, owners: Array | None
) -> list[Artist]:
    """A marker for each class, filled by its owner's colour or else by a shade of its own."""
    keys: list[Artist] = []
    for (code, name), marker, shade in zip(enumerate(classes), cycle(MARKERS), cycle(SHADES)):
        chosen = codes == code
        fill = shade if owners is None else group_colors(owners[chosen])
        _scatter(ax, places[chosen], len(places), fill, marker)
        face = shade if owners is None else "white"
        keys.append(Line2D([], [], ls="", marker=marker, mfc=face, mec=INK, label=str(name)))
    return keys if len(keys) <= len(MARKERS) else []


def _scatter(ax: Axes, places: Array, n_in_all: int, fill: Any, marker: str = "o") -> None:
    area = 1.5 * dot_area(n_in_all)
    (x, y), edge = places.T, np.sqrt(area) / 12
    ax.scatter(x, y, s=area, c=fill, marker=marker, edgecolors=INK, linewidths=edge, zorder=3)
