"""The fast encoders: code = gain * unit(x Wᵀ + bias)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fastnn._base.types import Array
from fastnn._engine.columns import apply, clip
from fastnn._engine.dense import Dense
from fastnn._engine.step import Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Function, Term
from fastnn._rules.sparse.coding import Objective

STEEP = 1e30
GAIN_HASTE, LEAST_GAIN = 10.0, 1e-6


def shrink(x: Buffer, threshold: float, positive: bool, into: Buffer | None = None) -> Buffer:
    """Toward zero by the threshold, and no further. If `positive`, anything below it is zero."""
    if positive:
        less = x.step.filled(-threshold, 1)
        return x.step.multiply_add(x, z=less, bounds=(0, math.inf), into=into)
    within = x.step.multiply_add(x, bounds=(-threshold, threshold), into=into)
    return x.step.multiply_add(within, z=x, scale=-1, into=within)


@dataclass(frozen=True)
class Shrinking(Dense):
    """A frozen layer whose values shrink before its gain."""

    threshold: float = 0.0

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        values = shrink(Dense.__call__(replace(self, gain=None), step, x), self.threshold, False)
        return values * self._gains


class Encoder(NamedTuple):
    """Its arrays, and its `kind` of unit: "tanh", "shrinkage" or, for positive codes, "relu"."""

    W: Array
    bias: Array
    gain: Array
    kind: str = "tanh"

    @property
    def activation(self) -> Activation:
        return Activation.TANH if self.kind == "tanh" else Activation.IDENTITY

    def descend_gain(self, gain: Buffer, term: Term) -> None:
        """Shrinking units' gains move by factors. Where many atoms overlap, they are very small."""
        step = gain.step
        before = None if self.kind == "tanh" else step.multiply_add(gain)
        step.descend(gain, term)
        if before:
            factors = apply(Function.EXP, GAIN_HASTE * (gain - before), -1, 1)
            step.multiply_add(before, factors, bounds=(LEAST_GAIN, math.inf), into=gain)

    def frozen(self, threshold: float) -> Dense:
        if self.kind == "shrinkage":
            return Shrinking(self.W.T, self.bias, gain=self.gain, threshold=threshold)
        bias = self.bias - threshold if self.kind == "relu" else self.bias
        return Dense(self.W.T, bias, Activation[self.kind.upper()], self.gain)


class Prediction:
    """An encoder's codes for a batch, given its layer's values."""

    def __init__(self, kind: str, values: Buffer, gain: Buffer, objective: Objective) -> None:
        self._kind, self._gain, self._objective = kind, gain, objective
        step, is_dense = values.step, kind == "tanh"
        self._units = values if is_dense else shrink(values, objective.alpha, kind == "relu")
        codes = step.like(values, sparse=not is_dense)
        self.codes = step.multiply_add(self._units, gain, into=codes)

    def errors(self, optimal: Buffer, slope: Callable[[Buffer], Buffer]) -> tuple[Buffer, Buffer]:
        """The gradients at the layer's sums and at the gain.

        Tanh units follow ½‖codes - optimal‖², without its factor β, so that they also learn when
        β = 0. Shrinking ones follow the cost of their own codes, whose squared error has `slope`.
        """
        step, units, objective = optimal.step, self._units, self._objective
        if self._kind == "tanh":
            error = step.loss(Cost.SQUARED_ERROR, self.codes, optimal, scale=objective.beta)
            at_gain = error * units
            return (error - at_gain * units) * self._gain, at_gain
        if objective.beta:
            step.loss(Cost.SQUARED_ERROR, self.codes, optimal, scale=objective.beta, gradient=False)
        signs = step.multiply_add(self.codes, scale=STEEP, bounds=(-1, 1))
        error = objective.alpha * signs + slope(self.codes)
        is_on = clip(STEEP * units * units, 0, 1)
        return error * (is_on * self._gain), error * units
