"""The scaled rows of a fit. Those of a large table are made only as they are asked for."""

from __future__ import annotations

import copy
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fastnn._base.cached import cached_property
from fastnn._base.tables import as_table, require_memory
from fastnn._base.types import Array, Table
from fastnn._engine.feed import Feed, Scaler
from fastnn.modular._workers import Shared

COPIED_ELEMENTS = 2**22  # up to here a dense, scaled copy costs little, and is faster to read
DENSE_BYTES = 32  # for each element: a float64, and the copies that work on it makes


def require_dense_rows(n_rows: int, n_features: int) -> None:
    purpose = f"Holding {n_rows:,} dense rows of {n_features:,} features"
    require_memory(DENSE_BYTES * n_rows * n_features, purpose)


@dataclass(eq=False)
class Rows:
    """Some rows and columns of a table, scaled, and numbered from 0."""

    whole: Shared[Table]
    shape: tuple[int, int]
    scaler: Scaler | None = None
    """For the chosen columns. With none the table is dense and already scaled."""
    places: Array | None = None
    columns: Array | None = None
    """Rows and columns of the table, or None for all."""
    is_excerpt: bool = False
    """Whether networks read a copy of just these, made in the process that trains them."""

    @classmethod
    def of(cls, scaled: Array) -> Rows:
        return cls(Shared(scaled), scaled.shape)

    @classmethod
    def read(cls, table: Table, places: Array, scaler: Scaler) -> Rows:
        shape = len(places), scaler.n_outputs
        if shape[0] * shape[1] <= COPIED_ELEMENTS and shape[1] == table.shape[1]:
            return cls.of(scaler.apply(table[places]))
        return cls(Shared(table), shape, scaler, None if len(places) == table.shape[0] else places)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        """As a dense array."""
        require_dense_rows(len(rows), self.shape[1])
        block = self.whole.value[self._in_whole(rows)]
        block = block if self.columns is None else block[:, self.columns]
        return block if self.scaler is None else self.scaler.apply(block)

    def dense(self) -> Array:
        return self[np.arange(len(self))]

    def narrowed(self, dtype: Any) -> Rows:
        """For networks of this dtype only. It spares them a cast in each batch, if it is a copy."""
        return self if self.scaler else Rows.of(self.whole.value.astype(dtype))

    def excerpt(self, rows: Array) -> Rows:
        shape = len(rows), self.shape[1]
        return replace(self, shape=shape, places=self._in_whole(rows), is_excerpt=True)

    def view(self, columns: Array) -> Rows:
        """Members that see every column share the one table."""
        if np.array_equal(columns, np.arange(self.whole.value.shape[1])):
            return self
        scaler = self.scaler and self.scaler.at(columns)
        shape = len(self), scaler.n_outputs if scaler else len(columns)
        return replace(self, shape=shape, scaler=scaler, columns=columns, is_excerpt=True)

    # For the engine, which reads a batch's inputs and targets at the same row numbers

    def feed(self, rows: Array) -> Feed:
        places = rows if self.is_excerpt else self._in_whole(rows)
        return Feed.of(self._table, places).scaled(self.scaler)

    def aligned(self, values: Array) -> Array:
        """A value for each of these rows, moved to its place in `feed`'s table."""
        if self.is_excerpt or self.places is None:
            return values
        if id(values) not in self._moved:  # a thousand modules may share them
            moved = np.zeros((self._table.shape[0], *values.shape[1:]), values.dtype)
            moved[self.places] = values
            self._moved[id(values)] = values, moved
        return self._moved[id(values)][1]

    @cached_property
    def _moved(self) -> dict[int, tuple[Array, Array]]:
        return {}

    @cached_property
    def _table(self) -> Table:
        table = self._cut(self.whole.value) if self.is_excerpt else self.whole.value
        if isinstance(table, np.ndarray):
            return table
        table = copy.copy(table)  # with the engine's integers, or each network would convert them
        table.indptr = np.asarray(table.indptr, np.int64)
        table.indices = np.asarray(table.indices, np.int32)
        return table

    def _cut(self, table: Table) -> Table:
        n, width = len(self), table.shape[1] if self.columns is None else len(self.columns)
        share = n * width / table.shape[0] / table.shape[1]
        size = share * (table.nbytes if isinstance(table, np.ndarray) else 24 * table.nnz)
        require_memory(int(size), f"Copying {width:,} columns of {n:,} rows")
        rows = self._in_whole(np.arange(n))
        return as_table(table[rows if self.columns is None else np.ix_(rows, self.columns)])

    def _in_whole(self, rows: Array) -> Array:
        return rows if self.places is None else self.places[rows]
