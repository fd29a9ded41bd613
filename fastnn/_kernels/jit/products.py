"""The operations that sum down rows. A product's tile is multiplied, then finished row by row."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.context import (
    Context,
    each_case,
    in_place,
    matrix,
    my_rows,
    record,
)
from fastnn._kernels.jit.draws import draw_coarse, settle
from fastnn._kernels.jit.intrinsics import pointer
from fastnn._kernels.jit.multiply import Tile, multiply, my_tiles
from fastnn._kernels.ops import Activation, Noise, Term
from fastnn._kernels.records import RECORDS
from fastnn._kernels.scalar import ACTIVATIONS, DRAW_ROWS, SLOPES, adam, adam_decay, sign

TERM = RECORDS[Term]


@compiled
def _part(buffer: int, tile: Tile, r: int, context: Context) -> Array:
    """The stretch of a buffer that matches row r of the tile."""
    return matrix(buffer, context)[tile.top + r, tile.left : tile.left + tile.sums.shape[1]]


def _through(slope: Any) -> Any:
    def loop(errors: Array, values: Array, output: Array) -> None:
        for c in range(len(output)):
            output[c] = errors[c] * slope(values[c])

    return loop


_activate = each_case(Activation, ACTIVATIONS, in_place)
_chain = each_case(Activation, SLOPES, _through)


@compiled
def affine(op: Any, context: Context) -> None:
    result = matrix(op.output if op.output else op.sample, context)
    for top, left, height, width in my_tiles(*result.shape, context):
        tile = Tile(top, left, np.zeros((height, width), result.dtype))
        draws = np.empty((DRAW_ROWS, width + 1), result.dtype)
        multiply(tile, op.input, np.bool_(False), op.weights, op.transposed != 0, 1.0, context)
        for r in range(height):
            values = tile.sums[r]
            if op.bias:
                bias = _part(
                    op.bias, tile, r if len(matrix(op.bias, context)) > 1 else -top, context
                )
                for c in range(width):
                    values[c] += bias[c]
            if op.beta:
                betas, base = matrix(op.beta, context), _part(op.base, tile, r, context)
                beta = betas[(top + r) % len(betas), 0]
                for c in range(width):
                    values[c] = base[c] + beta * (values[c] - base[c])
            _activate(op.activation, (values,))
            if op.output:
                output = _part(op.output, tile, r, context)
                for c in range(width):
                    output[c] = values[c]
            if op.sample:
                if r % DRAW_ROWS == 0:
                    draw_coarse(context, op.stream, top + r, left, draws)
                states, thresholds = _part(op.sample, tile, r, context), draws[r % DRAW_ROWS]
                place, noise = (op.stream, top + r, left), np.int64(Noise.BERNOULLI.value)
                settle(context, place, noise, context.zero, values, thresholds)
                for c in range(width):
                    states[c] = thresholds[c] < values[c]


@compiled
def backpropagate(op: Any, context: Context) -> None:
    result, activation = matrix(op.output, context), op.activation
    for top, left, height, width in my_tiles(*result.shape, context):
        tile = Tile(top, left, np.zeros((height, width), result.dtype))
        multiply(tile, op.delta, np.bool_(False), op.weights, op.transposed != 0, 1.0, context)
        for r in range(height):
            output, values = _part(op.output, tile, r, context), _part(op.values, tile, r, context)
            _chain(activation, (tile.sums[r], values, output))


@compiled
def _sum_terms(terms: int, place: tuple[int, int, int, int], context: Context) -> Tile:
    top, left, height, width = place
    tile = Tile(top, left, np.zeros((height, width), type(context.zero)))
    addresses, number = pointer(terms, np.int64), 0
    while addresses[number]:
        term, number = record(addresses[number], TERM), number + 1
        weight = term.weight / len(matrix(term.right, context))
        multiply(tile, term.left, np.bool_(True), term.right, np.bool_(False), weight, context)
    return tile


@compiled
def accumulate(op: Any, context: Context) -> None:
    keep = type(context.zero)(op.keep)
    for place in my_tiles(*matrix(op.output, context).shape, context):
        tile = _sum_terms(op.terms, place, context)
        for r in range(len(tile.sums)):
            values, total = _part(op.output, tile, r, context), tile.sums[r]
            for c in range(len(values)):
                values[c] = keep * values[c] + total[c] if keep else total[c]


@compiled
def sum_squares(op: Any, context: Context) -> None:
    values = matrix(op.input, context)
    first, stop = my_rows(values.shape[1], context, 16)
    sums = matrix(op.output, context)[0, first:stop]
    sums.fill(0)
    for row in range(op.rows):
        part = values[row, first:stop]
        for c in range(len(sums)):
            sums[c] += part[c] * part[c]


@compiled
def descend(op: Any, context: Context) -> None:
    real = type(context.zero)
    rate, decay, momentum = real(context.rate), real(op.decay), real(op.momentum)
    pulls, epsilon = (real(1 - op.momentum), real(1 - op.square_momentum)), real(op.epsilon)
    if op.square:
        decay = adam_decay(decay, context.step, pulls)
    for place in my_tiles(*matrix(op.parameter, context).shape, context):
        tile = _sum_terms(op.terms, place, context)
        for r in range(len(tile.sums)):
            values, g = _part(op.parameter, tile, r, context), tile.sums[r]
            if op.column_decay:
                decays = _part(op.column_decay, tile, -tile.top, context)
                for c in range(len(values)):
                    g[c] += decays[c] * values[c]
            if op.column_l1:
                pulls_to_zero = _part(op.column_l1, tile, -tile.top, context)
                for c in range(len(values)):
                    g[c] += pulls_to_zero[c] * sign(values[c])
            if op.square:
                velocity = _part(op.velocity, tile, r, context)
                square = _part(op.square, tile, r, context)
                for c in range(len(values)):
                    move, velocity[c], square[c] = adam(
                        g[c], velocity[c], square[c], pulls, epsilon
                    )
                    values[c] -= rate * (move + decay * values[c])
            elif op.velocity:
                velocity = _part(op.velocity, tile, r, context)
                for c in range(len(values)):
                    velocity[c] = momentum * velocity[c] + g[c] + decay * values[c]
                    values[c] -= rate * velocity[c]
            else:
                for c in range(len(values)):
                    values[c] -= rate * (g[c] + decay * values[c])
