"""What each column of a table is, and the table as numbers: one for each of its cells."""

from __future__ import annotations

import datetime as dt
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastnn._base.cells import Cells, read_cells
from fastnn._base.types import Array

KINDS = NUMBER, DATE, TEXT, CODE, EMPTY = "number", "date", "text", "code", "empty"
"""Categories are named by text or by numbers. An empty column may later hold anything."""

UNSEEN = -1.0
FEW_LEVELS, MOST_LEVELS = 64, 4096
IDENTIFIER_ROWS, IDENTIFIER_SHARE = 100, 0.95
FEWEST_ALIKE, STRAY_SHARE = 20, 0.1  # of a column's different values
PLACEHOLDERS = {"", "?", "-", ".", "na", "n/a", "nan", "nat", "null", "none", "<na>"}
TRUTHS = {"true": 1.0, "false": 0.0}
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Column(NamedTuple):
    """How a model reads one column of a table. An encoder's ``schema`` has one for each."""

    kind: str = NUMBER
    levels: tuple[str, ...] = ()
    """Those of a category, sorted as text. Among numbers or dates, a stray text, if any."""

    def read(self, cells: Cells) -> Array:
        """Numbers, seconds since 1970, or places among the levels; NaN where a cell is empty."""
        if self.kind in (TEXT, CODE):
            return self._read_levels(cells.listed())
        if self.kind == EMPTY:
            is_number = cells.values is None and not cells.is_date
            return cells.data if is_number else np.full(len(cells.data), np.nan)
        if cells.values is None:
            if cells.is_date != (self.kind == DATE) and not np.isnan(cells.data).all():
                raise ValueError(f"it has {'dates' if cells.is_date else 'numbers'}")
            return cells.data
        convert = _as_seconds if self.kind == DATE else float

        def is_gap(value: Any) -> bool:
            return not _converts(convert, value) if self.levels else _is_placeholder(value)

        return cells.spread([np.nan if is_gap(value) else convert(value) for value in cells.values])

    def _read_levels(self, cells: Cells) -> Array:
        texts, places = [*map(as_text, cells.values)], _places(self.levels)
        codes = [places.get(text, UNSEEN) for text in texts]
        if UNSEEN in codes and (keys := [*map(_meaning, texts)]) != texts:
            places = _places(self.levels, _meaning)
            codes = [
                places.get(k, c) if c == UNSEEN else c for k, c in zip(keys, codes, strict=True)
            ]
        if (
            len(cells.data) >= IDENTIFIER_ROWS
            and min(len(codes), len(places)) > 2
            and max(codes) < 0
        ):
            warnings.warn(
                f"No value in column {cells.label!r} is a level of the fit.", stacklevel=2
            )
        return cells.spread(codes)


Schema: TypeAlias = tuple[Column, ...] | None
"""None if all the columns are numbers."""


def schema_of(columns: Sequence[Column]) -> Schema:
    return tuple(columns) if any(column != Column() for column in columns) else None


def schema_at(schema: Schema, places: Any) -> Schema:
    return schema and schema_of([schema[place] for place in np.arange(len(schema))[places]])


def category_flags(schema: Schema) -> list[bool] | None:
    return [column.kind in (TEXT, CODE) for column in schema] if schema else None


def as_codes(X: Any, schema: Schema) -> Array:
    """A float64 table, from a frame or an array of any kind."""
    return encode_cells(read_cells(X, "X"), schema, "X")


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
    if not is_category and (column := _as_plain(cells, is_category is False)):
        return column
    cells = cells.listed()
    names, kinds = np.unique(np.array([*map(as_text, cells.values)], object), return_inverse=True)
    counts = np.bincount(kinds, cells.counts, len(names))
    least = 0 if is_stream else 1 if np.count_nonzero(counts) <= FEW_LEVELS else 2
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
    kind = CODE if all(isinstance(value, Real) for value in cells.values) else TEXT
    return Column(kind, tuple(names[commonest[counts[commonest] >= least]]))


def _as_plain(cells: Cells, is_unlisted: bool) -> Column | None:
    """None for a category. Text that spells only integers is taken for codes."""
    if cells.values is None:
        return Column(EMPTY if np.isnan(cells.data).all() else DATE if cells.is_date else NUMBER)
    values = [value for value in cells.values if not _is_placeholder(value)]
    if not values:
        return None if cells.values else Column(EMPTY)
    for kind, convert in (NUMBER, float), (DATE, _as_seconds):
        strays = [
            *islice(
                (v for v in values if not _converts(convert, v)), int(STRAY_SHARE * len(values)) + 1
            )
        ]
        if len(strays) > STRAY_SHARE * len(values):
            continue
        is_measured = kind == DATE or any(_converts(float, v) and float(v) % 1 > 0 for v in values)
        if strays and is_measured and len(values) >= FEWEST_ALIKE and not cells.is_declared:
            example = min(str(value) for value in values if not _converts(convert, value))
            warnings.warn(
                f"Column {cells.label!r} is mostly {kind}s, so text such as {example!r:.60} "
                "counts as missing. Correct it, or list the column in categorical_features.",
                stacklevel=2,
            )
            return Column(kind, (example,))
        is_text = all(isinstance(value, str) for value in values) and values == cells.values
        if not strays and (is_measured or not is_text or cells.is_untyped or is_unlisted):
            return Column(kind)
    return None


def refuse_identifiers(cells: Cells, name: str) -> None:
    n_rows, n_distinct = int(cells.counts.sum()), np.count_nonzero(cells.counts)
    if n_rows >= IDENTIFIER_ROWS and n_distinct > IDENTIFIER_SHARE * n_rows:
        raise ValueError(
            f"Column {cells.label!r} of {name} has {n_distinct:,} different texts in {n_rows:,} "
            "rows, so it holds identifiers or free text, and no categories. Drop it, or convert "
            "it to numbers or dates."
        )


def _places(levels: tuple[str, ...], key: Any = None) -> dict[Any, int]:
    return dict(zip(map(key, levels) if key else levels, range(len(levels)), strict=True))


def _meaning(text: str) -> Any:
    """What a level still is after a trip through a CSV file or another dtype."""
    if _converts(float, text) and abs(number := float(text)) < 1e30:
        return number if number.is_integer() else float(np.float32(number))
    return _as_seconds(text) if _converts(_as_seconds, text) else TRUTHS.get(text.lower(), text)


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in PLACEHOLDERS


def as_text(value: Any) -> str:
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


def _converts(convert: Any, value: Any) -> bool:
    try:
        convert(value)
    except (TypeError, ValueError):
        return False
    return True


Column.__module__ = "fastnn"  # for pickles
