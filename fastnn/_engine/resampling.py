"""Training on rows that are drawn anew for each epoch: by weight, or in company."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.run import Run
from fastnn._kernels.contract import Job

RESAMPLING_STREAM = 4


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """So many places, in order. Each occurs its expected number of times, rounded up or down."""
    reached = np.cumsum(weights, dtype=np.float64)
    marks = (np.arange(count) + rng.random()) * (reached[-1] / count)
    return np.searchsorted(reached[:-1], marks, side="right")


class Order(NamedTuple):
    """`draw` gives an epoch's places among a feed's rows, `n_rows` of them."""

    draw: Callable[[np.random.Generator], Array]
    n_rows: int
    batch_size: int | None = None
    """If they are already in batches."""

    @classmethod
    def by_weight(cls, weights: Array) -> Order:
        """Unlike weights on the gradient, this lets no heavy row make one step far too long."""
        return cls(lambda rng: resample(weights, len(weights), rng), len(weights))


class ResampledRun(Run):
    def __init__(self, *plan: Any, order: Order) -> None:
        super().__init__(*plan)
        self._order, self._epoch, self._drawn = order, -1, self.batches

    def _next_job(self, within_epoch: bool, company: int) -> Job:
        job, batches = super()._next_job(True, company), self.batches
        if (first := job.start - self.done % batches.per_epoch) != self._epoch:
            rng = np.random.default_rng([batches.seed, RESAMPLING_STREAM, first])
            places = self._order.draw(rng)
            rows = places if batches.rows is None else batches.rows[places]
            self._epoch, self._drawn = first, replace(batches, rows=rows)
        return replace(job, batches=self._drawn)
