"""A frozen layer."""

from __future__ import annotations

from dataclasses import dataclass

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer


@dataclass(frozen=True)
class Dense:
    """gain * activation(x @ weights + bias)."""

    weights: Array
    bias: Array | None = None
    activation: Activation = Activation.IDENTITY
    gain: Array | None = None

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        bias = None if self.bias is None else step.constant(self.bias)
        y = step.forward(x, Layer(step.constant(self.weights), bias, self.activation))
        return y if self.gain is None else y * self.gain

    def after(self, feed: Feed) -> Feed:
        return feed.through(self, self.weights.shape[1])
