"""What each column of a table is, and the table as numbers: one for each of its cells."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastnn._base.cells import Cells, read_cells
from fastnn._base.types import Array

KINDS = NUMBER, DATE, TEXT, CODE = "number", "date", "text", "code"
"""The last two are categories, which are named by text and by numbers."""

UNSEEN = -1.0
FEW_LEVELS, MOST_LEVELS = 64, 4096
IDENTIFIER_ROWS, IDENTIFIER_SHARE = 100, 0.95
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Column(NamedTuple):
    kind: str = NUMBER
    levels: tuple[str, ...] = ()
    """Those of a category, sorted as text."""

    def read(self, cells: Cells) -> Array:
        """Numbers, seconds since 1970, or places among the levels; NaN where a cell is empty."""
        if self.kind in (TEXT, CODE):
            cells, places = cells.listed(), _places(self.levels)
            return cells.spread([places.get(_as_text(value), UNSEEN) for value in cells.values])
        if cells.values is None:
            if cells.is_date != (self.kind == DATE) and not np.isnan(cells.data).all():
                raise ValueError(f"it has {'dates' if cells.is_date else 'numbers'}")
            return cells.data
        return cells.spread([*map(_as_seconds if self.kind == DATE else float, cells.values)])


Schema: TypeAlias = tuple[Column, ...] | None
"""None if all the columns are numbers."""


def schema_of(columns: Sequence[Column]) -> Schema:
    return tuple(columns) if any(column.kind != NUMBER for column in columns) else None


def schema_at(schema: Schema, places: Any) -> Schema:
    return schema and schema_of([schema[place] for place in np.arange(len(schema))[places]])


def category_flags(schema: Schema) -> list[bool] | None:
    return [column.kind in (TEXT, CODE) for column in schema] if schema else None


def as_codes(X: Any, schema: Schema, name: str = "X") -> Array:
    """A float64 table, from a frame or an array of any kind."""
    return encode_cells(read_cells(X, name), schema, name)


def encode_cells(table: Sequence[Cells], schema: Schema, name: str) -> Array:
    if schema and len(schema) != len(table):
        raise ValueError(f"{name} has {len(table)} columns, but the model has {len(schema)}.")
    result = np.empty((len(table[0].data), len(table)), order="F")
    for place, (cells, column) in enumerate(
        zip(table, schema or [Column()] * len(table), strict=True)
    ):
        try:
            result[:, place] = column.read(cells)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {cells.label!r} of {name} must hold {column.kind}s, as it did in the fit: "
                f"{error}."
            ) from None
    return result


def describe(cells: Cells, is_category: bool | None, is_stream: bool) -> Column:
    """By its dtype and values, unless `is_category` says. A stream's levels may all come again."""
    if is_category is None and cells.is_declared:
        is_category = True
    if not is_category:
        if cells.values is None:
            return Column(DATE if cells.is_date else NUMBER)
        if _are_numbers(cells.values, integers_too=cells.is_untyped or is_category is False):
            return Column()
        if _all_convert(_as_seconds, cells.values):
            return Column(DATE)
    cells = cells.listed()
    names, kinds = np.unique(np.array([*map(_as_text, cells.values)], object), return_inverse=True)
    counts = np.bincount(kinds, cells.counts, len(names))
    least = 0 if is_stream else 1 if np.count_nonzero(counts) <= FEW_LEVELS else 2
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
    kind = CODE if all(isinstance(value, Real) for value in cells.values) else TEXT
    return Column(kind, tuple(names[commonest[counts[commonest] >= least]]))


def refuse_identifiers(cells: Cells, name: str) -> None:
    n_rows, n_distinct = len(cells.data), np.count_nonzero(cells.counts)
    if n_rows >= IDENTIFIER_ROWS and n_distinct > IDENTIFIER_SHARE * n_rows:
        raise ValueError(
            f"Column {cells.label!r} of {name} has {n_distinct:,} different texts in {n_rows:,} "
            "rows, so it holds identifiers or free text, and no categories. Drop it, or convert "
            "it to numbers or dates."
        )


def _places(levels: tuple[str, ...]) -> dict[str, int]:
    return dict(zip(levels, range(len(levels)), strict=True))


def _as_text(value: Any) -> str:
    """2, 2.0 and "2" are one level, since a gap turns integers into floats."""
    if isinstance(value, Real | Decimal | np.bool_):
        if np.isinf(number := float(value)):
            raise ValueError("it contains infinity")
        return str(int(value)) if number.is_integer() else repr(number)  # type: ignore[arg-type]
    return str(value)


def _as_seconds(value: Any) -> float:
    """A time with no zone counts as UTC."""
    if not ISO_DATE.match(text := str(value)):
        raise ValueError(f"{value!r} is not a date like 2024-12-31")
    moment = dt.datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp()


def _are_numbers(values: Sequence[Any], integers_too: bool) -> bool:
    """Text that spells only integers is taken for codes, such as postal ones."""
    if not _all_convert(float, values):
        return False
    is_text = any(isinstance(value, str) for value in values)
    return integers_too or not is_text or any(float(value) % 1 > 0 for value in values)


def _all_convert(convert: Any, values: Sequence[Any]) -> bool:
    try:
        for value in values:
            convert(value)
    except (TypeError, ValueError):
        return False
    return True
