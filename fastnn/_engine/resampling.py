"""Training on rows that are drawn in proportion to their weights, anew for each epoch."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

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


class ResampledRun(Run):
    """Unlike weights on the gradient, this lets no heavy row make one step far too long."""

    def __init__(self, *plan: Any, weights: Array) -> None:
        super().__init__(*plan)
        self._weights, self._epoch, self._drawn = weights, -1, self.batches

    def _next_job(self, within_epoch: bool, company: int) -> Job:
        job, batches = super()._next_job(True, company), self.batches
        if (first := job.start - self.done % batches.per_epoch) != self._epoch:
            rng = np.random.default_rng([batches.seed, RESAMPLING_STREAM, first])
            places = resample(self._weights, batches.n_rows, rng)
            rows = places if batches.rows is None else batches.rows[places]
            self._epoch, self._drawn = first, replace(batches, rows=rows)
        return replace(job, batches=self._drawn)
