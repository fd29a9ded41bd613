"""Arithmetic on tuples of four, which stay in registers, and across the lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn._kernels.cuda.language import (
    WARP,
    block,
    device,
    exchange,
    int64,
    load4,
    n_blocks,
    n_threads,
    store4,
    thread,
    transposed,
)


def fourfold(function: Callable[..., Any]) -> Any:
    """Turn f(common, x, y, ...) into a function of `common` and of four x, four y, and so on."""
    one = device(function)

    @device
    def four(common: Any, *fours: Any) -> Any:
        a, b, c, d = transposed(fours)
        return one(common, *a), one(common, *b), one(common, *c), one(common, *d)

    return four


@device
def repeated(value: Any) -> Any:
    return value, value, value, value


@device
def progression(first: int, step: int) -> Any:
    return first, first + step, first + 2 * step, first + 3 * step


@device
def total(x: Any) -> Any:
    return (x[0] + x[1]) + (x[2] + x[3])


@fourfold
def scaled(factor: Any, x: Any) -> Any:
    return factor * x


@fourfold
def add_scaled(factor: Any, x: Any, sums: Any) -> Any:
    return sums + factor * x


@fourfold
def add_outer(right: Any, left: Any, sums: Any) -> Any:
    """4 × 4 sums, plus the outer product of `left` and `right`."""
    return add_scaled(left, right, sums)


@device
def load_square(start: Any, stride: int) -> Any:
    a, b, c, d = progression(0, stride)
    return load4(start, a), load4(start, b), load4(start, c), load4(start, d)


@device
def store_square(start: Any, stride: int, rows: Any) -> None:
    store4(start, 0, rows[0])
    store4(start, stride, rows[1])
    store4(start, 2 * stride, rows[2])
    store4(start, 3 * stride, rows[3])


@device
def lane() -> int:
    return thread() & (WARP - 1)


@device
def grid_warp() -> int:
    return (block() * n_threads() + thread()) >> 5


@device
def grid_warps() -> int:
    return n_blocks() * n_threads() >> 5


def _across_lanes(function: Callable[[Any, Any], Any]) -> Any:
    """A reduction over aligned groups of `width` lanes, whose result they all get."""
    combine = device(function)

    @device
    def reduce(value: Any, width: int) -> Any:
        while width > 1:
            width >>= 1
            value = combine(value, exchange(value, width))
        return value

    return reduce


@device
def larger(x: Any, y: Any) -> Any:
    """NaN if either is."""
    return x if x > y or x != x else y


lanes_sum = _across_lanes(lambda x, y: x + y)
lanes_max = _across_lanes(lambda x, y: larger(x, y))


@device
def lanes_argmax(value: Any, index: int) -> tuple[Any, int]:
    """The warp's largest value, and the lowest index that goes with it."""
    top = lanes_max(value, WARP)
    return top, -int64(lanes_max(np.int32(-index if value == top else -(2**31) + 1), WARP))
