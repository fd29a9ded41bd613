"""The native back end: C++ SIMD kernels, compiled for several instruction sets."""

from __future__ import annotations

from typing import cast

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.contract import Routine, Watched
from fastnn._kernels.cpu import CpuBackend
from fastnn._kernels.host import HostMachine, JobRecord
from fastnn._kernels.native._core import Kernels, Prepared, instruction_sets
from fastnn._kernels.native.machine import NativeMachine
from fastnn._kernels.native.neighbors import TreeSearch
from fastnn._kernels.native.watching import Watch
from fastnn._kernels.native.workspace import Plan
from fastnn._kernels.ops import Program
from fastnn._kernels.searches import Search, Ties


class NativeBackend(CpuBackend):
    name = "native"
    step_work_per_thread = 500_000

    def __init__(self, instruction_set: str | None = None, precision: str = "full") -> None:
        available = instruction_sets()
        self.instruction_set = instruction_set or available[-1]
        if self.instruction_set not in available:
            raise ValueError(
                f"FASTNN_INSTRUCTION_SET is {instruction_set!r}, but this machine runs {available}."
            )
        self.precision, self._rounds = precision, precision != "full"

    def assemble(self, program: Program, n_threads: int | None = 1) -> HostMachine:
        return NativeMachine(program, n_threads, self._rounds)

    def prepare(self, routine: Routine, watched: Watched, n_threads: int | None) -> Prepared | None:
        watch = Watch(watched, routine)
        state = {buffer for buffer in routine.programs[0].buffers if buffer.stored}
        if state and (watch.overlaps or not state <= watch.live.keys()):
            return None  # it would have no new array to go to
        kernels = Kernels(self.instruction_set, False), Kernels(self.instruction_set, True)
        plan = Plan(routine, watch, kernels, n_threads, self._rounds)
        return Prepared(plan, watch.root, watch.n_arrays)

    def keep(self, routine: Routine, arrays: list[Array], n_threads: int | None) -> Prepared | None:
        return self.prepare(routine, Watched({"arrays": arrays}, {}, ()), n_threads)

    def replay(self, record: JobRecord, n_threads: int) -> None:
        if n_threads > 1:
            cast(NativeMachine, record.machine).expect_team()
        self._kernels(record.machine.program.dtype).replay(record.fields.ctypes.data, n_threads)

    def search(self, points: Array, ties: Ties, n_threads: int | None) -> Search:
        return TreeSearch(points, ties, n_threads, self.instruction_set)

    def neighbor_sums_rows(
        self,
        X: Array,
        first: int,
        neighbors: Array,
        scale: float,
        within: bool,
        log_cross: Array,
        inner: Array,
    ) -> None:
        self._kernels(X.dtype).neighbor_sums(X, first, neighbors, scale, within, log_cross, inner)

    def pair_sum_rows(
        self, panels: Array, half_squares: Array, precision: float, begin: int, end: int
    ) -> float:
        return self._kernels(panels.dtype).pair_sum(panels, half_squares, precision, begin, end)

    def min_max_rows(self, outputs: Array, parts: Array, scores: Array) -> bool:
        return self._kernels(outputs.dtype).min_max(outputs, parts, scores)

    def _kernels(self, dtype: np.dtype) -> Kernels:
        return Kernels(self.instruction_set, dtype == np.float64)
