"""How much noise real targets can have at most, from the nearest rows (the Gamma test)."""

from __future__ import annotations

import numpy as np

from fastnn._base.tables import distinct_rows
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._kernels.searches import Ties
from fastnn._rules.network import Targets

MOST_ROWS, FEWEST_ROWS = 1000, 10
SMALL_TABLE = 8  # rows
BLUR = 0.2  # how far an input may be from either extreme, over its range, and still be a switch


def distinct_examples(engine: Engine, feed: Feed, targets: Targets) -> tuple[Array, Array]:
    """The inputs and targets of some rows, without copies, which would show no noise."""
    feed = feed.only(np.arange(0, feed.n_rows, -(-feed.n_rows // MOST_ROWS)))
    wanted = feed.through(lambda step, _: targets.batch(step)[0], targets.values.table.shape[1])
    rows = np.hstack([engine.evaluate(feed), engine.evaluate(wanted)], dtype=np.float64)
    rows = rows[distinct_rows(rows)[0]]
    return rows[:, : feed.n_features], rows[:, feed.n_features :]


def noise_bound(engine: Engine, X: Array, y: Array) -> float | None:
    """Half the mean squared difference between the targets of nearest rows, if there are enough.

    That is the noise's variance, and whatever the function changes by between them. Of rows that
    are equally near, the first counts.
    """
    if len(X) < FEWEST_ROWS:
        return None
    points = np.ldexp(X, -np.frexp(np.abs(X).max())[1])  # exactly, so that ties stay ties
    nearest = engine.backend.search(points, Ties(), engine.n_threads).others(1).targets[:, 0]
    return float(np.square(y - y[nearest]).mean() / 2) or None


def is_truth_table(X: Array, y: Array) -> bool:
    """Whether the rows answer yes or no, just once, for each state of some switches.

    A larger table may well be noisy, unless each switch alone says exactly nothing, as in parity.
    """
    if len(X).bit_count() > 1 or not _are_switches(X, BLUR) or not _are_switches(y, 0):
        return False
    is_on = X - X.min(axis=0) > np.ptp(X, axis=0) / 2
    flips = (is_on != is_on[0])[:, np.ptp(X, axis=0) > 0]  # a column and its opposite are one
    if not flips.size or len(distinct_rows(flips)[0]) < len(X):
        return False
    is_complete = len(X) == 2 ** len(distinct_rows(flips.T)[0])
    leanings = np.where(flips, 1, -1).T @ (y != y[0])
    return is_complete and (len(X) <= SMALL_TABLE or not leanings.any())


def _are_switches(columns: Array, blur: float) -> bool:
    low, high = columns.min(axis=0), columns.max(axis=0)
    return bool((np.minimum(columns - low, high - columns) <= blur * (high - low)).all())
