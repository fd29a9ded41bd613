"""Checks of a stored LEGClust, whose compiled loops trust its indices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastnn._estimator.fields import need, need_shapes


def check_merges(model: Any) -> None:
    n = len(model.points_)
    need(np.bincount(model.point_indices_, minlength=n).all(), "point_indices_ skips a point.")
    need(model.n_clusters_ <= n, "n_clusters_ exceeds the points.")
    need_shapes("merges_", [model.merges_], [(n - 1, 2)])
    links = sparse.coo_array((np.ones(n - 1), tuple(model.merges_.T)), (n, n))
    need(connected_components(links, directed=False)[0] == 1, "merges_ do not join all the points.")


def check_points(model: Any) -> None:
    points = model.points_
    if model.metric == "precomputed":
        is_row = np.isin(points, np.arange(model.n_features_in_)).all()
        need(points.shape[1] == 1 and is_row, "points_ are not numbers of rows.")
    else:
        need_shapes("points_", [points], [(len(points), model.n_features_in_)])


def check_children(model: Any) -> None:
    n, children, linkage = len(model.labels_), model.children_, model.linkage_matrix_
    need_shapes("children_", [children], [(n - 1, 2)])
    need_shapes("distances_", [model.distances_, linkage], [(n - 1,), (n - 1, 4)])
    is_each_once = np.array_equal(np.sort(children, axis=None), np.arange(2 * n - 2))
    is_in_order = (children.max(axis=1) < n + np.arange(n - 1)).all()
    need(is_each_once and is_in_order, "children_ is not a tree.")
    sizes = np.r_[np.ones(n), linkage[:, 3]][children].sum(axis=1)
    is_same = np.array_equal(linkage, np.c_[children, model.distances_, sizes], equal_nan=True)
    need(is_same, "linkage_matrix_ disagrees with children_ or distances_.")
