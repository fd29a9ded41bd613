"""Where one column's numbers lie, by statistics that an outlier cannot move."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._estimator.columns import is_beyond_rounding
from fastnn._estimator.scaling import NORMAL_IQR, WIDEST_BULK

TAIL = 0.05
FENCE = 10  # times the span so far: a wider gap cuts off the values beyond it
MOST_WILD, WILD_SHARE = 3, 0.005  # more different values than both are a real group
FEWEST_TRIMMED = 8  # rows, from which each tail has at least one
END_BIN, MANY_ROWS = 0.3, 5000  # with so many, this much of a long last bin is cut off
SHARES = np.array([TAIL, 0.25, 0.5, 0.75, 1 - TAIL])


class Spread:
    """From a sample that may have gaps, and the whole column's extremes.

    `low` and `high` are those of the values that are not wild or, unless `is_fenced`, of all.
    """

    def __init__(
        self, values: Array, weights: Array | None, low: float, high: float, is_fenced: bool
    ) -> None:
        if not low <= high:  # all are missing
            values, weights, low, high = np.zeros(1), None, 0.0, 0.0
        elif np.isnan(values).all():
            values, weights = np.array([low, high]), None
        self.count = count = len(values) - np.count_nonzero(np.isnan(values))
        self._sorted = np.sort(values)[:count]
        self._totals = None if weights is None else weights[np.argsort(values)[:count]].cumsum()
        self.distinct = self._sorted[np.r_[True, self._sorted[1:] != self._sorted[:-1]]]
        trimmed = int(count >= FEWEST_TRIMMED)
        places = self._places(SHARES).clip(trimmed, count - 1 - trimmed)
        first, lower, self.median, upper, last = self._sorted[places].tolist()

        bulk = last - first or self._usual_gap() or high - low
        self.unit = max((upper - lower) / NORMAL_IQR, bulk / WIDEST_BULK) if last > first else bulk
        self.low, self.high = low, high
        if is_fenced and len(self.distinct) > 1:
            self.high = self._reach(self.distinct, high, last, bulk)
            self.low = -self._reach(-self.distinct[::-1], -low, -first, bulk)
        self.is_whole = (self.low, self.high) == (low, high)
        self.span = (self.high - self.low) * bool(is_beyond_rounding(self.low, self.high))

    def _reach(self, distinct: Array, extreme: float, start: float, bulk: float) -> float:
        """The highest value that is not wild. The bulk ends at `start`."""
        tail = np.append(distinct[np.searchsorted(distinct, start) :], extreme)
        tail = tail[-max(MOST_WILD, int(WILD_SHARE * self.count)) - 2 :]
        is_cut = np.diff(tail) > FENCE * (tail[:-1] - start + bulk)
        return float(tail[is_cut.argmax()]) if is_cut.any() else extreme

    def _places(self, shares: Array) -> Array:
        if self._totals is None:
            return (np.ceil(shares * len(self._sorted)).astype(np.intp) - 1).clip(0)
        return np.searchsorted(self._totals, shares * self._totals[-1] * (1 - 1e-12))

    def _usual_gap(self) -> float:
        """Where nearly all the values are equal, the others give the unit."""
        gaps = np.abs(self._sorted[self._sorted != self.median] - self.median)
        return float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 0.0

    def tame(self, values: Array) -> Array:
        return np.where(np.isnan(values), self.median, values.clip(self.low, self.high))

    def edges(self, count: int) -> Array:
        """Of about so many bins: every value if there are few, and otherwise quantiles."""
        edges = self.distinct
        if len(edges) > 2 * count:
            shares = np.arange(count + 1) / count
            shares = (
                np.r_[shares, END_BIN / count, 1 - END_BIN / count]
                if self.count >= MANY_ROWS
                else shares
            )
            edges = np.unique(self._sorted[self._places(shares)])
        if len(edges) <= count // 2:  # ties have taken most of the quantiles
            spare = np.linspace(0, len(self.distinct) - 1, 2 * count).round().astype(np.intp)
            edges = np.r_[edges, self.distinct[spare]]
        return np.unique(edges.clip(self.low, self.high))
