"""The weights of rows, in whatever unit they come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.tables import read_sample_weight
from fastnn._base.types import Array, Table
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import ADAM_EPSILON
from fastnn._estimator.junk import find_junk
from fastnn._kernels.ops import Cost

OUTSIZE = 30  # times the usual weight
WIDEST_ODDS = 1e5  # with a wider start, noise in classes of next to no weight is learned by heart


class Weights(NamedTuple):
    """Sample weights times class weights. A row that is to be left out has zero in both arrays."""

    relative: Array
    """The largest is 1, so that no sum overflows or vanishes."""
    given: Array
    """In the user's unit."""

    @classmethod
    def of(cls, given: Array) -> Weights:
        return cls(relative(given), given)

    def at(self, rows: Array) -> Weights:
        return Weights(self.relative[rows], self.given[rows])

    def times(self, factors: Array) -> Weights:
        with np.errstate(over="ignore"):
            given = np.minimum(self.given * factors, sys.float_info.max)
        return Weights(relative(self.relative * relative(factors)), given)

    @property
    def unequal(self) -> Array | None:
        """The relative ones, unless they make no difference."""
        return self.relative if np.ptp(self.relative) else None

    @property
    def mean(self) -> float:
        """In the user's unit, and above 0."""
        return max(float(self.given.max() * self.relative.mean() / self.relative.max()), 5e-324)


def read_weights(
    sample_weight: Any,
    tables: Sequence[Table],
    by_class: Callable[[Array], Array | None] = lambda _: None,
) -> Weights | None:
    """For the rows of some tables, or None if there are none of either kind.

    `by_class` is given the relative sample weights.
    """
    given = read_sample_weight(1 if sample_weight is None else sample_weight, tables[0].shape[0])
    weights = Weights.of(given)
    if sample_weight is not None:
        weights = _without_the_lightest(weights.times(1.0 * ~find_junk(weights.relative, tables)))
    factors = by_class(weights.relative)
    if factors is None:
        return None if sample_weight is None else weights
    return _without_the_lightest(weights.times(factors))


def weighed(feed: Feed, sample_weight: Any, *targets: Array) -> tuple[Feed, Array | None]:
    """The rows that have some weight, and their relative weights unless those are equal."""
    if sample_weight is None:
        return feed, None
    weights = read_weights(sample_weight, [*feed.tables, *targets])
    require_some_weight(weights)
    assert weights
    if len(rows := np.flatnonzero(weights.relative)) < feed.n_rows:
        feed, weights = replace(feed.only(rows), bounds=None), weights.at(rows)
    return feed, weights.unequal


def _without_the_lightest(weights: Weights) -> Weights:
    """Those that would be lost in any sum with the heaviest."""
    return weights.times(1.0 * (weights.relative > np.finfo(np.float64).eps))


def relative(weights: Array) -> Array:
    return weights / (weights.max() or 1)


def require_some_weight(weights: Weights | None) -> None:
    if weights and not weights.relative.any():
        raise ValueError("Every sample weight is zero: at least one must be positive.")


def usual_weight(weights: Array, strata: Array) -> float:
    """The median in the lightest class. Against a penalty, such a row should count as one."""
    in_order = weights[np.lexsort((weights, strata))]
    _, sizes = np.unique(strata, return_counts=True)
    return float(in_order[np.cumsum(sizes) - 1 - sizes // 2].min())


def usual_share(weights: Array | None, strata: Array) -> float:
    """That weight over the mean, and at most 1. A penalty for the mean would keep it unlearned."""
    return (
        1.0 if weights is None else min(usual_weight(weights, strata) / float(weights.mean()), 1.0)
    )


def epsilon_for(share: float) -> float:
    """Adam learns from any gradient above its epsilon, even of a class of next to no weight."""
    return ADAM_EPSILON * min(max(1 / (WIDEST_ODDS * share), 1) ** 2, 1000)


def for_statistics(weights: Array | None, strata: Array | None = None) -> Array | None:
    """Outsize ones count as usual. Scaled to suit those rows alone, the rest would lie far out."""
    if weights is None:
        return None
    usual = usual_weight(weights, np.zeros(len(weights)) if strata is None else strata)
    return relative(np.where(weights > OUTSIZE * usual, usual, weights))


def first_biases(cost: Cost, targets: Array, weights: Array | None, n_outputs: int) -> Array:
    """What class weights add to the best logits.

    From zero, a heavy class's first errors would set Adam's scale, and the light classes' steps
    would stay too short for thousands of updates.
    """
    if weights is None or not cost.is_for_classes:
        return np.zeros(n_outputs)
    if cost == Cost.SOFTMAX:
        return _log_means(targets[:, 0], weights, n_outputs)
    return np.concatenate([np.diff(_log_means(column, weights, 2)) for column in targets.T])


def _log_means(codes: Array, weights: Array, n_classes: int) -> Array:
    """Of each class's weights, above the lightest class's."""
    totals, sizes = (np.bincount(codes.astype(np.intp), w, n_classes) for w in (weights, None))
    logs, occurs = np.zeros(n_classes), totals > 0
    logs[occurs] = np.log(totals[occurs] / sizes[occurs])
    return np.minimum(logs - logs[occurs].min(), np.log(WIDEST_ODDS)) * occurs
