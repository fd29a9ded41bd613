"""Column statistics, gathered in float64 a few rows at a time, and the scalers made from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastnn._cached import cached_property
from fastnn._kernels.ops import Array
from fastnn._steps.engine import CHUNK_ELEMENTS, Engine
from fastnn._steps.feed import Feed, Scaler
from fastnn._tables import row_blocks

ROUNDING = 16 * np.finfo(np.float64).eps  # a column that varies by less, relatively, is constant
TINY = 1e-300  # and so is one whose range is too small to divide by


class Extent(NamedTuple):
    low: Array
    high: Array
    zero_share: float


class Columns:
    """Statistics of a feed's columns. Each takes a pass over the rows, when it is first used."""

    def __init__(self, engine: Engine, feed: Feed) -> None:
        self.feed = feed
        self._engine = engine if feed.stages else replace(engine, dtype=np.dtype(np.float64))

    def _chunks(self) -> Iterator[Array]:
        return self._engine.chunks(self.feed)

    def _unconverted_chunks(self) -> Iterator[Array]:
        """For statistics that round nothing, which can be taken where the rows lie."""
        feed, (table, *others) = self.feed, self.feed.tables
        is_whole = isinstance(table, np.ndarray) and not others and feed.rows is None
        if not is_whole or feed.scaler or feed.stages:
            return self._chunks()
        return (table[rows] for rows in row_blocks(len(table), table.shape[1], CHUNK_ELEMENTS))

    @cached_property
    def extent(self) -> Extent:
        low, high = np.full(self.feed.n_features, np.inf), np.full(self.feed.n_features, -np.inf)
        zeros = 0
        for chunk in self._unconverted_chunks():
            np.minimum(low, chunk.min(axis=0), out=low)
            np.maximum(high, chunk.max(axis=0), out=high)
            zeros += int(np.count_nonzero(chunk == 0))
        return Extent(low, high, zeros / (self.feed.n_rows * self.feed.n_features))

    @cached_property
    def mean(self) -> Array:
        total = sum(chunk.sum(axis=0, dtype=np.float64) for chunk in self._chunks())
        return np.asarray(total) / self.feed.n_rows

    @cached_property
    def span(self) -> Array:
        """Each column's range, and 0 for a constant one."""
        low, high, _ = self.extent
        with np.errstate(over="ignore"):
            span = high - low
        if not np.isfinite(span).all():
            raise ValueError("The data's range is too large for float64. Scale it down.")
        varies = span > np.maximum(ROUNDING * np.maximum(-low, high), TINY)
        return np.where(varies, span, 0.0)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Mean and standard deviation, summed within [0, 1] where squares cannot overflow."""
        low, unit = self.extent.low, _or_one(self.span)
        sums, squares = np.zeros_like(low), np.zeros_like(low)
        for chunk in self._chunks():
            within = (chunk - low) / unit
            sums += within.sum(axis=0)
            squares += np.einsum("ij,ij->j", within, within)
        mean = sums / self.feed.n_rows
        variance = np.maximum(squares / self.feed.n_rows - mean**2, 0)
        return low + unit * mean, self.span * np.sqrt(variance)


def z_scores(columns: Columns) -> Scaler:
    mean, deviation = columns.moments
    # A constant, such as the first row of a stream, still shows the column's unit.
    return Scaler(mean, 1 / _or_one(np.where(deviation > 0, deviation, np.abs(mean))))


def unit_range(columns: Columns) -> Scaler:
    """Into [0, 1], for binary units."""
    scaler = keeping_zeros(columns) or Scaler(columns.extent.low, 1 / _or_one(columns.span))
    return replace(scaler, clip=True)


def automatic(columns: Columns) -> Scaler:
    return keeping_zeros(columns) or z_scores(columns)


def for_network(columns: Columns, standardize: bool | str) -> Scaler:
    if standardize == "auto":
        return automatic(columns)
    return z_scores(columns) if standardize else Scaler.identity(columns.feed.n_features)


def common_scale(columns: Columns, spread: float) -> Scaler:
    """Centred, with a mean variance of spread². One factor keeps a squared error's meaning."""
    mean, deviation = columns.moments
    unit = np.hypot.reduce(deviation) / np.sqrt(len(mean))
    return Scaler(mean, np.full(len(mean), spread / (unit or 1)))


def unit_length(columns: Columns) -> Scaler:
    """Not centred, with a mean squared row length of 1."""
    unit = np.hypot.reduce(np.hypot(*columns.moments))
    return Scaler(
        np.zeros(columns.feed.n_features), np.full(columns.feed.n_features, 1 / (unit or 1))
    )


def keeping_zeros(columns: Columns) -> Scaler | None:
    """Pixels and counts are divided by their maximum: that keeps the zeros, which are fast."""
    low, high, zero_share = columns.extent
    if zero_share < 0.5 or low.min() < 0 or not high.any():
        return None
    # One large column among indicators would shrink them all to nothing.
    share_a_unit = high.max() <= 10 * np.median(high[high > 0])
    unit = np.full_like(high, high.max()) if share_a_unit else _or_one(high)
    return Scaler(np.zeros_like(high), 1 / unit)


def _or_one(values: Array) -> Array:
    return np.where(values > TINY, values, 1.0)
