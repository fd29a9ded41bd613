"""The top of LEGClust's hierarchy."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from fastnn._base.checks import check, integer
from fastnn._base.types import Array
from fastnn.plot._common import VERBATIM, axes, group_colors, require

MOST_NAMED = 60  # the names of more leaves would overlap


def dendrogram(
    model: Any,
    n_leaves: int = 30,
    *,
    n_clusters: int | None = None,
    row_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted `LEGClust`'s last merges, in the colours of `layer_graph`.

    A branch that holds several clusters is grey. A leaf shows its number of rows in brackets, or
    the name of its one row. Under the "ratio" linkage, heights are on a logarithmic scale.

    Parameters
    ----------
    model : LEGClust
    n_leaves : int, default=30
        The branches to stop at. More than 60 are not named.
    n_clusters : int, optional
        Colour by this cut, in place of `labels_`.
    row_names : array-like of shape (n,), optional
        By default the rows' numbers.
    ax : Axes, optional
        By default those of a new figure.

    Returns
    -------
    Axes
    """
    require(model, ["linkage_matrix_"], "a LEGClust")
    check("n_leaves", n_leaves, integer(2))
    if len(model.points_) == 1:
        raise ValueError("All the model's rows are equal, so it has no merges to draw.")
    labels = model.labels_ if n_clusters is None else model.cut(n_clusters)
    n, children = len(labels), model.children_
    names = list(range(n) if row_names is None else row_names)
    if len(names) != n:
        raise ValueError(f"row_names has {len(names)} entries, but the model has {n} rows.")

    # Node n + i is made by merge i. Equal rows, which merge at height 0, stay in one leaf.
    merges = range(n - min(n_leaves, len(model.points_)), n - 1)
    leaves, heights = _leaves(children, merges), model.distances_[merges]
    is_log = model.linkage == "ratio"
    floor = heights[0] / max(heights[-1] / heights[0], 100) ** 0.08 if is_log else 0
    tips = {leaf: (float(x), floor) for x, leaf in enumerate(leaves)}
    lines, nodes = [], []  # each stem has its child's colour, and each bar its merge's
    for merge, height in zip(merges, heights, strict=True):
        pair = [tips[child] for child in children[merge]]
        tips[n + merge] = (pair[0][0] + pair[1][0]) / 2, height
        lines += [[(x, y), (x, height)] for x, y in pair] + [[(x, height) for x, _ in pair]]
        nodes += [*children[merge], n + merge]

    ax = axes(ax)
    colors = group_colors(_node_labels(children, labels)[nodes])
    width = 1.5 if len(leaves) <= MOST_NAMED else 0.7
    ax.set_yscale("log" if is_log else "linear")
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=width, capstyle="round"))
    ax.update_datalim([(0, heights[-1])])  # Matplotlib 3.10 misreads lines on a log scale
    ax.autoscale_view()
    ax.set_xlim(-1, len(leaves))
    ax.set_ylim(bottom=floor)
    sizes = model.linkage_matrix_[:, 3]
    texts = [str(names[leaf]) if leaf < n else f"({sizes[leaf - n]:,.0f})" for leaf in leaves]
    texts = texts if len(texts) <= MOST_NAMED else []
    ax.set_xticks(range(len(texts)), texts, rotation=90, fontsize="x-small", **VERBATIM)
    ax.tick_params(axis="x", length=0)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(f"{n:,} rows in {len(leaves):,} branches")
    ax.set_ylabel("merge height" if is_log else "layer")
    return ax


def _leaves(children: Array, merges: range) -> list[int]:
    """From left to right. SciPy's walk recurses, and overflows on the chains that curves make."""
    n = len(children) + 1
    leaves, waiting = [], [2 * n - 2]
    while waiting:
        node = waiting.pop()
        if node - n in merges:
            waiting += children[node - n, ::-1].tolist()
        else:
            leaves.append(node)
    return leaves


def _node_labels(children: Array, labels: Array) -> Array:
    """The cluster of all the rows under each node, or -1.

    No one height parts the clusters, because small groups join theirs late.
    """
    found = labels.tolist()
    for left, right in children.tolist():
        found.append(found[left] if found[left] == found[right] else -1)
    return np.array(found)
