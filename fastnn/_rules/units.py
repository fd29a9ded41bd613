"""An RBM within a step, for each kind of visible unit. Its hidden units are always binary."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, share
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Function, Noise, Sharing
from fastnn._rules.tied import TiedLayer

LEAST_ROUNDED_VARIANCE = 0.01  # below this, a rounded mean would be a visible share of the noise


class Phase(NamedTuple):
    """Visible states, their signal, and the hidden units' probabilities given them."""

    v: Buffer
    signal: Buffer
    p: Buffer


class BinaryUnits(TiedLayer):
    """E = -b·v - c·h - h W v (28.4), from the arrays W, c and b.

    `base`, which only tempering needs, is the log-odds of independent units that resemble the data.
    """

    def __init__(self, step: Step, arrays: Sequence[Array], base: Array | None = None) -> None:
        super().__init__(step, *arrays)
        self.step, self._base = step, np.asarray(base, np.float64)
        self.n_hidden, self.n_visible = arrays[0].shape

    def signal(self, v: Buffer) -> Buffer:
        """What the weights multiply."""
        return v

    def sample_hidden(self, v: Buffer, into: Buffer | None = None) -> Buffer:
        return self.step.sample(self.signal(v), self.up, into=into)

    def sample_visible(
        self, h: Buffer, means: Buffer | None = None, into: Buffer | None = None
    ) -> Buffer:
        return self.step.sample(h, self.down, means, into)

    def visible_means(self, h: Buffer) -> Buffer:
        return self.step.forward(h, self.down)

    def hidden_inputs(self, v: Buffer) -> Buffer:
        return self._exact(self.signal(v), self.up)

    def _exact(self, x: Buffer, layer: Layer) -> Buffer:
        return self.step.forward(x, replace(layer.linear, exact=True))

    def descend_own(self, data: Phase, model: Phase) -> None:
        """Move any parameter beyond the weights and biases, before those move."""

    # Unnormalised log-probabilities, as columns

    def log_marginal(self, v: Buffer) -> Buffer:
        """log Σ_h exp(-E), which is minus the free energy."""
        return self.plus_softplus(self._own_term(v), self.hidden_inputs(v))

    def log_hidden_marginal(self, h: Buffer) -> Buffer:
        """log Σ_v exp(-E)."""
        inputs = self.step.forward(h, self.down.linear)
        return self.plus_softplus(self.step.dot(h, self.hidden_bias), inputs)

    def plus_softplus(self, column: Buffer, inputs: Buffer) -> Buffer:
        return self.step.dot(apply(Function.SOFTPLUS, inputs)) + column

    def _own_term(self, v: Buffer) -> Buffer:
        """The part of -E without hidden units."""
        return self.step.dot(v, self.visible_bias)

    # The path from the base, where the inverse temperature β is 0, to the RBM, where it is 1

    def excess(self, v: Buffer) -> Buffer:
        """The visible units' own term, less their log-probability under the base."""
        return self.step.dot(v, self.visible_bias - self._base) + np.logaddexp(0, self._base).sum()

    def sample_tempered(self, h: Buffer, beta: Buffer, into: Buffer) -> None:
        inputs = self._exact(h, self.down)  # the same model as that of the swaps
        self._draw(self._blend(inputs, self._base, beta), None, into)

    def _blend(self, own: Buffer, base: Array, beta: Buffer) -> Buffer:
        other = self.step.constant(base)
        return own * beta + (other - other * beta)

    def _draw(self, logits: Buffer, means: Buffer | None, into: Buffer | None) -> Buffer:
        means = self.step.multiply_add(logits, function=Function.SIGMOID, into=means)
        return self.step.corrupt(means, Noise.BERNOULLI, into=into)


