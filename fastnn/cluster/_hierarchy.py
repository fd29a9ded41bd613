"""The log of merges: how it is made, cut into clusters, and asked for their number."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.searches import Links
from fastnn.cluster import _few_values, _ratio, _splits
from fastnn.cluster._components import join_components
from fastnn.cluster._forest import Merges, absorb, binary_tree, join, numbered, over_nodes, roots
from fastnn.cluster._keys import all_coarse, coarse_order
from fastnn.cluster._layered import join_by_layers
from fastnn.cluster._scale import Scale
from fastnn.cluster._spaces import Space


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
        return numbered(parents)

    def lives(self, min_size: int) -> Array:
        """For 1, 2 and more clusters of `min_size`, the layers that they last through; 1 never."""
        counts = self._n_large(self.sizes, min_size)
        return np.r_[-1, np.bincount(counts[:-1], np.diff(self.heights, prepend=0), 3)[2:]]

    def _n_large(self, sizes: Array, least: int) -> Array:
        """How many clusters have at least that size, before any merge and after each."""
        one, other = sizes.T
        changes = (one + other >= least).astype(int) - (one >= least) - (other >= least)
        return np.cumsum(np.append((self.masses >= least).sum(), changes))


def by_ratio(
    space: Space,
    layers: Links,
    masses: Array,
    rarest: int,
    scale: Scale,
    min_size: int,
    n_threads: int | None,
) -> tuple[Hierarchy, Array]:
    """The hierarchy, and the strength of each number of clusters from 1.

    A mass of 1 stands for `rarest` rows.
    """
    parents = np.arange(len(masses))
    first, shares = _elementary(parents, layers, scale.unit, masses < _ratio.FEWEST)
    joined, heights = _ratio.join_by_ratio(parents, layers, masses, scale, n_threads)
    bridges = join_components(parents, space, scale.unit)
    merges = Merges.chained([first, joined, bridges])
    children = binary_tree(merges.pairs)[0]
    sizes = over_nodes(children, masses)[children[len(children) - len(bridges.pairs) :]]
    later = np.append(heights, _ratio.height_of_one_link(bridges.lengths / scale.unit, sizes))
    heights = np.append(shares * (later.min() if len(later) else 1), later)
    splits = _splits.by_importance(merges, children, heights, masses, rarest, scale, min_size)
    strengths = _splits.strengths(splits, layers, masses, scale)
    return Hierarchy(splits.pairs, _rising(splits.heights), masses), strengths


def by_gaps(
    space: Space, points: Array | None, counts: Array, unit: float, min_size: int
) -> tuple[Hierarchy, Array] | None:
    """The same by single linkage, for a few much repeated values, unless they are one lump."""
    tree = join_components(np.arange(len(counts)), space, unit)
    lengths = np.maximum(tree.lengths / unit, 1e-100)  # coarse distances may be 0
    hierarchy = Hierarchy(tree.pairs, _rising(lengths), counts.astype(np.float64))
    strengths = _few_values.jumps(lengths[hierarchy.sizes.min(axis=1) >= min_size], len(counts))
    if not _few_values.is_grid(tree, points, counts):
        strengths[-1] = 1.0  # under any clear jump
    return (hierarchy, strengths) if strengths.argmax() else None


def by_layers(space: Space, layers: Links, unit: float, min_connections: int) -> Hierarchy:
    n, m = layers.targets.shape
    parents = np.arange(n)
    first, shares = _elementary(parents, layers, unit, np.ones(n, bool))
    rounds = [(first.pairs, shares), *join_by_layers(parents, layers, unit, min_connections)]
    bridges, gaps = join_components(parents, space, unit)
    rounds.append((bridges, m + gaps / gaps.max(initial=np.finfo(float).tiny)))
    pairs, heights = map(np.concatenate, zip(*rounds, strict=True))
    return Hierarchy(pairs, _rising(heights), np.ones(n))


def _elementary(parents: Array, layers: Links, unit: float, is_led: Array) -> tuple[Merges, Array]:
    """Merge some points along layer 1. Those merges have no score, and get heights up to 1."""
    targets, lengths = (array[:, 0].copy() for array in layers)
    keys = all_coarse(lengths / unit)
    order = np.flatnonzero(is_led)[coarse_order(keys[is_led])]
    merges = Merges(np.column_stack([order, targets[order]]), lengths[order])
    merges = merges.taken(np.flatnonzero(join(parents, merges.pairs)))
    return merges, (keys[merges.pairs[:, 0]] + 0.1) / (keys.max() + 0.1)


def _rising(heights: Array) -> Array:
    return np.maximum.accumulate(heights) * (1 + 1e-14 * np.arange(len(heights)))
