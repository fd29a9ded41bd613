"""Frozen layers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.filters import Filters, Maps
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Function, Pooling, Windows


@dataclass(frozen=True)
class Dense:
    """gain * activation(x @ weights + bias). With `windows`, x is each of those, and it pools."""

    weights: Array
    bias: Array | None = None
    activation: Activation = Activation.IDENTITY
    gain: Array | None = None
    windows: Windows | None = None
    pooling: Pooling = Pooling.MAX

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        bias = None if self.bias is None else step.constant(self.bias)
        if self.windows:
            filters = Filters(step, self.windows, step.constant(self.weights.T), bias)
            y = filters.values(x, self.activation, self.pooling)
        else:
            y = step.forward(x, Layer(step.constant(self.weights), bias, self.activation))
        return y if self.gain is None else y * self._gains

    @property
    def _gains(self) -> Array:
        """One for each output."""
        assert self.gain is not None
        return np.tile(self.gain, self.windows.n_blocks) if self.windows else self.gain

    def after(self, feed: Feed) -> Feed:
        return feed.through(self, self.windows.n_outputs if self.windows else self.weights.shape[1])


@dataclass(frozen=True)
class Unpooled(Dense):
    """The way back: `weights` has a row for each filter, and `bias` a value for each pixel."""

    def __call__(self, step: Step, x: Buffer, winners: Buffer | None = None) -> Buffer:
        assert self.windows
        image = Filters(step, self.windows, step.constant(self.weights)).down(Maps(x, winners))
        if self.bias is None:
            return image
        function = Function[self.activation.name]
        return step.multiply_add(image, z=step.constant(self.bias), function=function, into=image)

    def after(self, feed: Feed) -> Feed:
        assert self.windows
        return feed.through(self, self.windows.n_inputs)
