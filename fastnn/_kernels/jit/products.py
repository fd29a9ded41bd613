"""The operations that are matrix products: BLAS on a tile of rows, then a finish."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.context import TILE_ROWS, Context, draw_uniforms, matrix, my_rows, record
from fastnn._kernels.jit.intrinsics import pointer
from fastnn._kernels.jit.scalar import DRAW_ROWS, sigmoid, slope
from fastnn._kernels.ops import Activation, Array, Term
from fastnn._kernels.records import RECORDS

TERM = RECORDS[Term]


@compiled
def _multiply(left: Array, weights: Array, transposed: bool, out: Array) -> None:
    if transposed:
        np.dot(left, weights.T, out)
    else:
        np.dot(left, weights, out)


@compiled
def _activate(row: Array, bias: Array, activation: int) -> None:
    for c in range(bias.shape[1]):
        row[c] += bias[0, c]
    if activation == Activation.SIGMOID:
        for c in range(len(row)):
            row[c] = sigmoid(row[c])
    elif activation == Activation.TANH:
        for c in range(len(row)):
            row[c] = math.tanh(row[c])
    elif activation == Activation.RELU:
        for c in range(len(row)):
            row[c] = 0 if row[c] < 0 else row[c]


@compiled
def affine(op: Any, context: Context) -> None:
    x, weights, bias = (
        matrix(op.input, context),
        matrix(op.weights, context),
        matrix(op.bias, context),
    )
    sample = matrix(op.sample, context)
    output = matrix(op.output, context) if op.output else sample
    draws = np.empty((DRAW_ROWS, sample.shape[1]), x.dtype)
    begin, end = my_rows(len(x), context, TILE_ROWS)
    for row in range(begin, end):
        if row % TILE_ROWS == 0:
            stop = min(end, row + TILE_ROWS)
            _multiply(x[row:stop], weights, op.transposed, output[row:stop])
        _activate(output[row], bias, op.activation)
        if op.sample:
            if row % DRAW_ROWS == 0:
                draw_uniforms(context, op.stream, row, draws)
            states, thresholds, means = sample[row], draws[row % DRAW_ROWS], output[row]
            for c in range(len(states)):
                thresholds[c] = thresholds[c] < means[c]
            for c in range(len(states)):  # apart, since `states` may be `means`
                states[c] = thresholds[c]


@compiled
def backpropagate(op: Any, context: Context) -> None:
    delta, weights = matrix(op.delta, context), matrix(op.weights, context)
    values, output, activation = (
        matrix(op.values, context),
        matrix(op.output, context),
        op.activation,
    )
    begin, end = my_rows(len(delta), context, TILE_ROWS)
    for start in range(begin, end, TILE_ROWS):
        stop = min(end, start + TILE_ROWS)
        _multiply(delta[start:stop], weights, op.transposed, output[start:stop])
        for row in range(start, stop):
            for c in range(output.shape[1]):
                output[row, c] *= slope(activation, values[row, c])


@compiled
def _sum_terms(terms: int, start: int, stop: int, context: Context) -> Array:
    """Rows `start` to `stop` of the sum of the terms, flattened."""
    real, addresses, number = type(context.zero), pointer(terms, np.int64), 0
    columns = matrix(record(addresses[0], TERM).right, context).shape[1]
    total = np.empty((stop - start) * columns, real)
    product = np.empty((stop - start) * columns, real)
    while addresses[number]:
        term = record(addresses[number], TERM)
        left, right = matrix(term.left, context), matrix(term.right, context)
        weight, scaled = real(term.weight / len(right)), np.empty((len(left), stop - start), real)
        for row in range(len(left)):
            part = left[row, start:stop]
            for c in range(len(part)):
                scaled[row, c] = weight * part[c]
        np.dot(scaled.T, right, (product if number else total).reshape(stop - start, columns))
        for i in range(len(total) if number else 0):
            total[i] += product[i]
        number += 1
    return total


@compiled
def accumulate(op: Any, context: Context) -> None:
    output, keep = matrix(op.output, context), type(context.zero)(op.keep)
    begin, end = my_rows(len(output), context, TILE_ROWS)
    for start in range(begin, end, TILE_ROWS):
        stop = min(end, start + TILE_ROWS)
        total, values = _sum_terms(op.terms, start, stop, context), output[start:stop].ravel()
        for i in range(len(values)):
            values[i] = keep * values[i] + total[i] if keep else total[i]


@compiled
def descend(op: Any, context: Context) -> None:
    real, parameter = type(context.zero), matrix(op.parameter, context)
    rate, decay, momentum = real(context.rate), real(op.decay), real(op.momentum)
    pull, square_pull, epsilon = (
        real(1 - op.momentum),
        real(1 - op.square_momentum),
        real(op.epsilon),
    )
    begin, end = my_rows(len(parameter), context, TILE_ROWS)
    for start in range(begin, end, TILE_ROWS):
        stop = min(end, start + TILE_ROWS)
        g, values = _sum_terms(op.terms, start, stop, context), parameter[start:stop].ravel()
        velocity = matrix(op.velocity, context)[start:stop].ravel()
        square = matrix(op.square, context)[start:stop].ravel()
        if op.square:
            for i in range(len(values)):
                gradient = g[i] + decay * values[i]
                velocity[i] += pull * (gradient - velocity[i])
                square[i] += square_pull * (gradient * gradient - square[i])
                values[i] -= rate * velocity[i] / (np.sqrt(square[i]) + epsilon)
        elif op.velocity:
            for i in range(len(values)):
                velocity[i] = momentum * velocity[i] + g[i] + decay * values[i]
                values[i] -= rate * velocity[i]
        else:
            for i in range(len(values)):
                values[i] -= rate * (g[i] + decay * values[i])
