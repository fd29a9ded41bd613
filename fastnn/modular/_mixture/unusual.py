"""The targets and the inputs that a mixture of Gaussian experts cannot treat like the others."""

from __future__ import annotations

import math

import numpy as np

from fastnn._base.types import Array
from fastnn._estimator.spread import Spread
from fastnn.modular._mixture.experts import MixtureData

FEWEST_IN_MODE = 10  # rows, from which an expert can learn
RAREST_GAP = 7.0  # a power law leaves a wider one with a chance of exp(-7)
FEWEST_IN_TAIL = 4
FEWEST_IN_GROUP = 30  # rows; with fewer a gate that is free fits their noise
MOST_LEVELS, GLANCE = 12, 48


def wild_rows(y: Array, weights: Array | None) -> Array:
    """Whether each has a target far beyond the others, which is neither a mode nor their tail."""
    is_wild = np.zeros(len(y), bool)
    for column in y.T.astype(np.float64):
        spread = Spread(column, weights, column.min(), column.max(), is_fenced=True)
        is_fenced = (column < spread.low) | (column > spread.high)
        if 0 < np.count_nonzero(is_fenced) < FEWEST_IN_MODE:
            distances = np.abs(column - spread.median)
            is_wild |= is_fenced & (distances > _reach_of_tail(distances[~is_fenced]))
    return is_wild


def _reach_of_tail(distances: Array) -> float:
    """How far the next might lie, by Hill's estimate of the power with which they thin out."""
    tail = np.sort(distances[distances > 0])[-2 - math.isqrt(len(distances)) :]
    if len(tail) < FEWEST_IN_TAIL:  # nearly all are equal, and the rest say little of their size
        return math.inf
    with np.errstate(over="ignore"):
        return float(tail[-1] * np.exp(RAREST_GAP * np.log(tail[1:] / tail[0]).mean()))


def grouping_inputs(data: MixtureData) -> Array:
    """Whether each row of the design sorts the examples into a few groups, as a category does."""
    glance = np.sort(data.design[:, :GLANCE])
    is_grouping = np.count_nonzero(np.diff(glance), axis=1) < MOST_LEVELS
    for i in np.flatnonzero(is_grouping):
        sizes = np.bincount(np.unique(data.design[i], return_inverse=True)[1], data.weights)
        is_grouping[i] = len(sizes) <= MOST_LEVELS and np.sum(sizes >= FEWEST_IN_GROUP) > 1
    return is_grouping
