"""The penalty that makes a Boltzmann machine's weights sparse."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastnn._engine.columns import apply, least_positive
from fastnn._kernels.ops import Buffer, Function
from fastnn._rules.boltzmann.machine import Machine


class Lasso(NamedTuple):
    """A pull of each weight toward zero, of `strength` times the mean size of its unit's weights.

    That makes units sparse without silencing them: the L1b of Tubiana, Cocco and Monasson (2019).
    The pull is at `most` so much, and with no strength it is always that.
    """

    strength: float | None
    most: float = math.inf

    def __call__(self, rbm: Machine, h: Buffer) -> Buffer:
        """Real-valued units could evade it by growing, so they count as at a variance of 1."""
        step, deviations = rbm.step, rbm.step.filled(1, h.columns)
        if rbm.model.hidden != "binary":
            centred = h + step.total(step.mean(h, -1))
            variances = step.total(step.mean(centred * centred))
            deviations = variances * apply(Function.INVERSE_SQRT, variances, least_positive(h))
        if self.strength is None:
            return self.most * deviations
        sizes = step.total(step.mean(apply(Function.ABS, rbm.weights), self.strength))
        return step.multiply_add(sizes, deviations, bounds=(0, self.most)) * deviations
