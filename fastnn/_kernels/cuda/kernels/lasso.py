"""Exact sparse codes, a warp to a row, by the active-set method of docs/algorithms.md.

A first kernel works in the program's dtype, with a few atoms in shared memory. A row that needs
more atoms or more digits is left to a second, which works in float64 and in global memory.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels import ops
from fastnn._kernels.cuda.compiler import Kernel
from fastnn._kernels.cuda.kernels.context import begin_step, current_job
from fastnn._kernels.cuda.kernels.registers import (
    add_scaled,
    grid_warp,
    grid_warps,
    lane,
    lanes_argmax,
    lanes_max,
    lanes_sum,
    larger,
)
from fastnn._kernels.cuda.language import (
    WARP,
    advanced,
    device,
    int64,
    load4,
    pointer,
    read,
    shared,
    span,
    store4,
    sync_warp,
    thread,
)
from fastnn._kernels.cuda.records import RECORDS, TaskRecord
from fastnn._kernels.ops import LOST, RIDGE

FEW_ATOMS = 41  # odd, so that a column of the inverse spreads over the banks
WARPS = 4  # in a block
LASSO = RECORDS[ops.Lasso]


def workspace_elements(capacity: int) -> int:
    return capacity * (capacity + 5)


class WarpActiveSet(NamedTuple):
    """The atoms in use, flipped so that their sizes are positive, and their inverse Gram matrix.

    Lane i looks after entries, and columns of the inverse, number i, i + 32 and so on.
    """

    atoms: Any
    signs: Any
    sizes: Any
    direction: Any
    overlaps: Any
    inverse: Any
    capacity: int


class Problem(NamedTuple):
    op: Any
    memory: Any
    row: int
    n_atoms: int
    ridge: Any


@device
def _active_set(work: Any, n: int) -> WarpActiveSet:
    vectors = work, advanced(work, n), advanced(work, 2 * n), advanced(work, 3 * n)
    return WarpActiveSet(*vectors, advanced(work, 4 * n), advanced(work, 5 * n), n)


@device
def _row(operand: Any, number: int, problem: Problem) -> Any:
    return advanced(problem.memory, operand.start + number * operand.stride)


@device
def _add_outer(active: WarpActiveSet, count: int, factor: Any) -> None:
    sync_warp()
    for j in span(lane(), count, WARP):
        scale = factor * active.direction[j]
        for i in span(0, count, 1):
            active.inverse[i * active.capacity + j] += scale * active.direction[i]
    sync_warp()


@device
def _remove(active: WarpActiveSet, count: int, gone: int) -> None:
    atoms, signs, sizes, direction, _, inverse, stride = active
    last, pivot = count - 1, inverse[gone * stride + gone]
    for j in span(lane(), count, WARP):
        direction[j] = inverse[gone * stride + j]
    _add_outer(active, count, type(pivot)(-1) / pivot)
    if lane() == 0:
        atoms[gone], signs[gone], sizes[gone] = atoms[last], signs[last], sizes[last]
    for j in span(lane(), count, WARP):
        inverse[gone * stride + j] = inverse[last * stride + j]
    sync_warp()
    for i in span(lane(), count, WARP):
        inverse[i * stride + gone] = inverse[i * stride + last]
    sync_warp()


@device
def _find_direction(active: WarpActiveSet, count: int, gram_row: Any, sign: Any) -> Any:
    """How the sizes must fall as a new atom rises. Returns how much of it they span."""
    atoms, signs, _, direction, overlaps, inverse, stride = active
    spanned = zero = type(sign)(0)
    for i in span(lane(), count, WARP):
        overlaps[i] = sign * signs[i] * gram_row[int64(atoms[i])]
    sync_warp()
    for j in span(lane(), count, WARP):
        entry = zero
        for i in span(0, count, 1):
            entry += overlaps[i] * inverse[i * stride + j]
        direction[j] = entry
        spanned += entry * overlaps[j]
    sync_warp()
    return lanes_sum(spanned, WARP)


@device
def _admit(
    active: WarpActiveSet, count: int, problem: Problem, atom: int, sign: Any, excess: Any
) -> int:
    """Raise an atom until its excess correlation is gone, and return the new size of the set."""
    atoms, signs, sizes, direction, _, inverse, stride = active
    work, gram_row = type(sign), _row(problem.op.gram, atom, problem)
    length, raised = gram_row[atom] * (work(1) + problem.ridge) + problem.op.beta, work(0)
    while True:
        spanned = _find_direction(active, count, gram_row, sign)
        curvature = max(length - spanned, problem.ridge * length)
        step, blocker = excess / curvature, count
        for i in span(lane(), count, WARP):
            if sizes[i] < step * direction[i]:
                step, blocker = sizes[i] / direction[i], i
        shortest, blocker = lanes_argmax(-step, blocker)
        step = -shortest
        for i in span(lane(), count, WARP):
            sizes[i] = max(sizes[i] - step * direction[i], work(0))
        raised += step
        if blocker >= count:
            break
        excess = max(excess - step * curvature, work(0))
        _remove(active, count, blocker)
        count -= 1

    if lane() == 0:
        atoms[count], signs[count], sizes[count] = work(atom), sign, raised
        direction[count] = work(-1)
    for i in span(lane(), count + 1, WARP):
        inverse[i * stride + count] = inverse[count * stride + i] = work(0)
    _add_outer(active, count + 1, work(1) / curvature)
    return count + 1


@device
def _correlate(active: WarpActiveSet, count: int, problem: Problem) -> Any:
    """Put in the code each idle atom's correlation with what the active ones leave unexplained.

    Returns the largest error in theirs, which are known, as a measure of the rounding so far.
    """
    op, atoms, signs, sizes = problem.op, active.atoms, active.signs, active.sizes
    code, error = _row(op.output, problem.row, problem), type(problem.ridge)(0)
    sync_warp()
    for c in span(4 * lane(), problem.n_atoms, 4 * WARP):
        residual = load4(_row(op.correlations, problem.row, problem), c)
        if op.predicted.start:
            predicted = load4(_row(op.predicted, problem.row, problem), c)
            residual = add_scaled(op.beta, predicted, residual)
        for i in span(0, count, 1):
            overlaps = load4(_row(op.gram, int64(atoms[i]), problem), c)
            residual = add_scaled(type(op.beta)(-signs[i] * sizes[i]), overlaps, residual)
        store4(code, c, residual)
    sync_warp()
    for i in span(lane(), count, WARP):
        atom = int64(atoms[i])
        extra_length = op.beta + problem.ridge * _row(op.gram, atom, problem)[atom]
        error = larger(error, abs(code[atom] - signs[i] * (extra_length * sizes[i] + op.alpha)))
        code[atom] = type(op.beta)(0)
    sync_warp()
    return lanes_max(error, WARP)


@device
def _largest_entry(values: Any, count: int) -> int:
    """The place of the largest magnitude. NaN is largest."""
    real = type(values[0])
    top, best = real(-1), 0
    for c in span(lane(), count, WARP):
        magnitude = abs(values[c]) if values[c] == values[c] else real(np.inf)
        if magnitude > top:
            top, best = magnitude, c
    return lanes_argmax(top, best)[1]


@device
def _clear(code: Any, count: int, zero: Any) -> None:
    sync_warp()
    for c in span(lane(), count, WARP):
        code[c] = zero
    sync_warp()


@device
def _solve(
    active: WarpActiveSet, problem: Problem, limit: int, eps: Any, tolerable: tuple[Any, Any]
) -> tuple[int, Any]:
    """Admit at most `limit` atoms. Returns -1 and the L1 norm or, having run out of room or of
    digits, the limit that stops short of that. An error is `tolerable` up to the larger of a
    constant and a share of the largest correlation.
    """
    op, work = problem.op, type(eps)
    code, count, largest, excess = _row(op.output, problem.row, problem), 0, work(0), work(0)
    for admitted in span(0, limit + 1, 1):
        error = _correlate(active, count, problem)
        if error > max(tolerable[0], tolerable[1] * largest):
            return admitted - 1, work(0)
        atom = _largest_entry(code, problem.n_atoms)
        correlation = work(code[atom])
        largest = largest if admitted else abs(correlation)
        excess = abs(correlation) - op.alpha
        enough = max(work(op.tol) * op.alpha, work(4) * (eps * largest + error))
        if not excess > enough or admitted == limit or count == problem.n_atoms:
            break
        if count == active.capacity:
            return admitted, work(0)
        sign = work(-1) if correlation < work(0) else work(1)
        count = _admit(active, count, problem, atom, sign, excess)

    norm = work(0) * excess  # correlations that overflowed make the loss NaN
    _clear(code, problem.n_atoms, type(op.beta)(0))
    for i in span(lane(), count, WARP):
        code[int64(active.atoms[i])] = active.signs[i] * active.sizes[i]
        norm += active.sizes[i]
    return -1, lanes_sum(norm, WARP)


@functools.cache
def lasso_kernel(dtype: np.dtype[Any], is_first: bool) -> Kernel:
    """`pending` has a byte per row, by which the first kernel tells the second what it left."""
    real, itemsize, eps = dtype.type, dtype.itemsize, float(np.finfo(dtype).eps)
    work = real if is_first else np.float64
    ridge, lost, per_warp = RIDGE[itemsize // 8], LOST[itemsize // 8], workspace_elements(FEW_ATOMS)

    def find_codes(
        address: int, word: int, first_loss: int, pending: int, scratch: int, ahead: int
    ) -> None:
        memory, is_pending = pointer(address, real), pointer(pending, np.uint8)
        job, task = current_job(memory, real(0)), read(memory, word, TaskRecord)
        context = begin_step(memory, real(0), job, job.made + ahead, itemsize)
        op, m, loss = read(memory, task.operations, LASSO), task.columns, work(0)
        if is_first:
            active = _active_set(advanced(shared(work), (thread() >> 5) * per_warp), FEW_ATOMS)
            tolerable = work(op.tol * op.alpha * real(0.25)), work(8 * eps)
        else:
            active = _active_set(advanced(pointer(scratch, work), grid_warp() * m * (m + 5)), m)
            tolerable = work(0), work(lost)

        live_rows = context.batch_rows * task.per_example if task.per_example else task.rows
        for row in span(grid_warp(), task.rows, grid_warps()):
            problem = Problem(op, memory, row, m, work(ridge))
            # Every admission lowers the cost, so only rounding could keep this going to the limit.
            limit = 20 * m + 100 if row < live_rows and (is_first or is_pending[row]) else -1
            if is_first and row >= live_rows:
                _clear(_row(op.output, row, problem), m, real(0))
            while limit >= 0:
                limit, norm = _solve(active, problem, limit, work(eps), tolerable)
                loss += op.alpha * norm
                if is_first:
                    break
            if is_first and lane() == 0:
                is_pending[row] = limit >= 0
        if lane() == 0:
            pointer(context.losses, real)[first_loss + grid_warp()] = loss

    if is_first:
        return Kernel(find_codes, WARPS * WARP, 24 // itemsize, dtype)
    return Kernel(find_codes, WARP, variant=f"left_of_{dtype}")
