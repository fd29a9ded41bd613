"""LEGClust's layer graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from fastnn._base.checks import check, integer
from fastnn.plot._common import axes, dot_area, group_colors, require
from fastnn.plot._plane import choose_plane


def layer_graph(
    model: Any,
    layers: int | Sequence[int] = 1,
    *,
    n_clusters: int | None = None,
    features: Sequence[int | str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted `LEGClust`'s points and their links, in the colours of their clusters.

    A link between two clusters is grey.

    Parameters
    ----------
    model : LEGClust
    layers : int or sequence of int, default=1
        Counted from 1, the layer that makes the elementary clusters.
    n_clusters : int, optional
        Colour by this cut, in place of `labels_`.
    features : two column names or numbers, optional
        By default, more than two features are projected on their first principal components.
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    require(model, ["layers_"], "a LEGClust")
    if model.metric == "precomputed":
        raise ValueError('A layer graph needs coordinates, which "precomputed" lacks.')
    if model.n_features_in_ < 2:
        raise ValueError("A layer graph needs two features or more, and the model has one.")
    if len(model.points_) == 1:
        raise ValueError("All the rows are equal, so there are no links to draw.")
    numbers = np.unique(layers).tolist()
    for number in numbers or [layers]:
        check("layers", number, integer(1, model.layers_.shape[1]))
    names = getattr(model, "feature_names_in_", None)
    plane = choose_plane(model.points_, names, features, standardize=False)

    rows = np.unique(model.point_indices_, return_index=True)[1]  # one for each distinct point
    labels = (model.labels_ if n_clusters is None else model.cut(n_clusters))[rows]
    targets = model.point_indices_[model.layers_[rows][:, np.subtract(numbers, 1)]]
    links = np.c_[np.arange(len(rows)).repeat(len(numbers)), targets.ravel()]
    ends = labels[links]
    colors = group_colors(np.where(ends[:, 0] == ends[:, 1], ends[:, 0], -1))

    ax, area = axes(ax), dot_area(len(rows)) / 2
    width = np.sqrt(area) / 3
    ax.add_collection(LineCollection(list(plane.places[links]), colors=colors, linewidths=width))
    x, y = plane.places.T
    ax.scatter(x, y, s=area, c=group_colors(labels), linewidths=0, zorder=3)
    ax.set_aspect("equal", adjustable="box")  # or near neighbours would not look near
    plane.name_axes(ax)
    ax.set_title(_title(numbers))
    return ax


def _title(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"Layer {numbers[0]}"
    if numbers[-1] - numbers[0] + 1 == len(numbers):
        return f"Layers {numbers[0]} to {numbers[-1]}"
    return f"Layers {', '.join(map(str, numbers))}"
