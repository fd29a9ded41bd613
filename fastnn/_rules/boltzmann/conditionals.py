"""Each binary unit's probability given all the others, which a pseudo-likelihood adds up."""

from __future__ import annotations

import numpy as np

from fastnn._engine.columns import apply
from fastnn._kernels.ops import Buffer, Function
from fastnn._rules.boltzmann.machine import Machine


def log_conditionals(rbm: Machine, v: Buffer, units: Buffer, count: int) -> Buffer:
    """The column of Σ log P(v_i | the others), over `count` units from the one that a row names."""
    step, is_dense = rbm.step, not rbm.model.windows
    inputs = rbm.hidden_inputs(v) if is_dense else v
    before = rbm.hidden.cumulant(inputs) if is_dense else rbm.log_marginal(v)
    total = step.multiply_add(before, scale=0)
    units = step.multiply_add(units)
    one = step.filled(1, 1)
    biases, numbers = step.constant(rbm.model.b[:, None]), step.constant(np.arange(v.columns))
    with step.repeating(count):
        is_named = 1 - apply(Function.ABS, units - numbers, -1, 1)
        flip = 1 - 2 * step.dot(v * is_named)
        if is_dense:
            after = rbm.hidden.cumulant(flip * step.pick(rbm.weights, units) + inputs)
            after += flip * step.pick(biases, units)
        else:  # a pixel moves the inputs of many places, so the image is scored afresh
            after = rbm.log_marginal(flip * is_named + v)
        step.multiply_add(apply(Function.SOFTPLUS, after - before), z=total, scale=-1, into=total)
        step.add(units, one, into=units)
    return total
