"""The distinct rows of a table, in an order and a unit that owe nothing to how they were given."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastnn._kernels.ops import Array


def distinct_rows(X: Array) -> tuple[Array, Array]:
    """The first row of each kind, by sorted value, and the kind of each row."""
    order = np.lexsort(X.T[::-1])
    in_order = X[order]
    is_new = np.r_[True, (in_order[1:] != in_order[:-1]).any(axis=1)]
    kinds = np.empty(len(X), np.intp)
    kinds[order] = np.cumsum(is_new) - 1
    return order[is_new], kinds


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
    def resolution(self) -> float:
        """How far rounding may have moved a scaled distance, in data that lies far from zero."""
        offset = np.abs(self._center[np.ptp(self.scaled, axis=0) > 0])
        return float(4 * np.finfo(float).eps * np.hypot.reduce(np.ldexp(offset, -self._exponent)))

    def lengths(self, rows: Array, others: Array) -> Array:
        """The scaled distances between rows of index arrays that broadcast together."""
        differences = self.scaled[others] - self.scaled[rows]
        return np.sqrt(np.einsum("...k,...k->...", differences, differences))
