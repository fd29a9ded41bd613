"""Single linkage among the clusters that no link joins, by Borůvka's rounds, in linear memory."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn.cluster._forest import Merges, join, numbered
from fastnn.cluster._keys import all_coarse
from fastnn.cluster._points import restore_ties
from fastnn.cluster._spaces import Space


def join_components(parents: Array, space: Space, unit: float) -> Merges:
    """Merge all that is left, shortest link first."""
    rounds = [Merges(np.empty((0, 2), np.int64), np.empty(0))]
    while (labels := numbered(parents)).any():
        rows = np.flatnonzero(labels != np.bincount(labels).argmax())  # the largest may rest
        targets, lengths = (array[:, 0] for array in space.search.exits(labels, rows))
        shortest = np.full(labels.max() + 1, np.inf)
        np.minimum.at(shortest, labels[rows], lengths)
        best = np.flatnonzero(lengths <= (shortest + space.ties.slack(shortest))[labels[rows]])
        best = best[np.unique(labels[rows[best]], return_index=True)[1]]
        pairs = np.column_stack([rows[best], targets[best]])
        exits = _in_order(Merges(pairs, lengths[best]), space, unit)
        rounds.append(exits.taken(np.flatnonzero(join(parents, exits.pairs))))
    return _in_order(Merges.chained(rounds), space, unit)


def _in_order(merges: Merges, space: Space, unit: float) -> Merges:
    if not len(merges.lengths):
        return merges
    pairs, lengths = np.sort(merges.pairs), restore_ties(merges.lengths, space.ties)
    order = np.lexsort((pairs[:, 1], pairs[:, 0], all_coarse(lengths / unit)))
    return Merges(pairs, lengths).taken(order)
