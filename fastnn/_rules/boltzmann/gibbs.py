"""Gibbs sampling."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.run import Run
from fastnn._engine.step import Step
from fastnn._kernels.arrays import to_host
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Buffer
from fastnn._rules.boltzmann.machine import Machine, Model

CHAINS_AT_A_TIME = 1024
SEED_STRIDE = 0x9E3779B97F4A7C15


class Clamp(NamedTuple):
    """Flags of the entries that are free, and the values of the others, with zeros between."""

    free: Buffer
    held: Buffer

    @classmethod
    def of(cls, step: Step, states: Array, clamped: Array) -> Clamp:
        return cls(step.constant(~clamped), step.constant(to_host(states) * clamped))

    def __call__(self, v: Buffer) -> None:
        v.step.multiply_add(v, self.free, self.held, into=v)


def gibbs(rbm: Machine, v: Buffer, k: int, clamp: Clamp | None = None) -> None:
    """Advance the chains in `v` by k sweeps, in place."""
    if k == 0:
        return
    with rbm.step.repeating(k):
        rbm.sweep(v, into=v)
        if clamp:
            clamp(v)


def repeat(engine: Engine, step: Step, n_steps: int, rng: np.random.Generator) -> None:
    """Run a step that reads no batch."""
    Run(engine, step.program(), Batches(1, 1, int(rng.integers(2**63))), n_steps).finish()


def advance_chains(
    engine: Engine,
    model: Model,
    states: Array,
    steps: range,
    seed: int,
    clamped: Array | None = None,
    record: Array | None = None,
    means: Array | None = None,
) -> None:
    """Advance the states in place by the sweeps of these numbers, but for the `clamped` ones.

    `record` gets them at even intervals, and `means` the last sweep's conditional means.
    """
    for start in range(0, len(states), CHAINS_AT_A_TIME):
        rows, step = slice(start, start + CHAINS_AT_A_TIME), Step(engine.dtype, batch_rows=1)
        v = step.state(states[rows], sparse=True)
        Machine(step, model).sweep(v, None if means is None else step.state(means[rows]), into=v)
        if clamped is not None:
            Clamp.of(step, states[rows], clamped[rows])(v)
        own_seed, gap = (
            (seed + start * SEED_STRIDE) % 2**64,
            len(steps) // (1 if record is None else len(record)),
        )
        batches = Batches(gap, gap, own_seed, first_step=steps.start)
        run = Run(engine, step.program(), batches, len(steps) // gap)
        with run.storing():
            while run.remaining:
                run.advance(within_epoch=True)
                if record is not None and run.done % gap == 0:
                    record[run.done // gap - 1, rows] = to_host(run.state[0])


def run_chains(
    engine: Engine,
    model: Model,
    states: Array,
    n_steps: int,
    rng: np.random.Generator,
    clamped: Array | None = None,
    means: Array | None = None,
) -> None:
    advance_chains(
        engine, model, states, range(n_steps), int(rng.integers(2**63)), clamped, None, means
    )
