"""Cutting the rows of a class into subsets, for the modules of a min-max network."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.pools import one_thread
from fastnn._base.tables import distinct_rows
from fastnn._base.types import Array
from fastnn.modular._geometry import principal_axis
from fastnn.modular._regions import count_setting, find_regions, make_clusterer
from fastnn.modular._rows import Rows


class Splitter:
    def __init__(self, X: Rows, method: Any, rng: np.random.Generator, **placement: Any) -> None:
        self._X, self._method, self._rng, self._placement = X, method, rng, placement

    def split(self, rows: Array, count: int) -> list[Array]:
        """So many subsets or, if a clusterer cannot find so many, fewer."""
        if count == 1:
            return [rows]
        if self._method == "random":
            return [*map(np.sort, np.array_split(self._rng.permutation(rows), count))]
        if self._method == "hyperplane":
            return self._by_hyperplanes(rows, count)
        X = self._X[rows]
        n_distinct = len(distinct_rows(X)[0])
        count = min(count, n_distinct)
        asked = count if isinstance(self._method, str) or count_setting(self._method) else None
        clusterer = make_clusterer(
            self._method, asked, len(X), n_distinct, self._rng, **self._placement
        )
        regions = np.minimum(find_regions(clusterer, X), count - 1)  # the smallest are merged
        return [rows[regions == region] for region in range(regions.max() + 1)]

    def split_to_size(self, rows: Array, size: int) -> list[Array]:
        """Subsets of at most `size` rows. Hyperplanes cut any cluster that is larger."""
        parts = self.split(rows, -(-len(rows) // size))
        return [own for part in parts for own in self._by_hyperplanes(part, -(-len(part) // size))]

    def _by_hyperplanes(self, rows: Array, count: int) -> list[Array]:
        """Equal subsets, by cutting again and again across the direction of most variance."""
        if count == 1:
            return [rows]
        centered = self._X[rows]
        centered -= centered.mean(axis=0)
        with one_thread():
            positions = centered @ principal_axis(centered, np.ones(len(rows)))
        farthest = np.einsum("ij,ij->i", centered, centered).argmax()  # whose side comes last
        order = rows[np.argsort(np.copysign(1, positions[farthest]) * positions, kind="stable")]
        del centered  # or every level of the recursion would hold its own
        first = count // 2
        left, right = map(np.sort, np.split(order, [len(rows) * first // count]))
        return self._by_hyperplanes(left, first) + self._by_hyperplanes(right, count - first)
