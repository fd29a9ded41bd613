"""Records steps for a back end, and passes rows through frozen ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.run import Run
from fastnn._engine.step import Optimizer, Step
from fastnn._kernels import get_backend
from fastnn._kernels.arrays import all_finite, clear_frames_on_memory_error, empty_beside
from fastnn._kernels.contract import Backend, Batches, Job, Machine
from fastnn._kernels.ops import Buffer, Program

Rule: TypeAlias = Callable[[Step, Buffer], Any]
"""Records what a step does with its batch."""

CHUNK_ELEMENTS = 2**16


def not_finite(dtype: np.dtype[Any]) -> ValueError:
    return ValueError(
        f"The result is not finite: some value is too large for {dtype}, or a weight is NaN."
    )


@dataclass(frozen=True, eq=False)
class Engine:
    """Where, and in what precision, steps run."""

    backend: Backend
    n_threads: int | None
    dtype: np.dtype[Any]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[Any, ...]:
        own = self.backend
        return own.name, own.instruction_set, own.precision, own.card, self.n_threads, self.dtype

    def record(
        self, feed: Feed, rule: Rule, batch_rows: int, optimizer: Optimizer | None = None
    ) -> Program:
        step = Step(self.dtype, batch_rows, optimizer)
        rule(step, feed.record(step))
        return step.program()

    def run_once(self, machine: Machine, batches: Batches) -> float:
        """Run an epoch in one slice, at a rate of zero, and return its mean loss."""
        rates, losses = np.zeros(batches.per_epoch), np.zeros(batches.per_epoch)
        self.backend.run([Job(machine, batches, batches.first_step, rates, losses)], self.n_threads)
        return float(losses.sum()) / batches.n_rows

    @clear_frames_on_memory_error()
    def evaluate(self, feed: Feed, batch_size: int | None = None) -> Array:
        """All the feed's rows, on a GPU if its table is."""
        result = empty_beside(feed.tables[0], (feed.n_rows, feed.n_features), self.dtype)
        width = max(feed.tables[0].shape[1], feed.n_features)
        batches = feed.batches(batch_size or self.backend.evaluation_rows(width))
        program = self.record(feed, lambda step, x: step.emit(x, result), batches.largest)
        run = Run(self, program, batches, epochs=1)
        run.finish()
        if not (all_finite(result, self.n_threads) and all(map(math.isfinite, run.losses))):
            raise not_finite(self.dtype)
        return result

    def chunks(self, feed: Feed) -> Iterator[Array]:
        """The feed's rows, a few at a time. Each chunk overwrites the one before."""
        if not (feed.stages or self.backend.on_host):  # they would only go there and back
            yield from replace(self, backend=get_backend("auto")).chunks(feed)
            return
        size = min(feed.n_rows, max(CHUNK_ELEMENTS // feed.n_features, 64 if feed.stages else 1))
        chunk = np.empty((size, feed.n_features), self.dtype)
        machine = self.backend.assemble(self.record(feed, lambda s, x: s.emit(x, chunk), size))
        for start in range(0, feed.n_rows, size):
            stop = min(start + size, feed.n_rows)
            rows = np.arange(start, stop) if feed.rows is None else feed.rows[start:stop]
            self.run_once(machine, Batches(len(rows), 1, rows=rows))
            yield chunk[: len(rows)]
