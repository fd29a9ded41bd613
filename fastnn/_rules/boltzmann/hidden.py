"""The kinds of hidden unit. Each has a potential U(h), and given its input I the law exp(hI - U).

The log of that law's normaliser is the cumulant function Γ(I). Its slope is the unit's mean.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Protocol

from fastnn._engine.columns import apply, clip
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Family, Function, Noise


class Response(NamedTuple):
    """The hidden units given some visible states."""

    means: Buffer
    states: Buffer | None = None
    slopes: Sequence[Buffer] = ()
    """Those of Γ in each of the units' own parameters."""


class Law(Protocol):
    """Real-valued units at some inputs. Each method records only what it needs."""

    def cumulants(self) -> Buffer: ...

    def draw(self) -> Buffer: ...

    def respond(self) -> Response: ...


class HiddenUnits:
    """`layer` gives their inputs. `shape` is the rows that `shape_names` lists."""

    shape_names: ClassVar[tuple[str, ...]] = ()
    span: ClassVar[float] = 16.0
    """About how far apart a unit's states may lie."""
    has_peaks: ClassVar[bool] = False
    """Whether a unit may have two, between which Gibbs sampling does not move."""

    def __init__(self, step: Step, layer: Layer, shape: Sequence[Buffer]) -> None:
        self.step, self.layer, self.shape = step, layer, shape

    def _law(self, inputs: Buffer) -> Law:
        raise NotImplementedError

    def inputs(self, signal: Buffer, into: Buffer | None = None) -> Buffer:
        return self.step.forward(signal, self.layer, into)

    def respond(self, signal: Buffer, draws: bool = False) -> Response:
        law = self._law(self.step.forward(signal, self.layer))
        return law.respond()._replace(states=law.draw() if draws else None)

    def sample(self, signal: Buffer) -> Buffer:
        return self._law(self.step.forward(signal, self.layer)).draw()

    def means(self, inputs: Buffer) -> Buffer:
        return self._law(inputs).respond().means

    def draw(self, inputs: Buffer, beta: Buffer) -> Buffer:
        return self._law(inputs * beta).draw()

    def propose(self, h: Buffer) -> Buffer:
        """Other states, by a move that is reversible for units with no input."""
        return self._law(self.step.like(h)).draw()

    def cumulant(self, inputs: Buffer) -> Buffer:
        """The column of each row's sum of Γ."""
        return self.step.dot(self._law(inputs).cumulants())

    def gain(self, inputs: Buffer, before: Buffer, after: Buffer) -> Buffer:
        """The rise in that sum, from one factor on the inputs to another."""
        old, new = (self._law(inputs * beta).cumulants() for beta in (before, after))
        return self.step.dot(new - old)


class BinaryHidden(HiddenUnits):
    """On or off. The products draw them as they go."""

    span, has_peaks = 1.0, True

    @property
    def _sigmoid(self) -> Layer:
        return replace(self.layer, activation=Activation.SIGMOID)

    def respond(self, signal: Buffer, draws: bool = False) -> Response:
        if not draws:
            return Response(self.step.forward(signal, self._sigmoid))
        means = self.step.like(signal, self.layer.shape[1])
        return Response(means, self.step.sample(signal, self._sigmoid, means))

    def sample(self, signal: Buffer) -> Buffer:
        return self.step.sample(signal, self._sigmoid)

    def means(self, inputs: Buffer) -> Buffer:
        return apply(Function.SIGMOID, inputs)

    def draw(self, inputs: Buffer, beta: Buffer) -> Buffer:
        means = self.step.multiply_add(inputs, beta, function=Function.SIGMOID)
        return self.step.corrupt(means, Noise.BERNOULLI)

    def propose(self, h: Buffer) -> Buffer:
        return 1 - h

    def cumulant(self, inputs: Buffer) -> Buffer:
        return self.step.cumulant(inputs, Family.BINARY)

    def gain(self, inputs: Buffer, before: Buffer, after: Buffer) -> Buffer:
        return self.step.cumulant(inputs, Family.BINARY, after, before)


