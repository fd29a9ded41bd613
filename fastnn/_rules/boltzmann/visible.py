"""The kinds of visible unit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, reduce, share
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import (
    Activation,
    Buffer,
    Family,
    Function,
    Noise,
    Reduction,
    Sharing,
    Term,
)
from fastnn._rules.boltzmann.hidden import Response

LEAST_ROUNDED_VARIANCE = 0.01  # below this, a rounded mean would be a visible share of the noise


class Phase(NamedTuple):
    """Visible states, what the weights multiply, and the hidden units given that."""

    v: Buffer
    signal: Buffer
    hidden: Response


class Independent(NamedTuple):
    """Rows of independent units, with the density exp(pulls · v - precisions · v² / 2 + ...)."""

    pulls: Buffer
    precisions: Buffer | None


class VisibleUnits:
    """`layer` gives their inputs from the hidden states. As it stands, they are binary."""

    def __init__(self, step: Step, layer: Layer) -> None:
        assert layer.bias
        self.step, self.layer, self.bias = step, layer, layer.bias

    def _forward(self, h: Buffer, layer: Layer, into: Buffer | None = None) -> Buffer:
        return self.step.forward(h, layer, into)

    def _descend(self, parameter: Buffer, *terms: Term) -> None:
        self.step.descend(parameter, *terms)

    def signal(self, v: Buffer) -> Buffer:
        """What the weights multiply."""
        return v

    def sample(self, h: Buffer, means: Buffer | None = None, into: Buffer | None = None) -> Buffer:
        return self._sample(h, self.layer, means, into)

    def sample_blended(
        self, h: Buffer, beta: Buffer, base: Independent, means: Buffer | None, into: Buffer
    ) -> None:
        """From their own law to the power β, times that of the base to the power 1 - β."""
        self._sample(h, replace(self.layer, blend=(beta, base.pulls)), means, into)

    def _sample(self, h: Buffer, layer: Layer, means: Buffer | None, into: Buffer | None) -> Buffer:
        return self.step.sample(h, replace(layer, activation=Activation.SIGMOID), means, into)

    def means(self, h: Buffer) -> Buffer:
        return self._forward(h, replace(self.layer, activation=Activation.SIGMOID))

    def descend_own(self, data: Phase, model: Phase) -> None:
        """Move any parameter beyond the weights and biases, before those move."""

    def own_term(self, v: Buffer) -> Buffer:
        """The column of the part of -E that has no hidden units."""
        return self.step.dot(v, self.bias)

    def against(self, v: Buffer, bases: Independent, constants: Buffer) -> Buffer:
        """The log-density of v under each base, less that term."""
        gaps = self.step.multiply_add(self.bias, z=bases.pulls, scale=-1)
        return self.step.forward(v, Layer(gaps, constants, transposed=True, exact=True))

    def cumulant(self, h: Buffer) -> Buffer:
        """The column of log Σ_v exp(-E), but for the hidden units' own term."""
        return self.step.cumulant(self.step.forward(h, self.layer), Family.BINARY)


class GroupedUnits(VisibleUnits):
    """From each of the `edges` to the next, exactly one is on. Any before the first are binary."""

    def __init__(self, step: Step, layer: Layer, edges: Array) -> None:
        super().__init__(step, layer)
        self._edges, self._n_binary = edges, int(edges[0])

    def _sample(self, h: Buffer, layer: Layer, means: Buffer | None, into: Buffer | None) -> Buffer:
        step, logits = self.step, self.step.forward(h, layer)
        states = into or step.like(logits, sparse=True)
        if means or self._n_binary:
            means = self._means(logits, means)
            if self._n_binary:
                step.corrupt(means, Noise.BERNOULLI, into=states)
        return share(logits, Sharing.DRAW, self._edges, states)

    def means(self, h: Buffer) -> Buffer:
        return self._means(self.step.forward(h, self.layer), None)

    def _means(self, logits: Buffer, into: Buffer | None) -> Buffer:
        if self._n_binary:
            into = self.step.multiply_add(logits, function=Function.SIGMOID, into=into)
        return share(logits, Sharing.SOFTMAX, self._edges, into)

    def cumulant(self, h: Buffer) -> Buffer:
        step, logits = self.step, self.step.forward(h, self.layer)
        groups = np.split(np.arange(logits.columns), self._edges[:-1])[1:]
        total = step.dot(reduce(logits, Reduction.LOG_SUM_EXP, groups))
        if not self._n_binary:
            return total
        return total + step.cumulant(step.resize(logits, self._n_binary), Family.BINARY)


