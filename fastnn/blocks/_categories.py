"""Tables in which every column is a category, as the numbers of their states."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastnn._base import schema as schemas
from fastnn._base.cells import Cells
from fastnn._base.schema import Column
from fastnn._base.tables import dense
from fastnn._base.types import Array
from fastnn._estimator.validation import unmasked

MOST_STATES = 4096
MOST_PLACES = 2**20  # in a `Lookup`
LETTER = np.dtype("U1")


def as_table(X: Any) -> Any:
    """Aligned sequences, given as one string each, become a column for each site."""
    is_series = hasattr(X, "to_list") and not hasattr(X, "columns")
    if not (is_series or isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1):
        return dense(unmasked(X))
    rows = [row.decode("latin-1") if isinstance(row, bytes) else row for row in X]
    if not (rows and all(isinstance(row, str) for row in rows)):
        return X
    if odd := [place for place, row in enumerate(rows) if len(row) != len(rows[0])]:
        raise ValueError(
            f"Sequences must be aligned, but number {odd[0]} has {len(rows[odd[0]])} letters and "
            f"the first has {len(rows[0])}."
        )
    return np.array(rows, str).view("U1").reshape(len(rows), -1)


def find_categories(table: Sequence[Cells], given: Any) -> list[Array]:
    """Each column's states: those `given` for all or for each, or else those that occur, sorted."""
    if isinstance(given, str) and given == "auto":
        return [_occurring(cells.listed()) for cells in table]
    is_each = all(np.ndim(own) == 1 for own in given)
    if is_each and len(given) != len(table):
        raise ValueError(f"categories has {len(given)} lists, but X has {len(table)} columns.")
    return [_as_array([*own]) for own in (given if is_each else [given] * len(table))]


def _occurring(cells: Cells) -> Array:
    """A categorical dtype also counts the levels that it declares."""
    if cells.is_date:
        raise ValueError(f"Column {cells.label!r} of X holds dates. Turn them into categories.")
    values = [v for v, n in zip(cells.values, cells.counts, strict=True) if n or cells.is_declared]
    if not 0 < len(values) <= MOST_STATES:
        raise ValueError(
            f"Column {cells.label!r} of X has {len(values):,} different values, and a category "
            f"must have from 1 to {MOST_STATES:,}."
        )
    values = [*{schemas.as_text(value): value for value in values}.values()]
    are_numbers = all(isinstance(value, Real) for value in values)
    return _as_array(sorted(values, key=float if are_numbers else str))


def _as_array(values: list[Any]) -> Array:
    """Whole numbers are integers, since a gap or a frame may have made floats of them."""
    if not values or len({*map(schemas.as_text, values)}) < len(values):
        raise ValueError(
            f"A column's categories must differ, and be at least one: {values!s:.200}."
        )
    if not all(isinstance(value, Real) for value in values):
        return np.array([*map(schemas.as_text, values)], str)
    numbers = np.array(values, np.float64)
    return (
        numbers.astype(np.int64)
        if (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
        else numbers
    )


def schema_of(categories: Sequence[Array]) -> tuple[Column, ...]:
    return tuple(
        Column(
            schemas.TEXT if own.dtype.kind == "U" else schemas.CODE,
            (*map(schemas.as_text, own.tolist()),),
        )
        for own in categories
    )


class Lookup(NamedTuple):
    """Reads all the columns at once, where the states are integers or single letters."""

    places: Array
    """For each column in turn, that of each key from `low` to `high` among its states."""
    offsets: Array
    low: int
    high: int
    has_letters: bool

    @classmethod
    def of(cls, categories: Sequence[Array]) -> Lookup | None:
        has_letters = all(own.dtype == LETTER for own in categories)
        if not (has_letters or all(own.dtype.kind == "i" for own in categories)):
            return None
        keys = [(own.view(np.uint32) if has_letters else own).astype(np.intp) for own in categories]
        low, high = min(int(own.min()) for own in keys), max(int(own.max()) for own in keys)
        span = high - low + 1
        if len(keys) * span > MOST_PLACES or (has_letters and low == 0):  # empty text is a gap
            return None
        places = np.full((len(keys), span), schemas.UNSEEN, np.float32)
        for row, own in zip(places, keys, strict=True):
            row[own - low] = np.arange(len(own))
        return cls(places.ravel(), span * np.arange(len(keys)) - low, low, high, has_letters)

    def read(self, X: Any) -> Array | None:
        """As `read_codes`, in float32. None unless X is an array of states and NaN."""
        if type(X) is not np.ndarray or X.shape[1:] != self.offsets.shape or not X.size:
            return None
        if not (X.dtype == LETTER if self.has_letters else X.dtype.kind in "biuf"):
            return None
        values, gaps = X.view(np.uint32) if self.has_letters else X, None
        if values.dtype.kind == "f" and (is_gap := np.isnan(values)).any():
            values, gaps = np.where(is_gap, np.float64(self.low), values), is_gap
        if values.min().item() < self.low or values.max().item() > self.high:
            return None
        keys = values.astype(np.intp, order="C")
        if values.dtype.kind == "f" and (keys != values).any():
            return None
        keys += self.offsets
        codes = self.places.take(keys)
        if gaps is not None:
            codes[gaps] = np.nan
        return None if (codes == schemas.UNSEEN).any() else codes


def read_codes(
    table: Sequence[Cells],
    schema: tuple[Column, ...],
    name: str,
    rarest: Callable[[], Array] | None,
) -> Array:
    """Each cell's place among its column's states, and NaN for a gap.

    A value that is no state is an error, unless there is a `rarest` one to stand for it.
    """
    codes = schemas.encode_cells(table, schema, name)
    if not (is_unseen := codes == schemas.UNSEEN).any():
        return codes
    row, place = np.argwhere(is_unseen)[0]
    cells = table[place].listed()
    found = (
        f"Column {cells.label!r} of {name} has {cells.values[cells.data[row]]!r:.60}, which is not"
    )
    if rarest is None:
        raise ValueError(f"{found} among its categories. List them all in `categories`.")
    warnings.warn(
        f"{found} among its categories. Such cells ({is_unseen.sum():,} here) count as their "
        "column's rarest state. To give them their own, list them in `categories`.",
        stacklevel=2,
    )
    return np.where(is_unseen, rarest(), codes)


def labels_at(codes: Array, categories: Sequence[Array]) -> Array:
    """Of one dtype if all the columns are text or all are numbers, and otherwise of objects."""
    is_mixed = len({own.dtype.kind == "U" for own in categories}) > 1
    labels = np.concatenate([own.astype(object) if is_mixed else own for own in categories])
    firsts = np.cumsum([0, *map(len, categories[:-1])])
    return labels[codes.astype(np.intp) + firsts]
