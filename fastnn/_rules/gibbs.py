"""Gibbs sampling."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.run import Run
from fastnn._engine.step import Step
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Buffer
from fastnn._rules.units import BinaryUnits, Model

CHAINS_AT_A_TIME = 1024


def gibbs(
    rbm: BinaryUnits, v: Buffer, k: int, h: Buffer | None = None, means: Buffer | None = None
) -> None:
    """Advance the chains in `v` by k sweeps, in place."""
    for _ in range(k):
        h = rbm.sample_hidden(v, into=h)
        rbm.sample_visible(h, means, into=v)


def run_chains(
    engine: Engine,
    model: Model,
    states: Array,
    n_steps: int,
    rng: np.random.Generator,
    clamped: Array | None = None,
    averages: Array | None = None,
) -> None:
    """Advance the states in place, but for the `clamped` ones.

    `averages` gains the mean, over the sweeps, of the visible units' conditional means.
    """
    for start in range(0, len(states), CHAINS_AT_A_TIME):
        rows, step = slice(start, start + CHAINS_AT_A_TIME), Step(engine.dtype, batch_rows=1)
        rbm, v = model(step), step.state(states[rows], sparse=True)
        means = None if averages is None else step.like(v)
        gibbs(rbm, v, k=1, means=means)
        if clamped is not None:
            free, held = step.constant(~clamped[rows]), step.constant(states[rows] * clamped[rows])
            step.multiply_add(v, free, held, into=v)
        if means and averages is not None:
            total = step.state(averages[rows])
            step.multiply_add(means, z=total, scale=1 / n_steps, into=total)
        Run(engine, step.program(), Batches(1, 1, int(rng.integers(2**63))), n_steps).finish()
