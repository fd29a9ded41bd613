"""A frozen layer."""

from __future__ import annotations

from dataclasses import dataclass

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.filters import Filters
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Windows


@dataclass(frozen=True)
class Dense:
    """gain * activation(x @ weights + bias). With `windows`, x is each of those, and it pools."""

    weights: Array
    bias: Array | None = None
    activation: Activation = Activation.IDENTITY
    gain: Array | None = None
    windows: Windows | None = None

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        bias = None if self.bias is None else step.constant(self.bias)
        if self.windows:
            filters = Filters(step, self.windows, step.constant(self.weights.T), bias)
            return filters.values(x, self.activation)
        y = step.forward(x, Layer(step.constant(self.weights), bias, self.activation))
        return y if self.gain is None else y * self.gain

    def after(self, feed: Feed) -> Feed:
        return feed.through(self, self.windows.n_outputs if self.windows else self.weights.shape[1])
