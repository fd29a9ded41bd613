"""Missing values in training. Drawn given the rest, they give the marginal's gradient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import choose
from fastnn._engine.step import Layer
from fastnn._kernels.ops import Buffer, Source
from fastnn._rules.boltzmann.gibbs import Clamp, gibbs
from fastnn._rules.boltzmann.machine import Machine
from fastnn._rules.boltzmann.mixture import Mixture

SWEEPS = 3


@dataclass(frozen=True)
class DrawGaps:
    """`flags` has a row for each of the table's, with ones where a visible unit is missing.

    A row's chain starts from a component of the mixture, drawn given the rest of the row. So a few
    sweeps do, and no state has to be kept for each row.
    """

    flags: Array
    mixture: Mixture

    def __call__(self, rbm: Machine, x: Buffer) -> Buffer:
        step, (pulls, precisions, constants) = rbm.step, self.mixture.natural_parameters()
        gaps = step.batch(Source(self.flags))
        held, logits = x - x * gaps, step.constant(np.log(self.mixture.shares))
        terms = [(held, pulls), (1 - gaps, constants)]
        for values, weights in (
            terms if precisions is None else [*terms, (held * x, -precisions / 2)]
        ):
            logits = step.forward(values, Layer(step.constant(weights.T), logits, exact=True))
        start = step.pick(step.constant(self.mixture.means), choose(logits))
        v = step.multiply_add(start, gaps, held, into=step.like(x, sparse=True))
        gibbs(rbm, v, SWEEPS, Clamp(gaps, held))
        return v
