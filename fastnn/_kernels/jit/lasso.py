"""Exact sparse codes by an active-set method; docs/algorithms.md derives it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.context import Context, add_loss, cancelled, matrix, my_rows
from fastnn._kernels.ops import LOST, RIDGE
from fastnn._kernels.scalar import DRAW_ROWS


class ActiveSet(NamedTuple):
    """The atoms in use, flipped so that their sizes are positive, and their inverse Gram matrix."""

    atoms: Array
    signs: Array
    sizes: Array
    inverse: Array
    direction: Array
    overlaps: Array


@compiled
def _add_outer(inverse: Array, direction: Array, count: int, factor: float) -> None:
    for i in range(count):
        scale = factor * direction[i]
        for j in range(count):
            inverse[i, j] += scale * direction[j]


@compiled
def _remove(active: ActiveSet, count: int, gone: int) -> None:
    atoms, signs, sizes, inverse, direction, _ = active
    for j in range(count):
        direction[j] = inverse[gone, j]
    _add_outer(inverse, direction, count, -1 / direction[gone])
    last = count - 1
    atoms[gone], signs[gone], sizes[gone] = atoms[last], signs[last], sizes[last]
    for j in range(count):
        inverse[gone, j] = inverse[last, j]
    for i in range(count):
        inverse[i, gone] = inverse[i, last]


@compiled
def _admit(
    active: ActiveSet, count: int, gram: Array, beta: float, atom: int, sign: float, excess: float
) -> int:
    """Raise an atom until its excess correlation is gone, and return the new size of the set."""
    atoms, signs, sizes, inverse, direction, overlaps = active
    ridge = RIDGE[gram.itemsize // 8]
    length, raised = gram[atom, atom] * (1 + ridge) + beta, 0.0
    while True:
        for i in range(count):
            overlaps[i], direction[i] = sign * signs[i] * gram[atom, atoms[i]], 0.0
        for i in range(count):
            for j in range(count):
                direction[j] += overlaps[i] * inverse[i, j]
        curvature = length
        for i in range(count):
            curvature -= overlaps[i] * direction[i]
        curvature = max(curvature, ridge * length)
        step, blocker = excess / curvature, -1
        for i in range(count):
            if sizes[i] < step * direction[i]:
                step, blocker = sizes[i] / direction[i], i
        for i in range(count):
            sizes[i] = max(sizes[i] - step * direction[i], 0.0)
        raised += step
        if blocker < 0:
            break
        excess = max(excess - step * curvature, 0.0)
        _remove(active, count, blocker)
        count -= 1

    atoms[count], signs[count], sizes[count], direction[count] = atom, sign, raised, -1.0
    for i in range(count + 1):
        inverse[i, count] = inverse[count, i] = 0.0
    _add_outer(inverse, direction, count + 1, 1 / curvature)
    return count + 1


@compiled
def _correlate(
    op: Any, active: ActiveSet, count: int, gram: Array, target: Array, residual: Array
) -> float:
    """Each idle atom's correlation with what the active ones leave unexplained.

    Returns the largest error in theirs, which are known, as a measure of the rounding so far.
    """
    atoms, signs, sizes, real = active.atoms, active.signs, active.sizes, gram.dtype.type
    for c in range(len(residual)):
        residual[c] = target[c]
    for i in range(count):
        atom, coefficient = np.uint64(atoms[i]), real(signs[i] * sizes[i])
        for c in range(len(residual)):
            residual[c] -= coefficient * gram[atom, c]
    error = 0.0
    for i in range(count):
        extra_length = op.beta + RIDGE[gram.itemsize // 8] * gram[atoms[i], atoms[i]]
        error = max(
            error, abs(residual[atoms[i]] - signs[i] * (extra_length * sizes[i] + op.alpha))
        )
        residual[atoms[i]] = 0
    return error


@compiled
def _largest_entry(values: Array) -> int:
    """Magnitudes sort as their bits do, and a maximum of integers vectorises. NaN is largest."""
    words = values.view(np.uint32)  # for float64, the high halves settle all but near ties
    per_value, top = values.itemsize // 4, np.uint32(0)
    if per_value == 1:
        for i in range(len(words)):
            top = max(top, np.uint32(words[i] & 0x7FFFFFFF))
    else:
        for i in range(len(values)):
            top = max(top, np.uint32(words[2 * i + 1] & 0x7FFFFFFF))
    best = -1
    for i in range(len(values)):
        if words[per_value * (i + 1) - 1] & 0x7FFFFFFF == top:
            if per_value == 1:
                return i
            if best < 0 or abs(values[i]) > abs(values[best]):
                best = i
    return best


@compiled
def _solve(
    op: Any, active: ActiveSet, gram: Array, target: Array, row: int, limit: int, context: Context
) -> int:
    """Admit at most `limit` atoms.

    Returns -1 when done or, if the inverse is lost on the way, the limit that stops short of that.
    """
    code, count = matrix(op.output, context)[row], 0  # holds the correlations until the end
    largest = abs(target[_largest_entry(target)])
    for admitted in range(limit + 1):
        error = _correlate(op, active, count, gram, target, code)
        if error > LOST[gram.itemsize // 8] * largest:
            return admitted - 1
        atom = _largest_entry(code)
        excess = abs(code[atom]) - op.alpha
        enough = max(op.tol * op.alpha, 4 * (np.finfo(gram.dtype).eps * largest + error))
        if not excess > enough or admitted == limit or count == len(gram) or cancelled(context):
            break
        count = _admit(active, count, gram, op.beta, atom, -1.0 if code[atom] < 0 else 1.0, excess)

    norm = 0.0 * excess  # correlations that overflowed make the loss NaN
    code.fill(0)
    for i in range(count):
        code[active.atoms[i]] = active.signs[i] * active.sizes[i]
        norm += active.sizes[i]
    add_loss(context, row, op.alpha * norm)
    return -1


@compiled
def lasso(op: Any, context: Context) -> None:
    correlations, gram = matrix(op.correlations, context), matrix(op.gram, context)
    predicted, output = matrix(op.predicted, context), matrix(op.output, context)
    m, work = len(gram), np.empty((4, len(gram)))
    active = ActiveSet(np.empty(m, np.int64), work[0], work[1], np.empty((m, m)), work[2], work[3])
    target = np.empty(m, gram.dtype)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        for c in range(m):
            target[c] = correlations[row, c] + (
                op.beta * predicted[row, c] if op.predicted else 0.0
            )
        # Every admission lowers the cost, so only rounding could keep this going to the limit.
        limit = 20 * m + 100
        while limit >= 0:
            limit = _solve(op, active, gram, target, row, limit, context)
