"""Annealed importance sampling (Neal, 2001) along the path: for samples, and for log Z."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.resampling import resample
from fastnn._engine.run import Run, finish_together
from fastnn._engine.step import Step
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Buffer, Family, Source
from fastnn._rules.boltzmann.gibbs import parts_of, run_chains
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn._rules.boltzmann.path import Path

FEWEST_CHAINS, MOST_PER_SAMPLE = 64, 4
SETTLING_SHARE = 0.1  # of the steps, again at β = 1, so that copies of one chain part


class Route(NamedTuple):
    """A path, with a row of offsets for the components' logits at each of some β from 0 to 1."""

    mixture: Mixture
    knots: Array
    offsets: Array

    def offsets_at(self, betas: Array) -> Array:
        return np.column_stack([np.interp(betas, self.knots, own) for own in self.offsets.T])


class Annealed(NamedTuple):
    """States of the RBM, and their log-weights. A weight's mean is Z."""

    states: Array
    log_weights: Array

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """So many of the states, by weight and in a random order."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        return self.states[rng.permutation(resample(weights, count, rng))]


def require_room(model: Model, n_chains: int, n_steps: int = 0) -> None:
    require_memory(
        16 * int(n_chains) * max(len(model.b), model.n_hidden), f"Running {n_chains:,} chains"
    )
    require_memory(640 * int(n_steps), f"Annealing through {n_steps:,} temperatures")


def schedule(n_steps: int) -> Array:
    """From 0 to 1, in half the usual steps at the ends, where the distribution changes fastest."""
    even = np.linspace(0, 1, n_steps + 1)
    return (even + np.square(np.sin(even * np.pi / 2))) / 2


def anneal(
    engine: Engine, model: Model, route: Route, count: int, n_steps: int, rng: np.random.Generator
) -> Annealed:
    """So many chains, from the mixture."""
    states, betas = route.mixture.draw(count, rng).astype(engine.dtype), schedule(n_steps)
    gains = travel(engine, model, route, states, betas, rng)
    return Annealed(states, gains + log_z_at_start(engine, model, route.mixture))


def log_z_at_start(engine: Engine, model: Model, mixture: Mixture) -> float:
    """That of the path's hot end, less the log of the copies of the RBM at its cold end."""
    idle = cumulants(engine, model, np.zeros((1, model.n_hidden)))
    return float(idle[0]) - math.log(len(mixture.shares))


def record_step(
    path: Path, betas: Array, offsets: Sequence[Buffer], v: Buffer, inputs: Buffer | None = None
) -> Buffer:
    """Step number i goes from β number i to the next, and sweeps there. Returns the gains."""
    step, chains = path.step, path.look(v, inputs)
    before, after = (step.batch(Source(own[:, None])) for own in (betas[:-1], betas[1:]))
    old, new = (
        step.multiply_add(chains.logits, 1 - beta, own)
        for beta, own in zip((before, after), offsets, strict=True)
    )
    gains = path.rbm.hidden.gain(chains.inputs, before, after)
    gains = step.cumulant(new, Family.ONE_OF, addend=gains) - step.cumulant(old, Family.ONE_OF)
    path.draw_visible(path.rbm.hidden.draw(chains.inputs, after), new, after, v)
    return gains


def travel(
    engine: Engine,
    model: Model,
    route: Route,
    states: Array,
    betas: Array,
    rng: np.random.Generator,
) -> Array:
    """Take the states from the first β through a sweep at each other, and return their gains.

    Any rounding of the weights is a slightly different RBM. A journey to β = 1 is made with that
    one throughout, and its last gain is that of the step to the exact one.
    """
    ends_cold, table, count = betas[-1] > betas[0], route.offsets_at(betas), len(betas) - 1
    gains, inputs = (np.zeros((len(states), width), engine.dtype) for width in (1, model.n_hidden))

    def start(rows: slice) -> Run:
        step = Step(engine.dtype, batch_rows=1)
        path = Path(Machine(step, model if ends_cold else model.exactly), route.mixture)
        offsets = [step.batch(Source(own)) for own in (table[:-1], table[1:])]
        v, total = step.state(states[rows], sparse=True), step.state(gains[rows])
        step.add(record_step(path, betas, offsets, v, step.state(inputs[rows])), total, into=total)
        return Run(
            engine, step.program(), Batches(count, count, int(rng.integers(2**63))), epochs=1
        )

    for parts in parts_of(states):
        finish_together(runs := [*map(start, parts)])
        for rows, run in zip(parts, runs if ends_cold else (), strict=False):
            # One more step shows the inputs that the last states give.
            last = states[rows].copy(), gains[rows].copy()
            engine.run_once(run.machine, Batches(1, 1))
            run.machine.store()
            states[rows], gains[rows] = last
    if not ends_cold:
        return gains[:, 0].astype(np.float64)

    def rounding(step: Step, v: Buffer) -> Buffer:
        rbm = Machine(step, model)
        return rbm.hidden.cumulant(rbm.hidden_inputs(v)) - rbm.hidden.cumulant(
            step.batch(Source(inputs))
        )

    return (gains + _in_float64(engine).evaluate(Feed.of(states).through(rounding, 1)))[:, 0]


def _in_float64(engine: Engine) -> Engine:
    return replace(engine, dtype=np.dtype(np.float64))


def cumulants(engine: Engine, model: Model, inputs: Array) -> Array:
    """Each row's sum of Γ at these inputs of the hidden units, in float64."""
    feed = Feed.of(inputs).through(lambda step, x: Machine(step, model).hidden.cumulant(x), 1)
    return _in_float64(engine).evaluate(feed)[:, 0]


def effective_size(log_weights: Array) -> float:
    """Kish's: the number of equal weights that would be as precise."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / np.square(weights).sum())


def sample(
    engine: Engine, model: Model, route: Route, count: int, n_steps: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Draws from annealed chains, by weight, and the effective number of those chains."""
    most = max(MOST_PER_SAMPLE * count, FEWEST_CHAINS)
    states, log_weights = anneal(engine, model, route, max(count, FEWEST_CHAINS), n_steps, rng)
    lacking = math.ceil(len(states) * (count / effective_size(log_weights) - 1))
    if (more := min(lacking, most - len(states))) > count / 10:
        others = anneal(engine, model, route, more, n_steps, rng)
        states, log_weights = map(np.concatenate, zip((states, log_weights), others, strict=True))
    size = effective_size(log_weights)
    # A few chains must not make all the samples. Flatter weights lean on the mixture's shares.
    while effective_size(log_weights) < count / 4:
        log_weights = 0.8 * log_weights
    samples = Annealed(states, log_weights).draw(count, rng)
    run_chains(
        engine, model, samples, math.ceil(SETTLING_SHARE * n_steps), int(rng.integers(2**63))
    )
    return samples, size
