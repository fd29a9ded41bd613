"""The Euclidean search from SciPy's tree and NumPy's products, where ours is not compiled."""

from __future__ import annotations

import functools

import numpy as np
from scipy.spatial import cKDTree

from fastnn._base.pools import one_thread
from fastnn._base.tables import distinct_rows, row_blocks
from fastnn._base.types import Array
from fastnn._kernels.searches import Finder, LibrarySearch, Links

TREE_FEATURES = 12  # beyond this the tree loses to products
FARTHEST = 2e4  # times a distance, from the centre: products still give that to 6 digits


class EuclideanSearch(LibrarySearch):
    def _block_rows(self) -> int:
        n, features = self._points.shape
        return max(8192 >> features * 2 // 3 if features <= TREE_FEATURES else 2**22 // n, 16)

    def _needed(self, k: int) -> Array:
        """The first k of each set of equal points."""
        kinds = distinct_rows(self._points)[1]
        order = np.argsort(kinds, kind="stable")
        return np.sort(
            order[np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order]) < k]
        )

    def _finder(self, points: Array) -> Finder:
        tree = functools.cache(lambda: cKDTree(points, 32, balanced_tree=False))

        def by_tree(queries: Array, k: int) -> Links:
            return Links(*(array.reshape(-1, k) for array in tree().query(queries, k)[::-1]))

        if points.shape[1] <= TREE_FEATURES:
            return by_tree
        center = np.median(points[:: len(points) // 100 + 1], axis=0)
        centered = points - center
        halves = np.einsum("ij,ij->i", centered, centered) / 2

        def by_products(queries: Array, k: int) -> Links:
            with one_thread():
                scores = halves - (queries - center) @ centered.T
            targets, lengths = np.argpartition(scores, k - 1)[:, :k], np.empty((len(queries), k))
            for part in row_blocks(k, queries.size):
                differences = points[targets[:, part]] - queries[:, None]
                lengths[:, part] = np.sqrt(np.einsum("ijk,ijk->ij", differences, differences))
            lost = np.linalg.norm(queries - center, axis=1) > FARTHEST * lengths.max(axis=1)
            if lost.any():
                targets[lost], lengths[lost] = by_tree(queries[lost], k)
            return Links(targets, lengths)

        return by_products
