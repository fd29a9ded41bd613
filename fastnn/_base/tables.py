"""Users' data as the engine reads it, and the checks on its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastnn._base.types import Array, Table

FLOATS = np.dtype(np.float32), np.dtype(np.float64)
BLOCK_ELEMENTS = 2**21
SORTED_AT_ONCE = 8  # columns


def as_table(X: Any, name: str = "X") -> Table:
    """A non-empty table. Float, uint8 and boolean arrays and CSR matrices are not copied."""
    table = _as_csr(X, name) if hasattr(X, "tocsr") else as_numbers(X, name)
    return require_table(table, name)


def require_table(table: Table, name: str) -> Table:
    if table.ndim != 2:
        raise ValueError(f"{name} must be 2-D, one row per sample, but has shape {table.shape}.")
    if 0 in table.shape:
        raise ValueError(f"{name} is empty: its shape is {table.shape}.")
    return table


def count_rows(X: Any) -> int:
    """Of anything that may be a table, before it is checked; 0 if it cannot be one."""
    shape = getattr(X, "shape", None)
    return shape[0] if shape else len(X) if isinstance(X, list | tuple) else 0


def dense(table: Table) -> Array:
    return table.toarray() if hasattr(table, "toarray") else table


def stack_tables(tables: Sequence[Table]) -> Table:
    if isinstance(tables[0], np.ndarray):
        return np.vstack([*map(dense, tables)])
    from scipy import sparse

    return sparse.vstack([*map(sparse.csr_array, tables)], "csr")


def row_blocks(n_rows: int, width: int, elements: int | None = None) -> Iterator[slice]:
    """The rows in turn, few enough at a time that `width` numbers for each take little memory."""
    size = max((elements or BLOCK_ELEMENTS) // width, 1)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def dense_blocks(table: Table) -> Iterator[Array]:
    """Those blocks of a table, in float64."""
    return (dense(table[rows]).astype(np.float64) for rows in row_blocks(*table.shape))


def as_numbers(values: Any, name: str) -> Array:
    """An aligned array of uint8, float32 or float64 in this machine's byte order."""
    if type(values) is np.ndarray and values.dtype in FLOATS and values.flags.aligned:
        return values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows differ in length.") from error
    refuse_masked(values, name)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} is complex, and only real numbers are supported.")
    if array.dtype.kind not in "biuf":
        refuse_text(values, name)
    if array.dtype == bool and array.view(np.uint8).max(initial=0) <= 1:  # Pillow's True is 255
        return array.view(np.uint8)
    return np.require(array, table_dtype(array.dtype), "A")


def read_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    weights = as_numbers(sample_weight, "sample_weight").astype(np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite, and not negative.")
    return np.broadcast_to(weights, n_rows)


def table_dtype(dtype: np.dtype[Any]) -> type:
    is_single = "float" in dtype.name and dtype.itemsize <= 4
    return np.uint8 if dtype in (np.uint8, bool) else np.float32 if is_single else np.float64


def _as_csr(X: Any, name: str) -> Table:
    csr = X.tocsr()
    if csr.ndim != 2 or csr.shape[1] >= 2**31:
        raise ValueError(f"Sparse {name} must be 2-D with under 2**31 columns, not {csr.shape}.")
    # A new matrix on the same arrays, because SciPy's checks tidy their subject in place.
    table = type(csr)((as_numbers(csr.data, name), csr.indices, csr.indptr), shape=csr.shape)
    table.check_format(full_check=True)
    if table.has_canonical_format:
        return table
    table = csr.copy()
    table.sum_duplicates()
    return _as_csr(table, name)


def remedy_for(name: str) -> str:
    """What to do about gaps or text in the argument of that name."""
    if name in ("y", "y_val"):
        return "Real targets must all be numbers: drop those rows, or use a classifier for labels."
    return (
        "Here they must all be numbers: drop those rows, or fill the gaps and encode the text as "
        "the ColumnTransformer in docs/training.md does."
    )


def refuse_masked(values: Any, name: str) -> None:
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise ValueError(f"{name} has masked (missing) values. {remedy_for(name)}")


def refuse_text(values: Any, name: str) -> None:
    """Name the first column that holds dates, or text that is not a number."""
    if hasattr(values, "iloc") and values.ndim == 2:
        columns = list(values.items())
    else:
        columns = list(enumerate(np.atleast_2d(np.asarray(values)).T))
    for label, column in columns:
        try:
            if column.dtype.kind in "mMV":
                raise ValueError(f"its dtype is {column.dtype}")
            np.asarray(column, np.float64)
        except (TypeError, ValueError) as error:
            message = f"{name} has values that are not numbers in column {label!r} ({error})."
            raise ValueError(f"{message} {remedy_for(name)}") from error


def require_unit_range(low: float, high: float, remedy: str, name: str = "X") -> None:
    slack = 1e-6  # scalers round, and often leave their maximum just above 1
    if low < -slack or high > 1 + slack:
        raise ValueError(
            f"Binary units need values in [0, 1], but {name} ranges from {low:g} to {high:g}. "
            f"{remedy}"
        )


def require_memory(n_bytes: int, purpose: str) -> None:
    """Fail now, by name, rather than be killed once the pages are touched."""
    try:
        np.empty(n_bytes, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise MemoryError(f"{purpose} needs about {n_bytes / 2**30:,.1f} GiB of memory.") from None


def distinct_rows(X: Array) -> tuple[Array, Array]:
    """The first row of each kind, by sorted value, and the kind of each row.

    Each round sorts only the rows that still tie, by a few more columns, so Ctrl-C is soon heard.
    """
    order, is_new = np.argsort(X[:, 0]), np.ones(len(X), bool)
    is_new[1:] = np.not_equal((leads := X[:, 0][order])[1:], leads[:-1])
    if not is_new.all():  # that quick sort was not stable
        order = np.sort(np.cumsum(is_new) * len(X) + order) % len(X)
    for start in range(1, X.shape[1], SORTED_AT_ONCE):
        tied = np.flatnonzero(~(is_new & np.r_[is_new[1:], True]))
        if not len(tied):
            break
        values = X[order[tied], start : start + SORTED_AT_ONCE]
        moves = np.lexsort((*values.T[::-1], np.cumsum(is_new)[tied]))
        order[tied], values = order[tied[moves]], values[moves]
        is_new[tied[1:]] |= (values[1:] != values[:-1]).any(axis=1)
    kinds = np.empty(len(X), np.intp)
    kinds[order] = np.cumsum(is_new) - 1
    return order[is_new], kinds
