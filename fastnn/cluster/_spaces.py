"""The distinct rows under a metric: their distances, and a search among them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
from sklearn.neighbors import NearestNeighbors

from fastnn._base.cached import cached_property
from fastnn._base.pools import one_thread
from fastnn._base.tables import row_blocks
from fastnn._base.types import Array
from fastnn._kernels.contract import Backend
from fastnn._kernels.searches import Finder, LibrarySearch, Links, Search, Ties
from fastnn.cluster._descent import MOST_QUERIES, UNSETTLED, descend
from fastnn.cluster._points import TIE, WIDEST_TIE, Points

PROPORTIONAL = "manhattan", "cityblock", "l1", "chebyshev", "minkowski"  # to a change of unit
OF_SETS = "dice", "jaccard", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath", "yule"
FARTHEST = 1e140  # a scaled coordinate of a new row, so that its square is finite


class Space(Protocol):
    ties: Ties

    @property
    def search(self) -> Search: ...

    def lengths(self, sources: Array, targets: Array) -> Array:
        """Between each pair of points, in the search's unit."""

    def closest(self, X: Array) -> Array:
        """The nearest point to each new row."""


class EuclideanSpace:
    def __init__(
        self, values: Array, embed: Callable[[Array], Any], backend: Backend, n_threads: int | None
    ) -> None:
        self.points = points = Points(embed(values))
        self._embed, self._backend, self._n_threads = embed, backend, n_threads
        self.ties = Ties(TIE, WIDEST_TIE, points.resolution * np.sqrt(points.varies.sum()))

    @cached_property
    def search(self) -> Any:
        return self._backend.search(self.points.scaled, self.ties, self._n_threads)

    def lengths(self, sources: Array, targets: Array) -> Array:
        X, lengths = self.points.scaled, np.empty(len(sources))
        for pairs in row_blocks(len(sources), 2 * X.shape[1]):
            differences = X[targets[pairs]] - X[sources[pairs]]
            lengths[pairs] = np.sqrt(np.einsum("ij,ij->i", differences, differences))
        return lengths

    def closest(self, X: Array) -> Array:
        queries, tree = self.points.scale(self._embed(X)), getattr(self.search, "tree", None)
        if tree is None or len(queries) > MOST_QUERIES:
            return self._search_for(queries)
        nearest, is_done = descend(*tree, queries)
        if not is_done:
            left = nearest == UNSETTLED
            nearest[left] = self._search_for(queries[left])
        return nearest

    def _search_for(self, queries: Array) -> Array:
        return self.search.nearest(queries.clip(-FARTHEST, FARTHEST), 1).targets[:, 0]


class MetricSpace(LibrarySearch):
    """Whatever search scikit-learn has for the metric."""

    def __init__(
        self, values: Array, metric: Any, params: dict[str, Any], n_threads: int | None
    ) -> None:
        points, is_scaled = Points(values), metric in PROPORTIONAL
        as_given = partial(np.asarray, dtype=bool if metric in OF_SETS else None)
        self._scale = points.scale if is_scaled else as_given
        ties = Ties(TIE, WIDEST_TIE, points.resolution * np.sqrt(values.shape[1]) * is_scaled)
        super().__init__(self._scale(values), ties, n_threads)
        params = dict(params)
        power = {"p": params.pop("p", 2)} if metric == "minkowski" else {}
        self._options = {"metric": metric, "metric_params": params or None, **power}
        try:
            self._finder(self._points[:50])(self._points[:1], 1)
        except ValueError:  # scikit-learn's error for an unknown name is a TypeError too
            raise
        except TypeError as error:
            raise ValueError(
                f"The metric {metric!r} fails with these metric_params: {error}"
            ) from error

    @property
    def search(self) -> Search:
        return self

    def _block_rows(self) -> int:
        n, features = self._points.shape
        return min(max(2**31 // (n * (features + 100)), 32), 256)

    def _finder(self, points: Array) -> Finder:
        index = NearestNeighbors(**self._options).fit(points)

        def find(queries: Array, k: int) -> Links:
            with one_thread():
                lengths, targets = index.kneighbors(queries, k)
            if not (np.isfinite(lengths) & (lengths >= 0)).all():
                raise ValueError(
                    f"The metric {index.metric!r} is negative or not finite for some rows of X."
                )
            return Links(targets, lengths.astype(np.float64))

        return find

    def lengths(self, sources: Array, targets: Array) -> Array:
        lengths, order = np.empty(len(sources)), np.argsort(sources, kind="stable")
        for pairs in np.split(order, np.flatnonzero(np.diff(sources[order])) + 1):
            find = self._finder(self._points[targets[pairs]])
            found = find(self._points[sources[pairs[:1]]], len(pairs))
            lengths[pairs[found.targets[0]]] = found.lengths[0]
        return lengths

    def closest(self, X: Array) -> Array:
        queries = self._scale(X.astype(np.float64))
        if queries.dtype != bool:
            queries = queries.clip(-FARTHEST, FARTHEST)
        return self.nearest(queries, 1).targets[:, 0]


class MatrixSpace(LibrarySearch):
    """Distances that the user gives. A point's one coordinate is its row in their matrix."""

    def __init__(self, rows: Array, distances: Array | None, n_threads: int | None) -> None:
        self._distances: Any = distances
        super().__init__(rows.astype(np.intp), Ties(TIE, TIE), n_threads)

    @property
    def search(self) -> Search:
        return self

    def _block_rows(self) -> int:
        return 2**20 // len(self._points) + 1

    def _finder(self, points: Array) -> Finder:
        def find(queries: Array, k: int) -> Links:
            block = np.maximum(self._distances[queries, points.T], 0, dtype=np.float64)
            targets = np.argpartition(block, k - 1)[:, :k]
            return Links(targets, np.take_along_axis(block, targets, axis=1))

        return find

    def lengths(self, sources: Array, targets: Array) -> Array:
        rows = self._points[:, 0]
        return np.maximum(self._distances[rows[sources], rows[targets]], 0, dtype=np.float64)

    def closest(self, X: Array) -> Array:
        return X[:, self._points[:, 0]].argmin(axis=1)
