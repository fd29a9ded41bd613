"""LEGClust, whose compiled loops trust its indices. Its search is built anew for every call."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastnn._io.catalog import fields as f
from fastnn._io.catalog.entry import Entry
from fastnn._io.catalog.fields import integers, need, need_shapes
from fastnn.cluster import LEGClust


def _merges_span_the_points(model: Any) -> None:
    n = len(model.points_)
    need(np.bincount(model.point_indices_, minlength=n).all(), "point_indices_ skips a point.")
    need(model.n_clusters_ <= n, "n_clusters_ exceeds the points.")
    need_shapes("merges_", [model.merges_], [(n - 1, 2)])
    links = sparse.coo_array((np.ones(n - 1), tuple(model.merges_.T)), (n, n))
    need(connected_components(links, directed=False)[0] == 1, "merges_ do not join all the points.")


def _children_are_a_tree(model: Any) -> None:
    n, children, linkage = len(model.labels_), model.children_, model.linkage_matrix_
    need_shapes("children_", [children], [(n - 1, 2)])
    is_each_once = np.array_equal(np.sort(children, axis=None), np.arange(2 * n - 2))
    is_in_order = (children.max(axis=1) < n + np.arange(n - 1)).all()
    need(is_each_once and is_in_order, "children_ is not a tree.")
    sizes = np.r_[np.ones(n), linkage[:, 3]][children].sum(axis=1)
    is_same = np.array_equal(linkage, np.c_[children, model.distances_, sizes], equal_nan=True)
    need(is_same, "linkage_matrix_ disagrees with children_ or distances_.")


ENTRIES = {
    "LEGClust": Entry(
        LEGClust,
        """n_clusters n_neighbors linkage min_connections min_cluster_size bandwidth ranking metric
        metric_params backend n_threads""",
        f.INPUT
        | {
            "points_": f.floats("points", "features"),
            "point_indices_": integers("rows", below="points"),
            "merges_": integers("merges of points", 2, below="points"),
            "layers_": integers("rows", "layers", below="rows"),
            "n_clusters_": f.size("clusters"),
            "labels_": integers("rows", below="clusters"),
            "children_": integers("merges", 2),
            "distances_": f.reports("merges"),
            "linkage_matrix_": f.reports("merges", 4),
            "bandwidth_": f.NUMBER,
        },
        [_merges_span_the_points, _children_are_a_tree],
    )
}
