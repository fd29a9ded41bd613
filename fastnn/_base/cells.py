"""The columns of pandas, polars and Arrow frames and of arrays, in one form."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array

SECOND = np.timedelta64(1, "s")


class Cells(NamedTuple):
    """One column."""

    label: Any
    data: Array
    """Numbers with NaN for a gap or, if there are `values`, places among those with -1."""
    values: Any = None
    is_date: bool = False
    """Whether the numbers are seconds since 1970."""
    is_declared: bool = False
    """Whether its dtype says that it is a category."""
    is_untyped: bool = False
    """Whether it is from an array, whose columns have no dtypes of their own."""

    def listed(self) -> Cells:
        """With `values`."""
        if self.values is not None:
            return self
        values, places = np.unique(self.data, return_inverse=True)
        return _without_gaps(self._replace(data=places, values=values.tolist()))

    @property
    def counts(self) -> Array:
        return np.bincount(self.data + 1, minlength=len(self.values) + 1)[1:]

    def spread(self, numbers: Sequence[float]) -> Array:
        """For each cell, the number that stands for its value."""
        return np.array([*numbers, np.nan])[self.data]


def is_frame(X: Any) -> bool:
    import narwhals.stable.v2 as narwhals  # which the kernels alone should not wait for

    return narwhals.dependencies.is_into_dataframe(X)


def take(X: Any, rows: Any = slice(None), columns: Any = slice(None)) -> Any:
    """Rows and columns by their places, in the same kind of container."""
    import narwhals.stable.v2 as narwhals

    if hasattr(X, "iloc"):  # which allows names that repeat
        return X.iloc[rows].iloc[:, columns]
    if is_frame(X):
        return narwhals.from_native(X, eager_only=True)[rows, columns].to_native()
    return X[rows] if isinstance(columns, slice) and columns == slice(None) else X[rows][:, columns]


def read_cells(X: Any, name: str) -> list[Cells]:
    import narwhals.stable.v2 as narwhals

    if hasattr(X, "iloc") and X.ndim == 2:
        read, columns = _of_pandas, [*X.items()]
    elif is_frame(X):
        frame = narwhals.from_native(X, eager_only=True)
        read, columns = _of_narwhals, [(column.name, column) for column in frame.iter_columns()]
    else:
        array = np.asarray(X, object if isinstance(X, list | tuple) else None)
        if array.ndim != 2:
            raise ValueError(
                f"{name} must be 2-D, one row per sample, but has shape {array.shape}."
            )
        read, columns = _of_array, [*enumerate(array.T)]
    if not columns or not len(columns[0][1]):
        raise ValueError(f"{name} is empty: its shape is {np.shape(X)}.")
    table = []
    for label, column in columns:
        try:
            table.append(_without_gaps(read(label, column)))
        except (TypeError, NotImplementedError) as error:
            raise TypeError(
                f"Column {label!r} of {name} cannot be read ({error}). Each cell of this argument "
                "must be a string, a number or a date."
            ) from None
    return table


def _of_array(label: Any, column: Array) -> Cells:
    if column.dtype.kind in "biuf":
        return Cells(label, column.astype(np.float64, copy=False))
    if column.dtype.kind in "mM":
        is_date = column.dtype.kind == "M"
        return Cells(
            label, (column - np.datetime64(0, "s") if is_date else column) / SECOND, None, is_date
        )
    if column.dtype.kind in "cV":
        raise TypeError(f"its dtype is {column.dtype}")
    places: dict[Any, int] = {}
    data = np.array([places.setdefault(value, len(places)) for value in column.tolist()])
    return Cells(label, data, [*places], is_untyped=True)


def _of_pandas(label: Any, column: Any) -> Cells:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _of_array(label, column.to_numpy())
    if dtype.kind in "biuf":
        return Cells(label, column.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind in "mM":
        return _of_array(
            label,
            column.to_numpy(f"{dtype.kind}8[us]", na_value=np.dtype(dtype.kind).type("NaT", "us")),
        )
    if dtype.name == "category":
        return Cells(
            label, column.array.codes.astype(np.intp), dtype.categories.tolist(), is_declared=True
        )
    places, values = column.array.factorize()
    return Cells(label, places, values.tolist(), is_declared=dtype.name.startswith("dictionary"))


def _of_narwhals(label: Any, column: Any) -> Cells:
    import narwhals.stable.v2 as narwhals

    dtype = column.dtype
    if dtype.is_nested():
        raise TypeError(f"its dtype is {dtype}")
    if dtype == narwhals.Enum:
        levels = [*dtype.categories]
        places = column.cast(narwhals.String).replace_strict(
            levels, range(len(levels)), return_dtype=narwhals.Int64
        )
        return Cells(label, places.fill_null(-1).to_numpy(), levels, is_declared=True)
    if column.null_count() == len(column):
        return Cells(label, np.full(len(column), np.nan))
    if dtype.is_numeric() or dtype == narwhals.Boolean:
        return _of_array(label, column.cast(narwhals.Float64).to_numpy())
    if dtype in (narwhals.Date, narwhals.Datetime, narwhals.Duration):
        return _of_array(label, column.to_numpy())
    is_declared = dtype == narwhals.Categorical
    if column.implementation.is_pyarrow():
        coded = column.to_arrow().dictionary_encode()
        places = coded.indices.cast("int64").fill_null(-1).to_numpy()
        return Cells(label, places, coded.dictionary.to_pylist(), is_declared=is_declared)
    column = column.cast(narwhals.String) if is_declared else column
    values = column.drop_nulls().unique().to_list()
    coded = column.replace_strict(values, range(len(values)), return_dtype=narwhals.Int64)
    return Cells(label, coded.fill_null(-1).to_numpy(), values, is_declared=is_declared)


def _without_gaps(cells: Cells) -> Cells:
    """Values that stand for an empty cell are struck out, and times become seconds."""
    if cells.values is None or all(type(value) is str and value for value in cells.values):
        return cells
    is_kept = np.array([not _is_gap(value) for value in cells.values])
    places = np.r_[np.where(is_kept, is_kept.cumsum() - 1, -1), -1][cells.data]
    values = [_plain(value) for value, kept in zip(cells.values, is_kept, strict=True) if kept]
    return cells._replace(data=places, values=values)


def _is_gap(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value or value in ("", b"")


def _plain(value: Any) -> Any:
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, dt.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