class LabelledUnits(BinaryUnits):
    """Binary units, of whose last `n_classes` exactly one is on. Their "means" are a draw."""

    def __init__(self, step: Step, arrays: Sequence[Array], base: Array, n_classes: int) -> None:
        super().__init__(step, arrays, base)
        self._n_classes = n_classes

    def sample_visible(
        self, h: Buffer, means: Buffer | None = None, into: Buffer | None = None
    ) -> Buffer:
        logits = self.step.forward(h, self.down.linear)
        states = self._draw(logits, means, into)
        if means:
            self._choose(logits, means)
        return states

    def visible_means(self, h: Buffer) -> Buffer:
        logits = self.step.forward(h, self.down.linear)
        means = apply(Function.SIGMOID, logits)
        self._choose(logits, means)
        return means

    def _draw(self, logits: Buffer, means: Buffer | None, into: Buffer | None) -> Buffer:
        states = super()._draw(logits, means, into)
        self._choose(logits, states)
        return states

    def _choose(self, logits: Buffer, into: Buffer) -> None:
        share(logits, Sharing.DRAW, [logits.columns - self._n_classes, logits.columns], into)


class GaussianUnits(BinaryUnits):
    """E = Σ (v - b)² / 2σ² - c·h - h W (v / σ²), after Cho, Ilin and Raiko (2011).

    The fourth array is log σ². With `bounds` it is learned, and held within them. `base` is the
    log-variances of independent units about zero.
    """

    def __init__(
        self, step: Step, arrays: Sequence[Array], base: Array, bounds: tuple[float, float] | None
    ) -> None:
        *layer, log_variance = arrays
        super().__init__(step, layer, base)
        least = min(log_variance.min(), bounds[0] if bounds else math.inf)
        self.down = replace(self.down.linear, exact=bool(least < math.log(LEAST_ROUNDED_VARIANCE)))
        self._bounds = bounds
        self._log_variance = step.parameter("log_variance", log_variance)
        self._precision = step.multiply_add(self._log_variance, scale=-1, function=Function.EXP)
        self._signals: dict[Buffer, Buffer] = {}

    def signal(self, v: Buffer) -> Buffer:
        room = self._signals.get(v)
        self._signals[v] = self.step.multiply_add(v, self._precision, into=room)
        return self._signals[v]

    def sample_visible(
        self, h: Buffer, means: Buffer | None = None, into: Buffer | None = None
    ) -> Buffer:
        means = self.step.forward(h, self.down, into=means)
        return self._scatter(means * self._precision, self._precision, into)

    def descend_own(self, data: Phase, model: Phase) -> None:
        """∂F/∂log σ² is signal * (b + p W - v / 2), but for a term that the phases share."""
        if self._bounds is None:
            return
        step, terms = self.step, []
        for (v, signal, p), sign in (data, 1), (model, -1):
            gap = step.multiply_add(v, z=self.visible_means(p), scale=-0.5)
            terms.append(step.mean(step.multiply_add(gap, signal, into=gap), sign))
        step.descend(self._log_variance, *terms)
        step.multiply_add(self._log_variance, bounds=self._bounds, into=self._log_variance)

    def log_hidden_marginal(self, h: Buffer) -> Buffer:
        step, b = self.step, self.visible_bias
        means = self.visible_means(h)
        growth = 0.5 * (means - b) * (means + b)
        widths = step.dot(self._log_variance + math.log(2 * math.pi))
        return step.dot(growth, self._precision) + (0.5 * widths + step.dot(h, self.hidden_bias))

    def _own_term(self, v: Buffer) -> Buffer:
        gap = v - self.visible_bias
        return self.step.dot(-0.5 * gap * gap, self._precision)

    def excess(self, v: Buffer) -> Buffer:
        squares = self.step.dot(v * v, self.step.constant(np.exp(-self._base) / 2))
        return self._own_term(v) + squares + (self._base + math.log(2 * math.pi)).sum() / 2

    def sample_tempered(self, h: Buffer, beta: Buffer, into: Buffer) -> None:
        precision = self._blend(self._precision, np.exp(-self._base), beta)
        self._scatter(self._exact(h, self.down) * (self._precision * beta), precision, into)

    def _scatter(self, pull: Buffer, precision: Buffer, into: Buffer | None) -> Buffer:
        """Normal draws about pull / precision."""
        step, sigma = self.step, self.step.multiply_add(precision, function=Function.INVERSE_SQRT)
        standard = step.multiply_add(pull, sigma, into=pull)
        step.corrupt(standard, Noise.GAUSSIAN, 1.0, into=standard)
        return step.multiply_add(standard, sigma, into=into or standard)


Model: TypeAlias = Callable[[Step], BinaryUnits]
"""Puts an RBM's arrays into a step."""
