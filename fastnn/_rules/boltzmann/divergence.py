"""Contrastive divergence (Chen, Algorithm 28.1), and its persistent and tempered forms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fastnn._base.types import Array
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer, Cost, Noise
from fastnn._rules.boltzmann.centring import Offsets, descend
from fastnn._rules.boltzmann.gibbs import gibbs
from fastnn._rules.boltzmann.jumps import sweep_with_jump
from fastnn._rules.boltzmann.lasso import Lasso
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.tempering import Ladders, Tempering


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
        descend(rbm, phases, self.offsets, l1, data)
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

    def _toward_target(self, p: Buffer) -> Buffer:
        """p + cost (target - mean p), which pulls on the weights and hidden biases alike."""
        if self.sparsity_target is None:
            return p
        step = p.step
        gap = step.total(step.mean(step.filled(self.sparsity_target, p.columns)), step.mean(p, -1))
        return self.sparsity_cost * gap + p


@dataclass(frozen=True)
class PooledDivergence:
    """CD-k for a convolutional RBM. Gradients are means over the blocks of a map.

    The pull toward `sparsity_target`, for a block's chance of being on, moves the biases alone.
    """

    model: Model
    k: int = 1
    sparsity_target: float | None = None
    sparsity_cost: float = 0.0
    binarize: bool = False

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        rbm: Any = Machine(step, self.model, learns=True)
        data = rbm.phase(step.corrupt(x, Noise.BERNOULLI) if self.binarize else x, draws=True)
        v = rbm.visible.sample(data.hidden.states, means=(reconstruction := step.like(x)))
        gibbs(rbm, v, self.k - 1)
        step.loss(Cost.SQUARED_ERROR, reconstruction, data.v, scale=2.0, gradient=False)
        model, filters = rbm.phase(v), rbm.hidden.filters

        rbm.visible.descend_own(data, model)
        share = 1 / filters.windows.n_blocks
        positive = filters.outer(data.signal, data.hidden.means, -share)
        filters.descend(positive, filters.outer(model.signal, model.hidden.means, share))
        pull = filters.by_channel(step.mean(model.signal), step.mean(data.signal, -1))
        step.descend(rbm.visible_bias, pull)
        if self.sparsity_target is not None and (cost := self.sparsity_cost):
            target = step.filled(self.sparsity_target, filters.windows.filters)
            activity = replace(positive[1], weight=-cost * positive[1].weight)
            step.descend(rbm.hidden_bias, activity, step.mean(target, -cost))
        return v
