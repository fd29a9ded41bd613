"""What the CPU back ends share: cutting work into tasks, and choosing how many threads."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np

from fastnn._base.tables import row_blocks
from fastnn._base.threads import (
    WORK_PER_TASK,
    WORK_TO_START_A_THREAD,
    over_rows,
    run_interruptibly,
    run_tasks,
    thread_count,
)
from fastnn._base.types import Array
from fastnn._kernels import team_size
from fastnn._kernels.contract import Job, Routine, Watched
from fastnn._kernels.host import HostMachine, JobRecord, aligned_zeros
from fastnn._kernels.ops import Lasso

EVALUATION_ROWS, EVALUATION_VALUES = 256, 2**24
EXP_WORK = 32  # an exponential, in multiply-adds
READ_WORK = 32  # an element streamed from main memory, likewise
PAIR_TILE = 64  # `pair_sum_rows` may read this far past the last point
PAIR_PANEL = 16  # as in native/src/pair_sum.hpp
LONGEST_DOTTED = {"float32": 64, "float64": 8192}  # half squares whose products lose few digits


class PointSets(NamedTuple):
    """Points a and b, stored in panels of 16 with a row per feature, in one of two forms.

    With `half_squares` their kernel is 2^(a · b - ‖a‖²/2 - ‖b‖²/2), which takes half the arithmetic
    but loses digits far from the centre. With none it is exp(-precision ‖a - b‖²).
    """

    panels: Array
    half_squares: Array
    precision: float

    @classmethod
    def of(cls, X: Array, scale: float) -> PointSets:
        n, features = X.shape
        size = PAIR_TILE * (n // PAIR_TILE + 2)
        panels = aligned_zeros(size * features, X.dtype).reshape(-1, features, PAIR_PANEL)
        half_squares, center = aligned_zeros(size, X.dtype), X.mean(axis=0, dtype=np.float64)
        blocks = [*row_blocks(n, 1, PAIR_PANEL * (2**12 // features + 1))]

        def store(rows: slice, values: Array) -> None:
            places = np.arange(rows.start, rows.start + len(values))
            panels[places // PAIR_PANEL, :, places % PAIR_PANEL] = values

        for rows in blocks:
            centered = (X[rows] - center) * (scale * math.sqrt(2 / math.log(2)))
            half_squares[:n][rows] = np.einsum("ij,ij->i", centered, centered) / 2
            store(rows, centered)
        if half_squares.max() < LONGEST_DOTTED[X.dtype.name]:
            return cls(panels, half_squares, 0.0)
        # Scaling by a power of two is exact, and keeps the squares in range.
        mantissa, exponent = math.frexp(scale)
        for rows in blocks:
            store(rows, np.ldexp(X[rows], exponent))
        return cls(panels, half_squares[:0], mantissa**2)


def _sums_from_coordinates(
    point: Array, around: Array, scale: float, within: bool
) -> tuple[Array, float]:
    """log C and S of a point whose neighbours lie too far out for dot products."""
    from scipy.spatial.distance import cdist

    links = scale * (around - point)
    # A neighbour's differences at a time, so that no array has M⁴ entries.
    groups = [scale * np.delete(x - around, a, axis=0) for a, x in enumerate(around)]
    cross = [np.logaddexp.reduce(-cdist(group, links, "sqeuclidean")) for group in groups]
    every = np.vstack(groups) if within else None
    inner = (
        sum(np.exp(-cdist(group, every, "sqeuclidean")).sum() for group in groups) if within else 0
    )
    return np.logaddexp.reduce(cross), inner


def _machine(job: Job) -> HostMachine:
    return cast(HostMachine, job.machine)


def _may_code_for_long(job: Job) -> bool:
    machine = _machine(job)
    is_large = machine.work * len(job.rates) > WORK_TO_START_A_THREAD
    return is_large and any(isinstance(op, Lasso) for op in machine.program.operations)


class CpuBackend(ABC):
    """A back end whose kernels release the GIL and take a block of rows at a time."""

    name: str
    instruction_set: str
    step_work_per_thread: int
    """Below this many multiply-adds in ten operations, barriers cost more than a thread gives."""

    on_host = True
    card: int | None = None
    precision = "full"

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def evaluation_rows(self, width: int) -> int:
        return max(min(EVALUATION_ROWS, EVALUATION_VALUES // width), 1)

    def prepare(self, routine: Routine, watched: Watched, n_threads: int | None) -> Any:
        return None

    def keep(self, routine: Routine, arrays: list[Array], n_threads: int | None) -> Any:
        return None

    def _useful_threads(self, machine: HostMachine) -> int:
        tens = max(len(machine.program.operations) / 10, 1)
        return int(machine.work / tens / self.step_work_per_thread)

    def run(self, jobs: Sequence[Job], n_threads: int | None) -> None:
        machine = _machine(jobs[0])
        work = sum(_machine(job).work * len(job.rates) for job in jobs)
        shares = len(jobs) if len(jobs) > 1 else self._useful_threads(machine)
        most = thread_count(n_threads, min(shares, work // WORK_TO_START_A_THREAD))
        if most == 1:
            return self._run_on(1, jobs)
        kind = self.name, self.instruction_set, machine.program.dtype, len(jobs).bit_length()
        team = team_size.sizer(most, machine.work, kind)
        done, n_steps = 0, -(-work // machine.work)  # many jobs count in the steps of the first
        while done < n_steps:
            size, count = team.plan(n_steps - done, fewest=n_steps if len(jobs) > 1 else 1)
            began = perf_counter()
            self._run_on(size, jobs if len(jobs) > 1 else [jobs[0].part(done, done + count)])
            team.record(size, count, perf_counter() - began)
            done += count
        return None

    def _run_on(self, n_threads: int, jobs: Sequence[Job]) -> None:
        records = [_machine(job).describe(job) for job in jobs]

        def replay_all() -> None:
            if len(jobs) == 1:
                self.replay(records[0], n_threads)
            else:
                run_tasks(lambda record: self.replay(record, 1), records, n_threads)

        def cancel() -> None:
            for record in records:
                record.fields["cancel"] = True

        if any(map(_may_code_for_long, jobs)):
            run_interruptibly(replay_all, cancel)
        else:
            replay_all()

    def entropy_matrix(
        self,
        X: Array,
        neighbors: Array,
        scale: float,
        normalizer: float | None,
        entropies: Array,
        n_threads: int | None,
    ) -> None:
        X, within = np.ascontiguousarray(X, np.float64), normalizer is not None
        n, m = neighbors.shape

        @np.errstate(over="ignore", invalid="ignore")
        def compute(rows: slice) -> None:
            around = np.require(neighbors[rows], np.int64, ["C", "A"])
            log_cross, inner = np.empty(around.shape), np.zeros(len(around))
            self.neighbor_sums_rows(X, rows.start, around, scale, within, log_cross, inner)
            for i in np.flatnonzero(np.isnan(log_cross[:, 0])):
                sums = _sums_from_coordinates(X[rows.start + i], X[around[i]], scale, within)
                log_cross[i], inner[i] = sums
            if normalizer is None:
                np.negative(log_cross, out=entropies[rows])
            else:
                entropies[rows] = normalizer - np.log(inner[:, None] + 2 * np.exp(log_cross) + 1)

        work = m * m * (8 * (m * m // 2 if within else m) + 4 * (X.shape[1] + EXP_WORK))
        over_rows(compute, n, work, n_threads)

    def pair_sum(self, X: Array, scale: float, n_threads: int | None) -> float:
        (n, features), points = X.shape, PointSets.of(X, scale)

        def compute(rows: slice) -> float:
            return self.pair_sum_rows(*points, rows.start, rows.stop)

        # Each block reads all its partners from memory, so it has at least 96 rows.
        work = min(n * (features + EXP_WORK) // 2, WORK_PER_TASK // 96)
        return math.fsum(over_rows(compute, n, work, n_threads))

    def min_max(self, outputs: Array, parts: Array, scores: Array, n_threads: int | None) -> bool:
        def compute(rows: slice) -> bool:
            block = np.ascontiguousarray(outputs[rows], scores.dtype)
            return self.min_max_rows(block, parts, scores[rows])

        return all(over_rows(compute, len(outputs), outputs.shape[1] * READ_WORK, n_threads))

    @abstractmethod
    def replay(self, record: JobRecord, n_threads: int) -> None:
        """Run the steps of a job's record on exactly this many threads."""

    @abstractmethod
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
        """log C and, if `within`, S for the points from `first` on.

        A point with ‖y‖² > 10⁵, where dot products are too coarse, gets NaN in its first column.
        """

    @abstractmethod
    def pair_sum_rows(
        self, panels: Array, half_squares: Array, precision: float, begin: int, end: int
    ) -> float:
        """The sum of the kernel of `PointSets` over begin <= i < end and j < i."""

    @abstractmethod
    def min_max_rows(self, outputs: Array, parts: Array, scores: Array) -> bool:
        """`min_max` on contiguous rows."""
