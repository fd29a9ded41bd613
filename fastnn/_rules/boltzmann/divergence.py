"""Contrastive divergence (Chen, Algorithm 28.1), and its persistent and tempered forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, least_positive
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Cost, Function, Noise, Term
from fastnn._rules.boltzmann.gibbs import gibbs
from fastnn._rules.boltzmann.jumps import sweep_with_jump
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.tempering import Ladders, Tempering

OFFSET_PULL = 0.01  # how far each batch moves an offset toward its own mean


class Offsets(NamedTuple):
    """The centres of the units: the data's mean, and a running mean that the step updates."""

    visible: Array
    hidden: Array
    follows_steps: bool = False
    """Whether the biases make up for the weights' real step, and not for their gradient."""
    latent: Array | None = None
    """Flags of the visible units that the data does not give. Theirs are running means too."""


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


@dataclass(frozen=True)
class ContrastiveDivergence:
    """CD-k; persistent given `chains`, which are the coldest of the `ladders` if there are any.

    Its loss is the squared error of one reconstruction. It returns the model's visible states.
    """

    model: Model
    k: int = 1
    chains: Array | None = None
    ladders: Ladders | None = None
    offsets: Offsets | None = None
    sparsity_target: float | None = None
    sparsity_cost: float = 0.0
    l1: Lasso | None = None
    binarize: bool = False
    complete: Callable[[Machine, Buffer], Buffer] | None = None
    """It makes whole visible states of the batch."""
    jumps: bool = False
    """Whether plain chains' last sweep has a jump, as every tempered one has."""

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        rbm = Machine(step, self.model, learns=True)
        v0 = step.corrupt(x, Noise.BERNOULLI) if self.binarize else x
        data = rbm.phase(self.complete(rbm, v0) if self.complete else v0, draws=True)
        h, p = data.hidden.states, data.hidden.means
        assert h
        if self.chains is None:
            reconstruction = step.like(data.v)
            v = rbm.visible.sample(h, means=reconstruction)
            gibbs(rbm, v, self.k - 1)
        else:
            reconstruction, v = rbm.visible.means(h), step.state(self.chains, sparse=True)
            self._advance(rbm, v)
        step.loss(Cost.SQUARED_ERROR, reconstruction, data.v, scale=2.0, gradient=False)
        model = rbm.phase(v)

        rbm.visible.descend_own(data, model)
        for own, *slopes in zip(
            rbm.hidden.shape, model.hidden.slopes, data.hidden.slopes, strict=True
        ):
            step.descend(own, step.mean(slopes[0]), step.mean(slopes[1], -1))
        phases = (model.signal, model.hidden.means, 1), (data.signal, self._toward_target(p), -1)
        l1 = self.l1(rbm, h) if self.l1 else None
        if self.offsets is None:
            rbm.descend_weights(*(Term(*phase) for phase in phases), l1=l1)
            _descend_biases(rbm, phases)
        else:
            lam = step.state(self.offsets.hidden)
            if self.offsets.follows_steps:
                _descend_and_make_up(rbm, phases, self._visible_offsets(data.v), lam, l1)
            else:
                _descend_centered(rbm, phases, self.offsets.visible, lam, l1)
            step.total(step.mean(p, OFFSET_PULL), into=lam, keep=1 - OFFSET_PULL)
        return v

    def _advance(self, rbm: Machine, v: Buffer) -> None:
        if self.ladders is None:
            gibbs(rbm, v, self.k - self.jumps)
            if self.jumps:
                sweep_with_jump(rbm, v)
        else:
            tempering = Tempering(rbm, self.ladders)
            tempering.advance(self.k)
            tempering.coldest(tempering.states, into=v)

    def _visible_offsets(self, v: Buffer) -> Buffer:
        assert self.offsets
        step, (offsets, *_, latent) = v.step, self.offsets
        if latent is None:
            return step.constant(offsets)
        mu = step.state(offsets)
        gaps = step.total(step.mean(v), step.mean(mu, -1))
        return step.multiply_add(gaps, step.constant(latent), mu, OFFSET_PULL, into=mu)

    def _toward_target(self, p: Buffer) -> Buffer:
        """p + cost (target - mean p), which pulls on the weights and hidden biases alike."""
        if self.sparsity_target is None:
            return p
        step = p.step
        gap = step.total(step.mean(step.filled(self.sparsity_target, p.columns)), step.mean(p, -1))
        return self.sparsity_cost * gap + p


Phases = tuple[tuple[Buffer, Buffer, int], ...]
"""For the model and the data: the signal, the hidden units' means, and the sign."""


def _descend_biases(rbm: Machine, phases: Phases) -> None:
    step = rbm.step
    step.descend(rbm.hidden_bias, *(step.mean(p, sign) for _, p, sign in phases))
    step.descend(rbm.visible_bias, *(step.mean(v, sign) for v, _, sign in phases))


def _descend_weights(rbm: Machine, centred: Phases, mu: Buffer, l1: Buffer | None) -> None:
    """v stays binary, and its offset comes in at rank one."""
    step = rbm.step
    gap = step.total(*(step.mean(p, sign) for _, p, sign in centred))
    rbm.descend_weights(*(Term(*phase) for phase in centred), Term(mu, gap, -1), l1=l1)


def _descend_centered(
    rbm: Machine, phases: Phases, offset: Array, lam: Buffer, l1: Buffer | None
) -> None:
    """The centred gradient, in the plain parameters; docs/algorithms.md derives this form."""
    step, hidden, visible, corrections = rbm.step, [], [], []
    mu, centred = step.constant(offset), tuple((v, p - lam, sign) for v, p, sign in phases)
    at_zero = step.filled(1 + np.square(offset, dtype=np.float64).sum(), 1)
    correct_v = Layer(step.constant(-offset), at_zero, transposed=True)  # 1 - (v - mu) · mu
    correct_p = Layer(-lam, step.filled(1, 1), transposed=True)  # 1 - (p - lam) · lam
    for v, p, sign in centred:
        p_correction = step.forward(p, correct_p)
        hidden.append(Term(step.forward(v, correct_v), p, sign))
        visible.append(Term(p_correction, v, sign))
        corrections.append(step.mean(p_correction, sign))
    _descend_weights(rbm, centred, mu, l1)
    step.descend(rbm.hidden_bias, *hidden)
    step.descend(rbm.visible_bias, *visible, Term(step.total(*corrections), mu, -1))


def _descend_and_make_up(
    rbm: Machine, phases: Phases, mu: Buffer, lam: Buffer, l1: Buffer | None
) -> None:
    """The same for any optimiser: the weights' step leaves the inputs at the offsets unchanged."""
    step = rbm.step
    layers = Layer(rbm.weights, exact=True), Layer(rbm.weights, transposed=True, exact=True)
    _descend_biases(rbm, phases)
    biases = rbm.hidden_bias, rbm.visible_bias
    before = [step.forward(x, layer) for x, layer in zip((mu, lam), layers, strict=True)]
    _descend_weights(rbm, tuple((v, p - lam, sign) for v, p, sign in phases), mu, l1)
    for x, layer, old, bias in zip((mu, lam), layers, before, biases, strict=True):
        step.add(old - step.forward(x, layer), bias, into=bias)
