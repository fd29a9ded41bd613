"""Exact sparse codes, a warp to a row, by the active-set method of docs/algorithms.md.

A first kernel works in the program's dtype, with a few atoms in shared memory. A row that needs
more atoms or more digits goes on, from the atoms that it has, in a kernel that works in float64 and
in global memory. That runs several times, with ever more room for ever fewer warps. It alone takes
masks and bounds.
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
from fastnn._kernels.scalar import next_alpha

FEW_ATOMS = 41  # odd, so that a column of the inverse spreads over the banks
CAPACITIES = 88, 176  # and then all the atoms
DONE, FULL = -1, -2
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
    is_masked: bool
    is_bounded: bool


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
def _overlap(problem: Problem, a: int, b: int) -> Any:
    op = problem.op
    if not problem.is_masked:
        return _row(op.gram, a, problem)[b]
    total, mask = type(op.beta)(0), _row(op.mask, problem.row, problem)
    for c in span(0, op.mask.columns, 1):
        total += mask[c] * _row(op.atoms, a, problem)[c] * _row(op.atoms, b, problem)[c]
    return total


@device
def _target(problem: Problem, atom: int) -> Any:
    op, row = problem.op, problem.row
    own = _row(op.correlations, row, problem)[atom]
    return own + op.beta * _row(op.predicted, row, problem)[atom] if op.predicted.start else own


@device
def _find_direction(active: WarpActiveSet, count: int, zero: Any) -> Any:
    """inverse @ overlaps. Returns its dot product with those."""
    _, _, _, direction, overlaps, inverse, stride = active
    spanned = zero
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
def _advance(active: WarpActiveSet, count: int, step: Any) -> tuple[Any, int]:
    """Move the sizes against the direction, until one is zero. Returns how far, and which."""
    sizes, direction, blocker = active.sizes, active.direction, count
    for i in span(lane(), count, WARP):
        if sizes[i] < step * direction[i]:
            step, blocker = sizes[i] / direction[i], i
    shortest, blocker = lanes_argmax(-step, blocker)
    for i in span(lane(), count, WARP):
        sizes[i] = max(sizes[i] + shortest * direction[i], type(step)(0))
    return -shortest, blocker


@device
def _slope(active: WarpActiveSet, count: int, sign: Any) -> Any:
    """How fast the code's L1 norm falls as alpha rises. The direction gets this sign."""
    for i in span(lane(), count, WARP):
        active.overlaps[i] = sign
    return _find_direction(active, count, type(sign)(0))


@device
def _shift(active: WarpActiveSet, count: int, rise: Any) -> int:
    """Follow a change of alpha, and return the new size of the set."""
    work, left = type(rise), abs(rise)
    while True:
        _slope(active, count, work(-1) if rise < work(0) else work(1))
        step, blocker = _advance(active, count, left)
        if blocker >= count:
            return count
        _remove(active, count, blocker)
        count, left = count - 1, left - step


@device
def _admit(
    active: WarpActiveSet, count: int, problem: Problem, atom: int, sign: Any, excess: Any
) -> int:
    """Raise an atom until its excess correlation is gone, and return the new size of the set."""
    atoms, signs, sizes, direction, overlaps, inverse, stride = active
    work, op = type(sign), problem.op
    extra = op.beta + problem.ridge * _row(op.gram, atom, problem)[atom]
    length, raised = _overlap(problem, atom, atom) + extra, work(0)
    while True:
        for i in span(lane(), count, WARP):
            overlaps[i] = sign * signs[i] * _overlap(problem, atom, int64(atoms[i]))
        curvature = max(length - _find_direction(active, count, work(0)), extra)
        step, blocker = _advance(active, count, excess / curvature)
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
def _correlate(active: WarpActiveSet, count: int, problem: Problem, alpha: Any) -> Any:
    """Put in the code each idle atom's correlation with what the active ones leave unexplained.

    Returns the largest error in theirs, which are known, as a measure of the rounding so far.
    """
    op, atoms, signs, sizes = problem.op, active.atoms, active.signs, active.sizes
    code, error = _row(op.output, problem.row, problem), type(problem.ridge)(0)
    decoded, mask = _row(op.decoded, problem.row, problem), _row(op.mask, problem.row, problem)
    sync_warp()
    for c in span(lane(), op.mask.columns if problem.is_masked else 0, WARP):
        value = type(alpha)(0)
        for i in span(0, count, 1):
            value += signs[i] * sizes[i] * _row(op.atoms, int64(atoms[i]), problem)[c]
        decoded[c] = mask[c] * value
    sync_warp()
    for c in span(4 * lane(), problem.n_atoms, 4 * WARP):
        residual = load4(_row(op.correlations, problem.row, problem), c)
        if op.predicted.start:
            predicted = load4(_row(op.predicted, problem.row, problem), c)
            residual = add_scaled(op.beta, predicted, residual)
        for i in span(0, op.mask.columns if problem.is_masked else 0, 1):
            residual = add_scaled(-decoded[i], load4(_row(op.columns, i, problem), c), residual)
        for i in span(0, 0 if problem.is_masked else count, 1):
            overlaps = load4(_row(op.gram, int64(atoms[i]), problem), c)
            residual = add_scaled(type(op.beta)(-signs[i] * sizes[i]), overlaps, residual)
        store4(code, c, residual)
    sync_warp()
    for i in span(lane(), count, WARP):
        atom = int64(atoms[i])
        extra_length = op.beta + problem.ridge * _row(op.gram, atom, problem)[atom]
        error = larger(error, abs(code[atom] - signs[i] * (extra_length * sizes[i] + alpha)))
        code[atom] = type(op.beta)(0)
    sync_warp()
    return lanes_max(error, WARP)


