"""A program on the card."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels import ops
from fastnn._kernels.arrays import all_finite
from fastnn._kernels.cuda import arrays, tables
from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn._kernels.cuda.blas import Gemm, Matrix
from fastnn._kernels.cuda.compiler import Launch
from fastnn._kernels.cuda.device import Device, Graph
from fastnn._kernels.cuda.kernels import lasso, replay
from fastnn._kernels.cuda.kernels.products import TILE_ELEMENTS
from fastnn._kernels.cuda.language import WARP
from fastnn._kernels.cuda.layout import (
    LEFTOVER_WARPS,
    Layout,
    LocatedTask,
    rounded_up,
    stage_record,
)
from fastnn._kernels.cuda.queue import Queue
from fastnn._kernels.cuda.schedule import BLOCK, Kind, Shape, TaskProduct
from fastnn._kernels.cuda.tables import Staged, Whole
from fastnn._kernels.ops import Buffer, Program, Source

RESIDENT_WORK = 2**20  # multiply-adds a step; up to this, one block beats a launch per stage
CODE_BYTES = 2**27  # for the sparse codes that outgrow shared memory
GRAPH_STEPS, GRAPH_NODES = 16, 256  # at most; more would take longer to record than they save


class CudaMachine:
    """Holds all its records and buffers in one allocation, at addresses that never change."""

    def __init__(
        self, device: Device, program: Program, precision: str, uploads: MutableMapping[Any, Whole]
    ) -> None:
        self.device, self.dtype, self._precision = device, program.dtype, precision
        self.batch_rows = rounded_up(program.batch_rows, 4)
        self.layout = _choose_layout(program, precision, device.shared_bytes)
        self.memory = arrays.empty(device, (self.layout.n_elements,), self.dtype)
        self._buffers = program.buffers
        self._image = np.zeros(self.layout.from_host.stop - self.layout.from_host.start, self.dtype)
        self.find_homes()
        self._scratch: dict[int, list[DeviceArray]] = {}
        for task, word, _ in chain(*self.layout.stages):
            if task.kind == Kind.CODES:
                self._code_bytes = min(CODE_BYTES, device.free_bytes() // 8)
                self._scratch[word] = self._room_for_codes(task.shape)
        self.streams: list[tuple[Staged, int]] = []
        """The sources that come a chunk at a time, and the numbers of their first rows."""
        self.drains: list[Staged] = []
        self._tables = dict(self._place_tables(program, uploads))
        image = self.layout.encode({source: t.record for source, t in self._tables.items()})
        device.upload(np.frombuffer(image, np.uint8), self.memory.address)
        self._graphs: dict[int, Graph] = {}
        self.load()

    # State

    def load(self) -> None:
        first = self._address(self.layout.state.start)
        self.device.zero(first, self._address(self.layout.n_elements) - first)
        for buffer, image in self._on_host:
            image[...] = buffer.home if buffer.loaded else 0
        self.device.upload(self._image, self._address(self.layout.from_host.start))
        for buffer, place in self._on_card:
            if buffer.loaded:
                arrays.copy(cast(DeviceArray, buffer.home), place)
        if self._on_card:  # their owner is free to change them once this returns
            self.device.synchronize()

    def store(self) -> None:
        for buffer, place in self._on_card:
            if buffer.stored:
                arrays.copy(place, cast(DeviceArray, buffer.home))
        first = self.layout.from_host.start
        self.device.download(self._address(first), self._image[: self.layout.state.stop - first])
        for buffer, image in self._on_host:
            if buffer.stored:
                cast(Array, buffer.home)[...] = image

    def is_finite(self) -> bool:
        state = self.memory[self.layout.state]
        return state.size == 0 or all_finite(state)

    def find_homes(self) -> None:
        """Homes on the host cross in one transfer, by way of an image of their part of memory."""
        first, buffers = self.layout.from_host.start, self._buffers
        self._on_card = [(b, self._view(b)) for b in buffers if isinstance(b.home, DeviceArray)]
        self._on_host: list[tuple[Buffer, Array]] = []
        for buffer in buffers:
            if isinstance(buffer.home, np.ndarray):
                start, stride, *_ = self.layout.operands[buffer]
                rows = self._image[start - first :][: buffer.rows * stride].reshape(-1, stride)
                self._on_host.append((buffer, rows[:, : buffer.columns]))

    def _view(self, buffer: Buffer) -> DeviceArray:
        (address, stride), size = self._place(buffer), self.dtype.itemsize
        shape, strides = (buffer.rows, buffer.columns), (stride * size, size)
        return replace(self.memory, address=address, shape=shape, strides=strides)

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        start, stride, *_ = self.layout.operands[buffer]
        return self._address(start), stride

    def _address(self, element: int) -> int:
        return self.memory.address + element * self.dtype.itemsize

    # Tables

    def _place_tables(
        self, program: Program, uploads: MutableMapping[Any, Whole]
    ) -> Iterator[tuple[Source, Whole | Staged]]:
        for op in program.operations:
            if isinstance(op, ops.Gather):
                yield op.source, self._place_source(op, program.batch_rows, uploads)
            elif isinstance(op, ops.Scatter) and isinstance(op.destination.table, DeviceArray):
                yield op.destination, Whole(self.device, op.destination, self.dtype)
            elif isinstance(op, ops.Scatter):
                drain = Staged(self.device, op.destination, self.dtype, program.batch_rows)
                self.drains.append(drain)
                yield op.destination, drain

    def _place_source(
        self, op: ops.Gather, batch_rows: int, uploads: MutableMapping[Any, Whole]
    ) -> Whole | Staged:
        source, device = op.source, self.device
        key = *map(id, (source.table, source.shift, source.scale)), source.bounds, self.dtype
        if whole := uploads.get(key):
            return whole
        is_there = isinstance(source.table, DeviceArray)
        if is_there or tables.fits(device, Whole.n_bytes(source, self.dtype)):
            uploads[key] = whole = Whole(device, source, self.dtype)
            return whole
        self.streams.append((Staged(device, source, self.dtype, batch_rows), op.first_row))
        return self.streams[-1][0]

    # Steps

    def replay(self, n_steps: int) -> None:
        """Queue the next steps of the job in hand, for a machine that is not resident."""
        longest = max(min(GRAPH_STEPS, GRAPH_NODES // len(self.layout.stages)), 1)
        many, rest = divmod(n_steps, longest)
        for length in [longest] * many + [1] * rest:
            if length not in self._graphs:
                work = [item for ahead in range(length) for item in self._step(ahead)]
                work.append(replay.ADVANCE.on(1, self.memory.address, length))
                self._graphs[length] = self.device.graph(work)
            self.device.replay(self._graphs[length])

    def queue(self, batches: Sequence[DeviceArray]) -> Queue:
        return Queue(self, batches)

    @property
    def allocations(self) -> list[DeviceArray]:
        return [self.memory, *(pending for pending, _ in self._scratch.values())]

    def one_step(self, job: int) -> list[Launch | Gemm]:
        """That of the job at this address, which has no other."""
        return [run_resident([self], job)] if self.layout.is_resident else [*self._step(0)]

    def _step(self, ahead: int) -> Iterator[Launch | Gemm]:
        for stage in self.layout.stages:
            for placed in stage:
                yield from (self._gemm(p, p.result) for p in placed.task.products if p.result)
                if placed.task.kind == Kind.CODES:
                    yield from self._find_codes(placed, ahead)
            tasks, n_warps = stage_record(stage)
            if n_warps:
                has_tiles = stage[0].task.tile > 0
                yield replay.stage_kernel(self.dtype, has_tiles).on(
                    -(-n_warps * WARP // BLOCK),
                    *(self.memory.address, tasks, n_warps, ahead),
                    shared_bytes=has_tiles * TILE_ELEMENTS * self.dtype.itemsize,
                )

    def _gemm(self, product: TaskProduct, result: Buffer) -> Gemm:
        left = Matrix(*self._place(product.left.buffer), not product.left.along_depth)
        right = Matrix(*self._place(product.right.buffer), product.right.along_depth)
        matrices = left, right, Matrix(*self._place(result))
        shape = result.rows, result.columns, product.depth
        return Gemm(*shape, *matrices, self.dtype, self._precision)

    def _room_for_codes(self, shape: Shape) -> list[DeviceArray]:
        """A byte per row, and workspaces for the warps of the later kernels."""
        sizes = (warps * lasso.workspace_elements(most) for most, warps in self._tiers(shape))
        return arrays.carve(self.device, ((shape.rows,), np.uint8), ((max(sizes),), np.float64))

    def _tiers(self, shape: Shape) -> list[tuple[int, int]]:
        """The most atoms that each of those has room for, and its warps."""
        capacities = [*(own for own in lasso.CAPACITIES if own < shape.columns), shape.columns]
        fitting = (self._code_bytes // (8 * lasso.workspace_elements(own)) for own in capacities)
        return [
            (capacity, max(min(warps, shape.rows, LEFTOVER_WARPS), 1))
            for capacity, warps in zip(capacities, fitting, strict=True)
        ]

    def _find_codes(self, placed: LocatedTask, ahead: int) -> Iterator[Launch]:
        (_, word, task), (pending, scratch) = placed, self._scratch[placed.word]
        shared = self.memory.address, word, pending.address, scratch.address, ahead
        shared_bytes = lasso.WARPS * lasso.workspace_elements(lasso.FEW_ATOMS) * self.dtype.itemsize
        first, later = (lasso.lasso_kernel(self.dtype, is_first) for is_first in (True, False))
        blocks = task.n_warps // lasso.WARPS
        yield first.on(blocks, *shared, task.first_loss, 0, False, shared_bytes=shared_bytes)
        for number, (capacity, warps) in enumerate(self._tiers(placed.task.shape)):
            yield later.on(warps, *shared, task.first_loss + task.n_warps, capacity, number > 0)


def run_resident(machines: Sequence[CudaMachine], jobs: int) -> Launch:
    """All the steps of their jobs, whose records lie in turn from that address."""
    layouts = [machine.layout for machine in machines]
    warps = max(stage_record(stage).n_warps for layout in layouts for stage in layout.stages)
    return replay.resident_kernel(machines[0].dtype).on(
        len(machines),
        jobs,
        threads=min(warps * WARP, BLOCK),
        shared_bytes=max(layout.n_bytes for layout in layouts),
    )


def _choose_layout(program: Program, precision: str, shared_bytes: int) -> Layout:
    has_codes = any(isinstance(op, ops.Lasso) for op in program.operations)
    if program.work <= RESIDENT_WORK and not has_codes:
        layout = Layout(program, precision, is_resident=True)
        if layout.n_bytes <= shared_bytes:
            return layout
    return Layout(program, precision, is_resident=False)
