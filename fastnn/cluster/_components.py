"""Single linkage among the clusters that no link joins, by Borůvka's rounds, in linear memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.spatial import cKDTree

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled, entry_point
from fastnn.cluster._forest import all_coarse, join, roots
from fastnn.cluster._neighbors import LEAF, TREE_FEATURES, are_products_too_coarse
from fastnn.cluster._points import Points, restore_ties

BLOCK = 2**22  # distances at a time
QUERIES = 2**10  # points at a time, so that Ctrl-C is heard
MIXED = -1

Finder = Callable[[Array, int], tuple[Array, Array]]
"""Given each point's cluster, and one to leave out: for each cluster, the square of its shortest
way out, and that pair of points."""


def join_components(parents: Array, points: Points, unit: float) -> tuple[Array, Array]:
    """Merge all that is left. Returns the pairs of points and their distances, shortest first."""
    if not roots(parents).any():
        return np.empty((0, 2), np.int64), np.empty(0)
    is_far = are_products_too_coarse(np.linalg.norm(points.scaled, axis=1).max(), unit)
    finder = _by_tree if is_far or points.scaled.shape[1] <= TREE_FEATURES else _by_products
    find_exits, found = finder(points.scaled), []
    while (clusters := roots(parents)).any():
        squares, pairs = find_exits(clusters, int(np.bincount(clusters).argmax()))
        pairs = pairs[np.isfinite(squares)]
        pairs = pairs[np.argsort(points.lengths(*pairs.T), kind="stable")]
        found.append(pairs[join(parents, pairs)])
    pairs = np.sort(np.concatenate(found), axis=1)
    lengths = restore_ties(points.lengths(*pairs.T), points.resolution)
    order = np.lexsort((pairs[:, 1], pairs[:, 0], all_coarse(lengths / unit)))
    return pairs[order], lengths[order]


def _by_products(X: Array) -> Finder:
    norms, size = np.einsum("ij,ij->i", X, X), max(BLOCK // len(X), 1)

    def find_exits(clusters: Array, idle: int) -> tuple[Array, Array]:
        squares, pairs = np.full(len(X), np.inf), np.empty((len(X), 2), np.int64)
        asked = np.flatnonzero(clusters != idle)
        for rows in np.split(asked, range(size, len(asked), size)):
            block = (-2 * X[rows]) @ X.T + norms
            block[clusters[rows, None] == clusters] = np.inf
            nearest = block.argmin(axis=1)
            found = np.square(X[rows] - X[nearest]).sum(axis=1)
            np.minimum.at(squares, clusters[rows], found)
            best = found == squares[clusters[rows]]
            pairs[clusters[rows[best]]] = np.c_[rows, nearest][best]
        return squares, pairs

    return find_exits


def _by_tree(X: Array) -> Finder:
    """A library's tree cannot skip a cluster's own points, so only its order is used.

    Node i has children 2i and 2i + 1, and each halves its parent's stretch of that order.
    """
    order = cKDTree(X, LEAF).indices
    X, bounds = X[order], np.array([0, len(X)])
    while bounds[1] > LEAF:
        bounds = np.sort(np.r_[bounds, (bounds[:-1] + bounds[1:]) // 2])
    lows, highs = _over_nodes(np.minimum, X, bounds), _over_nodes(np.maximum, X, bounds)

    def find_exits(clusters: Array, idle: int) -> tuple[Array, Array]:
        squares, places = np.full(len(X), np.inf), np.zeros((len(X), 2), np.int64)
        clusters = clusters[order]
        least, most = (
            _over_nodes(extreme, clusters, bounds) for extreme in (np.minimum, np.maximum)
        )
        tree = X, bounds, lows, highs, np.where(least == most, least, MIXED)
        # In a scattered order, a few points give each cluster a bound that stops the rest early.
        asked = np.flatnonzero(clusters != idle)
        for rows in asked[::64].copy(), *np.split(asked, range(QUERIES, len(asked), QUERIES)):
            _search(*tree, clusters, rows, squares, places)
        return squares, order[places]

    return find_exits


def _over_nodes(combine: np.ufunc, values: Array, bounds: Array) -> Array:
    levels = [combine.reduceat(values, bounds[:-1])]
    while len(levels[0]) > 1:
        levels.insert(0, combine(levels[0][::2], levels[0][1::2]))
    return np.concatenate([levels[0], *levels])


@compiled
def _square_to_box(X: Array, point: int, lows: Array, highs: Array, box: int) -> float:
    square = 0.0
    for k in range(X.shape[1]):
        square += max(lows[box, k] - X[point, k], X[point, k] - highs[box, k], 0.0) ** 2
    return square


@entry_point
def _search(
    X: Array,
    bounds: Array,
    lows: Array,
    highs: Array,
    owners: Array,
    clusters: Array,
    rows: Array,
    squares: Array,
    places: Array,
) -> None:
    n_leaves, stack = len(bounds) - 1, np.empty(128, np.int64)
    for point in rows:
        own, stack[0], depth = clusters[point], 1, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if owners[node] == own or _square_to_box(X, point, lows, highs, node) >= squares[own]:
                continue
            if node < n_leaves:
                stack[depth], stack[depth + 1], depth = 2 * node + 1, 2 * node, depth + 2
                continue
            for other in range(bounds[node - n_leaves], bounds[node - n_leaves + 1]):
                if clusters[other] != own:
                    square = _square_to_box(X, point, X, X, other)
                    if square < squares[own]:
                        squares[own], places[own, 0], places[own, 1] = square, point, other
