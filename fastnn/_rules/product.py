"""A product of supervised experts (Hinton, 2002), each with its own view of the columns.

An expert whose view is absent is left out. The others are told which are there, since their right
weights depend on that wherever views do not merely repeat each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import apply, clip, join
from fastnn._engine.encoder import Recipe, encode
from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Function, Noise
from fastnn._rules.network import ForwardPass, Network, Targets

WIDEST_LOG = 12.0  # of a precision, either way. It saturates softly


@dataclass(frozen=True)
class Product:
    """Logits add. The last inputs are a flag for each column of X, and `owners` has their views."""

    experts: Sequence[Network]
    inputs: Sequence[Array]
    """The places of each expert's own."""
    owners: Array
    bias: Array

    @property
    def coefs(self) -> list[Array]:
        return [W for expert in self.experts for W in expert.coefs]

    @property
    def intercepts(self) -> list[Array]:
        return [*(b for expert in self.experts for b in expert.intercepts), self.bias]

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        return self._combine(*self.ask(step, x))[0] + self.bias

    def after(self, feed: Feed) -> Feed:
        return feed.through(self, len(self.bias))

    def ask(self, step: Step, x: Buffer) -> tuple[list[Buffer], list[Buffer]]:
        """Each expert's outputs, and the column that is 1 where its view is there."""
        views, flags = self._views(step, x, 0)
        return [expert(step, view) for expert, view in zip(self.experts, views, strict=True)], flags

    def learn(
        self, step: Step, x: Buffer, targets: Targets, dropout: float, view_dropout: float
    ) -> None:
        views, flags = self._views(step, x, view_dropout)
        passes = [
            ForwardPass(step, expert, view, dropout, f"{i}.")
            for i, (expert, view) in enumerate(zip(self.experts, views, strict=True))
        ]
        bias = step.parameter("bias", self.bias)
        error, errors = self._errors([own.outputs for own in passes], flags, bias, targets)
        for own, delta in zip(passes, errors, strict=True):
            own.descend(delta)
        step.descend(bias, step.mean(error))

    def _views(self, step: Step, x: Buffer, dropout: float) -> tuple[list[Buffer], list[Buffer]]:
        known = step.columns(x, x.columns - len(self.owners), x.columns)
        present = clip(step.forward(known, Layer(step.constant(self.owners))), 0, 1)
        present = step.corrupt(present, Noise.MASKING, dropout) if dropout else present
        absent, everything = 1 - present, {"low": -np.inf, "high": np.inf}
        views = [
            join([encode(step, x, Recipe(own, **everything).as_array()), absent])
            for own in self.inputs
        ]
        return views, [step.columns(present, i, i + 1) for i in range(present.columns)]

    def _combine(self, outputs: list[Buffer], flags: list[Buffer]) -> Sequence[Buffer]:
        return [reduce(add, (own * flag for own, flag in zip(outputs, flags, strict=True)))]

    def _errors(
        self, outputs: list[Buffer], flags: list[Buffer], bias: Buffer, targets: Targets
    ) -> tuple[Buffer, list[Buffer]]:
        """The gradients for the bias and for each expert's outputs."""
        error = targets.error(bias.step, self._combine(outputs, flags)[0] + bias)
        return error, [error * flag for flag in flags]


class NormalProduct(Product):
    """Each expert gives means, and then log precisions. With no expert the precision is 1."""

    def moments(self, step: Step, x: Buffer) -> list[Buffer]:
        """The means, the standard deviations, and the number of absent views."""
        outputs, flags = self.ask(step, x)
        means, precisions, *_ = self._combine(outputs, flags)
        deviations = apply(Function.INVERSE_SQRT, precisions)
        return [means + self.bias, deviations, len(flags) - reduce(add, flags)]

    def _split(self, outputs: Buffer, flag: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        """Means, precisions, and the slopes of their logs in the outputs."""
        step, width = outputs.step, len(self.bias)
        share = apply(Function.SIGMOID, step.columns(outputs, width, 2 * width) * (2 / WIDEST_LOG))
        precisions = apply(Function.EXP, (2 * share - 1) * WIDEST_LOG) * flag
        return step.columns(outputs, 0, width), precisions, 4 * (share - share * share)

    def _combine(self, outputs: list[Buffer], flags: list[Buffer]) -> Sequence[Buffer]:
        """The product's means and precisions, and then each expert's `_split`."""
        parts = [*map(self._split, outputs, flags)]
        total = reduce(add, (own[1] for own in parts)) + clip(1 - reduce(add, flags), 0)
        mean = reduce(add, (own[0] * own[1] for own in parts)) * apply(Function.RECIPROCAL, total)
        return [mean, total, *(buffer for own in parts for buffer in own)]

    def _errors(
        self, outputs: list[Buffer], flags: list[Buffer], bias: Buffer, targets: Targets
    ) -> tuple[Buffer, list[Buffer]]:
        step, (mean, total, *parts) = bias.step, self._combine(outputs, flags)
        y, weights = targets.batch(step)
        gap = mean + bias - y
        step.count(total * gap * gap - apply(Function.LOG, total), weights, 0.5)
        surprise = 0.5 * (gap * gap - apply(Function.RECIPROCAL, total))
        if weights:
            gap, surprise = gap * weights, surprise * weights
        errors = [
            join([precision * gap, precision * (gap * (own - mean) + surprise) * slope])
            for own, precision, slope in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        ]
        return total * gap, errors
