"""The operations in which a thread makes a quad of the result on its own.

Each is given the sums of its task's products, and returns its share of the loss.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._kernels.cuda.kernels import convolution
from fastnn._kernels.cuda.kernels.context import (
    Quad,
    StepContext,
    dispatcher,
    live_only,
    load,
    load_or,
    store,
)
from fastnn._kernels.cuda.kernels.elements import read_table
from fastnn._kernels.cuda.kernels.registers import (
    add_scaled,
    fourfold,
    progression,
    repeated,
    scaled,
    total,
)
from fastnn._kernels.cuda.language import circle, device, int64, load4, pointer, span, transposed
from fastnn._kernels.cuda.records import Table
from fastnn._kernels.ops import Noise
from fastnn._kernels.scalar import (
    activate,
    adam,
    adam_decay,
    add_noise,
    coarse,
    coarse_words,
    encoded,
    evaluate,
    is_unsettled,
    picked,
    random_words,
    settled,
    sign,
    slope,
    uniform,
    unit_cost,
)

ABSENT = -1


@fourfold
def _held_row(op: Any, index: int, staged_row: int) -> int:
    row = index - op.first_row
    return ABSENT if not 0 <= row < op.source.rows else staged_row if op.source.staged else row


@fourfold
def _dense_place(where: tuple[Table, int], row: int) -> int:
    table, column = where
    return ABSENT if row == ABSENT else row * table.row_stride + column * table.column_stride


@fourfold
def _sparse_place(where: tuple[Table, int], row: int) -> int:
    table, column = where
    if row == ABSENT:
        return ABSENT
    indptr, indices = pointer(table.indptr, np.int64), pointer(table.indices, np.int32)
    low, high = indptr[row], indptr[row + 1]
    while low < high:
        middle = (low + high) >> 1
        if indices[middle] == column:
            return middle
        low, high = (middle + 1, high) if indices[middle] < column else (low, middle)
    return ABSENT


@fourfold
def _or_first(_: int, place: int) -> int:
    return 0 if place == ABSENT else place


@fourfold
def _gathered(background: Any, row: int, place: int, value: Any, before: Any) -> Any:
    return before if row == ABSENT else background if place == ABSENT else value


@device
def gather(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    table, zero = op.source, context.zero
    indices = load4(pointer(context.indices, np.int64), quad.row)
    rows = _held_row(op, indices, progression(context.staged_start + quad.row, 1))
    if table.indptr:
        places = _sparse_place((table, quad.column), rows)
        background = pointer(table.background, type(zero))[quad.column]
    else:
        places, background = _dense_place((table, quad.column), rows), zero
    # All four loads are made, so that they are in flight together.
    values = read_table(table.dtype, (table.address, _or_first(0, places), zero))
    before = load(op.output, quad, context) if op.first_row else repeated(zero)
    store(op.output, quad, _gathered(background, rows, places, values, before), context)
    return zero


@fourfold
def _write_row(where: Any, number: int, value: Any) -> int:
    table, first, quad = where
    if number < quad.n_live:
        place = (first + number) * table.row_stride + quad.column * table.column_stride
        pointer(table.address, type(value))[place] = value
    return number


@device
def scatter(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    first = (context.staged_start if op.destination.staged else context.batch_start) + quad.row
    _write_row((op.destination, first, quad), progression(0, 1), load(op.input, quad, context))
    return context.zero


@fourfold
def _uniform(zero: Any, word: Any) -> Any:
    return type(zero)(uniform(word))


@fourfold
def _coarse(of: Any, word: Any) -> Any:
    zero, column = of
    return type(zero)(coarse(word, column & 1))


@fourfold
def _is_unsettled(of: Any, x: Any, u: Any) -> Any:
    noise, level = of
    return is_unsettled(noise, x, u, level)


@fourfold
def _settled(words: Any, row: int, u: Any, is_needed: Any) -> Any:
    return settled(u, words, row) if is_needed else u


@device
def _draw(stream: int, noise: int, level: Any, x: Any, quad: Quad, context: StepContext) -> Any:
    """Uniform draws, with as many bits as that noise on x needs."""
    words = coarse_words(context.seed, context.step, stream, quad.row, quad.column)
    u = _coarse((context.zero, quad.column), words)
    needs = _is_unsettled((noise, level), x, u)
    if needs[0] | needs[1] | needs[2] | needs[3]:
        words = random_words(context.seed, context.step, stream, quad.row, quad.column)
        return _settled(words, progression(0, 1), u, needs)
    return u


@device
def _spread(default: Any, operand: Any, quad: Quad, context: StepContext) -> Any:
    """`load_or`, where a lone column serves for all."""
    column = quad.column if operand.columns > 1 else int64(0)
    return load_or(default, operand, Quad(quad.row, column, quad.n_live), context)


_activate = fourfold(lambda activation, x: activate(activation, (x,)))
_blend = fourfold(lambda _, x, beta, base: base + beta * (x - base))


@fourfold
def _sample(zero: Any, u: Any, probability: Any) -> Any:
    return type(zero)(1) if u < probability else zero


@device
def affine(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    values = add_scaled(type(context.zero)(1), load_or(context.zero, op.bias, quad, context), sums)
    if op.beta.start:
        beta = _spread(context.zero, op.beta, quad, context)
        values = _blend(0, values, beta, load(op.base, quad, context))
    values = _activate(op.activation, values)
    if op.output.start:
        store(op.output, quad, values, context)
    if op.sample.start:
        u = _draw(op.stream, Noise.BERNOULLI, context.zero, values, quad, context)
        store(op.sample, quad, _sample(context.zero, u, values), context)
    return context.zero


@fourfold
def _through(activation: int, error: Any, value: Any) -> Any:
    return error * slope(activation, (value,))


@device
def backpropagate(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    store(op.output, quad, _through(op.activation, sums, load(op.values, quad, context)), context)
    return context.zero


@device
def accumulate(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    if op.keep != context.zero:
        sums = add_scaled(op.keep, load(op.output, quad, context), sums)
    store(op.output, quad, sums, context)
    return context.zero


@fourfold
def _adam(op: Any, gradient: Any, velocity: Any, square: Any) -> Any:
    return adam(gradient, velocity, square, (op.pull, op.square_pull), op.epsilon)


_signs = fourfold(lambda _, x: sign(x))


@device
def descend(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    values = load(op.parameter, quad, context)
    decay = load_or(context.zero, op.column_decay, quad, context)[0]
    moves = add_scaled(decay if op.square.start else decay + op.decay, values, sums)
    if op.column_l1.start:
        moves = add_scaled(load(op.column_l1, quad, context)[0], _signs(0, values), moves)
    if op.square.start:
        moments = load(op.velocity, quad, context), load(op.square, quad, context)
        moves, velocity, square = transposed(_adam(op, moves, *moments))
        store(op.velocity, quad, velocity, context)
        store(op.square, quad, square, context)
        if op.decay != context.zero:
            own = adam_decay(op.decay, context.step, (op.pull, op.square_pull))
            moves = add_scaled(own, values, moves)
    elif op.velocity.start:
        moves = add_scaled(op.momentum, load(op.velocity, quad, context), moves)
        store(op.velocity, quad, moves, context)
    store(op.parameter, quad, add_scaled(-context.rate, moves, values), context)
    return context.zero


@device
def _normal_pair(u: Any, v: Any) -> Any:
    radius, (cosine, sine) = math.sqrt(type(u)(-2) * math.log(u)), circle(v)
    return radius * cosine, radius * sine


@fourfold
def _with_noise(op: Any, x: Any, draw: Any) -> Any:
    return add_noise(op.noise, (x, draw, op.level, op.low, op.high))


@device
def corrupt(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    values = load(op.input, quad, context)
    if op.noise == Noise.GAUSSIAN or op.noise == Noise.CUT_NORMAL or op.noise == Noise.UNIFORM:
        words = random_words(context.seed, context.step, op.stream, quad.row, quad.column)
        u = _uniform(context.zero, words)
        if op.noise == Noise.GAUSSIAN:
            u = _normal_pair(u[0], u[1]) + _normal_pair(u[2], u[3])
    else:
        u = _draw(op.stream, op.noise, op.level, values, quad, context)
    store(op.output, quad, _with_noise(op, values, u), context)
    return context.zero


@fourfold
def _cost_and_slope(op: Any, x: Any, target: Any, weight: Any) -> Any:
    plain, small, error = unit_cost(op.cost, (x, target, op.level))
    return weight * (plain + math.log1p(small) if small else plain), weight * error


@device
def loss(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    weights = _spread(type(context.zero)(1), op.row_weights, quad, context)
    pair = load(op.prediction, quad, context), load(op.target, quad, context)
    costs, slopes = transposed(_cost_and_slope(op, pair[0], pair[1], weights))
    if op.delta.start:
        store(op.delta, quad, slopes, context)
    return op.scale * total(live_only(costs, quad, context.zero))


@fourfold
def _clipped_sum(op: Any, x: Any, y: Any, z: Any) -> Any:
    value = x * y + z
    return op.low if value < op.low else op.high if value > op.high else value


_evaluate = fourfold(lambda function, x: evaluate(function, (x,)))


@device
def multiply_add(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    x = scaled(op.scale, _spread(context.zero, op.x, quad, context))
    y = _spread(type(context.zero)(1), op.y, quad, context)
    z = _spread(context.zero, op.z, quad, context)
    store(op.output, quad, _evaluate(op.function, _clipped_sum(op, x, y, z)), context)
    return context.zero


@device
def copy(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    if 0 <= quad.column - op.place < op.columns:
        there = Quad(quad.row, quad.column - op.place + op.first, quad.n_live)
        store(op.output, quad, load(op.input, there, context), context)
    return context.zero


@fourfold
def _picked(where: Any, place: Any) -> Any:
    op, column, memory = where
    return memory[op.input.start + picked(place, op.last) * op.input.stride + column]


@device
def pick(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    places = _spread(context.zero, op.places, quad, context)
    store(op.output, quad, _picked((op, quad.column, context.memory), places), context)
    return context.zero


_encoded = fourfold(lambda formula, x: encoded(x, formula))


@device
def encode(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    source, curve, slope, offset = load(
        op.recipe, Quad(int64(0), quad.column, quad.n_live), context
    )
    gain, bias, low, high = load(op.recipe, Quad(int64(4), quad.column, quad.n_live), context)
    fill = context.memory[op.recipe.start + 8 * op.recipe.stride + quad.column]
    x = load(op.input, Quad(quad.row, int64(source), quad.n_live), context)
    formula = curve, slope, offset, gain, bias, low, high, fill
    store(op.output, quad, _encoded(formula, x), context)
    return context.zero


@device
def sum_squares(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    squares = context.zero
    for row in span(0, op.rows, 1):
        value = context.memory[op.input.start + row * op.input.stride + quad.column]
        squares += value * value
    store(op.output, quad, repeated(squares), context)
    return context.zero


run_on_quad = dispatcher(globals() | vars(convolution))
