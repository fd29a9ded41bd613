"""What the Numba and CUDA back ends share of convolution: where a window lies, and pooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._kernels.division import divided
from fastnn._kernels.ops import Pooling
from fastnn._kernels.scalar import exp, inlined


@inlined
def corner(w: Any, block: int, place: int) -> tuple[int, int]:
    """The pixel at the top left of a window. It may lie in the padding."""
    (i, j), (a, b) = divided(block, w.map_width), divided(place, w.pool_width)
    top = (i * w.pool_height + a) * w.stride_down - w.padding_top
    return top, (j * w.pool_width + b) * w.stride_along - w.padding_left


@inlined
def place_in_block(w: Any, winner: Any) -> Any:
    """Whatever the value."""
    last = w.pool_height * w.pool_width - 1
    return last if winner >= type(winner)(last) else np.int64(winner) if winner > 0 else 0


def pooler(sum_at: Any) -> Any:
    """A function that gives a block's value and winner, from its sums `sum_at(block, place)`."""

    @inlined
    def pool(w: Any, block: Any, pooling: int, guide: Any) -> tuple[Any, int]:
        real, area = type(guide), w.pool_height * w.pool_width
        winner = place = place_in_block(w, guide) if pooling == Pooling.GIVEN else 0
        top, stop = real(0), place + 1 if pooling == Pooling.GIVEN else area
        while place < stop:
            own = sum_at(block, place)
            top, winner = (own, place) if place == winner or own > top else (top, winner)
            place += 1
        if pooling != Pooling.SOFT or area == 1:
            return top, winner
        # The first round finds the total, and the second where the draw falls in it.
        total, reached, winner, turn = real(0), real(0), 0, 0
        while turn < 2 * area - 1:
            if turn == area:
                total, reached = reached, real(0)
            reached += exp(sum_at(block, turn - area if turn >= area else turn) - top)
            winner += 1 if turn >= area and reached <= guide * total else 0
            turn += 1
        return top + real(math.log(total)), winner

    return pool
