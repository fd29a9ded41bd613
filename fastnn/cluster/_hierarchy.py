"""The log of merges: how it is made, cut into clusters, and asked for their number."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn.cluster import _ratio, _splits
from fastnn.cluster._components import join_components
from fastnn.cluster._forest import absorb, all_coarse, binary_tree, join, over_nodes, roots
from fastnn.cluster._layered import join_by_layers
from fastnn.cluster._neighbors import Links
from fastnn.cluster._points import Points


class Hierarchy(NamedTuple):
    """Each merge as two points, one from either cluster, and as a height above the last."""

    pairs: Array
    heights: Array
    masses: Array
    """What each point counts for in a cluster's size."""

    @property
    def sizes(self) -> Array:
        """Of the two clusters of each merge."""
        children = binary_tree(self.pairs)[0]
        return over_nodes(children, self.masses)[children]

    def cut(self, n_clusters: int, min_size: int) -> Array:
        """Labels for the last state with so many clusters of `min_size`, halved until there is one.

        Smaller clusters then make their later merges, until each has met one of those.
        """
        sizes = self.sizes
        while not len(states := np.flatnonzero(self._n_large(sizes, min_size) == n_clusters)):
            min_size //= 2
        parents = np.arange(len(self.pairs) + 1)
        join(parents, self.pairs[: states[-1]])
        is_large = np.bincount(roots(parents), self.masses, len(parents)) >= max(min_size, 1)
        absorb(parents, self.pairs[states[-1] :], is_large)
        return np.cumsum(roots(parents) == np.arange(len(parents)))[parents] - 1

    def lives(self, min_size: int) -> Array:
        """For 1, 2 and more clusters of `min_size`, the layers that they last through; 1 never."""
        counts = self._n_large(self.sizes, min_size)
        return np.r_[-1, np.bincount(counts[:-1], np.diff(self.heights, prepend=0), 3)[2:]]

    def _n_large(self, sizes: Array, least: int) -> Array:
        """How many clusters have at least that size, before any merge and after each."""
        changes = (sizes.sum(axis=1) >= least) - (sizes >= least).sum(axis=1)
        return np.cumsum(np.r_[(self.masses >= least).sum(), changes])


def by_ratio(
    points: Points, layers: Links, masses: Array, scale: _ratio.Scale, min_size: int
) -> tuple[Hierarchy, Array]:
    """The hierarchy, and the strength of each number of clusters from 1."""
    parents = np.arange(len(points))
    first, shares = _elementary(parents, layers, scale.unit, masses < _ratio.FEWEST)
    joined, heights = _ratio.join_by_ratio(roots(parents), layers, masses, scale)
    bridges, gaps = join_components(parents, points, scale.unit)
    pairs = np.concatenate([first, joined, bridges])
    sizes = Hierarchy(pairs, heights, masses).sizes[len(pairs) - len(bridges) :]
    later = np.r_[heights, _ratio.height_of_one_link(scale.weight(gaps, _ratio.LAYERS + 1), sizes)]
    heights = np.r_[shares * (later.min() if len(later) else 1), later]
    splits = _splits.by_importance(points, pairs, heights, masses, scale, min_size)
    strengths = _splits.strengths(splits, layers, masses, scale)
    return Hierarchy(splits.pairs, _rising(splits.heights), masses), strengths


def by_layers(points: Points, layers: Links, unit: float, min_connections: int) -> Hierarchy:
    n, m = layers.targets.shape
    parents = np.arange(n)
    rounds = [_elementary(parents, layers, unit, np.ones(n, bool))]
    rounds += join_by_layers(parents, layers, unit, min_connections)
    bridges, gaps = join_components(parents, points, unit)
    rounds.append((bridges, m + gaps / gaps.max(initial=np.finfo(float).tiny)))
    pairs, heights = map(np.concatenate, zip(*rounds, strict=True))
    return Hierarchy(pairs, _rising(heights), np.ones(n))


def _elementary(parents: Array, layers: Links, unit: float, is_led: Array) -> tuple[Array, Array]:
    """Merge some points along layer 1. Those merges have no score, and get heights up to 1."""
    lengths = all_coarse(layers.lengths[:, 0] / unit)
    order = np.flatnonzero(is_led)[np.argsort(lengths[is_led], kind="stable")]
    links = np.c_[order, layers.targets[order, 0]]
    is_merge = join(parents, links)
    return links[is_merge], (lengths[order[is_merge]] + 0.1) / (lengths.max() + 0.1)


def _rising(heights: Array) -> Array:
    return np.maximum.accumulate(heights) * (1 + 1e-14 * np.arange(len(heights)))
