"""The operations that treat each row on its own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.groups import (
    Group,
    binary_cumulant,
    one_of_cumulant,
    reduce_group,
    share_group,
    stacked_unit,
)
from fastnn._kernels.jit.compiler import compiled, summing
from fastnn._kernels.jit.context import (
    Context,
    add_loss,
    each_case,
    in_place,
    matrix,
    my_rows,
    record,
)
from fastnn._kernels.jit.draws import draw_coarse, draw_normal, draw_uniform, settle
from fastnn._kernels.jit.intrinsics import pointer
from fastnn._kernels.ops import Cost, Family, Function, Noise
from fastnn._kernels.records import MATRIX, SOURCE, TABLE_DTYPES
from fastnn._kernels.scalar import (
    DRAW_ROWS,
    FUNCTIONS,
    NOISES,
    UNIT_COSTS,
    encoded,
    exp,
    picked,
    random_words,
    softmax_cost,
    softmax_slope,
    uniform_of_row,
)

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
    bounds, values = pointer(source.bounds, np.float64), np.empty(output.shape[1], np.float64)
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
        for c in range(len(values) if source.bounds else 0):
            values[c] = min(max(values[c], bounds[0]), bounds[1])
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


def _with_noise(add_noise: Any) -> Any:
    def loop(x: Array, draws: Array, output: Array, level: Any, low: Any, high: Any) -> None:
        for c in range(len(x)):
            output[c] = add_noise(x[c], draws[c], level, low, high)

    return loop


_add_noise = each_case(Noise, NOISES, _with_noise)
_evaluate = each_case(Function, FUNCTIONS, in_place)


@compiled
def corrupt(op: Any, context: Context) -> None:
    real, values, output = type(context.zero), matrix(op.input, context), matrix(op.output, context)
    level, low, high = real(op.level), real(op.low), real(op.high)
    draws, first = np.empty((DRAW_ROWS, values.shape[1] + 1), values.dtype), np.int64(0)
    for row in range(*my_rows(len(values), context, DRAW_ROWS)):
        own = draws[row % DRAW_ROWS]
        if op.noise == Noise.GAUSSIAN:
            if row % DRAW_ROWS == 0:
                draw_normal(context, op.stream, row, draws)
        elif op.noise in (Noise.CUT_NORMAL, Noise.UNIFORM):
            if row % DRAW_ROWS == 0:
                draw_uniform(context, op.stream, row, draws)
        else:
            if row % DRAW_ROWS == 0:
                draw_coarse(context, op.stream, row, first, draws)
            settle(context, (op.stream, row, first), op.noise, level, values[row], own)
        _add_noise(op.noise, (values[row], own, output[row], level, low, high))


def _of_units(unit_cost: Any) -> Any:
    def loop(outputs: Array, targets: Array, slopes: Array, terms: Array, level: Any) -> None:
        plain, small = terms[0], terms[1]
        for c in range(len(outputs)):
            plain[c], small[c], slopes[c] = unit_cost(outputs[c], targets[c], level)

    return loop


_unit_costs = each_case(UNIT_COSTS, UNIT_COSTS, _of_units)


@summing
def _total_cost(plain: Array, small: Array) -> float:
    """One logarithm serves many: a product of a thousand factors below 2 cannot overflow."""
    total = 0.0
    for start in range(0, len(plain), 1000):
        some_plain, some_small, product = plain[start:][:1000], small[start:][:1000], 1.0
        for c in range(len(some_plain)):
            total += some_plain[c]
            product *= 1.0 + some_small[c]
        total += math.log(product)
    return total


@compiled
def _softmax(logits: Array, label: int, slopes: Array) -> float:
    top, normalizer = logits[0], 0.0
    for logit in logits:
        top = max(top, logit)
    for logit in logits:
        normalizer += exp(logit - top)
    for c in range(len(logits)):
        slopes[c] = softmax_slope(logits[c], top, normalizer, c == label)
    return softmax_cost(logits[label], top, normalizer)


@compiled
def loss(op: Any, context: Context) -> None:
    prediction, target = matrix(op.prediction, context), matrix(op.target, context)
    weights, delta = matrix(op.row_weights, context), matrix(op.delta, context)
    terms = np.empty((3, prediction.shape[1]), prediction.dtype)
    level = terms.dtype.type(op.level)
    for row in range(*my_rows(len(prediction), context, DRAW_ROWS)):
        slopes = delta[row] if op.delta else terms[2]
        if op.cost == Cost.SOFTMAX:
            cost = _softmax(prediction[row], int(target[row, 0]), slopes)
        else:
            _unit_costs(op.cost, (prediction[row], target[row], slopes, terms, level))
            cost = _total_cost(terms[0], terms[1])
        if op.row_weights:
            cost *= weights[row, 0]
            for c in range(len(slopes)):
                slopes[c] *= weights[row, 0]
        add_loss(context, row, op.scale * cost)


@compiled
def _spread(operand: Array, row: int, room: Array) -> Array:
    """An operand's row at the width of `room`. That stands in for one that is absent."""
    if len(operand) == 0:
        return room
    values = operand[row % len(operand)]
    if len(values) == len(room):
        return values
    room.fill(values[0])
    return room


