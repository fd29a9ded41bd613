"""Contrastive divergence (Chen, Algorithm 28.1), and its persistent and tempered forms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Cost, Noise, Term
from fastnn._rules.gibbs import gibbs
from fastnn._rules.tempering import temper
from fastnn._rules.units import BinaryUnits, Model, Phase

OFFSET_PULL = 0.01  # how far each batch moves the hidden offset toward its own mean


class Offsets(NamedTuple):
    """The centres of the units: the data's mean, and a running mean that the step updates."""

    visible: Array
    hidden: Array


@dataclass(frozen=True)
class ContrastiveDivergence:
    """CD-k; persistent given one array of `chains`, and parallel tempering given more, cold first.

    Its loss is the squared error of one reconstruction. It returns the model's visible states.
    """

    model: Model
    k: int = 1
    chains: Sequence[Array] = ()
    offsets: Offsets | None = None
    sparsity_target: float | None = None
    sparsity_cost: float = 0.0
    binarize: bool = False

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        rbm = self.model(step)
        v0 = step.corrupt(x, Noise.BERNOULLI) if self.binarize else x
        data = Phase(v0, rbm.signal(v0), step.like(v0, rbm.n_hidden))
        h = step.sample(data.signal, rbm.up, means=data.p)
        if self.chains:
            reconstruction, v = rbm.visible_means(h), self._advance_chains(rbm)
        else:
            reconstruction = step.like(v0)
            v = rbm.sample_visible(h, means=reconstruction)
            gibbs(rbm, v, self.k - 1, h)
        step.loss(Cost.SQUARED_ERROR, reconstruction, v0, scale=2.0, gradient=False)
        signal = rbm.signal(v)
        model = Phase(v, signal, step.forward(signal, rbm.up))

        rbm.descend_own(data, model)
        pulled = data._replace(p=self._toward_target(step, data.p))
        if self.offsets is None:
            _descend(rbm, pulled, model)
        else:
            lam = step.state(self.offsets.hidden)
            _descend_centered(rbm, pulled, model, self.offsets.visible, lam)
            step.total(step.mean(data.p, OFFSET_PULL), into=lam, keep=1 - OFFSET_PULL)
        return v

    def _advance_chains(self, rbm: BinaryUnits) -> Buffer:
        states = [rbm.step.state(chains, sparse=True) for chains in self.chains]
        if len(states) == 1:
            gibbs(rbm, states[0], self.k)
        else:
            for _ in range(self.k):
                temper(rbm, states)
        return states[0]

    def _toward_target(self, step: Step, p: Buffer) -> Buffer:
        """p + cost (target - mean p), which pulls on the weights and hidden biases alike."""
        if self.sparsity_target is None:
            return p
        gap = step.total(step.mean(step.filled(self.sparsity_target, p.columns)), step.mean(p, -1))
        return self.sparsity_cost * gap + p


def _descend(rbm: BinaryUnits, data: Phase, model: Phase) -> None:
    step = rbm.step
    step.descend(rbm.weights, Term(model.signal, model.p), Term(data.signal, data.p, -1))
    step.descend(rbm.hidden_bias, step.mean(model.p), step.mean(data.p, -1))
    step.descend(rbm.visible_bias, step.mean(model.signal), step.mean(data.signal, -1))


def _descend_centered(
    rbm: BinaryUnits, data: Phase, model: Phase, offset: Array, lam: Buffer
) -> None:
    """The centred gradient, in the plain parameters; docs/algorithms.md derives this form."""
    step, weights, hidden, visible, means, corrections = rbm.step, [], [], [], [], []
    mu = step.constant(offset)
    at_zero = step.filled(1 + np.square(offset, dtype=np.float64).sum(), 1)
    correct_v = Layer(step.constant(-offset), at_zero, transposed=True)  # 1 - (v - mu) · mu
    correct_p = Layer(-lam, step.filled(1, 1), transposed=True)  # 1 - (p - lam) · lam
    for (_, v, p), sign in (model, 1), (data, -1):
        centered_p = p - lam
        p_correction = step.forward(centered_p, correct_p)
        weights.append(Term(v, centered_p, sign))  # v stays binary: mu comes in below, at rank one
        means.append(step.mean(centered_p, sign))
        hidden.append(Term(step.forward(v, correct_v), centered_p, sign))
        visible.append(Term(p_correction, v, sign))
        corrections.append(step.mean(p_correction, sign))
    step.descend(rbm.weights, *weights, Term(mu, step.total(*means), -1))
    step.descend(rbm.hidden_bias, *hidden)
    step.descend(rbm.visible_bias, *visible, Term(step.total(*corrections), mu, -1))
