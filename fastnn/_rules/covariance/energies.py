"""Free energies F(v) of whitened rows, with their slopes in v and in the parameters.

Whatever must stay positive is learned as its logarithm.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, join, softmax
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Family, Function, Noise, Term

Slopes: TypeAlias = dict[str, Term]
"""By parameter, the mean of ∂F over some rows. For a logarithm, it is that in the value itself."""

GAUSSIAN_PART, GAUSSIAN_PACE = ("mean_filters_", "intercept_visible_", "log_precisions_"), 0.04
SQUARINGS, MOST_COUPLING = 7, 0.999


class Energy:
    """Matrices have a row for each unit."""

    def __init__(self, step: Step, arrays: Mapping[str, Array], learns: bool = False) -> None:
        self.step = step
        self.parameters = {
            name: step.parameter(name, own) if learns else step.constant(own)
            for name, own in arrays.items()
        }
        self.values = {
            name: apply(Function.EXP, own) if name.startswith("log_") else own
            for name, own in self.parameters.items()
        }

    def free_energy(self, v: Buffer) -> Buffer:
        raise NotImplementedError

    def slope(self, v: Buffer) -> Buffer:
        raise NotImplementedError

    def features(self, v: Buffer) -> Buffer:
        raise NotImplementedError

    def slopes(self, v: Buffer, weight: float) -> Slopes:
        raise NotImplementedError

    def descend(self, phases: Sequence[Slopes]) -> None:
        step, gradients = self.step, {}
        for name in phases[0]:
            terms = gradients[name] = [phase[name] for phase in phases]
            if name.startswith("log_"):
                gradients[name] = [step.whole(step.total(*terms) * self.values[name])]
        for name, terms in gradients.items():
            step.descend(self.parameters[name], *terms)

    def _up(
        self,
        x: Buffer,
        name: str,
        bias: Buffer | None = None,
        activation: Activation = Activation.IDENTITY,
    ) -> Buffer:
        return self.step.forward(x, Layer(self.values[name], bias, activation, True, exact=True))

    def _down(self, h: Buffer, name: str, bias: Buffer | None = None) -> Buffer:
        return self.step.forward(h, Layer(self.values[name], bias, exact=True))


class ScaleMixture(Energy):
    """Round normal distributions about zero. Its Z is 1, so annealing can start from it."""

    def __init__(self, step: Step, scales: Array, shares: Array, width: int) -> None:
        self.step, self._precisions = step, step.constant(scales**-2.0)
        self._constants = step.constant(
            np.log(shares) - width * np.log(math.sqrt(math.tau) * scales)
        )

    def _logits(self, v: Buffer) -> Buffer:
        return -0.5 * self.step.dot(v * v) * self._precisions + self._constants

    def free_energy(self, v: Buffer) -> Buffer:
        return -self.step.cumulant(self._logits(v), Family.ONE_OF)

    def slope(self, v: Buffer) -> Buffer:
        return v * self.step.dot(softmax(self._logits(v)), self._precisions)


class StudentT(Energy):
    """F = Σ α log(1 + y² / 2) for y = W v + c, with α - ½ positive (Welling et al., 2002)."""

    def features(self, v: Buffer) -> Buffer:
        return self._up(v, "filters_", self.values["intercept_hidden_"])

    def free_energy(self, v: Buffer) -> Buffer:
        y = self.features(v)
        return self.step.dot(apply(Function.LOG, 0.5 * y * y + 1), self.values["log_shapes_"] + 0.5)

    def learn(self, v: Buffer) -> None:
        """By the relative gradient (Cardoso and Laheld, 1996), which needs no inverse of W.

        Its squared length is the loss.
        """
        step, y, excess = self.step, self.features(v), self.values["log_shapes_"]
        W, c = self.values["filters_"], self.values["intercept_hidden_"]
        spread = 0.5 * y * y + 1
        pull = y * apply(Function.RECIPROCAL, spread) * (excess + 0.5)
        relative = step.total(Term(pull, y)) - np.eye(W.rows)
        size = step.total(step.mean(step.dot(relative * relative), W.rows))
        step.count(step.zeros(1) + size)
        shape = step.total(step.mean(apply(Function.LOG, spread))) - _digamma_gap(excess)
        moves = {
            "filters_": [step.whole(step.forward(relative, Layer(W, exact=True)))],
            "intercept_hidden_": [
                step.mean(pull),
                step.mean(step.forward(c, Layer(relative, transposed=True, exact=True))),
            ],
            "log_shapes_": [step.mean(shape * excess)],
        }
        for name, terms in moves.items():
            step.descend(self.parameters[name], *terms)


def _digamma_gap(x: Buffer) -> Buffer:
    """ψ(x + ½) - ψ(x) to within 2e-7: the asymptotic series, four places on."""
    r = apply(Function.RECIPROCAL, x + 4)
    gap = r * (0.5 + r * (1 / 8 + r * r * (r * r / 128 - 1 / 64)))
    for k in range(4):
        gap += 0.5 * apply(Function.RECIPROCAL, (x + k) * (x + (k + 0.5)))
    return gap


class SpikeSlab(Energy):
    """F = Λ·v² / 2 - Σ softplus(c + μ y + y² / 2 - Φ v² / 2) for y = W v (Courville et al., 2011).

    The slabs have unit variance, since any other would only rescale the rows of W.
    """

    def _logits(self, v: Buffer) -> tuple[Buffer, Buffer]:
        y, own = self._up(v, "filters_"), self.values
        rest = self._up(-0.5 * v * v, "log_gated_precisions_", own["intercept_hidden_"])
        return y * (0.5 * y + own["slab_means_"]) + rest, y

    def _spikes_and_slabs(self, v: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        """The chances, the filters' outputs, and the slabs' means given a spike."""
        logits, y = self._logits(v)
        return apply(Function.SIGMOID, logits), y, y + self.values["slab_means_"]

    def _precisions(self, spikes: Buffer) -> Buffer:
        return self._down(spikes, "log_gated_precisions_", self.values["log_precisions_"])

    def features(self, v: Buffer) -> Buffer:
        return apply(Function.SIGMOID, self._logits(v)[0])

    def free_energy(self, v: Buffer) -> Buffer:
        own = self.step.dot(0.5 * v * v, self.values["log_precisions_"])
        return own - self.step.cumulant(self._logits(v)[0], Family.BINARY)

    def slope(self, v: Buffer) -> Buffer:
        p, _, slabs = self._spikes_and_slabs(v)
        return v * self._precisions(p) - self._down(p * slabs, "filters_")

    def sweep(self, v: Buffer) -> None:
        """Spikes, slabs and then v, in place."""
        step, (p, _, slabs) = self.step, self._spikes_and_slabs(v)
        h = step.corrupt(p, Noise.BERNOULLI)
        pull = self._down(h * step.corrupt(slabs, Noise.GAUSSIAN, 1), "filters_")
        sigma = apply(Function.INVERSE_SQRT, self._precisions(h))
        step.multiply_add(step.corrupt(pull * sigma, Noise.GAUSSIAN, 1), sigma, into=v)

    def slopes(self, v: Buffer, weight: float) -> Slopes:
        step, (p, y, slabs), squares = self.step, self._spikes_and_slabs(v), v * v
        return {
            "filters_": Term(p * slabs, v, -weight),
            "slab_means_": step.mean(p * y, -weight),
            "intercept_hidden_": step.mean(p, -weight),
            "log_gated_precisions_": Term(p, squares, weight / 2),
            "log_precisions_": step.mean(squares, weight / 2),
        }

    def descend(self, phases: Sequence[Slopes]) -> None:
        """The density exists if Λ exceeds WᵀW, so W shrinks whenever a step has undone that."""
        super().descend(phases)
        step, W, logs = self.step, self.parameters["filters_"], self.parameters["log_precisions_"]
        scaled = W * apply(Function.EXP, -0.5 * logs)
        excess = _log_largest(step.total(Term(scaled, scaled, W.rows))) - math.log(MOST_COUPLING)
        step.multiply_add(W, apply(Function.EXP, -0.5 * excess, high=0), into=W)


def _log_largest(matrix: Buffer) -> Buffer:
    """The log of a close upper bound on a Gram matrix's eigenvalues: a root of a power's trace."""
    step, total = matrix.step, matrix.step.filled(0, 1)
    identity = step.constant(np.eye(matrix.rows))
    for k in range(SQUARINGS + 1):
        matrix = step.forward(matrix, Layer(matrix, exact=True)) if k else matrix
        trace = step.total(step.mean(step.dot(matrix * identity), matrix.rows)) + 1e-30
        matrix *= apply(Function.RECIPROCAL, trace)
        total += apply(Function.LOG, trace) / 2**k
    return total


class MeanCovariance(Energy):
    """F = Λ·v² / 2 - b·v - Σ softplus(W v + c) + G(q) for q = P (C v)² / 2.

    G is -Σ softplus(d - q) for binary units (Ranzato and Hinton, 2010). There may be no W.
    """

    def _cost(self, q: Buffer) -> Buffer:
        return -self.step.cumulant(self.values["intercept_hidden_"] - q, Family.BINARY)

    def _means(self, q: Buffer) -> Buffer:
        """∂G/∂q."""
        return apply(Function.SIGMOID, self.values["intercept_hidden_"] - q)

    def _own_slope(self, q: Buffer, means: Buffer, weight: float) -> Term:
        return self.step.mean(means, -weight)

    def _pooled(self, v: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        y = self._up(v, "filters_")
        squares = 0.5 * y * y
        return self._up(squares, "log_pooling_"), y, squares

    def _mean_units(self, v: Buffer, activation: Activation = Activation.SIGMOID) -> list[Buffer]:
        if "mean_filters_" not in self.values:
            return []
        return [self._up(v, "mean_filters_", self.values["intercept_mean_"], activation)]

    def features(self, v: Buffer) -> Buffer:
        return join([self._means(self._pooled(v)[0]), *self._mean_units(v)])

    def free_energy(self, v: Buffer) -> Buffer:
        step, own = self.step, self.values
        total = step.dot(v * (0.5 * v * own["log_precisions_"] - own["intercept_visible_"]))
        for inputs in self._mean_units(v, Activation.IDENTITY):
            total -= step.cumulant(inputs, Family.BINARY)
        return total + self._cost(self._pooled(v)[0])

    def slope(self, v: Buffer) -> Buffer:
        (q, y, _), own = self._pooled(v), self.values
        total = self._down(self._down(self._means(q), "log_pooling_") * y, "filters_")
        total += v * own["log_precisions_"] - own["intercept_visible_"]
        for m in self._mean_units(v):
            total -= self._down(m, "mean_filters_")
        return total

    def slopes(self, v: Buffer, weight: float) -> Slopes:
        step, (q, y, squares) = self.step, self._pooled(v)
        means = self._means(q)
        slopes = {
            "filters_": Term(self._down(means, "log_pooling_") * y, v, weight),
            "log_pooling_": Term(means, squares, weight),
            "intercept_hidden_": self._own_slope(q, means, weight),
            "log_precisions_": step.mean(v * v, weight / 2),
            "intercept_visible_": step.mean(v, -weight),
        }
        for m in self._mean_units(v):
            slopes |= {
                "mean_filters_": Term(m, v, -weight),
                "intercept_mean_": step.mean(m, -weight),
            }
        return slopes

    def descend(self, phases: Sequence[Slopes]) -> None:
        """The Gaussian part moves slowly, or it makes far modes before any chain has found them."""
        step = self.step
        slow = [own for name, own in self.parameters.items() if name in GAUSSIAN_PART]
        before = [step.multiply_add(own) for own in slow]
        super().descend(phases)
        for own, old in zip(slow, before, strict=True):
            step.multiply_add(own - old, z=old, scale=GAUSSIAN_PACE, into=own)


class MeanStudentT(MeanCovariance):
    """G is Σ exp(d) log(1 + q), for gamma units (Ranzato, Mnih and Hinton, 2010)."""

    def __init__(self, step: Step, arrays: Mapping[str, Array], learns: bool = False) -> None:
        super().__init__(step, arrays, learns)
        self._shapes = apply(Function.EXP, self.values["intercept_hidden_"])

    def _cost(self, q: Buffer) -> Buffer:
        return self.step.dot(apply(Function.LOG, q + 1), self._shapes)

    def _means(self, q: Buffer) -> Buffer:
        return apply(Function.RECIPROCAL, q + 1) * self._shapes

    def _own_slope(self, q: Buffer, means: Buffer, weight: float) -> Term:
        return self.step.mean(apply(Function.LOG, q + 1) * self._shapes, weight)