class GaussianUnits(VisibleUnits):
    """E = Σ (v - b)² / 2σ² - h W (v / σ²) + ..., after Cho, Ilin and Raiko (2011).

    With `bounds`, log σ² is learned, and held within them.
    """

    def __init__(
        self,
        step: Step,
        layer: Layer,
        log_variance: Buffer,
        bounds: tuple[float, float] | None,
        reach: float,
    ) -> None:
        least = min(cast(Array, log_variance.home).min(), bounds[0] if bounds else math.inf)
        is_narrow = bool(least < math.log(LEAST_ROUNDED_VARIANCE))
        super().__init__(step, replace(layer, exact=layer.exact or is_narrow))
        self._bounds, self._reach = bounds, (-reach, reach)
        self._log_variance = log_variance
        self._precision = step.multiply_add(self._log_variance, scale=-1, function=Function.EXP)

    def signal(self, v: Buffer) -> Buffer:
        return self.step.multiply_add(v, self._precision)

    def sample(self, h: Buffer, means: Buffer | None = None, into: Buffer | None = None) -> Buffer:
        step, means = self.step, self._forward(h, self.layer, into=means)
        noise = step.corrupt(step.like(means), Noise.GAUSSIAN, 1.0)
        sigma = apply(Function.INVERSE_SQRT, self._precision)
        return step.multiply_add(noise, sigma, means, bounds=self._reach, into=into or noise)

    def sample_blended(
        self, h: Buffer, beta: Buffer, base: Independent, means: Buffer | None, into: Buffer
    ) -> None:
        assert base.precisions
        precision = (self._precision - base.precisions) * beta + base.precisions
        pull = (self.means(h) * self._precision - base.pulls) * beta + base.pulls
        if means:
            self.step.multiply_add(pull, apply(Function.RECIPROCAL, precision), into=means)
        step, sigma = self.step, apply(Function.INVERSE_SQRT, precision)
        standard = step.multiply_add(pull, sigma, into=pull)
        step.corrupt(standard, Noise.GAUSSIAN, 1.0, into=standard)
        step.multiply_add(standard, sigma, bounds=self._reach, into=into)

    def means(self, h: Buffer) -> Buffer:
        return self._forward(h, self.layer)

    def descend_own(self, data: Phase, model: Phase) -> None:
        """∂F/∂log σ² is signal * (b + p W - v / 2), but for a term that the phases share."""
        if self._bounds is None:
            return
        step, terms = self.step, []
        for (v, signal, hidden), sign in (data, 1), (model, -1):
            gap = step.multiply_add(v, z=self.means(hidden.means), scale=-0.5)
            terms.append(step.mean(step.multiply_add(gap, signal, into=gap), sign))
        self._descend(self._log_variance, *terms)
        step.multiply_add(self._log_variance, bounds=self._bounds, into=self._log_variance)

    def own_term(self, v: Buffer) -> Buffer:
        gap = v - self.bias
        return self.step.dot(-0.5 * gap * gap, self._precision)

    def against(self, v: Buffer, bases: Independent, constants: Buffer) -> Buffer:
        assert bases.precisions
        step, pull = self.step, self.signal(self.bias)
        pulls, squares = bases.pulls - pull, 0.5 * self._precision - 0.5 * bases.precisions
        constants = 0.5 * step.dot(pull, self.bias) + constants
        linear = step.forward(v, Layer(pulls, constants, transposed=True, exact=True))
        return step.forward(v * v, Layer(squares, linear, transposed=True, exact=True))

    def cumulant(self, h: Buffer) -> Buffer:
        step, b, means = self.step, self.bias, self.means(h)
        growth = 0.5 * (means - b) * (means + b)
        widths = step.dot(self._log_variance + math.log(math.tau))
        return step.dot(growth, self._precision) + 0.5 * widths
