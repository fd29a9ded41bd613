"""The rounds of annealing and tilting that end a Boltzmann machine's fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer
from fastnn._rules.boltzmann.annealing import anneal
from fastnn._rules.boltzmann.balancing import Round, rounds, tilt
from fastnn._rules.boltzmann.hidden import HIDDEN_UNITS
from fastnn._rules.boltzmann.machine import Machine
from fastnn._rules.boltzmann.partition import forward

TRUSTED_GAIN = 2.0  # nats


def balance(
    block: Any, rows: Feed, as_states: Callable[[Machine, Buffer], Buffer], n_sweeps: int
) -> None:
    """Move the hidden biases. With few sweeps to spend, the fit was too brief to have modes.

    A large tilt can raise a mode that no chain was in. So if the last one is large, its result is
    measured too, and the biases that had the highest likelihood are kept.
    """
    engine, rng = block._engine(), np.random.default_rng([block.seed_, 0, 8])
    span, width = HIDDEN_UNITS[block.hidden_].span, len(block.components_)
    measured: list[tuple[float, Array]] = []

    def of_data(measure: Callable[[Machine, Buffer], Buffer], n_columns: int) -> Array:
        def record(step: Step, x: Buffer) -> Buffer:
            rbm = Machine(step, block._model)
            return measure(rbm, as_states(rbm, x))

        return engine.evaluate(rows.through(record, n_columns))

    def run(own: Round) -> float:
        route = block._explore()
        states, log_weights = anneal(engine, block._model, route, own.n_chains, own.n_steps, rng)
        marginal = of_data(Machine.log_marginal, 1).mean(dtype=np.float64)
        measured.append((marginal - forward(log_weights).value, block.intercept_hidden_.copy()))
        data = of_data(lambda rbm, v: rbm.phase(v).hidden.means, width)
        chains = engine.evaluate(Feed.of(states).through(block._hidden_means, width))
        move, gain = tilt(data / span, chains / span, log_weights, own.trims, rng)
        block.intercept_hidden_ += move / span
        return gain

    plan = rounds(n_sweeps, sum(block.components_.shape))
    if plan and [*map(run, plan)][-1] > TRUSTED_GAIN:
        run(plan[-1])
        block.intercept_hidden_[:] = max(measured, key=lambda own: own[0])[1]
