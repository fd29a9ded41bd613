"""Clusters of one or two distinct rows each, which only their repeats make large.

A point's neighbours are then in other clusters, so they give no spacing to measure a gap against.
"""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn.cluster._forest import Merges
from fastnn.cluster._points import WIDEST_TIE
from fastnn.cluster._ratio import FEWEST
from fastnn.cluster._splits import OFTEN_REPEATED

MOST_STRAYS = 0.05  # of the rows
CLEAR_JUMP = 3.0  # from the longest link within the clusters to the shortest between them
SMALLEST_GRID = 8  # points, if it does not run along the columns


def are_few_values(counts: Array, n_suggested: int) -> bool:
    """Whether nearly all rows have more copies than there are points, unlike an enlarged sample,
    and the points have shown no clusters that are large without those copies."""
    if 1 < n_suggested <= len(counts) / FEWEST:
        return False
    is_rare = counts < max(OFTEN_REPEATED, len(counts))
    return bool(counts[is_rare].sum() <= MOST_STRAYS * counts.sum())


def jumps(lengths: Array, n_points: int) -> Array:
    """For 1, 2 and more clusters, the log of a clear jump in the rising lengths of a tree, or 0."""
    found = np.r_[0, np.log(lengths[1:] / lengths[:-1])[::-1], 0]
    are_small = FEWEST * np.arange(1, len(found) + 1) > n_points
    return found * (are_small & (found > np.log(CLEAR_JUMP) - WIDEST_TIE))


def is_grid(tree: Merges, points: Array | None, counts: Array) -> bool:
    """Whether the shortest spanning tree takes the steps of ratings, or of rounded values."""
    is_tied = np.diff(tree.lengths) <= WIDEST_TIE * tree.lengths[1:]
    if points is None:
        return bool(is_tied.any()) or len(counts) == 2
    if len(counts) >= SMALLEST_GRID and is_tied.mean() > 0.5:
        return True
    differs = np.not_equal(*points[tree.pairs.T])
    is_straight = differs.sum(axis=1) == 1
    steps = np.r_[0, np.cumsum(~is_tied)] * points.shape[1] + differs.argmax(axis=1)
    has_peak = 2 * counts.max() >= counts.sum()  # whose slopes may be too short to repeat a step
    return len(set(steps[is_straight])) < is_straight.sum() or bool(has_peak and is_straight.all())
