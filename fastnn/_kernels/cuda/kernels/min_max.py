"""Lu and Ito's min-max combination, a warp to a row."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastnn._kernels.cuda.compiler import Kernel
from fastnn._kernels.cuda.kernels.registers import grid_warp, grid_warps, lane, lanes_sum
from fastnn._kernels.cuda.language import (
    WARP,
    advanced,
    device,
    load4,
    pointer,
    shared,
    span,
    sync_warp,
    thread,
)

WARPS = 4  # in a block


def pair_table(parts: Any) -> Any:
    """For each pair of classes: its first module, its two numbers of parts, and padding."""
    i, j = np.triu_indices(len(parts), 1)
    sizes = parts[i] * parts[j]
    return np.c_[np.cumsum(sizes) - sizes, parts[i], parts[j], sizes].astype(np.int32)


@device
def _max_of_min(values: Any, stride: int, pair: Any, poison: Any) -> tuple[Any, Any]:
    """g_ij, and `poison` made NaN if a value was not finite."""
    real, (module, outer, inner, _) = type(poison), pair
    best, place = real(-np.inf), module * stride
    for _ in span(0, outer, 1):
        worst = real(np.inf)
        for _ in span(0, inner, 1):
            worst, poison = min(worst, values[place]), poison + real(0) * values[place]
            place += stride
        best = max(best, worst)
    return best, poison


@device
def _score(wins: Any, mine: int, n_classes: int, one: Any) -> Any:
    score, pair = type(one)(np.inf), mine - 1
    for other in span(0, mine, 1):
        score, pair = min(score, one - wins[pair]), pair + n_classes - other - 2
    for later in span(0, n_classes - mine - 1, 1):
        score = min(score, wins[pair + 1 + later])
    return score


@functools.cache
def min_max_kernel(dtype: np.dtype[Any]) -> Kernel:
    """Each warp keeps a row's g in shared memory or, if given any, in `scratch`."""
    real = dtype.type

    def combine(
        n_rows: int,
        outputs: int,
        down: int,
        across: int,
        pairs: int,
        n_classes: int,
        scores: int,
        poisons: int,
        scratch: int,
    ) -> None:
        n_pairs, poison = n_classes * (n_classes - 1) >> 1, real(0)
        wins = advanced(shared(real), (thread() >> 5) * n_pairs)
        if scratch:
            wins = advanced(pointer(scratch, real), grid_warp() * n_pairs)
        for row in span(grid_warp(), n_rows, grid_warps()):
            values = advanced(pointer(outputs, real), row * down)
            for pair in span(lane(), n_pairs, WARP):
                entry = load4(pointer(pairs, np.int32), 4 * pair)
                wins[pair], poison = _max_of_min(values, across, entry, poison)
            sync_warp()
            for i in span(lane(), n_classes, WARP):
                pointer(scores, real)[row * n_classes + i] = _score(wins, i, n_classes, real(1))
            sync_warp()
        poison = lanes_sum(poison, WARP)
        if lane() == 0:
            pointer(poisons, real)[grid_warp()] = poison

    return Kernel(combine, WARPS * WARP, 48 // dtype.itemsize, dtype)
