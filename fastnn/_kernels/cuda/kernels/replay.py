"""The kernels that make steps: a stage of a large program, or all of many small ones."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastnn._kernels.cuda.compiler import Kernel
from fastnn._kernels.cuda.kernels.context import (
    Quad,
    StepContext,
    batch_of,
    begin_step,
    current_job,
)
from fastnn._kernels.cuda.kernels.products import multiply_tile, own_sums, tile_sums
from fastnn._kernels.cuda.kernels.quads import ABSENT, run_on_quad
from fastnn._kernels.cuda.kernels.registers import grid_warp, lane, lanes_sum
from fastnn._kernels.cuda.kernels.rows import Row, run_on_row
from fastnn._kernels.cuda.language import (
    WARP,
    block,
    device,
    load4,
    n_threads,
    pointer,
    read,
    shared,
    span,
    store4,
    sync_block,
    thread,
)
from fastnn._kernels.cuda.records import (
    OPERATION_WORDS,
    WORD,
    DeviceJobRecord,
    Header,
    Stage,
    TaskRecord,
    n_words,
)
from fastnn._kernels.cuda.schedule import BLOCK, TILES
from fastnn._kernels.division import divided
from fastnn._kernels.scalar import random_words, shuffled

JOB_BYTES = WORD * n_words(DeviceJobRecord)
STAGE_WORDS, TASK_WORDS = n_words(Stage), n_words(TaskRecord)
SMALL_TILE, LARGE_TILE = TILES


@device
def _finish(task: TaskRecord, quad: Quad, sums: Any, context: StepContext) -> Any:
    loss = context.zero
    for number in span(0, task.n_operations, 1):
        loss += run_on_quad(task.operations + number * OPERATION_WORDS, context, quad, sums)
    return loss


@device
def _run_rows(task: TaskRecord, rank: int, live_rows: int, context: StepContext) -> Any:
    loss, per_warp = context.zero, divided(WARP, task.lanes_per_row)[0]
    offset, first = divided(lane(), task.lanes_per_row)
    for top in span(rank * per_warp, task.rows, task.n_warps * per_warp):
        number = top + offset
        columns = task.columns if number < task.rows else 0
        row = Row(number, number < live_rows, first, columns, task.lanes_per_row)
        loss += run_on_row(task.operations, context, row)
    return loss


@functools.cache
def _warp_runner(has_tiles: bool) -> Any:
    """A function that does one warp's part of a stage."""

    @device
    def run_quads(task: TaskRecord, rank: int, live_rows: int, context: StepContext) -> Any:
        top, left, height, width = 0, 0, task.rows, task.columns
        first, stride = rank * WARP + lane(), task.n_warps * WARP
        if has_tiles and task.tile:
            height, width = SMALL_TILE if task.tile == 1 else LARGE_TILE
            across = divided(task.columns + width - 1, width)[0]
            down, along = divided(rank // (BLOCK // WARP), across)
            top, left, first, stride = down * height, along * width, thread(), BLOCK
            multiply_tile(task.tile, (task, top, left, context))

        loss, number = context.zero, first
        while number < (height + 3 >> 2) * width:
            group, column = divided(number, width)
            quad = Quad(top + 4 * group, left + column, live_rows - top - 4 * group)
            if quad.row < task.rows and quad.column < task.columns:
                if has_tiles and task.tile:
                    sums = tile_sums(4 * group, column, height, width, context.zero)
                else:
                    sums = own_sums(task, quad, context)
                loss += _finish(task, quad, sums, context)
            number += stride
        return loss

    @device
    def run(stage: Stage, warp: int, context: StepContext) -> None:
        word = stage.tasks
        while warp >= read(context.memory, word, TaskRecord).end:
            word += TASK_WORDS
        task = read(context.memory, word, TaskRecord)
        rank = warp - (task.end - task.n_warps)
        live_rows = context.batch_rows * task.per_example if task.per_example else task.rows
        if task.lanes_per_row:
            loss = _run_rows(task, rank, live_rows, context)
        else:
            loss = run_quads(task, rank, live_rows, context)
        if task.first_loss >= 0:
            loss = lanes_sum(loss, WARP)
            if lane() == 0:
                pointer(context.losses, type(loss))[task.first_loss + rank] = loss

    return run


@functools.cache
def stage_kernel(dtype: np.dtype[Any], has_tiles: bool) -> Kernel:
    """One stage of the step that is `ahead` of those made."""
    real, itemsize, run_warp = dtype.type, dtype.itemsize, _warp_runner(has_tiles)

    def run_stage(address: int, tasks: int, n_warps: int, ahead: int) -> None:
        memory = pointer(address, real)
        if grid_warp() < n_warps:
            job = current_job(memory, real(0))
            context = begin_step(memory, real(0), job, job.made + ahead, itemsize)
            run_warp(Stage(tasks, n_warps), grid_warp(), context)

    return Kernel(run_stage, BLOCK, 8 // itemsize, dtype, "tiled" if has_tiles else "plain")


@device
def _copy(source: Any, target: Any, n_elements: int) -> None:
    sync_block()
    for at in span(4 * thread(), n_elements, 4 * n_threads()):
        store4(target, at, load4(source, at))
    sync_block()


@functools.cache
def resident_kernel(dtype: np.dtype[Any]) -> Kernel:
    """Whole jobs, a block each, with all of a machine in shared memory."""
    real, itemsize, run_warp = dtype.type, dtype.itemsize, _warp_runner(False)

    def run_jobs(jobs: int) -> None:
        address = jobs + block() * JOB_BYTES
        job = read(pointer(address, real), 0, DeviceJobRecord)
        home, memory = pointer(job.memory, real), shared(real)
        header = read(home, 0, Header)
        _copy(home, memory, header.n_elements)
        for number in span(0, job.n_steps, 1):
            context = begin_step(memory, real(0), job, number, itemsize)
            for position in span(0, header.n_stages, 1):
                stage = read(memory, header.stages + position * STAGE_WORDS, Stage)
                for warp in span(thread() >> 5, stage.n_warps, n_threads() >> 5):
                    run_warp(stage, warp, context)
                sync_block()
        _copy(memory, home, header.n_elements)
        if thread() == 0:
            pointer(address, np.int64)[0] = job.n_steps

    return Kernel(run_jobs, BLOCK, 8 // itemsize, dtype)


def _plan(jobs: int, blocks_per_job: int) -> None:
    """Find the rows of every step, and tell each machine where its job is."""
    which, part = divided(block(), blocks_per_job)
    address = jobs + which * JOB_BYTES
    job = read(pointer(address, np.float64), 0, DeviceJobRecord)
    if part == 0 and thread() == 0:
        pointer(job.memory, np.int64)[0] = address
    for cell in span(part * BLOCK + thread(), job.n_steps * job.batch_rows, blocks_per_job * BLOCK):
        number, row = divided(cell, job.batch_rows)
        batch, start, rows = batch_of(job, number)
        index = start + row if row < rows else ABSENT
        if row < rows and job.shuffle:
            keys = random_words(job.seed, job.start + number - batch, 0, 0, 0)
            index = shuffled(index, job.n_rows, keys)
        if row < rows and job.subset:
            index = pointer(job.subset, np.int64)[index]
        pointer(job.indices, np.int64)[cell] = index


def _advance(address: int, n_steps: int) -> None:
    """Count steps as made."""
    pointer(pointer(address, np.int64)[0], np.int64)[0] += n_steps


PLAN, ADVANCE = Kernel(_plan, BLOCK), Kernel(_advance, 1)


@device
def step_loss(job: DeviceJobRecord, number: int, zero: Any) -> float:
    loss = 0.0
    for part in span(lane(), job.n_losses, WARP):
        loss += pointer(job.partial_losses, type(zero))[number * job.n_losses + part]
    return lanes_sum(loss, WARP)


@functools.cache
def tally_kernel(dtype: np.dtype[Any]) -> Kernel:
    """Add up what the warps of each step left as losses, in float64."""
    real = dtype.type

    def tally(jobs: int, warps_per_job: int) -> None:
        which, first = divided(grid_warp(), warps_per_job)
        job = read(pointer(jobs + which * JOB_BYTES, real), 0, DeviceJobRecord)
        for number in span(first, job.made, warps_per_job):
            loss = step_loss(job, number, real(0))
            if lane() == 0:
                pointer(job.losses, np.float64)[number] = loss

    return Kernel(tally, WARP, variant=f"of_{dtype}")