@device
def _strongest(values: Any, count: int, is_positive: bool) -> tuple[Any, int]:
    """The largest value, or magnitude, and its place. NaN is largest."""
    real = type(values[0])
    top, best = real(0), 0
    for c in span(lane(), count, WARP):
        pull = values[c] if is_positive else abs(values[c])
        pull = pull if pull == pull else real(np.inf)
        if pull > top:
            top, best = pull, c
    return lanes_argmax(top, best)


@device
def _clear(code: Any, count: int, zero: Any) -> None:
    sync_warp()
    for c in span(lane(), count, WARP):
        code[c] = zero
    sync_warp()


@device
def _resume(active: WarpActiveSet, problem: Problem) -> int:
    """Admit the atoms that an earlier kernel left in the code, and return how many stay."""
    op, work, count = problem.op, type(problem.ridge), 0
    code = _row(op.output, problem.row, problem)
    for atom in span(0, problem.n_atoms, 1):
        if code[atom] != 0 and count < active.capacity:
            sign, explained = work(-1) if code[atom] < 0 else work(1), work(0)
            for i in span(lane(), count, WARP):
                overlap = _overlap(problem, atom, int64(active.atoms[i]))
                explained += active.signs[i] * active.sizes[i] * overlap
            excess = sign * (_target(problem, atom) - lanes_sum(explained, WARP)) - op.alpha
            if excess > 0:
                count = _admit(active, count, problem, atom, sign, excess)
    return count


@device
def _over_bound(active: WarpActiveSet, count: int, problem: Problem, alpha: Any) -> Any:
    explained = type(alpha)(0)
    for i in span(lane(), count, WARP):
        pull = active.signs[i] * _target(problem, int64(active.atoms[i]))
        explained += active.sizes[i] * (pull + alpha)
    length = _row(problem.op.lengths, problem.row, problem)[0]
    return length - problem.op.bound - lanes_sum(explained, WARP)


