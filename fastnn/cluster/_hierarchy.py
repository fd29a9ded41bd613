"""The log of merges: how it is made, cut into clusters, and asked for their number."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn.cluster import _ratio
from fastnn.cluster._components import join_components
from fastnn.cluster._forest import absorb, all_coarse, binary_tree, join, roots
from fastnn.cluster._layered import join_by_layers
from fastnn.cluster._neighbors import Links
from fastnn.cluster._points import Points

CLEAR_STEP = 4.0  # halving a uniform cluster is a step of up to 2^1.5 already
HUGE_STEP = 30.0


class Hierarchy(NamedTuple):
    """Each merge as two points, one from either cluster, and as a height above the last."""

    pairs: Array
    heights: Array

    def cut(self, n_clusters: int, min_size: int) -> Array:
        """Labels for the last state with so many clusters of `min_size`, halved until there is one.

        Smaller clusters then make their later merges, until each has met one of those.
        """
        sizes = binary_tree(self.pairs)[1]
        while not len(states := np.flatnonzero(_n_large(sizes, min_size) == n_clusters)):
            min_size //= 2
        parents = np.arange(len(self.pairs) + 1)
        join(parents, self.pairs[: states[-1]])
        is_large = np.bincount(roots(parents), minlength=len(parents)) >= max(min_size, 1)
        absorb(parents, self.pairs[states[-1] :], is_large)
        return np.cumsum(roots(parents) == np.arange(len(parents)))[parents] - 1

    def count_at_last_step(self, min_size: int) -> int:
        """The most clusters of `min_size` whose next merge is clearly higher than their last."""
        n = len(self.pairs) + 1
        top = self.heights[binary_tree(self.pairs)[1].min(axis=1) >= min_size][::-1]
        top = np.r_[top, self.heights[self.heights < top.min(initial=np.inf)][-1:]]
        steps = (top[:-1] / top[1:])[: n // 5]
        if not len(steps):
            return 2
        usual = int(np.sqrt(n))  # among more clusters than this, fair steps come by chance
        enough = np.where(
            np.arange(len(steps)) < usual, min(CLEAR_STEP, steps[:usual].max()), HUGE_STEP
        )
        return 2 + int(np.flatnonzero(steps >= enough)[-1])

    def most_lasting_count(self, min_size: int) -> int:
        """The number of clusters of `min_size`, two or more, that lasts through the most layers."""
        counts = _n_large(binary_tree(self.pairs)[1], min_size)
        lives = np.bincount(counts[:-1], np.diff(self.heights, prepend=0), minlength=3)
        return 2 + int(lives[2:].argmax())


def _n_large(sizes: Array, least: int) -> Array:
    """How many clusters have at least so many points, before any merge and after each."""
    changes = (sizes.sum(axis=1) >= least) - (sizes >= least).sum(axis=1)
    return np.cumsum(np.r_[(len(sizes) + 1) * (least <= 1), changes])


def build(
    points: Points, layers: Links, scale: _ratio.Scale, linkage: str, min_connections: int
) -> Hierarchy:
    n, m = layers.targets.shape
    parents, lengths = np.arange(n), all_coarse(layers.lengths[:, 0] / scale.unit)
    order = np.argsort(lengths, kind="stable")
    first_links = np.c_[order, layers.targets[order, 0]]
    is_merge = join(parents, first_links)

    if linkage == "ratio":
        rounds = [_ratio.join_by_ratio(roots(parents), layers, scale)]
    else:
        rounds = [*join_by_layers(parents, layers, scale.unit, min_connections)]
    bridges, gaps = join_components(parents, points, scale.unit)
    pairs = np.concatenate([first_links[is_merge], *(pairs for pairs, _ in rounds), bridges])
    if linkage == "ratio":
        sizes = binary_tree(pairs)[1][n - 1 - len(bridges) :]
        last = _ratio.height_of_one_link(scale.weight(gaps, _ratio.LAYERS + 1), sizes)
    else:
        last = m + gaps / gaps.max(initial=np.finfo(float).tiny)
    later = np.concatenate([*(heights for _, heights in rounds), last])

    # The elementary merges have no score of their own. They share the room below the rest.
    room = later[0] if linkage == "ratio" and len(later) else 1.0
    early = room * (lengths[order[is_merge]] + 0.1) / (lengths.max() + 0.1)
    heights = np.maximum.accumulate(np.r_[early, later])
    return Hierarchy(pairs, heights * (1 + 1e-14 * np.arange(n - 1)))
