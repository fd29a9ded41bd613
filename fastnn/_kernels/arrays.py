"""Work on an array, for callers that need not know whether it is NumPy's or on a card."""

from __future__ import annotations

import functools
import math
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastnn._base.tables import remedy_for, row_blocks
from fastnn._base.threads import over_rows
from fastnn._base.types import Table
from fastnn._kernels.cuda.arrays import DeviceArray, empty, outline, scan, zeros_in_order

LONG_SCAN = 2**21  # elements; fewer are read before threads would have started
SCAN_WORK = 256  # per element; it makes blocks that stay in cache between the two reductions


@contextmanager
def clear_frames_on_memory_error() -> Iterator[None]:
    """A notebook keeps the last traceback. After running out, that must not keep the memory."""
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)
        raise


def empty_beside(other: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """A new array, on the card if `other` is."""
    if isinstance(other, DeviceArray):
        return empty(other.device, shape, dtype)
    return np.empty(shape, dtype)


def to_host(array: Any) -> Any:
    return np.asarray(array) if isinstance(array, DeviceArray) else array


def zeros_like(other: Any, dtype: Any) -> Any:
    """Zeros in the place, shape and order of an array."""
    return (zeros_in_order if isinstance(other, DeviceArray) else np.zeros_like)(other, dtype)


def empty_like(other: Any) -> Any:
    return np.empty_like(other) if type(other) is np.ndarray else zeros_like(other, other.dtype)


def extremes(array: Any, n_threads: int | None = 1) -> tuple[float, float]:
    """The lowest and highest value. One NaN makes both NaN."""
    lows = highs = array
    if isinstance(array, DeviceArray):
        lows, highs = scan(array)
    elif isinstance(array, np.ndarray) and array.size > LONG_SCAN:
        lines = array.T if abs(array.strides[0]) < abs(array.strides[-1]) else array
        ends = over_rows(
            lambda rows: (lines[rows].min(), lines[rows].max()),
            len(lines),
            lines[0].size * SCAN_WORK,
            n_threads,
        )
        lows, highs = np.array(ends).T
    return float(lows.min()), float(highs.max())


def all_finite(array: Any, n_threads: int | None = 1) -> bool:
    return all(map(math.isfinite, extremes(array, n_threads)))


def address_of(array: Any) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def shares_memory(array: Any, other: Any) -> bool:
    if type(array) is type(other) is np.ndarray:
        return np.shares_memory(array, other)
    first, second = (outline(a) if isinstance(a, DeviceArray) else a for a in (array, other))
    return np.shares_memory(first, second)


def finite_range(
    table: Table,
    name: str = "X",
    labels: Sequence[Any] | None = None,
    n_threads: int | None = 1,
    allows_gaps: bool = False,
) -> tuple[float, float]:
    """The lowest and highest value, after refusing infinity by column. A gap makes both NaN."""
    low, high = extremes(table, n_threads)
    if math.isfinite(low) and math.isfinite(high):
        return low, high

    is_gap = np.isnan(low) and not allows_gaps
    found, is_bad = ("NaN (a missing value)", np.isnan) if is_gap else ("infinity", np.isinf)
    if isinstance(table, np.ndarray | DeviceArray):
        blocks = (is_bad(table[rows]).any(axis=0) for rows in row_blocks(*table.shape))
        columns = np.flatnonzero(functools.reduce(np.logical_or, blocks))
    else:
        columns = table.indices[is_bad(table.data)]
    if len(columns) == 0:
        return low, high
    label = int(columns.min()) if labels is None else labels[columns.min()]
    message = f"{name} contains {found} in column {label!r}."
    raise ValueError(f"{message} {remedy_for(name)}" if is_gap else message)
