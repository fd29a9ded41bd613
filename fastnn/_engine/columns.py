"""Functions of a buffer's columns, for writing a step as formulas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.step import MOST_PLACES
from fastnn._kernels import ops
from fastnn._kernels.ops import Activation, Buffer, Function, Reduction, Sharing


def apply(function: Function, x: Buffer, low: float = -math.inf, high: float = math.inf) -> Buffer:
    """A function of each value, once that is held between the bounds."""
    return x.step.multiply_add(x, bounds=(low, high), function=function)


def clip(x: Buffer, low: float, high: float = math.inf) -> Buffer:
    return apply(Function.IDENTITY, x, low, high)


def least_positive(x: Buffer) -> float:
    return float(np.finfo(x.step.dtype).tiny)


def log(x: Buffer) -> Buffer:
    """Zero counts as the least positive number, so that sums of logs can still be compared."""
    return apply(Function.LOG, x, least_positive(x))


def reduce(
    x: Buffer, reduction: Reduction, groups: Any = None, per_example: int | None = None
) -> Buffer:
    """A value for each group of an example's places; by default, one for each of its rows.

    Places and results are both numbered through the example's rows, of which the result has
    `per_example`: by default as many as x.
    """
    size = max(x.per_example, 1) * x.columns
    groups = np.arange(size).reshape(-1, x.columns) if groups is None else groups
    if isinstance(groups, np.ndarray):
        places, edges = groups.ravel(), groups.shape[1] * np.arange(len(groups) + 1)
    else:
        places = np.array([place for group in groups for place in group], np.int64)
        edges = np.cumsum([0, *map(len, groups)])
    if max(size, len(places)) > MOST_PLACES:
        raise ValueError(f"An example may have at most {MOST_PLACES:,} values to group.")
    assert ((places >= 0) & (places < size)).all()
    height, step = x.per_example if per_example is None else per_example, x.step
    assert bool(height) == bool(x.per_example)
    assert len(groups) % max(height, 1) == 0
    output = step.zeros(len(groups) // height, height) if height else step.like(x, len(groups))
    places = places if len(places) else np.zeros(1, np.int64)
    step.record(ops.Reduce(x, reduction, step.constant(edges), step.constant(places), output))
    return output


def take(x: Buffer, places: Any, per_example: int | None = None) -> Buffer:
    """The values at these places of each example, and zero for a place of -1."""
    groups = [[place] if place >= 0 else [] for place in np.ravel(places).tolist()]
    return reduce(x, Reduction.SUM, groups, per_example)


def join(parts: Sequence[Buffer]) -> Buffer:
    """Side by side."""
    if len(parts) == 1:
        return parts[0]
    step, place = parts[0].step, 0
    output = step.like(parts[0], sum(part.columns for part in parts))
    for part in parts:
        assert part.rows == output.rows
        step.record(ops.Copy(part, 0, part.columns, place, output))
        place += part.columns
    return output


def share(x: Buffer, sharing: Sharing, edges: Any = None, into: Buffer | None = None) -> Buffer:
    """Shares of 1 within each group of columns, from one edge to the next; by default in all."""
    step, edges = x.step, np.asarray([0, x.columns] if edges is None else edges)
    output = into or step.like(x)
    assert (output.rows, output.columns) == (x.rows, x.columns)
    assert 0 <= edges[0] < edges[-1] <= min(x.columns, MOST_PLACES)
    assert (np.diff(edges) > 0).all()
    stream = step.new_stream() if sharing == Sharing.DRAW else 0
    step.record(ops.Share(x, sharing, step.constant(edges), stream, output))
    return output


def choose(logits: Buffer) -> Buffer:
    """The number of one column for each row, drawn by the softmax."""
    step = logits.step
    return step.dot(share(logits, Sharing.DRAW), step.constant(np.arange(logits.columns)))


def softmax(x: Buffer, size: int | None = None) -> Buffer:
    """Over each `size` columns in turn, or over all."""
    return share(x, Sharing.SOFTMAX, np.arange(0, x.columns + 1, size or x.columns))


def stacked(
    x: Buffer, weights: Array, biases: Array, activation: Activation = Activation.IDENTITY
) -> Buffer:
    """Layers side by side, with (layers, inputs, outputs) weights and (layers, outputs) biases.

    x is the input of them all, or that of each in turn.
    """
    step, (count, inputs, outputs) = x.step, weights.shape
    if x.columns not in (inputs, count * inputs) or biases.shape != (count, outputs):
        raise ValueError(
            f"Shapes do not match: {x.columns} columns meet weights of {weights.shape} and biases "
            f"of {biases.shape}."
        )
    transposed = weights.strides[0] != inputs * weights.strides[1]  # so that this makes no copy
    rows = (
        weights.swapaxes(1, 2).reshape(-1, inputs) if transposed else weights.reshape(-1, outputs)
    )
    matrix, bias = (step.constant(_as_floats(array)) for array in (rows, biases.reshape(-1)))
    output = step.like(x, count * outputs)
    step.record(ops.Stacked(x, inputs, outputs, matrix, transposed, bias, activation, output))
    return output


def _as_floats(array: Array) -> Array:
    return np.require(array, np.float32 if array.dtype == np.float32 else np.float64, "A")


def across(count: int, width: int) -> Array:
    """For so many parts side by side, the group of each column that they all have."""
    return np.arange(count * width).reshape(count, width).T


def weighted_sum(shares: Buffer, outputs: Buffer) -> Buffer:
    """Chen's (28.14), for outputs side by side and a column of shares for each."""
    count, width = shares.columns, outputs.columns // shares.columns
    spread = shares if 1 in (count, width) else take(shares, np.arange(count).repeat(width))
    return reduce(spread * outputs, Reduction.SUM, across(count, width))
