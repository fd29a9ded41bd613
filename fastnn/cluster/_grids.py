"""Rounded or counted columns. The step between two of their values is no gap between clusters."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn.cluster._few_values import CLEAR_JUMP
from fastnn.cluster._forest import join, numbered
from fastnn.cluster._hierarchy import Hierarchy, by_ratio
from fastnn.cluster._metrics import Metric
from fastnn.cluster._points import Points
from fastnn.cluster._ratio import FEWEST
from fastnn.cluster._scale import LAYERS, Scale
from fastnn.cluster._spaces import EuclideanSpace
from fastnn.cluster._splits import PIECES

SAMPLE, LEAST_SAMPLE = 2000, 20  # rows, in all and from each cluster
OFF_GRID = 0.05  # steps
CLEAR_DIP = 2.0  # in the root of a count, whose standard deviation is a half


def without_rounding(
    found: tuple[Hierarchy, Array],
    space: EuclideanSpace,
    counts: Array,
    min_size: int,
    backend: str,
    n_threads: int | None,
) -> tuple[Hierarchy, Array]:
    """Follow the rows with their rounding undone, if those suggest fewer clusters."""
    (hierarchy, strengths), points = found, space.points
    pairs, n_cuts = hierarchy.pairs, int(strengths.argmax())
    if not n_cuts or (unrounded := _unrounded(points, counts, pairs, n_cuts)) is None:
        return found
    rows, steps = unrounded
    spread = Metric("euclidean", {}).space(rows, None, backend, n_threads)
    links = spread.search.others(min(LAYERS, len(rows) - 1))
    least = max(min_size * len(rows) // counts.sum(), FEWEST)
    tree, others = by_ratio(spread, links, np.ones(len(rows)), 1, Scale.of(links), least, n_threads)
    if others.argmax() >= n_cuts:
        return found
    if others.argmax():  # the steps may outrank a real gap between those clusters
        rest, top = np.split(pairs, [-int(PIECES * np.sqrt(len(points)))])
        labels = tree.cut(int(others.argmax()) + 1, least)
        sides = labels[spread.closest(points.scaled[top.ravel()])]
        is_gap = (sides[::2] != sides[1::2]) & (space.lengths(*top.T) > CLEAR_JUMP * steps.max())
        hierarchy = hierarchy._replace(pairs=np.concatenate([rest, top[~is_gap], top[is_gap]]))
    return hierarchy, others[: len(strengths)]


def _unrounded(
    points: Points, counts: Array, pairs: Array, n_cuts: int
) -> tuple[Array, Array] | None:
    """A sample of the rows, spread evenly over their cells, and the cells' sides.

    It is None unless most cuts cross only a step of a grid, where the counts show no valley.
    """
    cuts = pairs[-n_cuts:]
    ends = points.scaled[cuts.ravel()]
    some = points.scaled[:: len(points) // 200 + 1]
    steps = _steps(np.concatenate([some, ends]), points.resolution)
    squares = (ends[::2] - ends[1::2]) ** 2
    is_step = 2 * squares.sum(axis=1, where=squares < (1.5 * steps) ** 2) > squares.sum(axis=1)
    if 2 * is_step.sum() < n_cuts:
        return None
    parents = np.arange(len(points))
    join(parents, pairs[:-n_cuts])
    clusters = numbered(parents)
    if np.median(_dips(counts, clusters, cuts[is_step])) > CLEAR_DIP:
        return None
    rows = points.scaled[_sample(counts, clusters)]
    return rows + steps * np.random.default_rng(0).uniform(-0.5, 0.5, rows.shape), steps


def _steps(X: Array, resolution: float) -> Array:
    """Of each column's grid, or 0 if it has none or its step dwarfs the other columns."""
    gaps = np.diff(np.sort(X, axis=0), axis=0)
    is_gap = gaps > resolution
    n_gaps, steps = is_gap.sum(axis=0), gaps.min(axis=0, where=is_gap, initial=np.inf)
    multiples, varies = gaps / steps, n_gaps > 0
    is_grid = (np.abs(multiples - multiples.round()) < OFF_GRID).all(axis=0) & varies
    if not is_grid[varies].all():
        is_grid &= n_gaps > 1  # a flag among measurements is not a rounded one
    steps = np.where(is_grid, steps, 0)
    if not steps.any():
        return steps
    spreads = np.sort(np.maximum(X.std(axis=0), steps)[varies])
    return steps * (steps < CLEAR_JUMP * spreads[(len(spreads) - 1) // 2])


def _dips(counts: Array, clusters: Array, cuts: Array) -> Array:
    """How far the root of the count falls from the lower peak of two clusters to their link."""
    peaks = np.zeros(len(counts), counts.dtype)
    np.maximum.at(peaks, clusters, counts)
    return np.sqrt(peaks[clusters[cuts]].min(axis=1)) - np.sqrt(counts[cuts].min(axis=1))


def _sample(counts: Array, clusters: Array) -> Array:
    """The points of evenly spaced rows, with more of them where a cluster would be missed."""
    shares = np.maximum(SAMPLE / counts.sum(), LEAST_SAMPLE / np.bincount(clusters, counts))
    reached = np.cumsum(counts * shares.clip(max=1)[clusters])
    return np.searchsorted(reached, np.arange(0.5, reached[-1]))
