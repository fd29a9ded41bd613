"""Gibbs sampling and contrastive divergence (Chen, Algorithm 28.1)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastnn._kernels.ops import Array, Buffer, Cost, Noise, Term
from fastnn._steps.step import Step
from fastnn._steps.tied import TiedLayer

OFFSET_PULL = 0.01  # how far each batch moves the hidden offset toward its own mean


class Phase(NamedTuple):
    """Visible states, and the hidden units' probabilities given them."""

    v: Buffer
    p: Buffer


class Offsets(NamedTuple):
    """The centres of the units: the data's mean, and a running mean that the step updates."""

    visible: Array
    hidden: Array


def gibbs(step: Step, rbm: TiedLayer, v: Buffer, k: int, h: Buffer | None = None) -> None:
    """Advance the chains in `v` by k sweeps, in place."""
    for _ in range(k):
        h = step.sample(v, rbm.up, into=h)
        step.sample(h, rbm.down, into=v)


@dataclass(frozen=True)
class ContrastiveDivergence:
    """CD-k, persistent if given `chains`. Its loss is the squared error of one reconstruction."""

    W: Array
    b_hidden: Array
    b_visible: Array
    k: int = 1
    chains: Array | None = None
    offsets: Offsets | None = None
    sparsity_target: float | None = None
    sparsity_cost: float = 0.0
    binarize: bool = False

    def __call__(self, step: Step, x: Buffer) -> None:
        rbm = TiedLayer(step, self.W, self.b_hidden, self.b_visible)
        v0 = step.corrupt(x, Noise.BERNOULLI) if self.binarize else x
        p0, reconstruction = step.like(v0, len(self.W)), step.like(v0)
        h = step.sample(v0, rbm.up, means=p0)
        if self.chains is None:
            v = step.sample(h, rbm.down, means=reconstruction)
            gibbs(step, rbm, v, self.k - 1, h)
        else:
            reconstruction = step.forward(h, rbm.down)
            v = step.state(self.chains, sparse=True)
            gibbs(step, rbm, v, self.k)
        step.loss(Cost.SQUARED_ERROR, reconstruction, v0, scale=2.0, gradient=False)

        data, model = Phase(v0, self._toward_target(step, p0)), Phase(v, step.forward(v, rbm.up))
        if self.offsets is None:
            _descend(step, rbm, data, model)
        else:
            hidden_offset = step.state(self.offsets.hidden)
            _descend_centered(
                step, rbm, data, model, step.constant(self.offsets.visible), hidden_offset
            )
            step.total(step.mean(p0, OFFSET_PULL), into=hidden_offset, keep=1 - OFFSET_PULL)

    def _toward_target(self, step: Step, p: Buffer) -> Buffer:
        """p + cost (target - mean p), which pulls on the weights and hidden biases alike."""
        if self.sparsity_target is None:
            return p
        target = step.constant(np.full(p.columns, self.sparsity_target))
        gap = step.total(step.mean(target), step.mean(p, -1))
        return step.multiply_add(gap, z=p, scale=self.sparsity_cost)


def _descend(step: Step, rbm: TiedLayer, data: Phase, model: Phase) -> None:
    step.descend(rbm.weights, Term(model.v, model.p), Term(data.v, data.p, -1))
    step.descend(rbm.hidden_bias, step.mean(model.p), step.mean(data.p, -1))
    step.descend(rbm.visible_bias, step.mean(model.v), step.mean(data.v, -1))


def _descend_centered(
    step: Step, rbm: TiedLayer, data: Phase, model: Phase, mu: Buffer, lam: Buffer
) -> None:
    """The centred gradient, in the plain parameters; docs/algorithms.md derives this form."""
    weights, hidden, visible, means = [], [], [], []
    for (v, p), sign in (model, 1), (data, -1):
        centered_v, v_correction = step.center(v, mu)
        centered_p, p_correction = step.center(p, lam)
        weights.append(Term(v, centered_p, sign))  # v stays binary: mu comes in below, at rank one
        means.append(step.mean(centered_p, sign))
        hidden.append(Term(v_correction, centered_p, sign))
        visible.append(Term(p_correction, centered_v, sign))
    step.descend(rbm.weights, *weights, Term(mu, step.total(*means), -1))
    step.descend(rbm.hidden_bias, *hidden)
    step.descend(rbm.visible_bias, *visible)
