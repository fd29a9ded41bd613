"""The operations that treat each row on its own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled, summing
from fastnn._kernels.jit.context import Context, add_loss, draw_uniforms, matrix, my_rows, record
from fastnn._kernels.jit.intrinsics import pointer
from fastnn._kernels.ops import Cost, Noise
from fastnn._kernels.records import SOURCE, TABLE_DTYPES
from fastnn._kernels.scalar import DRAW_ROWS, choose_one, evaluate, exp, random_words

UINT8, FLOAT32 = (TABLE_DTYPES.index(np.dtype(kind)) for kind in (np.uint8, np.float32))


@compiled
def _read_row(source: Any, data: Any, index: int, row: Array) -> None:
    if source.indptr:
        indptr, indices = pointer(source.indptr, np.int64), pointer(source.indices, np.int32)
        row.fill(0)
        for i in range(indptr[index], indptr[index + 1]):
            row[indices[i]] += data[i]
    else:
        first, stride = index * source.row_stride, source.column_stride
        for c in range(len(row)):
            row[c] = data[first + c * stride]


@compiled
def gather(op: Any, context: Context) -> None:
    source, output = record(op.source, SOURCE), matrix(op.output, context)
    shift, scale = pointer(source.shift, np.float64), pointer(source.scale, np.float64)
    values = np.empty(output.shape[1], np.float64)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        index = pointer(context.indices, np.int64)[row] - op.first_row
        if not 0 <= index < source.rows:
            continue
        if source["dtype"] == UINT8:
            _read_row(source, pointer(source.data, np.uint8), index, values)
        elif source["dtype"] == FLOAT32:
            _read_row(source, pointer(source.data, np.float32), index, values)
        else:
            _read_row(source, pointer(source.data, np.float64), index, values)
        for c in range(len(values) if source.scale else 0):
            values[c] = (values[c] - shift[c]) * scale[c]
        for c in range(len(values) if source.clip else 0):
            values[c] = min(max(values[c], 0.0), 1.0)
        for c in range(len(values)):
            output[row, c] = values[c]


@compiled
def scatter(op: Any, context: Context) -> None:
    values, destination = matrix(op.input, context), record(op.destination, SOURCE)
    data = pointer(destination.data, type(context.zero))
    for row in range(*my_rows(len(values), context, DRAW_ROWS)):
        first = (context.batch_start + row) * destination.row_stride
        for c in range(values.shape[1]):
            data[first + c * destination.column_stride] = values[row, c]


@compiled
def _make_normal(draws: Array) -> None:
    """Box and Muller's transform, on pairs of rows."""
    for row in range(0, DRAW_ROWS, 2):
        for c in range(draws.shape[1]):
            radius, angle = math.sqrt(-2 * math.log(draws[row, c])), 2 * math.pi * draws[row + 1, c]
            draws[row, c], draws[row + 1, c] = radius * math.cos(angle), radius * math.sin(angle)


@compiled
def corrupt(op: Any, context: Context) -> None:
    real, values, output = type(context.zero), matrix(op.input, context), matrix(op.output, context)
    noise, level, low, high = op.noise, real(op.level), real(op.low), real(op.high)
    gain = real(1 / (1 - op.level) if noise == Noise.DROPOUT else 1)
    draws = np.empty((DRAW_ROWS, values.shape[1]), values.dtype)
    for row in range(*my_rows(len(values), context, DRAW_ROWS)):
        if row % DRAW_ROWS == 0:
            draw_uniforms(context, op.stream, row, np.int64(0), draws)
            if noise == Noise.GAUSSIAN:
                _make_normal(draws)
        x, u, out = values[row], draws[row % DRAW_ROWS], output[row]
        if noise == Noise.GAUSSIAN:
            for c in range(len(x)):
                out[c] = x[c] + level * u[c]
        elif noise == Noise.SALT_PEPPER:
            for c in range(len(x)):
                out[c] = low if u[c] < level / 2 else high if u[c] < level else x[c]
        elif noise == Noise.BERNOULLI:
            for c in range(len(x)):
                out[c] = u[c] < x[c]
        else:
            for c in range(len(x)):
                out[c] = real(u[c] >= level) * gain * x[c]


@summing
def _squared_error(output: Array, target: Array, slopes: Array) -> float:
    total = 0.0
    for c in range(len(output)):
        slopes[c] = output[c] - target[c]
        total += slopes[c] * slopes[c]
    return total / 2


