"""Each point's nearest others, from a library's search, with ties made certain."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

from fastnn._base.cached import cached_property
from fastnn._base.threads import run_tasks, thread_count
from fastnn._base.types import Array
from fastnn._estimator.pools import one_thread
from fastnn.cluster._points import Points, tie_slack

TREE_FEATURES = 12  # beyond this a tree loses to blocked products
LEAF = 32
EUCLIDEAN = ("euclidean", "l2", "sqeuclidean")
PROPORTIONAL = ("manhattan", "cityblock", "l1", "chebyshev", "minkowski")  # to a change of unit


class Links(NamedTuple):
    """For each point, M others and their scaled Euclidean distances."""

    targets: Array
    lengths: Array

    def taken(self, columns: Array) -> Links:
        return Links(*(np.take_along_axis(array, columns, axis=1) for array in self))


def order_with_ties(values: Array, slack: Any, labels: Array) -> tuple[Array, Array]:
    """Each row's columns by value, and their ranks. Values within `slack` tie, and go by label."""
    order = np.argsort(values, axis=1)
    steps = np.diff(np.take_along_axis(values, order, axis=1), axis=1)
    slack = np.take_along_axis(slack, order[:, 1:], axis=1) if np.ndim(slack) else slack
    ranks = np.zeros(values.shape, np.intp)
    np.cumsum(steps > slack, axis=1, out=ranks[:, 1:])
    tied = np.flatnonzero(ranks[:, -1] < values.shape[1] - 1)
    keys = np.take_along_axis(labels[tied], order[tied], axis=1), ranks[tied]
    order[tied] = np.take_along_axis(order[tied], np.lexsort(keys), axis=1)
    return order, ranks


class Search:
    """A k-d tree in few dimensions, and otherwise whatever scikit-learn has for the metric."""

    def __init__(
        self, points: Points, metric: Any, metric_params: dict[str, Any] | None, n_threads: Any
    ) -> None:
        self._points, self._n_threads, params = points, n_threads, dict(metric_params or {})
        self._is_euclidean = metric in EUCLIDEAN and not params
        self._is_tree = self._is_euclidean and points.values.shape[1] <= TREE_FEATURES
        is_scaled = self._is_euclidean or metric in PROPORTIONAL
        self._space = points.scaled if is_scaled else points.values
        self._scale = points.scale if is_scaled else np.asarray
        self._resolution = points.resolution * np.sqrt(points.varies.sum()) * is_scaled
        if not self._is_tree:
            options = {"p": params.pop("p", 2)} if metric == "minkowski" else {}
            metric = "euclidean" if self._is_euclidean else metric
            self._index = NearestNeighbors(metric=metric, metric_params=params or None, **options)
            try:
                with one_thread():
                    self._index.fit(self._space).kneighbors(self._space[:1], 1)
            except TypeError as error:
                raise ValueError(
                    f"metric_params do not suit the metric {metric!r}: {error}"
                ) from error

    @cached_property
    def _tree(self) -> tuple[cKDTree, Array]:
        """In the tree's own order, neighbours are close in memory too."""
        order = cKDTree(self._space, LEAF, balanced_tree=False).indices
        return cKDTree(self._space[order], LEAF, balanced_tree=False), order

    def links(self, m: int, rows: Array | None = None) -> Links:
        """The m nearest others of these points, or of all, by Euclidean length."""
        n = len(self._points)
        links = Links(np.empty((n, m), np.int32 if n < 2**31 else np.int64), np.empty((n, m)))

        def fill(block: Array) -> None:
            found = self._nearest(self._space[block], block, m, m + 2)
            if not self._is_euclidean:
                found = by_length(self._points, block, found.targets)
            links.targets[block], links.lengths[block] = found

        every = self._tree[1] if self._is_tree else np.arange(n)
        self._in_blocks(fill, every if rows is None else rows)
        return links if rows is None else Links(links.targets[rows], links.lengths[rows])

    def closest(self, X: Array) -> Array:
        """The nearest point to each new row."""
        queries = self._scale(X).clip(-1e150, 1e150)

        def find(block: Array) -> Array:
            return self._nearest(queries[block], None, 1, 2).targets[:, 0]

        return np.concatenate(self._in_blocks(find, np.arange(len(X))))

    def _in_blocks(self, function: Callable[[Array], Any], rows: Array) -> list[Any]:
        """Blocks are brief, so that Ctrl-C is heard."""
        n, features = self._space.shape
        size = 8192 >> features * 2 // 3 if self._is_tree else 2**31 // (n * (features + 100))
        size = min(max(size, 32), 2048 if self._is_tree else 256)
        blocks = np.split(rows, range(size, len(rows), size))
        with nullcontext() if self._is_tree else one_thread():
            return run_tasks(function, blocks, thread_count(self._n_threads, len(blocks)))

    def _nearest(self, queries: Array, own: Array | None, m: int, k: int) -> Links:
        """Ask for k, and for more wherever a tie reaches from the m-th to the last of those."""
        found = self._query(queries, min(k, len(self._points)))
        if own is not None:
            is_own = found.targets == own[:, None]
            is_own[~is_own.any(axis=1), -1] = True  # under some metrics others are as near
            found = Links(*(array[~is_own].reshape(len(own), -1) for array in found))
        order, ranks = order_with_ties(
            found.lengths, tie_slack(found.lengths, self._resolution), found.targets
        )
        found = found.taken(order[:, :m])
        unsure = np.flatnonzero(ranks[:, m - 1] == ranks[:, -1])
        if k < len(self._points) and (own is not None or k < 64):
            for part in filter(len, np.array_split(unsure, 2)):  # halved, so memory stays level
                again = self._nearest(queries[part], own if own is None else own[part], m, 2 * k)
                found.targets[part], found.lengths[part] = again
        return found

    def _query(self, queries: Array, k: int) -> Links:
        if self._is_tree:
            return self._query_tree(queries, k)
        with one_thread():
            distances, targets = self._index.kneighbors(queries, k)
        if self._is_euclidean:  # those from dot products are too coarse for ties
            for column, others in enumerate(targets.T):
                distances[:, column] = np.linalg.norm(self._space[others] - queries, axis=1)
            lost = are_products_too_coarse(np.linalg.norm(queries, axis=1), distances.max(axis=1))
            if lost.any():
                targets[lost], distances[lost] = self._query_tree(queries[lost], k)
        if not np.isfinite(distances).all():
            raise ValueError(f"The metric {self._index.metric!r} is not finite for some rows of X.")
        return Links(targets, distances)

    def _query_tree(self, queries: Array, k: int) -> Links:
        tree, order = self._tree
        distances, places = (own.reshape(-1, k) for own in tree.query(queries, k))
        return Links(order[places], distances)


def are_products_too_coarse(norms: Any, distances: Any) -> Any:
    """Whether dot products would give such distances, so far from the centre, to under 6 digits."""
    return norms > 2e4 * distances


def by_length(points: Points, rows: Array, targets: Array) -> Links:
    lengths = np.stack([points.lengths(rows, column) for column in targets.T], axis=1)
    order, _ = order_with_ties(lengths, tie_slack(lengths, points.resolution), targets)
    return Links(targets, lengths).taken(order)
