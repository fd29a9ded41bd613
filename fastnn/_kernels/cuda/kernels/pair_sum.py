"""The sum of a Gaussian kernel over all pairs of points, a block to a tile of pairs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastnn._kernels.cuda.compiler import Kernel
from fastnn._kernels.cuda.kernels.registers import (
    fourfold,
    grid_warp,
    lane,
    lanes_sum,
    progression,
    repeated,
    total,
)
from fastnn._kernels.cuda.language import (
    WARP,
    block,
    load4,
    n_blocks,
    pointer,
    shared,
    span,
    sync_block,
    thread,
)
from fastnn._kernels.scalar import exp

TILE, FEATURES = 64, 16  # a thread takes 4 × 4 pairs; so many features are staged at a time
THREADS, SHARED_ELEMENTS = (TILE // 4) ** 2, 2 * TILE * FEATURES


@fourfold
def _add_square(x: Any, y: Any, distance: Any) -> Any:
    return distance + (x - y) * (x - y)


@fourfold
def _add_squares(ys: Any, x: Any, distances: Any) -> Any:
    return _add_square(x, ys, distances)


@fourfold
def _kernel(of: tuple[int, Any], j: int, distance: Any) -> Any:
    i, precision = of
    return exp(-precision * distance) if j < i else type(distance)(0)


@fourfold
def _row_sum(of: Any, i: int, distances: Any) -> Any:
    n_points, js, precision = of
    return total(_kernel((i if i < n_points else 0, precision), js, distances))


@functools.cache
def pair_sum_kernel(dtype: np.dtype[Any]) -> Kernel:
    """Σ exp(-precision ‖(x_i - x_j) up up_again‖²) over j < i, for the tiles of i from `begin`.

    The two factors are powers of two, whose product the dtype may not hold.
    """
    real = dtype.type

    def sum_pairs(
        points: int,
        n_points: int,
        n_features: int,
        down: int,
        across: int,
        up: float,
        up_again: float,
        precision: float,
        begin: int,
        end: int,
        results: int,
    ) -> None:
        X, staged, me = pointer(points, real), shared(real), thread()
        row, column = 4 * (me // (TILE // 4)), 4 * (me % (TILE // 4))
        result = lost = real(0)
        for tile in span(begin * end + block(), end * end, n_blocks()):
            top, left = TILE * (tile // end), TILE * (tile % end)
            if left > top:
                continue
            distances = repeated(repeated(real(0)))
            for first in span(0, n_features, FEATURES):
                count = min(FEATURES, n_features - first)
                sync_block()
                for cell in span(me, 2 * TILE * count, THREADS):
                    place, feature = cell % (2 * TILE), first + cell // (2 * TILE)
                    point = min(top + place if place < TILE else left + place - TILE, n_points - 1)
                    staged[cell] = X[point * down + feature * across] * up * up_again
                sync_block()
                for at in span(0, 2 * TILE * count, 2 * TILE):
                    ys = load4(staged, at + TILE + column)
                    distances = _add_squares(ys, load4(staged, at + row), distances)
            common = n_points, progression(left + column, 1), precision
            term = total(_row_sum(common, progression(top + row, 1), distances)) - lost
            result, lost = result + term, (result + term - result) - term  # Kahan's sum
        result = lanes_sum(result, WARP)
        if lane() == 0:
            pointer(results, real)[grid_warp()] = result

    return Kernel(sum_pairs, THREADS, 2, dtype)