@compiled
def _cross_entropy(logits: Array, target: Array, slopes: Array) -> float:
    zero, one, total = logits.dtype.type(0), logits.dtype.type(1), 0.0
    for c in range(len(logits)):
        slopes[c] = exp(-abs(logits[c]))
    for start in range(0, len(logits), 1000):
        part = slice(start, start + 1000)
        total += _softplus_cost(logits[part], target[part], slopes[part])
    for c in range(len(logits)):
        slopes[c] = (one if logits[c] > zero else slopes[c]) / (one + slopes[c]) - target[c]
    return total


@summing
def _softplus_cost(logits: Array, target: Array, exponentials: Array) -> float:
    """One logarithm serves all: a product of a thousand factors below 2 cannot overflow."""
    total, product = 0.0, 1.0
    for c in range(len(logits)):
        total += logits[c] * ((logits[c] > 0) - np.float64(target[c]))
        product *= 1.0 + exponentials[c]
    return total + math.log(product)


@compiled
def _softmax(logits: Array, label: int, slopes: Array) -> float:
    top, total = logits[0], 0.0
    for logit in logits:
        top = max(top, logit)
    for c in range(len(logits)):
        slopes[c] = exp(logits[c] - top)
        total += slopes[c]
    for c in range(len(logits)):
        slopes[c] = slopes[c] / total - (c == label)
    return math.log(total) + (top - logits[label])


@compiled
def loss(op: Any, context: Context) -> None:
    prediction, target = matrix(op.prediction, context), matrix(op.target, context)
    weights, delta = matrix(op.row_weights, context), matrix(op.delta, context)
    unwanted = np.empty(prediction.shape[1], prediction.dtype)
    for row in range(*my_rows(len(prediction), context, DRAW_ROWS)):
        slopes = delta[row] if op.delta else unwanted
        if op.cost == Cost.SQUARED_ERROR:
            cost = _squared_error(prediction[row], target[row], slopes)
        elif op.cost == Cost.CROSS_ENTROPY:
            cost = _cross_entropy(prediction[row], target[row], slopes)
        else:
            cost = _softmax(prediction[row], int(target[row, 0]), slopes)
        if op.row_weights:
            cost *= weights[row, 0]
            for c in range(len(slopes)):
                slopes[c] *= weights[row, 0]
        add_loss(context, row, op.scale * cost)


@compiled
def multiply_add(op: Any, context: Context) -> None:
    real, output = type(context.zero), matrix(op.output, context)
    x, y, z = matrix(op.x, context), matrix(op.y, context), matrix(op.z, context)
    scale, low, high = real(op.scale), real(op.low), real(op.high)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        for c in range(output.shape[1]):
            value = scale * x[row % len(x), c]
            if len(y):
                value *= y[row % len(y), c]
            if len(z):
                value += z[row % len(z), c]
            output[row, c] = low if value < low else high if value > high else value
        for c in range(output.shape[1] if op.function else 0):
            output[row, c] = evaluate(op.function, output[row, c])


@compiled
def resize(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        for c in range(output.shape[1]):
            output[row, c] = values[row, c] if c < op.columns else 0


@compiled
def choose(op: Any, context: Context) -> None:
    logits, output = matrix(op.logits, context), matrix(op.output, context)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        words = random_words(context.seed, context.step, op.stream, row, op.first)
        choose_one(logits[row], output[row], op.first, output.shape[1], row, words)


@compiled
def center(op: Any, context: Context) -> None:
    values, offset = matrix(op.input, context), matrix(op.offset, context)[0]
    output, correction = matrix(op.output, context), matrix(op.correction, context)
    for row in range(*my_rows(len(values), context, DRAW_ROWS)):
        dot = 0.0
        for c in range(len(offset)):
            output[row, c] = values[row, c] - offset[c]
            dot += output[row, c] * offset[c]
        correction[row, 0] = 1 - dot


@compiled
def normalize(op: Any, context: Context) -> None:
    values = matrix(op.matrix, context)
    for row in range(*my_rows(len(values), context, DRAW_ROWS)):
        squares = 0.0
        for value in values[row]:
            squares += value * value
        # An overflowing length must show as divergence, not as a row of zeros.
        factor = squares if squares == math.inf else 1 / math.sqrt(squares) if squares else 1.0
        for c in range(values.shape[1]):
            values[row, c] *= factor
