"""The distinct rows of a table, in an order and a unit that owe nothing to how they were given."""

from __future__ import annotations

import numpy as np

from fastnn._base.cached import cached_property
from fastnn._base.types import Array

TIE, WIDEST_TIE = 1e-9, 1e-4  # relative; the second is for data whose own digits are few


class Points:
    """`scaled` is centred, so that dot products keep their digits, and no square overflows."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self._center = np.median(values / 2, axis=0)
        self._exponent = int(np.frexp(np.abs(values / 2 - self._center).max())[1])

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def scaled(self) -> Array:
        return self.scale(self.values)

    def scale(self, X: Array) -> Array:
        return np.ldexp(X / 2 - self._center, -self._exponent)

    def scale_length(self, length: float) -> float:
        return float(np.ldexp(length, -self._exponent - 1))

    def unscale_length(self, length: float) -> float:
        return float(np.ldexp(length, self._exponent + 1))

    @cached_property
    def varies(self) -> Array:
        return np.ptp(self.scaled, axis=0) > 0

    @cached_property
    def resolution(self) -> float:
        """How far rounding may have moved a scaled distance."""
        sizes = np.ldexp(np.abs(self.values[:, self.varies]).max(axis=0), -self._exponent - 1)
        return 2 * float(
            np.finfo(np.float32 if _is_single(self.values) else float).eps * np.hypot.reduce(sizes)
        )

    def lengths(self, rows: Array, others: Array) -> Array:
        """The scaled distances between rows of index arrays that broadcast together."""
        differences = self.scaled[others] - self.scaled[rows]
        return np.sqrt(np.einsum("...k,...k->...", differences, differences))


@np.errstate(over="ignore")
def _is_single(values: Array) -> bool:
    """Whether they are fractions that have been rounded to float32: all fit, and some only just."""
    single = values.astype(np.float32)
    fill_it = (single.view(np.uint32) & 3).any() and (values % 1).any()
    return bool(fill_it and np.array_equal(single, values))


def tie_slack(lengths: Array, resolution: float) -> Array:
    """Within how much of each length another counts as equal to it."""
    return np.clip(resolution, TIE * lengths, WIDEST_TIE * lengths)


def restore_ties(lengths: Array, resolution: float) -> Array:
    """If the lengths take a few values, blurred by rounding, make each of them one value again."""
    if resolution < TIE / 100 * np.median(lengths[:: len(lengths) // 1000 + 1]):
        return lengths
    values = np.unique(lengths)
    slack = tie_slack(values, resolution)
    firsts = np.flatnonzero(np.r_[True, np.diff(values) > slack[1:]])
    lasts = np.r_[firsts[1:], len(values)] - 1
    if len(firsts) > 0.9 * len(values) or (values[lasts] - values[firsts] > 2 * slack[lasts]).any():
        return lengths
    return values[firsts][np.searchsorted(values[firsts], lengths, "right") - 1]
