"""A program on the card."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from fastnn._kernels import ops
from fastnn._kernels.cuda import arrays, tables
from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn._kernels.cuda.blas import Gemm, Matrix
from fastnn._kernels.cuda.compiler import Launch
from fastnn._kernels.cuda.device import Device
from fastnn._kernels.cuda.kernels import lasso, replay
from fastnn._kernels.cuda.kernels.products import TILE_ELEMENTS
from fastnn._kernels.cuda.language import WARP
from fastnn._kernels.cuda.layout import (
    LEFTOVER_WARPS,
    Layout,
    Placed,
    rounded_up,
    stage_record,
)
from fastnn._kernels.cuda.schedule import BLOCK, Kind, Product, Shape
from fastnn._kernels.cuda.tables import Staged, Whole
from fastnn._kernels.ops import Array, Buffer, Program, Source

RESIDENT_WORK = 2**20  # multiply-adds a step; up to this, one block beats a launch per stage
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
        self._homes = [buffer for buffer in program.buffers if buffer.home is not None]
        self._scratch: dict[int, list[DeviceArray]] = {}
        for task, word, _ in chain(*self.layout.stages):
            if task.kind == Kind.CODES:
                self._scratch[word] = self._room_for_codes(task.shape)
        self.streams: list[tuple[Staged, int]] = []
        """The sources that come a chunk at a time, and the numbers of their first rows."""
        self.drains: list[Staged] = []
        self._tables = dict(self._place_tables(program, uploads))
        image = self.layout.encode({source: t.record for source, t in self._tables.items()})
        device.zero(self.memory.address, self.layout.state.start * self.dtype.itemsize)
        device.upload(np.frombuffer(image, np.uint8), self.memory.address)
        self._graphs: dict[int, Callable[[], None]] = {}
        self.load()

    # State

    def load(self) -> None:
        buffers, first = self.memory[self.layout.state.start :], self.layout.state.start
        self.device.zero(buffers.address, buffers.size * self.dtype.itemsize)
        if on_host := [b for b in self._homes if not isinstance(b.home, DeviceArray)]:
            image = np.zeros(self.layout.constants.stop - first, self.dtype)
            for buffer in on_host:
                self._in_image(buffer, image)[...] = buffer.home
            self.device.upload(image, buffers.address)
        for buffer in self._homes:
            if isinstance(buffer.home, DeviceArray):
                arrays.copy(buffer.home, self._on_card(buffer))
        self.device.synchronize()

    def store(self) -> None:
        homes: list[tuple[Buffer, Any]] = [(b, b.home) for b in self._homes if b.stored]
        if on_host := [pair for pair in homes if not isinstance(pair[1], DeviceArray)]:
            image = np.asarray(self.memory[self.layout.state])
            for buffer, home in on_host:
                home[...] = self._in_image(buffer, image)
        for buffer, home in homes:
            if isinstance(home, DeviceArray):
                arrays.copy(self._on_card(buffer), home)
        self.device.synchronize()

    def is_finite(self) -> bool:
        state = self.memory[self.layout.state]
        return state.size == 0 or arrays.all_finite(state)

    def _in_image(self, buffer: Buffer, image: Array) -> Array:
        start, stride = self.layout.operands[buffer]
        rows = image[start - self.layout.state.start :][: buffer.rows * stride]
        return rows.reshape(-1, stride)[:, : buffer.columns]

    def _on_card(self, buffer: Buffer) -> DeviceArray:
        (address, stride), size = self._place(buffer), self.dtype.itemsize
        shape, strides = (buffer.rows, buffer.columns), (stride * size, size)
        return replace(self.memory, address=address, shape=shape, strides=strides)

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        start, stride = self.layout.operands[buffer]
        return self.memory.address + start * self.dtype.itemsize, stride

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
        key = *map(id, (source.table, source.shift, source.scale)), source.clip, self.dtype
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
            self._graphs[length]()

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

    def _gemm(self, product: Product, result: Buffer) -> Gemm:
        left = Matrix(*self._place(product.left.buffer), not product.left.along_depth)
        right = Matrix(*self._place(product.right.buffer), product.right.along_depth)
        matrices = left, right, Matrix(*self._place(result))
        shape = result.rows, result.columns, product.depth
        return Gemm(*shape, *matrices, self.dtype, self._precision)

    def _room_for_codes(self, shape: Shape) -> list[DeviceArray]:
        """A byte per row, and a workspace for each warp of the second kernel."""
        size = lasso.workspace_elements(shape.columns)
        warps = min(shape.rows, LEFTOVER_WARPS, 4 * tables.chunk_rows(self.device, 8 * size))
        return arrays.carve(self.device, ((shape.rows,), np.uint8), ((warps, size), np.float64))

    def _find_codes(self, placed: Placed, ahead: int) -> Iterator[Launch]:
        (_, word, task), (pending, scratch) = placed, self._scratch[placed.word]
        before, after = (self.memory.address, word), (pending.address, scratch.address, ahead)
        shared_bytes = lasso.WARPS * lasso.workspace_elements(lasso.FEW_ATOMS) * self.dtype.itemsize
        first, second = (lasso.lasso_kernel(self.dtype, is_first) for is_first in (True, False))
        blocks = task.n_warps // lasso.WARPS
        yield first.on(blocks, *before, task.first_loss, *after, shared_bytes=shared_bytes)
        yield second.on(len(scratch), *before, task.first_loss + task.n_warps, *after)


def _choose_layout(program: Program, precision: str, shared_bytes: int) -> Layout:
    has_codes = any(isinstance(op, ops.Lasso) for op in program.operations)
    if program.work <= RESIDENT_WORK and not has_codes:
        layout = Layout(program, precision, is_resident=True)
        if layout.n_bytes <= shared_bytes:
            return layout
    return Layout(program, precision, is_resident=False)