class _Normal(NamedTuple):
    x: Buffer

    def cumulants(self) -> Buffer:
        return 0.5 * self.x * self.x + math.log(math.tau) / 2

    def draw(self) -> Buffer:
        return self.x.step.corrupt(self.x, Noise.GAUSSIAN, 1.0)

    def respond(self) -> Response:
        return Response(self.x)


class GaussianHidden(HiddenUnits):
    """U = h² / 2. Another width would only rescale the weights."""

    def _law(self, inputs: Buffer) -> Law:
        return _Normal(inputs)


def _cut_mean(x: Buffer, cumulants: Buffer) -> Buffer:
    """Far below zero the two terms cancel, and rounding could leave less than nothing."""
    return clip(x + x.step.multiply_add(cumulants, scale=-1, function=Function.EXP), 0)


class _CutNormal(NamedTuple):
    x: Buffer

    def cumulants(self) -> Buffer:
        return apply(Function.LOG_MILLS, self.x)

    def draw(self) -> Buffer:
        return self.x.step.corrupt(self.x, Noise.CUT_NORMAL)

    def respond(self) -> Response:
        return Response(_cut_mean(self.x, self.cumulants()))


class RectifiedHidden(HiddenUnits):
    """U = h² / 2, on h ≥ 0."""

    def _law(self, inputs: Buffer) -> Law:
        return _CutNormal(inputs)


class _TwoSided:
    """Each side is a cut normal about `x`, times its width: h is above zero, or -h is."""

    def __init__(self, inputs: Buffer, threshold: Buffer, skew: Buffer) -> None:
        self.step = step = inputs.step
        self.skew = skew
        self.widths = [step.multiply_add(skew, scale=s, function=Function.EXP) for s in (1, -1)]
        self.x = [
            step.multiply_add(inputs, width, step.multiply_add(threshold, width, scale=-1), sign)
            for width, sign in zip(self.widths, (1, -1), strict=True)
        ]
        self.own = [apply(Function.LOG_MILLS, x) for x in self.x]
        self.log_ratio = self.own[0] - self.own[1]

    def _odds(self, function: Function) -> Buffer:
        """A function of the log-odds of being above zero."""
        twice = self.step.multiply_add(self.skew, scale=2)
        return self.step.multiply_add(self.log_ratio, z=twice, function=function)

    def cumulants(self) -> Buffer:
        return self._odds(Function.SOFTPLUS) + self.own[1] - self.skew

    def draw(self) -> Buffer:
        step, (above, below) = self.step, self.x
        is_above = step.corrupt(self._odds(Function.SIGMOID), Noise.BERNOULLI)
        is_above.sparse = False
        sizes = step.corrupt(is_above * (above - below) + below, Noise.CUT_NORMAL)
        return sizes * (is_above * (self.widths[0] + self.widths[1]) - self.widths[1])

    def respond(self) -> Response:
        p = self._odds(Function.SIGMOID)
        above, below = (_cut_mean(*side) for side in zip(self.x, self.own, strict=True))
        above, below = above * p, below - below * p
        plus, minus = above * self.widths[0], below * self.widths[1]
        by_skew = (self.x[0] * above + (2 * p - 1)) - self.x[1] * below
        return Response(plus - minus, slopes=(-plus - minus, by_skew))


class DoubleRectifiedHidden(HiddenUnits):
    """U = (h / s)² / 2 + threshold |h|, where s is exp(skew) above zero and exp(-skew) below.

    With the bias, these span the dReLU units of Tubiana, Cocco and Monasson (2019), up to scale.
    """

    shape_names = "threshold", "skew"
    has_peaks = True

    def _law(self, inputs: Buffer) -> Law:
        return _TwoSided(inputs, *self.shape)


HIDDEN_UNITS: dict[str, type[HiddenUnits]] = {
    "binary": BinaryHidden,
    "gaussian": GaussianHidden,
    "relu": RectifiedHidden,
    "drelu": DoubleRectifiedHidden,
}
