"""scikit-learn's checks on input, then ours."""

from __future__ import annotations

import math
import tempfile
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from fastnn._base.tables import (
    as_numbers,
    as_table,
    dense,
    refuse_masked,
    refuse_text,
    row_blocks,
    table_dtype,
)
from fastnn._base.threads import over_rows
from fastnn._base.types import Array, Table
from fastnn._engine.feed import Feed
from fastnn._estimator.frames import (
    check_labels,
    column_names,
    has_fitted_names,
    has_plain_numbers,
    label_as_text,
    labels_of,
)
from fastnn._estimator.mapped import copy_to, map_behind
from fastnn._kernels.arrays import finite_range
from fastnn._kernels.records import TABLE_DTYPES

CACHED_ELEMENTS, COPY_WORK = 2**15, 128


def read_feed(
    estimator: Any, X: Any, reset: bool, name: str = "X", allows_gaps: bool = False
) -> Feed:
    """Numeric rows with the estimator's features, which `reset` defines."""
    return read_flat_feed(estimator, estimator._flatten(X, reset, name), reset, name, allows_gaps)


def read_flat_feed(estimator: Any, X: Any, reset: bool, name: str, allows_gaps: bool) -> Feed:
    """Likewise, where any images have already been made rows."""
    allows_gaps &= not estimator._needs_whole_rows
    X = unmasked(X) if allows_gaps else X
    if not reset and is_clean(estimator, X):
        return checked_feed(X, name, None, estimator.n_threads, allows_gaps)
    table, labels = _as_table(estimator, X, reset, name), labels_of(X)
    in_row_order = reset and labels is not None
    return checked_feed(table, name, labels, estimator.n_threads, allows_gaps, in_row_order)


def checked_feed(
    table: Table,
    name: str,
    labels: list[Any] | None,
    n_threads: int | None,
    allows_gaps: bool,
    in_row_order: bool = False,
) -> Feed:
    is_dense = isinstance(table, np.ndarray)
    bounds = finite_range(table, name, labels, n_threads, allows_gaps and is_dense)
    if in_row_order and is_dense and not table.flags.c_contiguous:
        table = _in_row_order(table, n_threads)
    return Feed((table,), table.shape[1], bounds=bounds, has_gaps=math.isnan(bounds[0]))


def check_columns(estimator: Any, X: Any, reset: bool, name: str = "X") -> None:
    """Their number and names, which `reset` defines."""
    if reset or not has_fitted_names(estimator, X):
        _validate(estimator, X, reset, name, skip_check_array=True)


def _validate(estimator: Any, X: Any, reset: bool, name: str, **options: Any) -> Any:
    """As `validate_data`, with errors that name the argument and any column of text."""
    try:
        checked = validate_data(estimator, X, reset=reset, **options)
    except ValueError as error:
        if "could not convert" in str(error):
            refuse_text(X, name)
        if name != "X":
            raise ValueError(f"In {name}: {error}") from error
        raise
    check_labels(estimator, X, reset)
    return checked


def _in_row_order(table: Array, n_threads: int | None) -> Array:
    """A frame lies a column at a time, where a shuffled row would miss the cache at each value."""
    rows = np.empty(table.shape, table.dtype)

    def copy(some: slice) -> None:
        for block in row_blocks(len(rows[some]), table.shape[1], CACHED_ELEMENTS):
            rows[some][block] = table[some][block]

    over_rows(copy, len(table), table.shape[1] * COPY_WORK, n_threads)
    return rows


def read_rows(estimator: Any, X: Any, reset: bool) -> Table:
    return read_feed(estimator, X, reset).tables[0]


def is_clean(estimator: Any, X: Any) -> bool:
    """Whether scikit-learn's checks, which cost more than predicting a row, would all pass."""
    return _is_plain(estimator, X) and X.shape[1] == getattr(estimator, "n_features_in_", None)


def _is_plain(estimator: Any, X: Any) -> bool:
    """Likewise, but for the number of columns."""
    return (
        type(X) is np.ndarray
        and X.dtype in TABLE_DTYPES
        and X.flags.aligned
        and X.ndim == 2
        and X.size > 0
        and not hasattr(estimator, "feature_names_in_")
    )


def _as_table(estimator: Any, X: Any, reset: bool, name: str) -> Table:
    if reset and _is_plain(estimator, X):
        estimator.n_features_in_ = X.shape[1]
        return as_table(X, name)
    if not reset and has_fitted_names(estimator, X) and has_plain_numbers(X):
        return as_table(X.to_numpy() if hasattr(X, "to_numpy") else X, name)
    refuse_masked(X, name)
    if hasattr(X, "iloc") and any(dtype.kind not in "biufc" for dtype in np.ravel(X.dtypes)):
        refuse_text(X, name)
    elif isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind in "SUmM"):
        X = as_numbers(X, name)
    checked = _validate(estimator, X, reset, name, accept_sparse="csr", ensure_all_finite=False)
    return as_table(checked if map_behind(checked) is None else _convert_on_disk(checked), name)


def _convert_on_disk(X: Array) -> Array:
    """A mapped file may be larger than memory, so a copy that the engine can read is a file too."""
    if X.dtype.kind not in "iuf" or (X.dtype == table_dtype(X.dtype) and X.flags.aligned):
        return X
    dtype = np.promote_types(X.dtype, np.float32) if X.itemsize < 8 else np.dtype(np.float64)
    with tempfile.TemporaryFile() as file:
        return copy_to(file, X, dtype)


def unmasked(X: Any) -> Any:
    is_masked = isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf" and np.ma.is_masked(X)
    return X.astype(np.float64).filled(np.nan) if is_masked else X


def read_rows_with_gaps(estimator: Any, X: Any) -> Array:
    """A dense float64 copy of rows with the estimator's features, with NaN for what is missing."""
    X = estimator._flatten(X, False, "X")
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}
    checked = validate_data(estimator, X, reset=False, **options)
    check_labels(estimator, X, reset=False)
    return np.array(dense(checked))


def read_mask(estimator: Any, mask: Any, shape: tuple[int, ...], name: str) -> Array:
    """Booleans for each entry, from those or from one per column."""
    flags, known = np.asarray(mask), column_names(estimator)
    names = [] if known is None else known.tolist()
    labels = [*map(label_as_text, mask.axes[-1])] if hasattr(mask, "iloc") else []
    if names and set(labels) & set(names) and labels != names:
        raise ValueError(f"{name} must name the columns of X in their order, {names}.")
    if flags.dtype != bool or flags.shape not in (shape, shape[1:]):
        raise ValueError(
            f"{name} must be booleans of shape {shape[1:]} or {shape}, "
            f"not {flags.dtype} of shape {flags.shape}."
        )
    return np.broadcast_to(flags, shape)


def read_real_targets(y: Any) -> tuple[Array, bool]:
    """A finite table, and whether `y` was flat."""
    is_plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype in TABLE_DTYPES and y.flags.aligned
    if is_plain and y.size and np.isfinite(y).all():
        return y[:, None], True  # the checks below would take half of a small `partial_fit`
    values = as_numbers(dense(y), "y")
    targets = as_table(values[:, None] if values.ndim == 1 else values, "y")
    finite_range(targets, "y", getattr(y, "columns", None))
    return targets, values.ndim == 1


def has_validation(X_val: Any, y_val: Any, sample_weight_val: Any) -> bool:
    if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
        raise ValueError("X_val and y_val must be given together.")
    return X_val is not None


def require_targets(estimator: Any, y: Any) -> None:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def layer_sizes(hidden_layer_sizes: Any) -> list[int]:
    return [int(size) for size in np.ravel(hidden_layer_sizes)]
