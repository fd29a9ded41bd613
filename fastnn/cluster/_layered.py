"""The `layered` rule, which is the paper's: a round of merges for each layer of links."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.searches import Links
from fastnn.cluster._forest import join, roots
from fastnn.cluster._keys import all_coarse


def join_by_layers(
    parents: Array, layers: Links, unit: float, min_connections: int
) -> Iterator[tuple[Array, Array]]:
    """For each layer from the second, the pairs of points merged and heights up to its number."""
    n, m = layers.targets.shape
    # For each two clusters with links between them: the shortest, its length, and how many.
    pairs, lengths, counts = np.empty((0, 2), np.int64), np.empty(0), np.empty(0, np.int64)
    for layer in range(1, m):
        clusters = roots(parents)
        new = np.flatnonzero(clusters != clusters[layers.targets[:, layer]])
        pairs = np.r_[pairs, np.c_[new, layers.targets[new, layer]]]
        lengths = np.r_[lengths, all_coarse(layers.lengths[new, layer] / unit)]
        counts = np.r_[counts, np.ones(len(new), np.int64)]

        ends = np.sort(clusters[pairs], axis=1)
        keys = ends[:, 0] * n + ends[:, 1]
        order = np.lexsort((lengths, keys))
        order = order[ends[order, 0] != ends[order, 1]]
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        counts = np.add.reduceat(counts[order], starts)
        pairs, lengths, ends = (array[order[starts]] for array in (pairs, lengths, ends))

        ranked = np.lexsort((lengths, -counts))[: np.count_nonzero(counts >= min_connections)]
        _, first_mentions = np.unique(ends[ranked], return_index=True)
        proposals = pairs[ranked[np.unique(first_mentions // 2)]]
        merged = proposals[join(parents, proposals)]
        yield merged, layer + np.arange(1, len(merged) + 1) / max(len(merged), 1)
