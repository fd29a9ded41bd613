"""A product of supervised experts (Hinton, 2002), each with its own view of the columns.

An expert whose view is absent is left out. The others are told which are there, since their right
weights depend on that wherever views do not merely repeat each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, mul

import numpy as np

from fastnn._base.types import Array
from fastnn._engine import columns
from fastnn._engine.columns import across, apply, clip, join, take
from fastnn._engine.encoder import Recipe, encode
from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Function, Noise, Reduction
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

    def ask(self, step: Step, x: Buffer) -> tuple[list[Buffer], Buffer]:
        """Each expert's outputs, and a column for each that is 1 where its view is there."""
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

    def _views(self, step: Step, x: Buffer, dropout: float) -> tuple[list[Buffer], Buffer]:
        known = step.columns(x, x.columns - len(self.owners), x.columns)
        present = clip(step.forward(known, Layer(step.constant(self.owners))), 0, 1)
        present = step.corrupt(present, Noise.MASKING, dropout) if dropout else present
        absent = 1 - present
        return [join([_inputs(x, own), absent]) for own in self.inputs], present

    def _combine(self, outputs: list[Buffer], present: Buffer) -> Sequence[Buffer]:
        return [reduce(add, map(mul, outputs, _each(present)))]

    def _errors(
        self, outputs: list[Buffer], present: Buffer, bias: Buffer, targets: Targets
    ) -> tuple[Buffer, list[Buffer]]:
        """The gradients for the bias and for each expert's outputs."""
        error = targets.error(bias.step, self._combine(outputs, present)[0] + bias)
        return error, [error * flag for flag in _each(present)]


class NormalProduct(Product):
    """Each expert gives means, and then log precisions. With no expert the precision is 1."""

    def moments(self, step: Step, x: Buffer) -> list[Buffer]:
        """The means, the standard deviations, and the number of absent views."""
        means, precisions, n_present, *_ = self._combine(*self.ask(step, x))
        deviations = apply(Function.INVERSE_SQRT, precisions)
        return [means + self.bias, deviations, len(self.experts) - n_present]

    def _combine(self, outputs: list[Buffer], present: Buffer) -> Sequence[Buffer]:
        """The product's means and precisions, and the number of views that are there.

        Then the experts' means, precisions and saturations, each side by side: an operation on a
        few columns takes as long as on one.
        """
        count, width, both = len(outputs), len(self.bias), join(outputs)
        places = np.arange(both.columns).reshape(count, 2, width)
        means, logs = take(both, places[:, 0]), take(both, places[:, 1])
        share = apply(Function.SIGMOID, logs * (2 / WIDEST_LOG))
        flags = present if width == 1 else take(present, np.arange(count).repeat(width))
        precisions = apply(Function.EXP, (2 * share - 1) * WIDEST_LOG) * flags
        n_present, experts = columns.reduce(present, Reduction.SUM), across(count, width)
        total = columns.reduce(precisions, Reduction.SUM, experts) + clip(1 - n_present, 0)
        pull = columns.reduce(means * precisions, Reduction.SUM, experts)
        return [
            pull * apply(Function.RECIPROCAL, total),
            total,
            n_present,
            means,
            precisions,
            share,
        ]

    def _errors(
        self, outputs: list[Buffer], present: Buffer, bias: Buffer, targets: Targets
    ) -> tuple[Buffer, list[Buffer]]:
        step, (mean, total, _, means, precisions, share) = (
            bias.step,
            self._combine(outputs, present),
        )
        y, weights = targets.batch(step)
        gap = mean + bias - y
        step.count(total * gap * gap - apply(Function.LOG, total), weights, 0.5)
        surprise = 0.5 * (gap * gap - apply(Function.RECIPROCAL, total))
        if weights:
            gap, surprise = gap * weights, surprise * weights
        count, width = len(outputs), len(self.bias)
        gaps, mean, surprise = (
            join([own] * count) if width > 1 else own for own in (gap, mean, surprise)
        )
        at_logs = precisions * (gaps * (means - mean) + surprise) * (4 * (share - share * share))
        both = join([precisions * gaps, at_logs])
        places = np.arange(both.columns).reshape(2, count, width)
        return total * gap, [take(both, own) for own in places.swapaxes(0, 1)]


def _inputs(x: Buffer, places: Array) -> Buffer:
    """A run of neighbours is only copied."""
    if len(places) and (np.diff(places) == 1).all():
        x.sparse = False
        return x.step.columns(x, int(places[0]), int(places[-1]) + 1)
    return encode(x.step, x, Recipe(places, low=-np.inf, high=np.inf).as_array())


def _each(x: Buffer) -> list[Buffer]:
    return [x.step.columns(x, i, i + 1) for i in range(x.columns)]
