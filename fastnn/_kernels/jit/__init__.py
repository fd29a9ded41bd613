"""The Numba back end: the CPU fallback, on Python threads."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.cpu import CpuBackend
from fastnn._kernels.host import HostMachine, JobRecord
from fastnn._kernels.jit import entropy, min_max
from fastnn._kernels.jit.replay import replay
from fastnn._kernels.jit.team import run_team
from fastnn._kernels.ops import Program
from fastnn._kernels.searches import Search, Ties


class NumbaBackend(CpuBackend):
    name = "numba"
    instruction_set = "host"
    step_work_per_thread = 2_000_000

    neighbor_sums_rows = staticmethod(entropy.neighbor_sums)
    pair_sum_rows = staticmethod(entropy.pair_sum)
    min_max_rows = staticmethod(min_max.min_max)

    def assemble(self, program: Program, n_threads: int | None = 1) -> HostMachine:
        # An empty job compiles the loop here, where Ctrl-C can stop it.
        replay(0, program.dtype.type(0), 0, 1, np.zeros(1, np.int64), 0)
        return HostMachine(program, n_threads)

    def search(self, points: Array, ties: Ties, n_threads: int | None) -> Search:
        from fastnn._kernels.euclidean import EuclideanSearch

        return EuclideanSearch(points, ties, n_threads)

    def replay(self, record: JobRecord, n_threads: int) -> None:
        zero, arrivals = record.machine.program.dtype.type(0), np.zeros(1, np.int64)
        run_team(
            lambda rank, nap: replay(
                record.fields.ctypes.data, zero, rank, n_threads, arrivals, nap
            ),
            n_threads,
        )
