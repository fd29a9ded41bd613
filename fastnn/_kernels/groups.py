"""What the Numba and CUDA back ends compute on one group of an example's values."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels.division import divided
from fastnn._kernels.ops import Reduction, Sharing
from fastnn._kernels.scalar import activate, exp, inlined, softplus, switch


class Group(NamedTuple):
    """The values at `places`[first:stop], numbered through rows that lie `stride` apart."""

    values: Any
    columns: int
    stride: int
    places: Any
    first: int
    stop: int


@inlined
def _value(group: Group, i: int) -> Any:
    place: Any = np.uint32(group.places[i])
    row = divided(place, group.columns)[0]
    return group.values[place + row * (group.stride - group.columns)]


def _folding(combine: Any) -> Any:
    combine = inlined(combine)

    @inlined
    def fold(group: Group) -> Any:
        result, i = _value(group, group.first), group.first + 1
        while i < group.stop:
            result, i = combine(result, _value(group, i)), i + 1
        return result

    return fold


_largest = _folding(lambda a, b: b if b > a else a)


@inlined
def _log_sum_exp(group: Group) -> Any:
    top, i = _largest(group), group.first
    total = type(top)(0)
    while i < group.stop:
        total, i = total + exp(_value(group, i) - top), i + 1
    return top + type(top)(math.log(total))


@inlined
def _median(group: Group) -> Any:
    """By counting each value's rank, which needs no room to sort in."""
    low = high = _value(group, group.first)
    count, i = group.stop - group.first, group.first
    while i < group.stop:
        value, rank, j = _value(group, i), 0, group.first
        while j < group.stop:
            other = _value(group, j)
            rank, j = rank + (1 if other < value or (other == value and j < i) else 0), j + 1
        low, high = (
            value if rank == (count - 1) >> 1 else low,
            value if rank == count >> 1 else high,
        )
        i += 1
    return type(low)(0.5) * low + type(low)(0.5) * high


reduce_group = switch(
    Reduction,
    {
        Reduction.SUM: _folding(lambda a, b: a + b),
        Reduction.MIN: _folding(lambda a, b: b if b < a else a),
        Reduction.MAX: _largest,
        Reduction.LOG_SUM_EXP: _log_sum_exp,
        Reduction.MEDIAN: _median,
    },
)
"""Takes (reduction, (group,)), for a group that is not empty."""


@inlined
def _place_of_largest(values: Any, first: int, stop: int) -> int:
    best, c = first, first + 1
    while c < stop:
        best, c = c if values[c] > values[best] else best, c + 1
    return best


@inlined
def _total(values: Any, first: int, stop: int) -> Any:
    total, c = type(values[first])(0), first
    while c < stop:
        total, c = total + values[c], c + 1
    return total


@inlined
def _exponentials(values: Any, output: Any, first: int, stop: int) -> None:
    top, c = values[_place_of_largest(values, first, stop)], first
    while c < stop:
        output[c], c = exp(values[c] - top), c + 1


@inlined
def _all_to(chosen: int, output: Any, first: int, stop: int) -> None:
    real, c = type(output[first]), first
    while c < stop:
        output[c], c = real(1) if c == chosen else real(0), c + 1


@inlined
def _proportion(values: Any, output: Any, first: int, stop: int, u: Any) -> None:
    total, c = _total(values, first, stop), first
    while c < stop:
        output[c], c = values[c] / total, c + 1


@inlined
def _softmax(values: Any, output: Any, first: int, stop: int, u: Any) -> None:
    _exponentials(values, output, first, stop)
    _proportion(output, output, first, stop, u)


@inlined
def _winner(values: Any, output: Any, first: int, stop: int, u: Any) -> None:
    _all_to(_place_of_largest(values, first, stop), output, first, stop)


@inlined
def _draw(values: Any, output: Any, first: int, stop: int, u: Any) -> None:
    _exponentials(values, output, first, stop)
    threshold, chosen, reached = u * _total(output, first, stop), first, output[first]
    while chosen + 1 < stop and reached <= threshold:
        chosen, reached = chosen + 1, reached + output[chosen + 1]
    _all_to(chosen, output, first, stop)


share_group = switch(
    Sharing,
    {
        Sharing.SOFTMAX: _softmax,
        Sharing.PROPORTION: _proportion,
        Sharing.WINNER: _winner,
        Sharing.DRAW: _draw,
    },
)
"""Takes (sharing, (values, output, first, stop, a uniform draw))."""


@inlined
def binary_cumulant(row: Any, span: Any, gain: Any, less: Any, has_less: bool) -> Any:
    """Over a span (first, stop, stride) of the columns. Differences come first, for precision."""
    (c, stop, stride), total = span, type(gain)(0)
    while c < stop:
        total += softplus(gain * row[c]) - (softplus(less * row[c]) if has_less else type(gain)(0))
        c += stride
    return total


@inlined
def one_of_cumulant(row: Any, stop: int, gain: Any) -> Any:
    top, total, c = gain * row[0], type(gain)(0), 1
    while c < stop:
        top, c = gain * row[c] if gain * row[c] > top else top, c + 1
    while c > 0:
        total, c = total + exp(gain * row[c - 1] - top), c - 1
    return top + type(top)(math.log(total))


@inlined
def stacked_unit(op: Any, row: Any, weights: Any, stride: int, bias: Any, c: int, own: bool) -> Any:
    """Column c of a `Stacked`, whose layers have their `own` inputs or else the same."""
    layer = divided(c, op.outputs)[0]
    at = c * stride if op.transposed else layer * op.inputs * stride + c - layer * op.outputs
    total, k = type(bias)(0), layer * op.inputs if own else 0
    stop = k + op.inputs
    while k < stop:
        total += row[k] * weights[at]
        k, at = k + 1, at + (1 if op.transposed else stride)
    return activate(op.activation, (total + bias,))
