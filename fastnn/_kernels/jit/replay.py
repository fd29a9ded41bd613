"""The loop that every thread of a team runs: each operation of each step, then a barrier."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels import ops
from fastnn._kernels.jit import convolution, lasso, products, rowwise
from fastnn._kernels.jit.compiler import compiled, entry_point, spliced
from fastnn._kernels.jit.context import Context, cancelled, my_rows, record
from fastnn._kernels.jit.intrinsics import FLUSH_SUBNORMALS, pointer, swap_float_mode
from fastnn._kernels.jit.team import wait_for_team
from fastnn._kernels.ops import OPERATIONS
from fastnn._kernels.records import JOB, RECORDS
from fastnn._kernels.scalar import DRAW_ROWS, random_words, shuffled

KERNELS = vars(convolution) | vars(lasso) | vars(products) | vars(rowwise)
LASSO = ops.Lasso.code


def _dispatcher(opcodes: range) -> Any:
    """A function that runs any of these operations. Once spliced, it is a plain search tree."""
    if len(opcodes) == 1:
        kind = OPERATIONS[opcodes[0]]
        kernel, dtype = KERNELS[kind.kernel_name], RECORDS[kind]
        return spliced(lambda address, context: kernel(record(address, dtype), context))
    half = len(opcodes) // 2
    middle, lower, upper = opcodes[half], _dispatcher(opcodes[:half]), _dispatcher(opcodes[half:])

    def run(address: int, context: Context) -> None:
        if pointer(address, np.int64)[0] < middle:
            lower(address, context)
        else:
            upper(address, context)

    return spliced(run)


_run_operation = _dispatcher(range(len(OPERATIONS)))


@compiled
def _begin_step(address: int, zero: Any, rank: int, size: int, number: int) -> Context:
    """Find the rows of a step's batch. A thread needs only those that it will gather."""
    job = record(address, JOB)
    step = job.start + number
    batch = (step - job.first_step) % job.per_epoch
    smaller, larger_batches = divmod(job.n_rows, job.per_epoch)
    first, rows = batch * smaller + min(batch, larger_batches), smaller + (batch < larger_batches)
    rate = pointer(job.rates, np.float64)[number]
    context = Context(
        zero, rank, size, job.seed, step, rate, first, rows, job.indices, job.row_losses, address
    )

    keys = random_words(job.seed, step - batch, 0, 0, 0)
    indices, subset = pointer(job.indices, np.int64), pointer(job.rows, np.int64)
    for row in range(*my_rows(rows, context, DRAW_ROWS)):
        position = shuffled(first + row, job.n_rows, keys) if job.shuffle else first + row
        indices[row] = subset[position] if job.rows else position
    return context


@compiled
def _collect_loss(context: Context) -> float:
    total, row_losses = 0.0, pointer(context.row_losses, np.float64)
    for row in range(context.batch_rows * record(context.job, JOB).losses_per_example):
        total += row_losses[row]
        row_losses[row] = 0.0
    return total


@entry_point
def replay(address: int, zero: Any, rank: int, size: int, arrivals: Array, nap: int) -> None:
    if address == 0:
        return
    job, expected = record(address, JOB), 0
    operations = pointer(job.operations, np.int64)
    mode = swap_float_mode(-1, FLUSH_SUBNORMALS)
    for number in range(job.n_steps):
        context, position = _begin_step(address, zero, rank, size, number), 0
        while operations[position]:
            _run_operation(operations[position], context)
            expected += size
            # Coding alone takes a time that shapes do not tell, and comes before any update.
            # Whoever sees the request names the barrier, so that all leave at the same one.
            if pointer(operations[position], np.int64)[0] == LASSO and cancelled(context):
                job.stop_at = expected
            if size > 1 and not wait_for_team(arrivals.ctypes.data, expected, nap):
                job.stop_at = expected
            if job.stop_at == expected:
                _collect_loss(context)
                swap_float_mode(0, mode)
                return
            position += 1
        # No step opens with a cost, so the others cannot add to the losses before the next barrier.
        if rank == 0:
            pointer(job.losses, np.float64)[number] = _collect_loss(context)
    swap_float_mode(0, mode)