@compiled
def multiply_add(op: Any, context: Context) -> None:
    real, output = type(context.zero), matrix(op.output, context)
    xs, ys, zs = matrix(op.x, context), matrix(op.y, context), matrix(op.z, context)
    scale, low, high = real(op.scale), real(op.low), real(op.high)
    rooms = np.zeros((3, output.shape[1]), output.dtype)
    rooms[1].fill(1)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        x, y = _spread(xs, row, rooms[0]), _spread(ys, row, rooms[1])
        z, results = _spread(zs, row, rooms[2]), output[row]
        for c in range(len(results)):
            value = scale * x[c] * y[c] + z[c]
            results[c] = low if value < low else high if value > high else value
        _evaluate(op.function, (results,))


@compiled
def copy(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        for c in range(op.columns):
            output[row, op.place + c] = values[row, op.first + c]


@compiled
def pick(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    places = matrix(op.places, context)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        chosen, results = values[picked(places[row, 0], op.last)], output[row]
        for c in range(len(results)):
            results[c] = chosen[c]


@compiled
def _of_row(column: Array, row: int) -> Any:
    return column[row % len(column), 0] if len(column) else column.dtype.type(0)


@compiled
def cumulant(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    gains, lesses = matrix(op.gain, context), matrix(op.less, context)
    addends, width = matrix(op.addend, context), values.shape[1]
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        x, gain, less = values[row], _of_row(gains, row), _of_row(lesses, row)
        if op.family == Family.BINARY:
            total = binary_cumulant(x, (0, width, 1), gain, less, op.less != 0)
        else:
            total = one_of_cumulant(x, width, gain)
            if op.less:
                total -= one_of_cumulant(x, width, less)
        output[row, 0] = total + _of_row(addends, row)


@compiled
def encode(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    first, stop = my_rows(len(output), context, DRAW_ROWS)
    r = matrix(op.recipe, context)
    for c in range(output.shape[1]):
        formula = r[1, c], r[2, c], r[3, c], r[4, c], r[5, c], r[6, c], r[7, c], r[8, c]
        source = int(r[0, c])
        for row in range(first, stop):
            output[row, c] = encoded(values[row, source], formula)


@compiled
def reduce(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    edges, places = matrix(op.edges, context)[0], matrix(op.places, context)[0]
    rows_in, rows_out = (
        max(record(op.input, MATRIX).per_example, 1),
        max(record(op.output, MATRIX).per_example, 1),
    )
    width, columns = values.shape[1], output.shape[1]
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        example = pointer(values[row // rows_out * rows_in].ctypes.data, type(context.zero))
        for c in range(columns):
            number = row % rows_out * columns + c
            group = Group(example, width, width, places, int(edges[number]), int(edges[number + 1]))
            output[row, c] = reduce_group(op.reduction, (group,)) if group.first < group.stop else 0


@compiled
def share(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    edges, u = matrix(op.edges, context)[0], np.float32(0)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        for number in range(len(edges) - 1):
            first, stop = int(edges[number]), int(edges[number + 1])
            if op.stream:
                words = random_words(context.seed, context.step, op.stream, row, number)
                u = uniform_of_row(words, row)
            share_group(op.sharing, (values[row], output[row], first, stop, u))


@compiled
def stacked(op: Any, context: Context) -> None:
    values, output = matrix(op.input, context), matrix(op.output, context)
    weights, bias = record(op.weights, MATRIX), matrix(op.bias, context)[0]
    data, own = pointer(weights.data, type(context.zero)), values.shape[1] > op.inputs
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        for c in range(len(bias)):
            output[row, c] = stacked_unit(op, values[row], data, weights.stride, bias[c], c, own)
