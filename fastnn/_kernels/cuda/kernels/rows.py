"""The operations that read along a row. A group of neighbouring lanes shares each row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels.cuda.kernels.context import StepContext, dispatcher
from fastnn._kernels.cuda.kernels.registers import lanes_max, lanes_sum, larger
from fastnn._kernels.cuda.language import advanced, device, int64, span
from fastnn._kernels.cuda.records import Operand
from fastnn._kernels.division import divided
from fastnn._kernels.groups import (
    Group,
    binary_cumulant,
    one_of_cumulant,
    reduce_group,
    share_group,
    stacked_unit,
)
from fastnn._kernels.ops import Family
from fastnn._kernels.scalar import exp, random_words, softmax_cost, softmax_slope, uniform_of_row


class Row(NamedTuple):
    """A lane's share of a row. Lanes with no row have no columns, but join in the sums."""

    number: int
    is_live: bool
    first: int
    columns: int
    n_lanes: int


@device
def _cells(operand: Operand, row: Row, context: StepContext) -> Any:
    return advanced(context.memory, operand.start + row.number * operand.stride)


@device
def loss(op: Any, context: StepContext, row: Row) -> Any:
    """The softmax's. The other costs go by quads."""
    zero, one = context.zero, type(context.zero)(1)
    logits, top, normalizer = _cells(op.prediction, row, context), type(zero)(-np.inf), zero
    for c in span(row.first, row.columns, row.n_lanes):
        top = larger(top, logits[c])
    top = lanes_max(top, row.n_lanes)
    for c in span(row.first, row.columns, row.n_lanes):
        normalizer += exp(logits[c] - top)
    normalizer = lanes_sum(normalizer, row.n_lanes)
    if row.first >= row.columns:
        return zero

    label = int64(_cells(op.target, row, context)[0])
    weight = _cells(op.row_weights, row, context)[0] if op.row_weights.start else one
    for c in span(row.first, row.columns if op.delta.start else 0, row.n_lanes):
        error = softmax_slope(logits[c], top, normalizer, c == label)
        _cells(op.delta, row, context)[c] = weight * error if row.is_live else zero
    if row.first or not row.is_live:
        return zero
    return op.scale * weight * softmax_cost(logits[label], top, normalizer)


@device
def _of_row(column: Operand, row: Row, context: StepContext) -> Any:
    return _cells(column, row, context)[0] if column.start and row.columns else context.zero


@device
def cumulant(op: Any, context: StepContext, row: Row) -> Any:
    values, has_less = _cells(op.input, row, context), op.less.start != 0
    gain, less = _of_row(op.gain, row, context), _of_row(op.less, row, context)
    total, is_first = context.zero, row.first == 0 and row.columns > 0
    if op.family == Family.BINARY:
        total = binary_cumulant(values, (row.first, row.columns, row.n_lanes), gain, less, has_less)
        total = lanes_sum(total, row.n_lanes)
    elif is_first:
        total = one_of_cumulant(values, row.columns, gain)
        if has_less:
            total -= one_of_cumulant(values, row.columns, less)
    if is_first:
        total += _of_row(op.addend, row, context)
        _cells(op.output, row, context)[0] = total if row.is_live else context.zero
    return context.zero


@device
def reduce(op: Any, context: StepContext, row: Row) -> Any:
    example, part = divided(row.number, max(op.output.per_example, 1))
    _, stride, width, rows = op.input
    values = advanced(context.memory, op.input.start + example * max(rows, 1) * stride)
    edges = advanced(context.memory, op.edges.start + part * row.columns)
    places = advanced(context.memory, op.places.start)
    for c in span(row.first, row.columns, row.n_lanes):
        group = Group(values, width, stride, places, int64(edges[c]), int64(edges[c + 1]))
        is_due = row.is_live and group.first < group.stop
        result = reduce_group(op.reduction, (group,)) if is_due else context.zero
        _cells(op.output, row, context)[c] = result
    return context.zero


@device
def share(op: Any, context: StepContext, row: Row) -> Any:
    values, output = _cells(op.input, row, context), _cells(op.output, row, context)
    edges = advanced(context.memory, op.edges.start)
    for number in span(row.first, op.edges.columns - 1 if row.columns else 0, row.n_lanes):
        first, stop = int64(edges[number]), int64(edges[number + 1])
        words = random_words(context.seed, context.step, op.stream, row.number, number)
        share_group(op.sharing, (values, output, first, stop, uniform_of_row(words, row.number)))
        for c in span(first, first if row.is_live else stop, 1):
            output[c] = context.zero
    return context.zero


@device
def stacked(op: Any, context: StepContext, row: Row) -> Any:
    values, weights = _cells(op.input, row, context), advanced(context.memory, op.weights.start)
    own = op.input.columns > op.inputs
    for c in span(row.first, row.columns, row.n_lanes):
        bias = context.memory[op.bias.start + c]
        unit = stacked_unit(op, values, weights, op.weights.stride, bias, c, own)
        _cells(op.output, row, context)[c] = unit if row.is_live else context.zero
    return context.zero


run_on_row = dispatcher(globals())
