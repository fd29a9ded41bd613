"""Preparing a fitted model for annealing: where its modes are, and how to keep chains in each."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.step import Step
from fastnn._kernels.contract import Batches
from fastnn._rules.boltzmann.annealing import Route, record_step
from fastnn._rules.boltzmann.gibbs import repeat
from fastnn._rules.boltzmann.jumps import sweep_with_jump
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn._rules.boltzmann.mixture_fit import MixtureFit
from fastnn._rules.boltzmann.path import Path

EXPLORERS, EXPLORER_ENTRIES, SWEEPS = 512, 2**22, 60
STRAYS = 0.25  # the share that start from random hidden states
KNOTS, STEPS_PER_KNOT, SCOUTS = np.linspace(0, 1, 11) ** 1.5, 8, 8
PIN = 1e4  # nats against any other component


def explore(
    engine: Engine, model: Model, mixture: Mixture | None, rng: np.random.Generator
) -> Route:
    """Without the data's mixture, it has only the modes that chains find from random starts."""
    if not (mixture and model.windows):  # filters make local patterns, and no modes of their own
        mixture = _with_own_modes(engine, model, mixture, rng)
    return Route(mixture, KNOTS, _level_offsets(engine, model, mixture, rng))


def _level_offsets(
    engine: Engine, model: Model, mixture: Mixture, rng: np.random.Generator
) -> Array:
    """Half way along the plain path, some modes have gained many nats that they later lose.

    Chains would crowd into those. Scouts that are held to each component measure the bulge.
    """
    count, step = len(mixture.shares), Step(engine.dtype, batch_rows=1)
    components = np.arange(count).repeat(SCOUTS)
    states = mixture.draw_from(components, rng).astype(engine.dtype)
    betas = np.interp(
        np.arange(STEPS_PER_KNOT * (len(KNOTS) - 1) + 1) / STEPS_PER_KNOT, range(len(KNOTS)), KNOTS
    )
    pins = step.constant(-PIN * (1 - np.eye(count)[components]))
    gains, path = np.zeros((len(states), 1), engine.dtype), Path(Machine(step, model), mixture)
    total, v = step.state(gains), step.state(states, sparse=True)
    step.add(record_step(path, betas, [pins, pins], v), total, into=total)
    machine = engine.backend.assemble(step.program(), engine.n_threads)
    seed = int(rng.integers(2**63))
    reached = [np.zeros(count)]
    for rows in np.arange(len(betas) - 1).reshape(-1, STEPS_PER_KNOT):
        engine.run_once(machine, Batches(len(rows), len(rows), seed, False, int(rows[0]), rows))
        machine.store()
        reached.append(gains.reshape(count, SCOUTS).mean(axis=1, dtype=np.float64))
    bulges = reached - np.outer(KNOTS, reached[-1])
    return bulges.mean(axis=1, keepdims=True) - bulges


def _with_own_modes(
    engine: Engine, model: Model, mixture: Mixture | None, rng: np.random.Generator
) -> Mixture:
    """The mixture, with as many components again for where chains go from it and from anywhere."""
    n_hidden, n_visible = model.W.shape
    count = min(max(EXPLORER_ENTRIES // n_visible, 32), EXPLORERS)
    has_modes = mixture is not None and len(mixture.shares) > 1
    n_strays = int(STRAYS * count) if has_modes else count // 2 if mixture else count
    states = np.empty((count, n_visible), engine.dtype)
    if mixture:
        states[n_strays:] = mixture.draw(count - n_strays, rng)
    step, h = Step(engine.dtype, 1), rng.random((n_strays, n_hidden)) < rng.random((n_strays, 1))
    Machine(step, model).visible.sample(step.constant(h), into=step.state(states[:n_strays]))
    repeat(engine, step, 1, rng)

    step, means = Step(engine.dtype, 1), np.empty_like(states)
    sweep_with_jump(Machine(step, model), step.state(states, sparse=True), step.state(means))
    repeat(engine, step, SWEEPS, rng)
    found = _fitted(model, states, means).mixture(rng)
    return found.beside(mixture) if mixture and has_modes else found


def _fitted(model: Model, states: Array, means: Array) -> MixtureFit:
    """Discrete units' means say more than their states."""
    if model.log_variance is None:
        return MixtureFit(means, model.edges)
    return MixtureFit(states, noise=np.exp(model.log_variance))
