"""The units of a convolutional RBM with probabilistic max-pooling (Lee et al., 2009).

At most one unit of each block is on. A state is then whether one is, and which, so that the hidden
layer is `Maps` wherever another machine's is a buffer.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastnn._engine.filters import Filters, Maps
from fastnn._engine.step import Layer
from fastnn._kernels.ops import Activation, Buffer, Family, Function, Noise, Pooling, Term
from fastnn._rules.boltzmann.hidden import HiddenUnits, Response
from fastnn._rules.boltzmann.visible import GaussianUnits, VisibleUnits
from fastnn._rules.windows import unpooled


class PooledHidden(HiddenUnits):
    """A block is on with the sigmoid of the log of the sum of exp of its units' inputs."""

    span = 1.0

    def __init__(self, filters: Filters) -> None:
        self.step, self.filters, self.shape = filters.step, filters, ()
        self._unpooled = unpooled(filters.windows)

    def inputs(self, signal: Buffer, into: Buffer | None = None) -> Buffer:
        """Those of all the units. Only a path that tempers them needs them whole."""
        inputs = replace(self.filters, windows=self._unpooled).values(signal)
        return self.step.multiply_add(inputs, into=into) if into else inputs

    def respond(self, signal: Buffer, draws: bool = False) -> Any:
        """The means are an unbiased estimate: one unit is drawn to get its block's chance."""
        means = self.filters.draw(signal, Activation.SIGMOID)
        return Response(means, self._states(means) if draws else None)  # type: ignore[arg-type]

    def sample(self, signal: Buffer) -> Any:
        return self.respond(signal, draws=True).states

    def draw(self, inputs: Buffer, beta: Buffer) -> Any:
        return self._states(self._pooler().draw(inputs * beta, Activation.SIGMOID))

    def cumulant(self, inputs: Buffer) -> Buffer:
        return self.step.cumulant(
            self._pooler().values(inputs, pooling=Pooling.SOFT), Family.BINARY
        )

    def gain(self, inputs: Buffer, before: Buffer, after: Buffer) -> Buffer:
        pooler = self._pooler()
        old, new = (
            self.step.multiply_add(
                pooler.values(inputs * beta, pooling=Pooling.SOFT), function=Function.SOFTPLUS
            )
            for beta in (before, after)
        )
        return self.step.dot(new - old)

    def _states(self, means: Maps) -> Maps:
        return means._replace(values=self.step.corrupt(means.values, Noise.BERNOULLI))

    def _pooler(self) -> Filters:
        """Filters of one pixel, which only pool."""
        w = self.filters.windows
        blocks = w.pool_height, w.pool_width, *w.map_shape
        windows = type(w)(*self._unpooled.map_shape, 1, 1, 1, 1, 0, 0, *blocks)
        return Filters(self.step, windows, self.step.constant(np.eye(w.filters)))


class BinaryPixels(VisibleUnits):
    """The pixels of one channel share their parameters."""

    def __init__(self, filters: Filters, *settings: Any) -> None:
        super().__init__(filters.step, *settings)
        self._filters = filters

    def _forward(self, h: Any, layer: Layer, into: Buffer | None = None) -> Buffer:
        step, inputs, function = self.step, self._filters.down(h), Function[layer.activation.name]
        if not layer.blend:
            return step.multiply_add(inputs, z=layer.bias, function=function, into=into or inputs)
        beta, base = layer.blend
        return step.multiply_add(
            inputs + self.bias - base, beta, base, function=function, into=into
        )

    def _descend(self, parameter: Buffer, *terms: Term) -> None:
        self.step.descend(parameter, self._filters.by_channel(*terms))

    def _sample(self, h: Buffer, layer: Layer, means: Buffer | None, into: Buffer | None) -> Buffer:
        means = self._forward(h, replace(layer, activation=Activation.SIGMOID), means)
        return self.step.corrupt(means, Noise.BERNOULLI, into=into)


class GaussianPixels(BinaryPixels, GaussianUnits):
    pass
