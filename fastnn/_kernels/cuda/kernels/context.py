"""What an operation knows about its step, and the piece of a buffer that a thread works on.

Buffers are padded with zeros to multiples of four rows and columns, and every operation writes
zeros to the rows past the end of the batch. So products need no masks, and have fixed shapes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels.cuda.language import device, int64, pointer, read
from fastnn._kernels.cuda.records import (
    RECORDS,
    WORD,
    DeviceJobRecord,
    FactorRecord,
    Header,
    Opcode,
    Operand,
)
from fastnn._kernels.ops import OPERATIONS, Operation
from fastnn._kernels.scalar import switch


class StepContext(NamedTuple):
    memory: Any
    zero: Any  # of the program's dtype
    seed: int
    step: int
    rate: Any
    batch_rows: int
    batch_start: int  # in the epoch
    staged_start: int  # in the job
    indices: int
    losses: int


class Quad(NamedTuple):
    """Four rows of a column, which is what one counter of the generator serves."""

    row: int
    column: int
    n_live: int  # the rows from `row` to the end of the batch


@device
def _position(job: DeviceJobRecord, batch: int) -> int:
    """How far into its epoch a batch begins."""
    return batch * job.smaller + min(batch, job.n_larger)


@device
def batch_of(job: DeviceJobRecord, number: int) -> tuple[int, int, int]:
    """A step's place among its epoch's batches, its first position, and its number of rows."""
    batch = int64(np.uint64(job.first_batch + number) % np.uint64(job.per_epoch))
    return batch, _position(job, batch), job.smaller + (1 if batch < job.n_larger else 0)


@device
def current_job(memory: Any, zero: Any) -> DeviceJobRecord:
    return read(pointer(read(memory, 0, Header).job, type(zero)), 0, DeviceJobRecord)


@device
def begin_step(
    memory: Any, zero: Any, job: DeviceJobRecord, number: int, itemsize: int
) -> StepContext:
    _, start, rows = batch_of(job, number)
    return StepContext(
        memory,
        zero,
        job.seed,
        job.start + number,
        pointer(job.rates, type(zero))[number],
        rows,
        start,
        start - _position(job, job.first_batch),
        job.indices + WORD * number * job.batch_rows,
        job.partial_losses + itemsize * number * job.n_losses,
    )


@device
def load(operand: Operand | FactorRecord, quad: Quad, context: StepContext) -> Any:
    memory, stride = context.memory, operand.stride
    at = operand.start + quad.row * stride + quad.column
    return memory[at], memory[at + stride], memory[at + 2 * stride], memory[at + 3 * stride]


@device
def load_or(default: Any, operand: Operand, quad: Quad, context: StepContext) -> Any:
    return load(operand, quad, context) if operand.start else (default, default, default, default)


@device
def live_only(values: Any, quad: Quad, zero: Any) -> Any:
    a, b, c, d = values
    n = quad.n_live
    return a if n > 0 else zero, b if n > 1 else zero, c if n > 2 else zero, d if n > 3 else zero


@device
def store(operand: Operand, quad: Quad, values: Any, context: StepContext) -> None:
    memory, stride = context.memory, operand.stride
    at = operand.start + quad.row * stride + quad.column
    a, b, c, d = live_only(values, quad, context.zero)
    memory[at], memory[at + stride], memory[at + 2 * stride], memory[at + 3 * stride] = a, b, c, d


def dispatcher(kernels: dict[str, Any]) -> Any:
    """A function of (word, context, *others) that runs the operation recorded at that word.

    `kernels` is a module's namespace, where each is found by its operation's name.
    """

    def case(kind: type[Operation]) -> Any:
        function, record = kernels[kind.kernel_name], RECORDS[kind]

        @device
        def run(word: int, context: StepContext, *others: Any) -> Any:
            return function(read(context.memory, word, record), context, *others)

        return run

    cases = {kind.code: case(kind) for kind in OPERATIONS if kind.kernel_name in kernels}
    choose = switch(cases, cases, device)

    @device
    def dispatch(word: int, context: StepContext, *others: Any) -> Any:
        return choose(read(context.memory, word, Opcode).value, (word, context) + others)  # noqa: RUF005

    return dispatch
