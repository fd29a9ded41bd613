"""Column statistics, gathered in float64 a few rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._base.cached import cached_property
from fastnn._base.schema import CODE, TEXT
from fastnn._base.tables import row_blocks
from fastnn._base.types import Array
from fastnn._engine.engine import CHUNK_ELEMENTS, Engine
from fastnn._engine.feed import Feed
from fastnn._engine.resampling import resample

ROUNDING = 16 * np.finfo(np.float64).eps  # a column that varies by less, relatively, is constant
TINY = 1e-300  # and so is one whose range is too small to divide by
SAMPLE_ROWS, SAMPLE_ELEMENTS, FEWEST_SAMPLED = 2**15, 2**21, 2**10
WIDE = 1024  # columns; with fewer, sparse rows are summed as dense ones are, to the same bits


class Extent(NamedTuple):
    low: Array
    high: Array
    density: Array
    """The share of each column that is not zero."""


class Columns:
    """Statistics of a feed's columns. Each takes a pass over the rows, when it is first used.

    `weights` has a positive one, of at most 1, for each of the feed's rows.
    """

    def __init__(self, engine: Engine, feed: Feed, weights: Array | None = None) -> None:
        self.engine, self.feed, self._weights = engine, feed, weights
        self._engine = engine if feed.stages else replace(engine, dtype=np.dtype(np.float64))
        self._total_weight = feed.n_rows if weights is None else weights.sum()

    def places(self, most: int, rng: np.random.Generator) -> Array:
        """Some of the rows, by weight."""
        n_rows = self.feed.n_rows
        if self._weights is None:
            return np.sort(rng.choice(n_rows, min(n_rows, most), replace=False))
        order = rng.permutation(n_rows)
        return order[resample(self._weights[order], min(4 * n_rows, most), rng)]

    def some_rows(self, n_entries: int) -> Array:
        places = self.places(-(-n_entries // self.feed.n_features), np.random.default_rng(0))
        return self._engine.evaluate(self.feed.only(places))

    def _chunks(self) -> Iterator[Array]:
        return (np.ascontiguousarray(own, self._engine.dtype) for own in self.unconverted_chunks())

    def unconverted_chunks(self) -> Iterator[Array]:
        """For statistics that round nothing, which can be taken where the rows lie."""
        feed, (table, *others) = self.feed, self.feed.tables
        is_whole = isinstance(table, np.ndarray) and not others and feed.rows is None
        if not is_whole or feed.scaler or feed.stages:
            return self._engine.chunks(feed)
        return (table[rows] for rows in row_blocks(len(table), table.shape[1], CHUNK_ELEMENTS))

    def _with_weights(self, chunks: Iterator[Array]) -> Iterator[tuple[Array, Array | None]]:
        start = 0
        for chunk in chunks:
            yield chunk, None if self._weights is None else self._weights[start:][: len(chunk)]
            start += len(chunk)

    @property
    def _is_sparse(self) -> bool:
        feed = self.feed
        if feed.scaler or feed.stages or feed.n_features < WIDE:
            return False
        return not any(isinstance(table, np.ndarray) for table in feed.tables)

    def _entries(self) -> Iterator[tuple[Array, Array, Array]]:
        """For sparse tables, some of the non-zeros at a time: columns, values and rows' weights."""
        tables, rows = self.feed.tables, self.feed.rows
        table = tables[0] if len(tables) == 1 else sparse.vstack(tables, "csr")
        for some in row_blocks(self.feed.n_rows, table.nnz // table.shape[0] + 1):
            block = table[some if rows is None else rows[some]]
            weights = np.ones(block.shape[0]) if self._weights is None else self._weights[some]
            is_set = block.data != 0
            by_entry = weights.repeat(np.diff(block.indptr))
            yield block.indices[is_set], block.data[is_set].astype(np.float64), by_entry[is_set]

    def _sum_of_entries(self, function: Callable[[Array, Array], Any]) -> Array:
        """For each column, the weighted sum of function(columns, values) over its non-zeros."""
        width, entries = self.feed.n_features, self._entries()
        return np.asarray(
            sum(np.bincount(c, w * function(c, x), width) for c, x, w in entries), float
        )

    def _sparse_extent(self) -> Extent:
        width = self.feed.n_features
        low, high, counts = (
            np.full(width, np.inf),
            np.full(width, -np.inf),
            np.zeros(width, np.int64),
        )
        for columns, values, _ in self._entries():
            np.minimum.at(low, columns, values)
            np.maximum.at(high, columns, values)
            counts += np.bincount(columns, minlength=width)
        has_zeros = counts < self.feed.n_rows
        np.minimum(low, 0, out=low, where=has_zeros)
        np.maximum(high, 0, out=high, where=has_zeros)
        nonzeros = counts if self._weights is None else self._sum_of_entries(lambda c, x: 1)
        return Extent(low, high, np.where(has_zeros, nonzeros / self._total_weight, 1))

    @cached_property
    def extent(self) -> Extent:
        if self._is_sparse:
            return self._sparse_extent()
        low, high = np.full(self.feed.n_features, np.inf), np.full(self.feed.n_features, -np.inf)
        nonzeros = np.zeros_like(low)
        for chunk, weights in self._with_weights(self.unconverted_chunks()):
            least, most = (
                (np.fmin, np.fmax) if chunk.dtype.kind == "f" else (np.minimum, np.maximum)
            )
            np.fmin(low, least.reduce(chunk), out=low)
            np.fmax(high, most.reduce(chunk), out=high)
            nonzeros += _total((chunk != 0).view(np.uint8), weights, np.uint32)
        return Extent(low, high, nonzeros / self._total_weight)

    @cached_property
    def sample(self) -> tuple[Array, Array | None]:
        """Enough of the rows for quantiles, a column at a time, and their weights."""
        feed, weights = self.feed, self._weights
        count = min(max(SAMPLE_ELEMENTS // feed.n_features, FEWEST_SAMPLED), SAMPLE_ROWS)
        if feed.n_rows > count:
            chosen = np.sort(np.random.default_rng(0).choice(feed.n_rows, count, replace=False))
            feed, weights = feed.only(chosen), None if weights is None else weights[chosen]
        rows, start = np.empty((feed.n_rows, feed.n_features), order="F"), 0
        for chunk in Columns(self.engine, feed).unconverted_chunks():
            rows[start : (start := start + len(chunk))] = chunk
        return rows, weights

    @cached_property
    def _census(self) -> tuple[Array, dict[int, Array]]:
        kinds = enumerate(self.feed.schema or ())
        counts = {
            place: np.zeros(len(own.levels) + 1, int)
            for place, own in kinds
            if own.kind in (TEXT, CODE)
        }
        has_gaps = np.zeros(self.feed.n_features, bool)
        for chunk in self.unconverted_chunks() if counts or self.feed.has_gaps else ():
            has_gaps |= np.isnan(chunk).any(axis=0)
            for place, own in counts.items():
                own += np.bincount(np.fmax(chunk[:, place] + 1, 0).astype(np.intp), None, len(own))
        return has_gaps, counts

    @property
    def has_gaps(self) -> Array:
        return self._census[0]

    def level_counts(self, place: int) -> Array:
        """The rows of each level of a category."""
        return self._census[1][place][1:]

    @cached_property
    def mean(self) -> Array:
        if self._is_sparse:
            return self._sum_of_entries(lambda _, values: values) / self._total_weight
        total = sum(_total(*part) for part in self._with_weights(self._chunks()))
        return np.asarray(total) / self._total_weight

    @cached_property
    def span(self) -> Array:
        """Each column's range, and 0 for a constant one."""
        low, high, _ = self.extent
        with np.errstate(over="ignore"):
            span = high - low
        if not np.isfinite(span).all():
            raise ValueError("The data's range is too large for float64. Scale it down.")
        return np.where(is_beyond_rounding(low, high), span, 0.0)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Mean and standard deviation, summed within [0, 1] where squares cannot overflow."""
        low, unit = self.extent.low, or_one(self.span)
        sums, squares = self._sparse_sums(low, unit) if self._is_sparse else self._sums(low, unit)
        mean = sums / self._total_weight
        # Equal weights could give no less, and light rows must not end up far out of range.
        variance = np.maximum(squares / self._total_weight - mean**2, 0.5 / self.feed.n_rows)
        return low + unit * mean, self.span * np.sqrt(variance)

    def _sums(self, low: Array, unit: Array) -> tuple[Array, Array]:
        """Of (x - low) / unit, and of its square."""
        sums, squares = np.zeros_like(low), np.zeros_like(low)
        for chunk, weights in self._with_weights(self._chunks()):
            within = (chunk - low) / unit
            sums += _total(within, weights)
            squares += _total(np.square(within, out=within), weights)
        return sums, squares

    def _sparse_sums(self, low: Array, unit: Array) -> tuple[Array, Array]:
        zeros = self._total_weight * (1 - self.extent.density)
        at_zero = np.where(zeros > 0, -low, 0) / unit
        sums = self._sum_of_entries(lambda c, x: (x - low[c]) / unit[c])
        squares = self._sum_of_entries(lambda c, x: np.square((x - low[c]) / unit[c]))
        return sums + zeros * at_zero, squares + zeros * np.square(at_zero)

    @property
    def has_two_values(self) -> Array:
        """Only such a column, or a constant one, has all the variance that its mean allows."""
        (mean, deviation), unit = self.moments, or_one(self.span)
        share = (mean - self.extent.low) / unit
        return np.square(deviation / unit) >= 0.9999 * share * (1 - share)


def _total(chunk: Array, weights: Array | None, dtype: type = np.float64) -> Array:
    return chunk.sum(0, dtype) if weights is None else np.einsum("i,ij->j", weights, chunk)


@np.errstate(over="ignore")
def is_beyond_rounding(low: Any, high: Any) -> Any:
    return high - low > np.maximum(ROUNDING * np.maximum(-low, high), TINY)


def or_one(values: Array) -> Array:
    return np.where(values > TINY, values, 1.0)
