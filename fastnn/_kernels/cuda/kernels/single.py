"""The two ends of a single step that the host does not wait for."""

from __future__ import annotations

import functools

import numpy as np

from fastnn._kernels.cuda.compiler import Kernel
from fastnn._kernels.cuda.kernels.elements import write_table
from fastnn._kernels.cuda.kernels.quads import ABSENT
from fastnn._kernels.cuda.kernels.registers import lane
from fastnn._kernels.cuda.kernels.replay import step_loss
from fastnn._kernels.cuda.kernels.transfer import copy_matrix
from fastnn._kernels.cuda.language import WARP, block, int64, pointer, read, span, sync_warp, thread
from fastnn._kernels.cuda.records import DeviceJobRecord
from fastnn._kernels.cuda.schedule import BLOCK

MADE, STEP, N_ROWS, SMALLER = map(
    DeviceJobRecord._fields.index, ("made", "start", "n_rows", "smaller")
)
BATCH_ROWS, MEMORY, RATES, INDICES = map(
    DeviceJobRecord._fields.index, ("batch_rows", "memory", "rates", "indices")
)


def _start(
    address: int,
    rate: float,
    rows: int,
    columns: int,
    source: int,
    source_dtype: int,
    source_down: int,
    source_across: int,
    target: int,
    target_dtype: int,
    target_down: int,
    target_across: int,
) -> None:
    """Copy the rows to the machine's table, and make them the one batch of its job."""
    copy_matrix(
        rows, columns, source, source_dtype, source_down, source_across,
        target, target_dtype, target_down, target_across, 0, 0, 0,
    )  # fmt: skip
    if block() == 0:
        words = pointer(address, np.int64)
        for row in span(thread(), int64(pointer(address, np.int32)[2 * BATCH_ROWS]), BLOCK):
            pointer(words[INDICES], np.int64)[row] = row if row < rows else ABSENT
        if thread() == 0:
            pointer(words[MEMORY], np.int64)[0] = address
            words[MADE], words[N_ROWS], words[SMALLER] = 0, rows, rows
            write_table(target_dtype, (words[RATES], 0, rate))


START = Kernel(_start, BLOCK)


@functools.cache
def finish_kernel(dtype: np.dtype) -> Kernel:
    """Leave the mean loss, beside that of the first step, and count the step."""
    real = dtype.type

    def finish(address: int) -> None:
        job = read(pointer(address, real), 0, DeviceJobRecord)
        loss = step_loss(job, 0, real(0))
        sync_warp()
        if lane() == 0:
            losses = pointer(job.losses, np.float64)
            losses[0] = loss / job.n_rows
            losses[1] = losses[1] if losses[1] != 0 else losses[0]
            pointer(address, np.int64)[STEP] = job.start + 1

    return Kernel(finish, WARP, variant=f"of_{dtype}")