@device
def _solve(
    active: WarpActiveSet,
    count: int,
    problem: Problem,
    limit: int,
    eps: Any,
    tolerable: tuple[Any, Any],
) -> tuple[int, Any]:
    """Admit at most `limit` more atoms, and write the code. Returns a verdict and the L1 norm.

    That is DONE, FULL or, having run out of digits, the limit that stops short of that. An error is
    `tolerable` up to the larger of a constant and a share of the largest correlation.
    """
    op, work = problem.op, type(eps)
    code, verdict = _row(op.output, problem.row, problem), DONE
    _correlate(active, 0, problem, work(0))
    largest = work(_strongest(code, problem.n_atoms, op.positive != 0)[0])
    alpha, low, high = largest if problem.is_bounded else work(op.alpha), work(0), largest
    for admitted in span(0, limit + 1, 1):
        error = _correlate(active, count, problem, alpha)
        if error > max(tolerable[0], tolerable[1] * largest):
            verdict = max(admitted - 1, 0)
            break
        pull, atom = _strongest(code, problem.n_atoms, op.positive != 0)
        excess, enough = pull - alpha, max(work(op.tol) * alpha, work(4) * (eps * largest + error))
        if admitted == limit:
            break
        if excess > enough and count < problem.n_atoms:
            if count == active.capacity:
                verdict = FULL
                break
            sign = work(-1) if work(code[atom]) < work(0) else work(1)
            count = _admit(active, count, problem, atom, sign, excess)
            continue
        if not problem.is_bounded:
            break
        gap = _over_bound(active, count, problem, alpha)
        low, high = (low, alpha) if gap > work(0) else (alpha, high)
        slack = op.tol * op.bound + work(4) * eps * _row(op.lengths, problem.row, problem)[0]
        if abs(gap) <= slack or not high - low > work(4) * eps * largest:
            break
        rise = next_alpha(alpha, gap, _slope(active, count, work(1)), low, high) - alpha
        count, alpha = _shift(active, count, rise), alpha + rise

    norm = work(0) * largest  # correlations that overflowed make the loss NaN
    _clear(code, problem.n_atoms, type(op.beta)(0))
    for i in span(lane(), count, WARP):
        code[int64(active.atoms[i])] = active.signs[i] * active.sizes[i]
        norm += active.sizes[i]
    sync_warp()
    return verdict, lanes_sum(norm, WARP)


@functools.cache
def lasso_kernel(dtype: np.dtype[Any], is_first: bool) -> Kernel:
    """`pending` has a byte per row, by which each kernel tells the next what it left."""
    real, itemsize, eps = dtype.type, dtype.itemsize, float(np.finfo(dtype).eps)
    work = real if is_first else np.float64
    ridge, lost, per_warp = RIDGE[itemsize // 8], LOST[itemsize // 8], workspace_elements(FEW_ATOMS)

    def find_codes(
        address: int,
        word: int,
        pending: int,
        scratch: int,
        ahead: int,
        first_loss: int,
        capacity: int,
        adds_loss: int,
    ) -> None:
        memory, is_pending = pointer(address, real), pointer(pending, np.uint8)
        job, task = current_job(memory, real(0)), read(memory, word, TaskRecord)
        context = begin_step(memory, real(0), job, job.made + ahead, itemsize)
        op, m, loss = read(memory, task.operations, LASSO), task.columns, work(0)
        is_masked, is_bounded = op.mask.start != 0, op.lengths.start != 0
        if is_first:
            active = _active_set(advanced(shared(work), (thread() >> 5) * per_warp), FEW_ATOMS)
            tolerable = work(op.tol * op.alpha * real(0.25)), work(8 * eps)
        else:
            mine = grid_warp() * capacity * (capacity + 5)
            active = _active_set(advanced(pointer(scratch, work), mine), capacity)
            tolerable = work(0), work(lost)

        live_rows = context.batch_rows * task.per_example if task.per_example else task.rows
        # Every admission lowers the cost, so only rounding could keep a row going to the limit.
        most = 20 * m + 200
        for row in span(grid_warp(), task.rows, grid_warps()):
            verdict, norm = DONE, work(0)
            if is_first:
                problem = Problem(op, memory, row, m, work(ridge), False, False)
                if row >= live_rows or is_masked or is_bounded:
                    _clear(_row(op.output, row, problem), m, real(0))
                    verdict = FULL if row < live_rows else DONE
                else:
                    verdict, norm = _solve(active, 0, problem, most, work(eps), tolerable)
            elif is_pending[row]:
                problem = Problem(op, memory, row, m, work(ridge), is_masked, is_bounded)
                count, verdict = 0 if is_bounded else _resume(active, problem), most
                while verdict >= 0:
                    verdict, norm = _solve(active, count, problem, verdict, work(eps), tolerable)
                    count, verdict = 0, most if count and verdict >= 0 else verdict
            loss += op.alpha * norm if verdict == DONE else work(0)
            sync_warp()
            if lane() == 0:
                is_pending[row] = verdict != DONE
        if lane() == 0:
            losses, place = pointer(context.losses, real), first_loss + grid_warp()
            losses[place] = loss + (losses[place] if adds_loss else real(0))

    if is_first:
        return Kernel(find_codes, WARPS * WARP, 16 // itemsize, dtype)
    return Kernel(find_codes, WARP, variant=f"left_of_{dtype}")
