"""How far off a product of experts may be: its own deviations, and its errors in those units."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import ndtri

from fastnn._base.types import Array
from fastnn._engine.columns import apply, join
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer, Function
from fastnn._rules.network import Targets
from fastnn._rules.product import NormalProduct

COVERAGES = np.linspace(0, 1, 201)
NORMAL_QUANTILES = ndtri(0.5 + 0.4999 * COVERAGES)
FEWEST_ERRORS = 5  # for rows with every view, or the others, to have quantiles of their own


def held_out_errors(
    engine: Engine, product: NormalProduct, held: Feed, targets: Targets, rng: np.random.Generator
) -> Array:
    """For these rows, and for some without each view: the errors, and how many views are absent."""

    def measure(step: Step, x: Buffer) -> Buffer:
        means, deviations, n_absent = product.moments(step, x)
        gaps = means - step.batch(targets.values)
        return join([gaps * apply(Function.RECIPROCAL, deviations), n_absent])

    feeds, (n_columns, n_views) = [held], product.owners.shape
    if n_views > 1:
        for inputs, is_owned in zip(product.inputs, product.owners.T, strict=True):
            stays = np.ones(held.n_features)
            stays[inputs] = stays[-n_columns:][is_owned] = 0
            some = held.only(rng.permutation(held.n_rows)[: -(-2 * held.n_rows // n_views)])
            feeds.append(some.through(partial(_times, stays), len(stays)))
    width = len(product.bias) + 1
    return np.vstack([engine.evaluate(own.through(measure, width)) for own in feeds])


def error_quantiles(folds: Sequence[Array]) -> Array:
    """Of each output's `held_out_errors`: for the rows with every view, and for the rest."""
    errors = np.vstack(folds)
    sizes, lacks_a_view = np.abs(errors[:, :-1]), errors[:, -1] > 0
    quantiles = [
        np.quantile(own if len(own) >= FEWEST_ERRORS else sizes, COVERAGES, 0, method="weibull").T
        for own in (sizes[~lacks_a_view], sizes[lacks_a_view])
    ]
    return np.array(quantiles, np.float64, order="C")


def error_sizes(quantiles: Array, coverage: float | None) -> Array:
    """Those with that coverage, or else the root mean squares."""
    if coverage is None:
        return np.sqrt(np.square(quantiles[..., :-1]).mean(axis=-1))
    below, share = divmod(coverage * (len(COVERAGES) - 1), 1)
    low, high = quantiles[..., int(below)], quantiles[..., min(int(below) + 1, len(COVERAGES) - 1)]
    return low + share * (high - low)


def _times(row: Array, step: Step, x: Buffer) -> Buffer:
    return x * row
