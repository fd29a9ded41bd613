"""Copying and scanning matrices of any dtype and strides, by way of float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._kernels.cuda.compiler import Kernel
from fastnn._kernels.cuda.kernels.elements import read_any, write_table
from fastnn._kernels.cuda.kernels.registers import (
    fourfold,
    grid_warp,
    grid_warps,
    lane,
    lanes_max,
    larger,
    progression,
)
from fastnn._kernels.cuda.language import WARP, device, int64, pointer, span, transposed
from fastnn._kernels.cuda.schedule import BLOCK

WARP_ELEMENTS = 4 * WARP  # at a time


@fourfold
def _locate(shape: tuple[int, int], number: int) -> tuple[int, int]:
    """The row and column of an element, or of the last if it is past the end."""
    number = min(number, shape[0] * shape[1] - 1)
    row = int64(np.uint64(number) // np.uint64(shape[1]))
    return row, number - row * shape[1]


@fourfold
def _place(strides: tuple[int, int], row: int, column: int) -> int:
    return row * strides[0] + column * strides[1]


@fourfold
def _rescale(scaling: tuple[int, int, int], value: float, column: int) -> float:
    shift, scale, bounds = scaling
    value = (value - pointer(shift, np.float64)[column]) * pointer(scale, np.float64)[column]
    if not bounds:
        return value
    low, high = pointer(bounds, np.float64)[0], pointer(bounds, np.float64)[1]
    return low if value < low else high if value > high else value


@fourfold
def _write(target: tuple[int, int, int], number: int, place: int, value: float) -> int:
    address, dtype, size = target
    if number < size:
        write_table(dtype, (address, place, value))
    return number


@device
def _my_numbers(first: int) -> Any:
    return progression(first + lane(), WARP)


def _copy(
    rows: int,
    columns: int,
    source: int,
    source_dtype: int,
    source_down: int,
    source_across: int,
    target: int,
    target_dtype: int,
    target_down: int,
    target_across: int,
    shift: int,
    scale: int,
    bounds: int,
) -> None:
    for first in span(grid_warp() * WARP_ELEMENTS, rows * columns, grid_warps() * WARP_ELEMENTS):
        row, column = transposed(_locate((rows, columns), _my_numbers(first)))
        places = _place((source_down, source_across), row, column)
        values = read_any(source_dtype, (source, places, 0.0))
        if scale:
            values = _rescale((shift, scale, bounds), values, column)
        places = _place((target_down, target_across), row, column)
        _write((target, target_dtype, rows * columns), _my_numbers(first), places, values)


def _scan(
    rows: int, columns: int, source: int, dtype: int, down: int, across: int, results: int
) -> None:
    """Each warp's lowest and highest value. One NaN makes both NaN."""
    below = above = -np.inf
    for first in span(grid_warp() * WARP_ELEMENTS, rows * columns, grid_warps() * WARP_ELEMENTS):
        row, column = transposed(_locate((rows, columns), _my_numbers(first)))
        a, b, c, d = read_any(dtype, (source, _place((down, across), row, column), 0.0))
        below = larger(below, larger(larger(-a, -b), larger(-c, -d)))
        above = larger(above, larger(larger(a, b), larger(c, d)))
    below, above = lanes_max(below, WARP), lanes_max(above, WARP)
    if lane() == 0:
        extremes = pointer(results, np.float64)
        extremes[2 * grid_warp()], extremes[2 * grid_warp() + 1] = -below, above


COPY, SCAN = Kernel(_copy, BLOCK), Kernel(_scan, BLOCK)
copy_matrix = device(_copy)
