"""The targets and the inputs that a mixture of Gaussian experts cannot treat like the others."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import bdtrc

from fastnn._base.tables import dense, distinct_rows
from fastnn._base.types import Array
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._mixture.experts import MixtureData
from fastnn.modular._mixture.linear import ridge_regression, with_ones

FEWEST_IN_MODE, MOST_FAR = 10, 0.05  # so many rows, or a larger share of them, are a mode
NARROWEST_GAP = 15  # times the distance of the next target from the median
RAREST_GAP = 7.0  # a power law leaves a wider one with a chance of exp(-7)
FEWEST_IN_TAIL, MOST_IN_TAIL = 4, 1000
CHANCE = 0.01  # that inputs which say nothing pass one of the tests
MOST_IN_REGION = 10  # rows for each far one
FEWEST_IN_GROUP = 30  # rows; with fewer a gate that is free fits their noise
MOST_LEVELS, GLANCE = 12, 48


def wild_rows(examples: ScaledExamples, y: Array, counts: Array) -> Array:
    """The places of the given rows that have a far target, of which their inputs give no sign."""
    kept, is_wild = np.flatnonzero(examples.is_kept), np.zeros(len(counts), bool)
    for column in y[kept].T.astype(np.float64):
        if (is_far := far_targets(column, counts)).any():
            # The scaled rows tell categories apart, but only the given ones hold far inputs.
            given = dense(examples.table[kept]).astype(np.float64)
            given = np.c_[np.nan_to_num(given), np.isnan(given)]
            firsts, kinds = distinct_rows(np.c_[column, given])
            far, weights = is_far[firsts], np.bincount(kinds, counts)
            is_explained = _are_set_apart(examples.X[firsts], far)
            is_explained |= _are_predicted(given[firsts], column[firsts], weights, far)
            is_wild |= is_far & ~is_explained[kinds]
    return kept[is_wild]


def far_targets(y: Array, counts: Array) -> Array:
    """Whether each lies far beyond the others, and is neither in a mode nor in their tail."""
    order, total = np.argsort(y), counts.sum()
    distances = np.abs(y - y[order[np.searchsorted(counts[order].cumsum(), total / 2)]])
    order = np.argsort(-distances)
    ranked, ranks = distances[order], counts[order].cumsum()
    is_few = (ranks < FEWEST_IN_MODE - 1e-9) & (ranks <= max(MOST_FAR * total, 1))
    steps = np.arange(min(2 + int(math.sqrt(total)), MOST_IN_TAIL)) + 1e-6
    # The innermost gap comes first, so that far targets cannot vouch for each other.
    for i in np.flatnonzero(is_few[:-1] & (ranked[:-1] / NARROWEST_GAP > ranked[1:]))[::-1]:
        places = np.searchsorted(ranks, ranks[i] + steps)
        tail = np.log(ranked[places[places < np.count_nonzero(ranked)]])
        if len(tail) >= FEWEST_IN_TAIL:  # or nearly all are equal, and say little of their size
            power = np.mean(tail[:-1] - tail[-1])  # Hill's estimate
            if math.log(ranked[i]) - tail[0] > RAREST_GAP * power:
                return distances >= ranked[i]
    return np.zeros(len(y), bool)


def _are_set_apart(X: Array, is_far: Array) -> Array:
    """Whether far rows share a rare category, the end of a column, or a neighbourhood."""
    far, is_apart = np.flatnonzero(is_far), np.zeros(len(X), bool)
    is_rare = np.not_equal(X, np.median(X, axis=0))
    is_own = 3 * is_rare[far].sum(axis=0) >= is_rare.sum(axis=0)
    is_apart[far] = is_rare[far][:, is_own].any(axis=1)
    for column in X.T:
        for depths in column, -column:
            is_apart |= _crowd(depths, is_far, CHANCE / (2 * X.shape[1]))
    for i in far:
        others = np.arange(len(X)) != i
        near = _crowd(np.square(X - X[i]).sum(axis=1)[others], is_far[others], CHANCE / len(far), 1)
        is_apart[others] |= near
        is_apart[i] |= near.any()
    return is_apart


def _crowd(depths: Array, is_far: Array, chance: float, fewest: int = 2) -> Array:
    """The rows of least depth, as far as they hold more far ones than chance would put there."""
    limits = np.sort(depths[is_far])
    found, sizes = np.arange(1, len(limits) + 1), (depths <= limits[:, None]).sum(axis=1)
    is_rare = bdtrc(found - 1, len(limits), sizes / len(depths)) < chance
    is_crowd = (is_rare | (sizes == found)) & (found >= fewest) & (sizes <= MOST_IN_REGION * found)
    return depths <= limits[is_crowd].max(initial=-np.inf)


def _are_predicted(X: Array, y: Array, weights: Array, is_far: Array) -> Array:
    """Whether a linear fit to the rows that are not far comes at least half of the way."""
    near = ~is_far
    X, y = X / np.abs(X).max(axis=0).clip(1e-300), y - np.median(y[near])
    X = (X - X[near].mean(axis=0))[:, np.ptp(X[near], axis=0) > 0]
    design = with_ones((X / np.abs(X[near]).max(axis=0)).T)
    line = ridge_regression(design[:, near], y[None, near], weights[near], np.full(1, 1e-3))
    return np.abs(y - line[0] @ design) < np.abs(y) / 2


def deciding_inputs(data: MixtureData) -> Array:
    """Whether each row of the design sorts the examples into groups that need their own experts.

    Such a group has other slopes or another spread. A mere shift is within any expert's reach.
    """
    design, y, weights = data
    groups, is_deciding = _groups(data), np.zeros(len(design), bool)
    if not groups:
        return is_deciding
    shares = weights / weights.sum()
    members = np.array([design[i] == level for i, level in groups], np.float64)
    members -= (members @ shares)[:, None]
    centred = design[:-1] - (design[:-1] @ shares)[:, None]
    # A score test for each group and each sign, with Bonferroni's correction.
    bar = 2 * math.log(len(groups) * len(design) * len(y) / CHANCE)
    for errors in y - ridge_regression(design, y, weights, np.full(len(y), 1e-3)) @ design:
        signs = np.vstack([centred * errors, np.abs(errors) - np.abs(errors) @ shares]) * shares
        differs = np.square(members @ signs.T) > bar * (np.square(members) @ np.square(signs).T)
        is_deciding[[groups[k][0] for k in np.flatnonzero(differs.any(axis=1))]] = True
    return is_deciding


def _groups(data: MixtureData) -> list[tuple[int, float]]:
    """The input and the value of each large group, in the inputs that have few values."""
    glance, groups = np.sort(data.design[:, :GLANCE]), []
    for i in np.flatnonzero(np.count_nonzero(np.diff(glance), axis=1) < MOST_LEVELS).tolist():
        levels, places = np.unique(data.design[i], return_inverse=True)
        large = levels[np.bincount(places, data.weights) >= FEWEST_IN_GROUP]
        if len(levels) <= MOST_LEVELS and len(large) > 1:
            groups += [(i, level) for level in (large[1:] if len(levels) == 2 else large)]
    return groups
