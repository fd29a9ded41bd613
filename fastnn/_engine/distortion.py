"""Training on rows that a Python function changes afresh in every epoch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fastnn._base.tables import dense
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._engine.run import Run
from fastnn._kernels import get_backend
from fastnn._kernels.contract import Batches, Job
from fastnn._kernels.ops import Gather, Program, Source

Distort: TypeAlias = Callable[[Array, np.random.Generator], Any]

CHUNK_ELEMENTS = 2**18  # the same on every back end, since each chunk has its own generator
ORDER_BATCH = 1024
DISTORTION_STREAM = 2  # it keeps these draws apart from others of the same seed


class DistortedRun(Run):
    """A run whose program reads its inputs, the first of its sources, through `distort`.

    Each source gives way to a small table that the back end reads afresh in every job. These hold
    some whole batches at a time, which are the batches of a plain run, in the same order.
    """

    def __init__(
        self,
        engine: Engine,
        program: Program,
        batches: Batches,
        epochs: int,
        descent: Descent,
        distort: Distort,
    ) -> None:
        gathers = [op for op in program.operations if isinstance(op, Gather)]
        assert not any(op.first_row for op in gathers), "each source must hold all the rows"
        batch_elements = batches.largest * sum(op.output.columns for op in gathers)
        self._chunk_steps = min(max(CHUNK_ELEMENTS // batch_elements, 1), batches.per_epoch)
        n_rows = self._chunk_steps * batches.largest
        self._tables = {
            op.source: engine.backend.empty((n_rows, op.output.columns), engine.dtype)
            for op in gathers
        }
        operations = tuple(
            replace(op, source=Source(self._tables[op.source])) if isinstance(op, Gather) else op
            for op in program.operations
        )
        super().__init__(engine, replace(program, operations=operations), batches, epochs, descent)
        self._distort, self._inputs = distort, gathers[0].source
        self._order = _Order(engine, batches)
        self._chunk = Batches(0, 0, first_step=batches.first_step)

    def _next_job(self, within_epoch: bool, company: int) -> Job:
        job = super()._next_job(within_epoch, company)
        if job.start >= self._chunk.first_step + self._chunk.per_epoch:
            self._chunk = self._fill(job.start)
        left = self._chunk.first_step + self._chunk.per_epoch - job.start
        return replace(job, batches=self._chunk, rates=job.rates[:left], losses=job.losses[:left])

    def _fill(self, step: int) -> Batches:
        """Load the chunk that holds this step, and say how it falls into batches."""
        seed, per_epoch = self.batches.seed, self.batches.per_epoch
        batch = self.done % per_epoch  # after a checkpoint, any
        if batch == 0 or self._chunk.per_epoch == 0:
            self._epoch = self._order.at(step - batch)
        first = batch - batch % self._chunk_steps
        step -= batch - first
        last = min(first + self._chunk_steps, per_epoch)
        rows = self._epoch[self.batches.position(first) : self.batches.position(last)]
        for source, table in self._tables.items():
            # Indexing by an array copies, so `distort` never holds the caller's memory.
            values = np.ascontiguousarray(dense(source.table[rows]), np.float64)
            if source is self._inputs:
                rng = np.random.default_rng([seed, DISTORTION_STREAM, step])
                values = _checked(self._distort(values, rng), values.shape)
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = source.scaled(values).astype(table.dtype)  # a GPU's table cannot scale
            if source is self._inputs and not all(np.isfinite(v).all() for v in (values, scaled)):
                raise ValueError(
                    f"distort returned NaN, infinity, or a value too large for {table.dtype}."
                )
            table[: len(rows)] = scaled
        return Batches(len(rows), last - first, seed, first_step=step)


class _Order:
    """Learns an epoch's order from a back end, by having it shuffle the rows' numbers."""

    def __init__(self, engine: Engine, batches: Batches) -> None:
        backend = engine.backend if engine.backend.on_host else get_backend("auto")
        self._engine, n_rows = Engine(backend, 1, np.dtype(np.float64)), batches.n_rows
        rows = np.arange(n_rows) if batches.rows is None else batches.rows
        feed, self._shuffled = Feed.of(rows.astype(np.float64)[:, None]), np.empty((n_rows, 1))
        self._batches = feed.batches(ORDER_BATCH, batches.seed, batches.shuffle)
        program = self._engine.record(
            feed, lambda step, x: step.emit(x, self._shuffled), self._batches.largest
        )
        self._machine = backend.assemble(program)

    def at(self, first_step: int) -> Array:
        self._engine.run_once(self._machine, replace(self._batches, first_step=first_step))
        return self._shuffled[:, 0].astype(np.int64)


def _checked(result: Any, shape: tuple[int, ...]) -> Array:
    wanted = f"distort must return real numbers in the shape that it was given, {shape}"
    try:
        values = np.asarray(dense(result))
    except ValueError as error:
        raise ValueError(f"{wanted}, but its rows differ in length.") from error
    if values.shape != shape or values.dtype.kind not in "biuf":
        found = "None" if result is None else f"{values.dtype} of shape {values.shape}"
        raise ValueError(f"{wanted}, but it returned {found}.")
    if np.ma.is_masked(result):
        raise ValueError(f"{wanted}, but some are masked.")
    return values
