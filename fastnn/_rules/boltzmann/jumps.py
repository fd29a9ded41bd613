"""A Metropolis move on the hidden units, with the visible ones summed out.

A unit with long weights never changes under Gibbs sampling. Training would then not see that some
combination of such units, which no row has, takes nearly all the mass.
"""

from __future__ import annotations

import math

from fastnn._engine.columns import apply, least_positive
from fastnn._kernels.ops import Buffer, Function, Noise
from fastnn._rules.boltzmann.machine import Machine

UNITS = 2.0  # in a proposal, on average


def jump(rbm: Machine, h: Buffer) -> Buffer:
    """What the move adds to each row of h. A unit is proposed as often as its weights are long."""
    step, lengths = rbm.step, rbm.step.sum_squares(rbm.weights)
    unit = apply(Function.RECIPROCAL, step.dot(lengths), least_positive(h))
    chances = step.multiply_add(lengths, unit, step.like(h), UNITS, bounds=(0, 0.5))
    change = step.corrupt(chances, Noise.BERNOULLI) * (rbm.hidden.propose(h) - h)
    proposal = step.add(change, h, into=step.like(h, sparse=h.sparse))
    old, new = (rbm.log_hidden_marginal(own) for own in (h, proposal))
    odds = step.multiply_add(old, z=new, scale=-1, bounds=(-math.inf, 0), function=Function.EXP)
    return change * step.corrupt(odds, Noise.BERNOULLI)


def sweep_with_jump(rbm: Machine, v: Buffer, means: Buffer | None = None) -> None:
    """In place."""
    h = rbm.hidden.sample(rbm.visible.signal(v))
    if rbm.hidden.has_peaks:
        rbm.step.add(jump(rbm, h), h, into=h)
    rbm.visible.sample(h, means, into=v)
