"""Random numbers for DRAW_ROWS rows at a time, from a row and a column on."""

from __future__ import annotations

import math
from typing import Any

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.context import Context
from fastnn._kernels.scalar import (
    DRAW_ROWS,
    coarse,
    coarse_words,
    is_unsettled,
    random_words,
    settled,
    uniform,
)


@compiled
def draw_uniform(context: Context, stream: int, row: int, draws: Array) -> None:
    seed, step = context.seed, context.step
    first, second, third, fourth = draws[0], draws[1], draws[2], draws[DRAW_ROWS - 1]
    for i in range(len(first)):
        a, b, c, d = random_words(seed, step, stream, row, i)
        first[i], second[i], third[i], fourth[i] = uniform(a), uniform(b), uniform(c), uniform(d)


@compiled
def draw_normal(context: Context, stream: int, row: int, draws: Array) -> None:
    """Box and Muller's transform, on pairs of rows."""
    draw_uniform(context, stream, row, draws)
    for r in range(0, DRAW_ROWS, 2):
        for i in range(draws.shape[1]):
            radius, angle = math.sqrt(-2 * math.log(draws[r, i])), 2 * math.pi * draws[r + 1, i]
            draws[r, i], draws[r + 1, i] = radius * math.cos(angle), radius * math.sin(angle)


@compiled
def draw_coarse(context: Context, stream: int, row: int, column: int, draws: Array) -> None:
    """`column` is even. So is the number of columns that get draws."""
    seed, step = context.seed, context.step
    first, second, third, fourth = draws[0], draws[1], draws[2], draws[DRAW_ROWS - 1]
    for pair in range(len(first) // 2):
        i, j = 2 * pair, 2 * pair + 1
        a, b, c, d = coarse_words(seed, step, stream, row, column + i)
        first[i], first[j] = coarse(a, 0), coarse(a, 1)
        second[i], second[j] = coarse(b, 0), coarse(b, 1)
        third[i], third[j] = coarse(c, 0), coarse(c, 1)
        fourth[i], fourth[j] = coarse(d, 0), coarse(d, 1)


@compiled
def settle(
    context: Context, place: tuple[int, int, int], noise: int, level: Any, x: Array, draws: Array
) -> None:
    """Give the rest to those of one row's coarse draws that need it."""
    stream, row, column = place
    count = 0
    for c in range(len(x)):
        count += is_unsettled(noise, x[c], draws[c], level)
    for c in range(len(x) if count else 0):
        if is_unsettled(noise, x[c], draws[c], level):
            words = random_words(context.seed, context.step, stream, row, column + c)
            draws[c] = settled(draws[c], words, row)
