"""The distributions between a mixture, at an inverse temperature β of 0, and an RBM, at 1.

With the mixture's component z as one more hidden unit, and q its joint density, they are
q(v, z)^(1 - β) exp(β (own_term(v) + h · hidden_inputs(v)) - U(h)). At 1 that is the RBM once for
each component.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._engine.columns import choose
from fastnn._kernels.ops import Buffer
from fastnn._rules.boltzmann.machine import Machine
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn._rules.boltzmann.visible import Independent


class Chains(NamedTuple):
    """All that any temperature needs to know of some visible states."""

    inputs: Buffer
    logits: Buffer
    """log q(v, z) - own_term(v)."""


class Path:
    def __init__(self, rbm: Machine, mixture: Mixture) -> None:
        self.rbm, self.step = rbm, rbm.step
        pulls, precisions, constants = mixture.natural_parameters()
        self._components = Independent(
            self.step.constant(pulls),
            None if precisions is None else self.step.constant(precisions),
        )
        self._constants = self.step.constant(constants.sum(axis=1) + np.log(mixture.shares))

    def look(self, v: Buffer, inputs: Buffer | None = None) -> Chains:
        logits = self.rbm.visible.against(v, self._components, self._constants)
        return Chains(self.rbm.hidden_inputs(v, into=inputs), logits)

    def draw_visible(
        self, h: Buffer, logits: Buffer, beta: Buffer, into: Buffer, means: Buffer | None = None
    ) -> None:
        """Draw a component by its tempered logits, and then the visible units."""
        step, chosen = self.step, choose(logits)
        pulls, precisions = self._components
        base = Independent(step.pick(pulls, chosen), precisions and step.pick(precisions, chosen))
        self.rbm.visible.sample_blended(h, beta, base, means, into)
