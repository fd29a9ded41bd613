"""Convolution. A thread makes each value of its quad in turn, straight from the images."""

from __future__ import annotations

from typing import Any

from fastnn._kernels.cuda.kernels.context import Quad, StepContext
from fastnn._kernels.cuda.language import device, int64, span
from fastnn._kernels.cuda.records import Operand
from fastnn._kernels.division import divided
from fastnn._kernels.scalar import activate, inlined, slope
from fastnn._kernels.windows import corner, place_in_block, pooler


@device
def _at(operand: Operand, row: int, column: int) -> int:
    return operand.start + row * operand.stride + column


@device
def _value(operand: Operand, row: int, column: int, context: StepContext) -> Any:
    """Zero if there is no such operand."""
    return context.memory[_at(operand, row, column)] if operand.start else context.zero


@inlined
def _sum_at(where: Any, place: int) -> Any:
    op, context, row, block, k = where
    w, memory = op.windows, context.memory
    (top, left), total = corner(w, block, place), _value(op.bias, 0, k, context)
    first, stop = max(-left, 0) * w.channels, min(w.filter_width, w.width - left) * w.channels
    for a in span(max(-top, 0), min(w.filter_height, w.height - top), 1):
        pixels = _at(op.input, row, ((top + a) * w.width + left) * w.channels)
        weights = _at(op.weights, k, a * w.filter_width * w.channels)
        for i in span(first, stop, 1):
            total += memory[pixels + i] * memory[weights + i]
    return total


_pool = pooler(_sum_at)


@device
def convolve(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    (block, k), zero = divided(quad.column, op.windows.filters), context.zero
    for row in span(quad.row, quad.row + 4, 1):
        value, winner = zero, int64(0)
        if row < quad.row + quad.n_live:
            guide = _value(op.guide, row, quad.column, context)
            value, winner = _pool(op.windows, (op, context, row, block, k), op.pooling, guide)
            value = activate(op.activation, (value,))
        context.memory[_at(op.output, row, quad.column)] = value
        if op.winners.start:
            context.memory[_at(op.winners, row, quad.column)] = type(zero)(winner)
    return zero


@device
def _received(op: Any, context: StepContext, row: int, column: int) -> Any:
    """What one value of an image gets from all the windows that hold it."""
    w, memory, total = op.windows, context.memory, context.zero
    pixel, channel = divided(column, w.channels)
    y, x = divided(pixel, w.width)
    y, x = y + w.padding_top, x + w.padding_left
    for a in span(divided(y, w.stride_down)[1], min(w.filter_height, y + 1), w.stride_down):
        i, line = divided(divided(y - a, w.stride_down)[0], w.pool_height)
        for b in span(divided(x, w.stride_along)[1], min(w.filter_width, x + 1), w.stride_along):
            j, place = divided(divided(x - b, w.stride_along)[0], w.pool_width)
            first, tap = (i * w.map_width + j) * w.filters, (a * w.filter_width + b) * w.channels
            for k in span(0, w.filters if i < w.map_height and j < w.map_width else 0, 1):
                winner = place_in_block(w, _value(op.winners, row, first + k, context))
                if winner == line * w.pool_width + place or not op.winners.start:
                    weight = memory[_at(op.weights, k, tap + channel)]
                    total += memory[_at(op.maps, row, first + k)] * weight
    return total if op.winners.start else total / type(total)(w.pool_height * w.pool_width)


@device
def deconvolve(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    for row in span(quad.row, quad.row + 4, 1):
        is_live = row < quad.row + quad.n_live
        value = _received(op, context, row, quad.column) if is_live else context.zero
        if op.values.start:
            value *= slope(op.activation, (_value(op.values, row, quad.column, context),))
        context.memory[_at(op.output, row, quad.column)] = value
    return context.zero


@device
def _sums_of_image(op: Any, context: StepContext, row: int, k: int, column: int) -> Any:
    w, weighted, plain = op.windows, context.zero, context.zero
    tap, channel = divided(column, w.channels)
    a, b = divided(tap, w.filter_width)
    for block in span(0, w.map_height * w.map_width, 1):
        value = _value(op.maps, row, block * w.filters + k, context)
        winner = _value(op.winners, row, block * w.filters + k, context)
        top, left = corner(w, block, place_in_block(w, winner))
        if 0 <= top + a < w.height and 0 <= left + b < w.width:
            place = ((top + a) * w.width + left + b) * w.channels + channel
            weighted += value * _value(op.input, row, place, context)
        plain += value
    return weighted, plain


@device
def correlate(op: Any, context: StepContext, quad: Quad, sums: Any) -> Any:
    n_rows, zero = context.batch_rows if op.maps.per_example else op.rows, context.zero
    for number in span(quad.row, quad.row + min(quad.n_live, 4), 1):
        (part, k), weighted, plain = divided(number, op.windows.filters), zero, zero
        first, stop = divided(n_rows * part, op.parts)[0], divided(n_rows * (part + 1), op.parts)[0]
        for row in span(first, stop, 1):
            own = _sums_of_image(op, context, row, k, quad.column)
            weighted, plain = weighted + own[0], plain + own[1]
        context.memory[_at(op.output, number, quad.column)] = weighted / type(zero)(n_rows)
        if quad.column == 0:
            context.memory[_at(op.totals, part, k)] = plain / type(zero)(n_rows)
    return zero
