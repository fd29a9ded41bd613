"""Exact sparse codes by an active-set method; docs/algorithms.md derives it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.context import Context, add_loss, cancelled, matrix, my_rows
from fastnn._kernels.ops import LOST, RIDGE
from fastnn._kernels.scalar import DRAW_ROWS, next_alpha, relu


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


class Problem(NamedTuple):
    """One row's. With no mask, the last four are empty."""

    gram: Array
    target: Array
    mask: Array
    atoms: Array
    columns: Array
    decoded: Array


@compiled
def _overlap(problem: Problem, a: int, b: int) -> float:
    if not len(problem.mask):
        return problem.gram[a, b]
    total = 0.0
    for c in range(len(problem.mask)):
        total += problem.mask[c] * problem.atoms[a, c] * problem.atoms[b, c]
    return total


@compiled
def _find_direction(active: ActiveSet, count: int) -> float:
    """inverse @ overlaps. Returns its dot product with those."""
    _, _, _, inverse, direction, overlaps = active
    direction[:count] = spanned = 0.0
    for i in range(count):
        for j in range(count):
            direction[j] += overlaps[i] * inverse[i, j]
    for i in range(count):
        spanned += overlaps[i] * direction[i]
    return spanned


@compiled
def _advance(active: ActiveSet, count: int, step: float) -> tuple[float, int]:
    """Move the sizes against the direction, until one is zero. Returns how far, and which or -1."""
    sizes, direction, blocker = active.sizes, active.direction, -1
    for i in range(count):
        if sizes[i] < step * direction[i]:
            step, blocker = sizes[i] / direction[i], i
    for i in range(count):
        sizes[i] = max(sizes[i] - step * direction[i], 0.0)
    return step, blocker


@compiled
def _admit(
    active: ActiveSet,
    count: int,
    problem: Problem,
    beta: float,
    atom: int,
    sign: float,
    excess: float,
) -> int:
    """Raise an atom until its excess correlation is gone, and return the new size of the set."""
    atoms, signs, sizes, inverse, direction, overlaps = active
    extra, raised = beta + RIDGE[problem.gram.itemsize // 8] * problem.gram[atom, atom], 0.0
    length = _overlap(problem, atom, atom) + extra
    while True:
        for i in range(count):
            overlaps[i] = sign * signs[i] * _overlap(problem, atom, atoms[i])
        curvature = max(length - _find_direction(active, count), extra)
        step, blocker = _advance(active, count, excess / curvature)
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
def _slope(active: ActiveSet, count: int, sign: float) -> float:
    """How fast the code's L1 norm falls as alpha rises. The direction gets this sign."""
    active.overlaps[:count] = sign
    return _find_direction(active, count)


@compiled
def _shift(active: ActiveSet, count: int, rise: float) -> int:
    """Follow a change of alpha, and return the new size of the set."""
    left = abs(rise)
    while True:
        _slope(active, count, -1.0 if rise < 0 else 1.0)
        step, blocker = _advance(active, count, left)
        if blocker < 0:
            return count
        _remove(active, count, blocker)
        count, left = count - 1, left - step


@compiled
def _subtract_row(values: Array, factor: float, rows: Array, number: int) -> None:
    row, scale = np.uint64(number), rows.dtype.type(factor)
    for c in range(len(values)):
        values[c] -= scale * rows[row, c]


@compiled
def _correlate(
    op: Any, active: ActiveSet, count: int, problem: Problem, alpha: float, residual: Array
) -> float:
    """Each idle atom's correlation with what the active ones leave unexplained.

    Returns the largest error in theirs, which are known, as a measure of the rounding so far.
    """
    (atoms, signs, sizes, _, _, _), gram, decoded = active, problem.gram, problem.decoded
    for c in range(len(residual)):
        residual[c] = problem.target[c]
    decoded.fill(0)
    for i in range(count):
        if len(decoded):
            _subtract_row(decoded, -signs[i] * sizes[i], problem.atoms, atoms[i])
        else:
            _subtract_row(residual, signs[i] * sizes[i], gram, atoms[i])
    for c in range(len(decoded)):
        if problem.mask[c]:
            _subtract_row(residual, decoded[c], problem.columns, c)
    error = 0.0
    for i in range(count):
        extra_length = op.beta + RIDGE[gram.itemsize // 8] * gram[atoms[i], atoms[i]]
        error = max(error, abs(residual[atoms[i]] - signs[i] * (extra_length * sizes[i] + alpha)))
        residual[atoms[i]] = 0
    for c in range(len(residual) if op.positive else 0):
        residual[c] = relu(residual[c])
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
    op: Any, active: ActiveSet, problem: Problem, row: int, limit: int, context: Context
) -> int:
    """Admit at most `limit` atoms.

    Returns -1 when done or, if the inverse is lost on the way, the limit that stops short of that.
    """
    code, count = matrix(op.output, context)[row], 0  # holds the correlations until the end
    target, eps = problem.target, np.finfo(code.dtype).eps
    alpha, largest, low, high = op.alpha, 0.0, 0.0, 0.0
    for admitted in range(limit + 1):
        error = _correlate(op, active, count, problem, alpha, code)
        atom = _largest_entry(code)
        if admitted == 0:
            largest = high = abs(code[atom])
            alpha = largest if op.lengths else alpha
        if error > LOST[code.itemsize // 8] * largest:
            return admitted - 1
        excess = abs(code[atom]) - alpha
        if admitted == limit or cancelled(context):
            break
        if excess > max(op.tol * alpha, 4 * (eps * largest + error)) and count < len(code):
            sign = -1.0 if code[atom] < 0 else 1.0
            count = _admit(active, count, problem, op.beta, atom, sign, excess)
            continue
        if not op.lengths:
            break
        length = matrix(op.lengths, context)[row, 0]
        gap = length - op.bound
        for i in range(count):
            gap -= active.sizes[i] * (active.signs[i] * target[active.atoms[i]] + alpha)
        low, high = (low, alpha) if gap > 0 else (alpha, high)
        if abs(gap) <= op.tol * op.bound + 4 * eps * length or not high - low > 4 * eps * largest:
            break
        rise = next_alpha(alpha, gap, _slope(active, count, 1.0), low, high) - alpha
        count, alpha = _shift(active, count, rise), alpha + rise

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
    target, nothing = np.empty(m, gram.dtype), np.empty(0, gram.dtype)
    masks, decoded = matrix(op.mask, context), matrix(op.decoded, context)
    dictionary = matrix(op.atoms, context), matrix(op.columns, context)
    for row in range(*my_rows(len(output), context, DRAW_ROWS)):
        for c in range(m):
            target[c] = correlations[row, c] + (
                op.beta * predicted[row, c] if op.predicted else 0.0
            )
        mask, room = (masks[row], decoded[row]) if op.mask else (nothing, nothing)
        problem = Problem(gram, target, mask, dictionary[0], dictionary[1], room)
        # Every admission lowers the cost, so only rounding could keep this going to the limit.
        limit = 20 * m + 200
        while limit >= 0:
            limit = _solve(op, active, problem, row, limit, context)
