"""Replays recorded steps on a back end, in slices short enough for Ctrl-C and progress bars."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, cast

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.optimizers import Descent
from fastnn._kernels.contract import Batches, Job
from fastnn._kernels.ops import Program

if TYPE_CHECKING:
    from fastnn._engine.engine import Engine

SLICE_SECONDS = 0.1
FIRST_SLICE_WORK = 2_000_000_000  # multiply-adds; until a slice has been timed
STEP_OVERHEAD = 100_000  # likewise
NOT_MADE = -np.inf  # the loss of a step, until it is


class DivergenceError(ValueError):
    """Training blew up. Nothing that it had changed is kept."""

    @classmethod
    def at(cls, learning_rate: float) -> DivergenceError:
        return cls(
            f"Training diverged with learning_rate={learning_rate:g}. "
            "Lower the learning rate, or scale the data."
        )


def refuse_explosion(
    first_loss: float, loss: float, learning_rate: float, ratio: float = 1e8
) -> None:
    """A run can stay finite long after it has blown up. The default allows for unscaled data."""
    if not (np.isfinite(loss) and loss <= ratio * max(first_loss, 1)):
        raise DivergenceError.at(learning_rate)


class Run:
    """Some epochs of one program. Where its slices end never changes a bit of the result."""

    checkpointed = (
        *("done", "is_stopped", "state", "identity"),
        *("losses", "first_loss", "recent_loss", "_unfinished_loss"),
    )

    def __init__(
        self,
        engine: Engine,
        program: Program,
        batches: Batches,
        epochs: int,
        descent: Descent | None = None,
    ) -> None:
        self.engine, self.batches, self.descent = engine, batches, descent
        self.machine = engine.backend.assemble(program, engine.n_threads)
        self.steps = range(batches.first_step, batches.first_step + int(epochs) * batches.per_epoch)
        self.done, self.is_stopped = 0, False
        self.identity = str((batches.seed, self.steps))
        self._homes = [cast(Array, buffer.home) for buffer in program.buffers if buffer.stored]
        self.losses: list[float] = []
        """The mean loss of each finished epoch."""
        self.first_loss = self.recent_loss = np.nan
        """The mean loss of the first step, and of the latest slice."""
        self._unfinished_loss = 0.0
        self._slice_steps = max(1, FIRST_SLICE_WORK // (program.work + STEP_OVERHEAD))
        self._is_timed = False

    @property
    def remaining(self) -> int:
        return 0 if self.is_stopped else self.steps.stop - self.steps.start - self.done

    @property
    def state(self) -> tuple[Array, ...]:
        """The arrays that the steps change, brought up to date."""
        self.machine.store()
        return tuple(self._homes)

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        for home, array in zip(self._homes, arrays, strict=True):
            home[...] = array
        self.machine.load()

    def finish(self) -> None:
        with self.storing():
            while self.remaining:
                self.advance()
            if self.descent and self.losses:
                refuse_explosion(self.first_loss, self.losses[-1], self.descent.learning_rate)

    @contextmanager
    def storing(self) -> Iterator[None]:
        """Write the state back at the end, or on Ctrl-C, but not after an error."""
        try:
            yield
            self.machine.store()
        except KeyboardInterrupt:
            if self.machine.is_finite():
                self.machine.store()
            raise

    def advance(self, within_epoch: bool = False) -> None:
        advance_together([self], within_epoch)

    def _next_job(self, within_epoch: bool, company: int) -> Job:
        per_epoch = self.batches.per_epoch
        limit = per_epoch - self.done % per_epoch if within_epoch else self.remaining
        if not self._is_timed:
            self._slice_steps, self._is_timed = max(1, self._slice_steps // company), True
        count, start = min(limit, self._slice_steps), self.steps.start + self.done
        steps = np.arange(start, start + count)
        rates = self.descent.rates(steps, self.steps) if self.descent else np.zeros(count)
        return Job(self.machine, self.batches, start, rates, np.full(count, NOT_MADE))

    def _review(self, n_steps: int, seconds: float) -> None:
        fitting = n_steps * SLICE_SECONDS / max(seconds, 1e-6)
        self._slice_steps = max(1, int(min(fitting, 16 * self._slice_steps)))
        # Reading all the state is dear, so it waits for a slice that ends with an epoch.
        ends_epoch = self.done % self.batches.per_epoch == 0
        if self.descent and not (
            np.isfinite(self.recent_loss) and (not ends_epoch or self.machine.is_finite())
        ):
            raise DivergenceError.at(self.descent.learning_rate)

    def _count(self, losses: Array) -> None:
        if len(losses) == 0:
            return
        per_epoch, n_rows = self.batches.per_epoch, self.batches.n_rows
        if self.done == 0:
            self.first_loss = float(losses[0]) / self.batches.largest
        self.recent_loss = float(losses.sum()) * per_epoch / (len(losses) * n_rows)
        # bincount adds in order, so an epoch's total does not depend on the slices.
        losses[0] += self._unfinished_loss
        epochs = (self.done % per_epoch + np.arange(len(losses))) // per_epoch
        totals = np.bincount(epochs, losses).tolist()
        self.done += len(losses)
        self._unfinished_loss = totals.pop() if self.done % per_epoch else 0.0
        self.losses += [total / n_rows for total in totals]


def advance_together(runs: Sequence[Run], within_epoch: bool = False) -> None:
    """Run a slice of each in one call; with `within_epoch`, no further than its epoch's end."""
    jobs, engine = [run._next_job(within_epoch, len(runs)) for run in runs], runs[0].engine
    began = time.perf_counter()
    try:
        engine.backend.run(jobs, engine.n_threads)
    finally:
        seconds = time.perf_counter() - began
        for run, job in zip(runs, jobs, strict=True):
            run._count(job.losses[job.losses != NOT_MADE])
    for run, job in zip(runs, jobs, strict=True):
        run._review(len(job.rates), seconds)


def finish_together(runs: Sequence[Run], after_slice: Callable[[], None] | None = None) -> None:
    """With something to do after each slice, none goes past the end of an epoch."""
    with ExitStack() as stack:
        for run in runs:
            stack.enter_context(run.storing())
        while unfinished := [run for run in runs if run.remaining]:
            advance_together(unfinished, within_epoch=bool(after_slice))
            if after_slice:
                after_slice()


DivergenceError.__module__ = "fastnn"  # for pickles
