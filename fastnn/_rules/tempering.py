"""The RBMs between independent units and a given one, and the two methods that travel among them.

At β, a visible state has the weight base(v) exp(β excess(v)) Π (1 + exp(β hidden_inputs(v))).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.run import Run
from fastnn._engine.step import Step
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Buffer, Function, Noise, Source
from fastnn._rules.units import BinaryUnits, Model


class Chains(NamedTuple):
    """All that any temperature needs to know of some visible states."""

    inputs: Buffer
    excess: Buffer

    @classmethod
    def at(cls, rbm: BinaryUnits, v: Buffer) -> Chains:
        return cls(rbm.hidden_inputs(v), rbm.excess(v))

    def gain(self, step: Step, before: Buffer, after: Buffer) -> Buffer:
        """The rise in each state's log-weight, from one temperature to another."""
        old, new = (
            step.multiply_add(self.inputs, beta, function=Function.SOFTPLUS)
            for beta in (before, after)
        )
        step.multiply_add(old, z=new, scale=-1, into=new)  # differences first, for precision
        return self.excess * (after - before) + step.dot(new)

    def sweep(self, rbm: BinaryUnits, beta: Buffer, into: Buffer) -> None:
        p = rbm.step.multiply_add(self.inputs, beta, function=Function.SIGMOID)
        rbm.sample_tempered(rbm.step.corrupt(p, Noise.BERNOULLI), beta, into)


def temper(rbm: BinaryUnits, states: Sequence[Buffer]) -> None:
    """Parallel tempering, at even steps of β from 1 down to 0: neighbours swap, then all sweep."""
    step, count = rbm.step, len(states)
    betas = [step.filled(beta, 1) for beta in np.linspace(1, 0, count)]
    chains = [Chains.at(rbm, v) for v in states]
    for i in [*range(1, count - 1, 2), *range(0, count - 1, 2)]:
        (cold, hot), ends = chains[i : i + 2], betas[i : i + 2]
        gains = cold.gain(step, *ends), hot.gain(step, *ends[::-1])
        odds = step.multiply_add(gains[0], z=gains[1], bounds=(-math.inf, 0), function=Function.EXP)
        swaps = step.corrupt(odds, Noise.BERNOULLI)
        for mine, theirs in zip(cold, hot, strict=True):
            gap = theirs - mine
            step.multiply_add(gap, swaps, mine, into=mine)
            step.multiply_add(gap, swaps, theirs, scale=-1, into=theirs)
    for own, beta, v in zip(chains, betas, states, strict=True):
        own.sweep(rbm, beta, v)


def anneal(engine: Engine, model: Model, states: Array, betas: Array, seed: int) -> Array:
    """Take the states through a sweep at each β in turn, in place, and return their log-weights.

    A weight's mean is the last partition function over the first (Neal, 2001).
    """
    step, log_weights = Step(engine.dtype, batch_rows=1), np.zeros((len(states), 1), engine.dtype)
    before, after = (
        step.batch(Source(column[:, None])) for column in (np.r_[betas[0], betas[:-1]], betas)
    )
    rbm, v, total = model(step), step.state(states, sparse=True), step.state(log_weights)
    chains = Chains.at(rbm, v)
    step.add(chains.gain(step, before, after), total, into=total)
    chains.sweep(rbm, after, v)
    Run(engine, step.program(), Batches(len(betas), len(betas), seed), epochs=1).finish()
    return log_weights[:, 0].astype(np.float64)
