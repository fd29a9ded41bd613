"""A frozen layer, which the engine can also apply without recording a step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer, Step
from fastnn._kernels.contract import LayerKernel
from fastnn._kernels.ops import Activation, Buffer


@dataclass(frozen=True)
class Dense:
    """A frozen layer: gain * activation(x @ weights + bias)."""

    weights: Array
    bias: Array | None = None
    activation: Activation = Activation.IDENTITY
    gain: Array | None = None

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        bias = None if self.bias is None else step.constant(self.bias)
        y = step.forward(x, Layer(step.constant(self.weights), bias, self.activation))
        return y if self.gain is None else step.multiply_add(y, step.constant(self.gain))

    def at_once(self, kernel: LayerKernel, x: Array) -> Array:
        """The same on a few rows, with no step recorded."""
        bias = np.zeros(self.weights.shape[1]) if self.bias is None else self.bias.ravel()
        if self.weights.shape != (x.shape[1], *bias.shape):
            raise ValueError(
                f"Shapes do not match: {x.shape[1]} columns meet weights of {self.weights.shape} "
                f"and biases of {bias.shape}."
            )
        y = kernel(x, self.weights, np.ascontiguousarray(bias, x.dtype), self.activation)
        return y if self.gain is None else y * self.gain.astype(x.dtype)

    def after(self, feed: Feed) -> Feed:
        return feed.through(self, self.weights.shape[1])
