"""The distinct rows of a table, in an order and a unit that owe nothing to how they were given."""

from __future__ import annotations

import numpy as np

from fastnn._base.cached import cached_property
from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import entry_point
from fastnn._kernels.searches import Ties
from fastnn.cluster._scale import middle

TIE, WIDEST_TIE = 1e-9, 1e-4  # relative; the second is for data whose own digits are few


class Points:
    """`scaled` is centred, so that dot products keep their digits, and no square overflows."""

    def __init__(self, values: Array) -> None:
        self.values = values = np.ascontiguousarray(values, np.float64)
        sample = np.sort(values[:: len(values) // 100 + 1] / 2, axis=0)
        self._center = (sample[len(sample) // 2] + sample[~(len(sample) // 2)]) / 2
        lows, highs, self._is_single = _summary(values)
        self._sizes, self.varies = np.maximum(-lows, highs), highs > lows
        farthest = np.maximum(highs / 2 - self._center, self._center - lows / 2).max()
        self._exponent = int(np.frexp(farthest)[1])

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def scaled(self) -> Array:
        return self.scale(self.values)

    def scale(self, X: Array) -> Array:
        halves = 2.0 ** -(self._exponent // 2), 2.0 ** (self._exponent // 2 - self._exponent)
        return _scaled(np.ascontiguousarray(X, np.float64), self._center, *halves)

    def scale_length(self, length: float) -> float:
        return float(np.ldexp(length, -self._exponent - 1))

    def unscale_length(self, length: float) -> float:
        return float(np.ldexp(length, self._exponent + 1))

    @cached_property
    def resolution(self) -> float:
        """How far rounding may have moved a scaled distance."""
        sizes = np.ldexp(self._sizes[self.varies], -self._exponent - 1)
        eps = np.finfo(np.float32 if self._is_single else float).eps
        return 2 * float(eps * np.hypot.reduce(sizes))

    @property
    def deviations(self) -> Array:
        n, sums = len(self), np.einsum("ij->j", self.scaled)
        squares = np.einsum("ij,ij->j", self.scaled, self.scaled)
        return np.sqrt(np.maximum(squares - sums * sums / n, 0) / (n - 1))


@entry_point
def _summary(values: Array) -> tuple[Array, Array, bool]:
    """Each column's extremes, and whether the values are fractions that have been rounded to
    float32: all fit, and some only just."""
    lows, highs, all_fit, fill_it, has_fractions = (
        values[0].copy(),
        values[0].copy(),
        True,
        False,
        False,
    )
    for row in range(len(values)):
        for column in range(len(lows)):
            x = values[row, column]
            lows[column], highs[column] = min(lows[column], x), max(highs[column], x)
            all_fit &= np.float32(x) == x
            fill_it |= np.float32(x).view(np.uint32) & 3 != 0
            has_fractions |= np.floor(x) != x
    return lows, highs, all_fit and fill_it and has_fractions


@entry_point
def _scaled(X: Array, center: Array, factor: float, other_factor: float) -> Array:
    """By two powers of two, since their product may be out of range."""
    scaled = np.empty(X.shape)
    for row in range(len(X)):
        for column in range(len(center)):
            scaled[row, column] = (X[row, column] / 2 - center[column]) * factor * other_factor
    return scaled


def restore_ties(lengths: Array, ties: Ties) -> Array:
    """If the lengths take a few values, blurred by rounding, make each of them one value again."""
    if ties.resolution < TIE / 100 * middle(lengths[:: len(lengths) // 100 + 1].ravel()):
        return lengths
    values = np.unique(lengths)
    slack = ties.slack(values)
    firsts = np.flatnonzero(np.r_[True, np.diff(values) > slack[1:]])
    lasts = np.r_[firsts[1:], len(values)] - 1
    if len(firsts) > 0.9 * len(values) or (values[lasts] - values[firsts] > 2 * slack[lasts]).any():
        return lengths
    return values[firsts][np.searchsorted(values[firsts], lengths, "right") - 1]
