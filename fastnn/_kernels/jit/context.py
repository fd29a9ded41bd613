"""What an operation knows about its step and thread, and how it reads the program's records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.intrinsics import pointer
from fastnn._kernels.records import JOB, MATRIX
from fastnn._kernels.scalar import switch


class Context(NamedTuple):
    zero: Any  # of the program's dtype
    rank: int
    size: int
    seed: int
    step: int
    rate: float
    batch_start: int
    batch_rows: int
    indices: int
    row_losses: int
    job: int


@compiled
def record(address: int, dtype: Any) -> Any:
    return carray(pointer(address, dtype), 1)[0]


@compiled
def matrix(address: int, context: Context) -> Array:
    """The rows in use of the buffer at an address; none if it is null."""
    if address == 0:
        return carray(pointer(0, type(context.zero)), (0, 0))
    found = record(address, MATRIX)
    rows = context.batch_rows * found.per_example or found.rows
    return carray(pointer(found.data, type(context.zero)), (rows, found.columns))


@compiled
def my_rows(rows: int, context: Context, unit: int) -> tuple[int, int]:
    """The ends of this thread's share of the rows, cut at multiples of `unit`."""
    units = (rows + unit - 1) // unit
    begin, end = units * context.rank // context.size, units * (context.rank + 1) // context.size
    return min(rows, begin * unit), min(rows, end * unit)


def each_case(kinds: Iterable[int], cases: dict[Any, Any], loop: Callable[[Any], Any]) -> Any:
    """A function of (kind, arguments) with a `loop` around each case, so that each vectorises."""
    return switch(kinds, {kind: compiled(loop(case)) for kind, case in cases.items()}, compiled)


def in_place(function: Any) -> Callable[[Array], None]:
    def loop(values: Array) -> None:
        for c in range(len(values)):
            values[c] = function(values[c])

    return loop


@compiled
def cancelled(context: Context) -> bool:
    return record(context.job, JOB).cancel != 0


@compiled
def add_loss(context: Context, row: int, loss: float) -> None:
    pointer(context.row_losses, np.float64)[row] += loss
