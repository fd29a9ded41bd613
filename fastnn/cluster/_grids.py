"""Rounded or counted columns. The step between two of their values is no gap between clusters."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn.cluster._few_values import CLEAR_JUMP
from fastnn.cluster._forest import join, numbered
from fastnn.cluster._points import Points

SAMPLE, LEAST_SAMPLE = 2000, 20  # rows, in all and from each cluster
OFF_GRID = 0.05  # steps
CLEAR_DIP = 2.0  # in the root of a count, whose standard deviation is a half


def unrounded(points: Points, counts: Array, pairs: Array, n_cuts: int) -> Array | None:
    """A sample of the rows, spread evenly over their cells, if most of the last merges cross
    only a step of a grid, and the counts show no valley there."""
    cuts = pairs[-n_cuts:]
    ends = points.scale(points.values[cuts.ravel()])
    some = points.scale(points.values[:: len(points) // 200 + 1])
    steps = _steps(np.concatenate([some, ends]), points.resolution)
    lengths = np.abs(ends[::2] - ends[1::2])
    squares = lengths**2
    is_step = 2 * squares.sum(axis=1, where=lengths < 1.5 * steps) > squares.sum(axis=1)
    if 2 * is_step.sum() < n_cuts:
        return None
    parents = np.arange(len(points))
    join(parents, pairs[:-n_cuts])
    clusters = numbered(parents)
    if np.median(_dips(counts, clusters, cuts[is_step])) > CLEAR_DIP:
        return None
    rows = _sample(counts, clusters)
    shifts = np.random.default_rng(0).uniform(-0.5, 0.5, (len(rows), len(steps)))
    return points.scale(points.values[rows]) + shifts * steps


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
