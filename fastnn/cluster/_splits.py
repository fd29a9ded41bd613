"""Which of the `ratio` rule's merges matter most, and how many of them part real clusters.

The merges' links are a spanning tree, so any order of them is a hierarchy. In the order that they
were made, a few far outliers would always be the last to join.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import entry_point
from fastnn._kernels.searches import Links
from fastnn.cluster._forest import (
    Merges,
    binary_tree,
    join,
    joining_merge,
    joining_tree,
    numbered,
    over_nodes,
)
from fastnn.cluster._keys import all_coarse, coarse_order
from fastnn.cluster._scale import LAYERS, Scale

SIZE_POWER = 0.3
PIECES = 8  # times √n: the most clusters that may be suggested
MOST_STEP_GAIN = 4  # dimensions; in fewer, large steps come by chance
LEAST_VALLEY = 0.5  # nats
WIDE_GAP, CLEAR_GAP = 2.0, 2.5  # margins
TINY = 10  # rows. So few have links to others however far those are
ONE_CLUSTER = 2.5
# Between values that each occur so often, a narrower gap is already no matter of chance.
OFTEN_REPEATED, REPEATED_GAIN = 5, 1.4


class Splits(NamedTuple):
    """Merges and their rising heights. The last `n_large` have sides that can be clusters."""

    pairs: Array
    heights: Array
    gaps: Array
    """The log of each link's length."""
    margins: Array
    """The same, over the spacing of its sparser side."""
    n_large: int


def by_importance(
    merges: Merges,
    children: Array,
    heights: Array,
    masses: Array,
    rarest: int,
    scale: Scale,
    min_size: int,
) -> Splits:
    """Each height over the usual one on its sparser side, and more for large or distant sides."""
    sizes = over_nodes(children, masses)
    least = np.minimum(*sizes[children.T])
    gaps = np.log(merges.lengths / scale.unit + 0.1)
    spacing = _highest_mean(children, sizes, masses * scale.spacing)
    margins = gaps - spacing
    if rarest * masses.max() > 1:  # some rows are repeated
        copies = rarest * sizes / over_nodes(children, np.ones(len(masses)))
        margins += REPEATED_GAIN * (np.minimum(*copies[children.T]) >= OFTEN_REPEATED)
        spacing = _highest_mean(children, sizes, masses * (scale.spacing - np.log(masses) / 2))
    bonus = 0.75 * np.clip((margins - WIDE_GAP) / (CLEAR_GAP - WIDE_GAP), 0, 1) * (least < TINY)
    importance = all_coarse(heights * np.exp(bonus - 2 * spacing) * least**SIZE_POWER)
    is_split = least >= min_size
    splits = np.flatnonzero(is_split)[coarse_order(importance[is_split])]
    rest = np.maximum.accumulate(heights[~is_split])
    if len(splits) and len(rest):  # they share the room below
        rest *= min(importance[splits[0]] / rest[-1], 1)
    order = np.concatenate([np.flatnonzero(~is_split), splits])
    heights = np.concatenate([rest, importance[splits]])
    return Splits(merges.pairs.take(order, 0), heights, gaps[order], margins[order], len(splits))


def _highest_mean(children: Array, sizes: Array, totals: Array) -> Array:
    """Of each merge's two sides."""
    return np.maximum(*(over_nodes(children, totals) / sizes)[children.T])


def strengths(splits: Splits, links: Links, masses: Array, scale: Scale) -> Array:
    """For 1, 2 and more clusters: the step down to the next merge, and a vote from each one undone.

    Steps shrink as the clusters become more. A group beyond a clear gap always counts.
    """
    n = len(masses)
    first = n - 1 - min(splits.n_large, int(PIECES * np.sqrt(n)), n - 2)
    valleys = _valleys(splits, first, links, masses, scale)
    steps = np.diff(np.log(splits.heights[first - 1 :]))[::-1]
    steps *= np.sqrt(np.arange(1, len(steps) + 1)) * min(scale.dimension, MOST_STEP_GAIN)
    found = np.append(ONE_CLUSTER, steps + np.tanh(2 * (valleys[::-1] - LEAST_VALLEY)).cumsum())
    for place in np.flatnonzero(splits.margins[first:][::-1] > CLEAR_GAP):
        found[place + 1] = max(found[place + 1], found[place] + 0.1)
    return found


def _valleys(splits: Splits, first: int, links: Links, masses: Array, scale: Scale) -> Array:
    """For the merges from `first` on, the log of how much denser the sparser side is than the ends
    of the links between the sides. With no such links, that follows from the gap."""
    pairs, gaps = splits.pairs, splits.gaps[first:]
    parents = np.arange(len(masses))
    join(parents, pairs[:first])
    pieces = numbered(parents)
    pairs, sparseness = pieces[pairs[first:]], scale.reach * scale.dimension - np.log(masses)

    crossings, sums = _borders(pairs, pieces, links.targets, masses, sparseness)
    between = np.divide(sums, crossings, out=gaps * scale.dimension, where=crossings > 0)

    children = binary_tree(pairs)[0]
    sizes = over_nodes(children, np.bincount(pieces, masses))
    return between - _highest_mean(children, sizes, np.bincount(pieces, masses * sparseness))


@entry_point
def _borders(
    pairs: Array, pieces: Array, targets: Array, masses: Array, sparseness: Array
) -> tuple[Array, Array]:
    """For each merge of pieces, the mass of the links between its sides, and their sparseness."""
    (parents, joined), sums = joining_tree(pairs), np.zeros((2, len(pairs)))
    last = np.full((len(parents), 2), -1)  # the piece that last linked to each, and their merge
    for point, own in enumerate(pieces):
        for layer in range(min(targets.shape[1], LAYERS)):
            target = targets[point, layer]
            other = pieces[target]
            if other != own:
                if last[other, 0] != own:
                    last[other, 0] = own
                    last[other, 1] = joining_merge(parents, joined, own, other)
                merge, share = last[other, 1], min(masses[point], masses[target])
                sums[0, merge] += share
                sums[1, merge] += share * (sparseness[point] + sparseness[target]) / 2
    return sums[0], sums[1]
