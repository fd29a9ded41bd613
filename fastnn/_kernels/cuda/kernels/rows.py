"""The operations that sum along a row. A group of neighbouring lanes shares each row."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels import ops
from fastnn._kernels.cuda.kernels.context import StepContext, dispatcher
from fastnn._kernels.cuda.kernels.registers import lanes_max, lanes_sum, larger
from fastnn._kernels.cuda.language import advanced, device, int64, span
from fastnn._kernels.cuda.records import Operand
from fastnn._kernels.scalar import choose_one, exp, random_words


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
def softmax_loss(op: Any, context: StepContext, row: Row) -> Any:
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
        error = exp(logits[c] - top) / normalizer - (one if c == label else zero)
        _cells(op.delta, row, context)[c] = weight * error if row.is_live else zero
    if row.first or not row.is_live:
        return zero
    return op.scale * weight * (math.log(normalizer) + (top - logits[label]))


@device
def choose(op: Any, context: StepContext, row: Row) -> Any:
    if row.first == 0 and row.columns and row.is_live:  # classes are few, so one lane does it all
        words = random_words(context.seed, context.step, op.stream, row.number, op.first)
        logits, output = _cells(op.logits, row, context), _cells(op.output, row, context)
        choose_one(logits, output, op.first, row.columns, row.number, words)
    return context.zero


@device
def center(op: Any, context: StepContext, row: Row) -> Any:
    values, offset = _cells(op.input, row, context), _cells(op.offset, row, context)
    zero = dot = context.zero
    for c in span(row.first, row.columns, row.n_lanes):
        centered = values[c] - offset[c] if row.is_live else zero
        dot += centered * offset[c]
        _cells(op.output, row, context)[c] = centered
    dot = lanes_sum(dot, row.n_lanes)
    if row.first == 0 and row.columns:
        _cells(op.correction, row, context)[0] = type(zero)(1) - dot if row.is_live else zero
    return zero


@device
def normalize(op: Any, context: StepContext, row: Row) -> Any:
    values, real, squares = _cells(op.matrix, row, context), type(context.zero), context.zero
    for c in span(row.first, row.columns, row.n_lanes):
        squares += values[c] * values[c]
    squares = lanes_sum(squares, row.n_lanes)
    if squares != real(0):
        # An overflowing length must show as divergence, not as a row of zeros.
        factor = squares if squares == real(np.inf) else real(1) / math.sqrt(squares)
        for c in span(row.first, row.columns, row.n_lanes):
            values[c] *= factor
    return context.zero


run_on_row = dispatcher(
    {ops.Loss: softmax_loss, ops.Choose: choose, ops.Center: center, ops.Normalize: normalize}
)
