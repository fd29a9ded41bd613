"""The memory of a prepared call. Each of its threads has a workspace; see src/call.hpp."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.threads import thread_count
from fastnn._base.types import Array
from fastnn._kernels import team_size
from fastnn._kernels.contract import Batches, Job, Routine
from fastnn._kernels.native._core import Kernels, Room, Scratch
from fastnn._kernels.native.machine import STRIP, NativeMachine, Storage, learns, panel_layout
from fastnn._kernels.native.watching import Watch
from fastnn._kernels.ops import Affine, Buffer, Program, product_work

CACHED_BYTES = 2**19  # of a batch's buffers, which should stay in L2
KEPT_BYTES = 2**26  # for all of one call's workspaces, between two calls
MOST_BYTES = 2**28  # likewise during a call, unless one alone takes more
ELEMENT_WORK, READ_WORK = 16, 8  # a value of a buffer, and a weight from afar, in multiply-adds


class Plan:
    """The shapes and the costs of a routine. It makes workspaces as they are needed."""

    def __init__(
        self,
        routine: Routine,
        watch: Watch,
        kernels: tuple[Kernels, Kernels],
        n_threads: int | None,
        rounds: bool,
    ) -> None:
        self._routine, self._watch, self._n_threads, self._rounds = (
            routine,
            watch,
            n_threads,
            rounds,
        )
        self.kernels, self.dtype = kernels, routine.tables[-1].dtype
        self.domain = routine.domain
        self.widths = tuple(table.shape[1] for table in routine.tables)
        self.entry_work = 0.0
        """The multiply-adds for a non-zero that stays in its table."""
        self._row_bytes = self._fixed_bytes = self._weight_bytes = 0
        self._works = [self._measure(program) for program in routine.programs]
        self.row_work, self.fixed_work = map(sum, zip(*self._works, strict=True))
        self.batch_rows = routine.programs[0].batch_rows
        self.may_cut = not any(learns(own) or own.draws for own in routine.programs)
        """Whether batches may begin anywhere, and change nothing."""
        if self.may_cut:
            self._fit_batch_to_cache()
        self.has_few_weights = self._weight_bytes <= CACHED_BYTES
        self._bytes = self._fixed_bytes + self.batch_rows * self._row_bytes
        self.most_rooms = KEPT_BYTES // self._bytes

    def _measure(self, program: Program) -> tuple[int, int]:
        """Count its memory, and return its multiply-adds for each row and for each step."""
        row_work = fixed_work = 0
        storage, itemsize = Storage(program, not learns(program)), program.dtype.itemsize
        for buffer in program.buffers:
            if buffer in storage.at_home:
                self._weight_bytes += buffer.rows * buffer.columns * itemsize
            elif buffer.per_example and storage.takes_room(buffer):
                self._row_bytes += buffer.per_example * _padded_width(buffer) * itemsize
                row_work += ELEMENT_WORK * buffer.per_example * buffer.columns
            elif not buffer.per_example:
                self._fixed_bytes += panel_layout(buffer).rows * _padded_width(buffer) * itemsize
                fixed_work += READ_WORK * buffer.rows * buffer.columns * (1 + buffer.stored)
        for op in program.operations:
            if isinstance(op, Affine) and op.input in storage.in_tables:
                self.entry_work += (
                    ELEMENT_WORK * product_work(op) / op.input.rows / op.input.columns
                )
            else:
                row_work += product_work(op) // program.batch_rows
                if isinstance(op, Affine) and op.weights in storage.at_home:
                    fixed_work += READ_WORK * op.weights.rows * op.weights.columns
        return row_work, fixed_work

    def _fit_batch_to_cache(self) -> None:
        """A batch may be as large as the weights, since each batch reads them all."""
        rows = max(CACHED_BYTES, min(self._weight_bytes, KEPT_BYTES // 4)) // self._row_bytes
        self.batch_rows = min(max(rows // STRIP, 1) * STRIP, self.batch_rows)
        for program in self._routine.programs:
            program.resize(self.batch_rows)

    def count_threads(self) -> int:
        return thread_count(self._n_threads, MOST_BYTES // self._bytes)

    def sizer(self, work: float) -> team_size.TeamSizer:
        return team_size.sizer(self.count_threads(), int(work), ("gradients", self.dtype))

    def new_room(self) -> Room:
        routine, watch = self._routine, self._watch
        between = {id(t): np.empty((self.batch_rows, t.shape[1]), t.dtype) for t in routine.between}
        numbers = {id(table): number for number, table in enumerate(routine.tables)}
        jobs, passes, homes, tables, scratch_bytes = [], [], [], [], 0
        for recorded, work in zip(routine.programs, self._works, strict=True):
            program = recorded.on_tables(between)
            live = [buffer for buffer in program.buffers if buffer in watch.live]
            machine = NativeMachine(program, 1, self._rounds, live)
            machine.expect_team()
            jobs.append(machine.describe(Job(machine, Batches(1, 1), 0, np.zeros(1), np.zeros(1))))
            kernels, job = self.kernels[program.dtype == np.float64], jobs[-1].fields.ctypes.data
            passes.append((kernels.address, job, *work, 0, 0))
            scratch_bytes = max(scratch_bytes, kernels.scratch_bytes(job))
            for buffer in () if watch.overlaps else live:
                number, offset = watch.live[buffer]
                if buffer.loaded:
                    homes.append((machine.source_record(machine.homes[buffer]), number, offset))
                if buffer.stored:  # the new arrays follow the old ones
                    record = machine.source_record(machine.destinations[buffer])
                    homes.append((record, watch.n_arrays + number, offset))
            tables += [
                (machine.source_record(source), numbers[id(source.table)], 0)
                for source in program.sources
                if id(source.table) in numbers
            ]
        lists, scratch = (
            [_ended(passes, 6), _ended(homes, 3), _ended(tables, 3)],
            Scratch(scratch_bytes),
        )
        workspace = np.array([*(own.ctypes.data for own in lists), scratch.address])
        return Room(workspace.ctypes.data, (workspace, lists, scratch, jobs))


def _padded_width(buffer: Buffer) -> int:
    width, _, stride = panel_layout(buffer)
    return -(-buffer.columns // width) * stride


def _ended(records: list[Any], n_fields: int) -> Array:
    return np.array([*records, (0,) * n_fields], np.int64)
