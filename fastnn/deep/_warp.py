"""Bilinear resampling of images."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled, entry_point


@compiled
def _frame(image: Array, repeat_edge: bool, framed: Array) -> None:
    """Copy an image into the middle of `framed`, and perhaps its edge into the border."""
    height, width = image.shape
    for y in range(height):
        for x in range(width):
            framed[y + 1, x + 1] = image[y, x]
    if repeat_edge:
        for y in range(1, height + 1):
            framed[y, 0], framed[y, width + 1] = framed[y, 1], framed[y, width]
        for x in range(width + 2):
            framed[0, x], framed[height + 1, x] = framed[1, x], framed[height, x]


@compiled
def _between(first: float, second: float, share: float) -> float:
    return first + share * (second - first)


@entry_point
def warp(
    images: Array, maps: Array, moves: Array | None, repeat_edge: bool, fill: float, warped: Array
) -> None:
    """warped[i, c, y, x] is images[i, c] at the place maps[i] @ (y, x, 1) + moves[i, :, y, x].

    That must be finite. Numba compiles the case of no moves apart, with no test in the loop.
    """
    n, channels, height, width = images.shape
    # With a border, and a spare row and column past it, four neighbours need no test.
    framed = np.empty((height + 3, width + 3))
    framed.fill(fill)
    places = np.empty((2, height * width))
    vs, us, one = places[0], places[1], np.uint64(1)  # unsigned indices are not tested either
    for i in range(n):
        for y in range(height):
            v = maps[i, 0, 0] * y + maps[i, 0, 2] + 1
            u = maps[i, 1, 0] * y + maps[i, 1, 2] + 1
            dv, du = maps[i, 0, 1], maps[i, 1, 1]
            for x in range(width):
                p = np.uint64(y * width + x)
                at_v, at_u = v + dv * x, u + du * x
                if moves is not None:
                    at_v, at_u = at_v + moves[i, 0, y, x], at_u + moves[i, 1, y, x]
                vs[p] = min(max(at_v, 0.0), height + 1.0)
                us[p] = min(max(at_u, 0.0), width + 1.0)
        for c in range(channels):
            _frame(images[i, c], repeat_edge, framed)
            for y in range(height):
                for x in range(width):
                    p = np.uint64(y * width + x)
                    row, column = np.int64(vs[p]), np.int64(us[p])
                    down, right = vs[p] - row, us[p] - column
                    a, b = np.uint64(row), np.uint64(column)
                    top = _between(framed[a, b], framed[a, b + one], right)
                    bottom = _between(framed[a + one, b], framed[a + one, b + one], right)
                    warped[i, c, y, x] = _between(top, bottom, down)
