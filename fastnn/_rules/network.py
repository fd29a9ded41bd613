"""Feed-forward networks, and global supervised learning (Chen, Algorithm 28.4)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import ClassVar

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed
from fastnn._engine.filters import Filters, Maps
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Noise, Source, Windows

FEW_OUTPUTS = 12


@dataclass(frozen=True)
class Network:
    """Layers with (inputs, outputs) weights, and an activation for each."""

    coefs: Sequence[Array]
    intercepts: Sequence[Array]
    activations: Sequence[Activation]
    windows: Sequence[Windows] = ()
    """Those of the first layers, if they are convolutional. Their inputs are then a window's."""

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        for layer in self.layers():
            x = layer(step, x)
        return x

    def after(self, feed: Feed) -> Feed:
        for layer in self.layers():
            feed = layer.after(feed)
        return feed

    def layers(self) -> list[Dense]:
        layers = zip(self.coefs, self.intercepts, self.activations, strict=True)
        return [Dense(W, b, own, None, w) for (W, b, own), w in zip_longest(layers, self.windows)]


@dataclass(frozen=True)
class Targets:
    """What a network's outputs are held against, row for row with its inputs."""

    cost: Cost
    values: Source
    weights: Source | None = None
    level: float = 0.0
    """For a cost that has one."""

    compares_rows: ClassVar[bool] = False
    """Whether a row's cost depends on the others in its batch."""

    def strata(self, rows: Array | None) -> Array:
        """For these rows of the table, the class that a split should keep in proportion."""
        values = self.values.table[slice(None) if rows is None else rows]
        if not self.cost.is_for_classes or values.shape[1] > 1:
            return np.zeros(len(values), np.intp)
        return values[:, 0].astype(np.intp)

    def batch(self, step: Step) -> tuple[Buffer, Buffer | None]:
        weights = step.batch(self.weights) if self.weights else None
        return step.batch(self.values), weights

    def error(self, step: Step, outputs: Buffer, gradient: bool = True) -> Buffer:
        return step.loss(self.cost, outputs, *self.batch(step), gradient=gradient, level=self.level)


class LayerPass:
    """A layer's arrays as parameters, applied to a batch."""

    def __init__(self, step: Step, layer: Dense, names: tuple[str, str], x: Buffer) -> None:
        # With few outputs it is held a row per output, which leaves fewer, fuller rows to update.
        W = layer.weights
        transposed = W.shape[1] < min(W.shape[0], FEW_OUTPUTS)
        weights = step.parameter(names[0], W.T if transposed else W)
        bias = _bias(step, names, layer)
        self._step, self._x = step, x
        self._layer = Layer(weights, bias, layer.activation, transposed)
        self.outputs, self.activation = step.forward(x, self._layer), layer.activation

    def backward(self, delta: Buffer, values: Buffer, activation: Activation) -> Buffer:
        return self._step.backward(delta, self._layer, values, activation)

    def descend(self, delta: Buffer) -> None:
        self._step.descend_layer(self._layer, self._x, delta)


class ConvPass(LayerPass):
    def __init__(self, step: Step, layer: Dense, names: tuple[str, str], x: Buffer) -> None:
        assert layer.windows
        weights, bias = step.parameter(names[0], layer.weights.T), _bias(step, names, layer)
        self._filters, self._x = Filters(step, layer.windows, weights, bias), x
        self.outputs, self._winners = self._filters.up(x, layer.activation)
        self.activation = layer.activation

    def backward(self, delta: Buffer, values: Buffer, activation: Activation) -> Buffer:
        return self._filters.down(Maps(delta, self._winners), values, activation)

    def descend(self, delta: Buffer) -> None:
        self._filters.descend(self._filters.outer(self._x, Maps(delta, self._winners)))


def _bias(step: Step, names: tuple[str, str], layer: Dense) -> Buffer:
    assert layer.bias is not None
    return step.parameter(names[1], layer.bias)


class ForwardPass:
    """A network's layers as parameters, whose names start with `name`, applied to a batch.

    Dropout leaves alone the maps that go from one convolutional layer to another.
    """

    def __init__(
        self, step: Step, net: Network, x: Buffer, dropout: float = 0.0, name: str = ""
    ) -> None:
        self._step, self._dropout, self._x = step, dropout, x
        self._streams = [step.new_stream() for _ in net.coefs[1:]]
        self._first_dropped = max(len(net.windows), 1)
        self._passes: list[LayerPass] = []
        for i, layer in enumerate(net.layers()):
            kind = ConvPass if layer.windows else LayerPass
            names = f"{name}coefs.{i}", f"{name}intercepts.{i}"
            self._passes.append(kind(step, layer, names, self._drop(x, i)))
            x = self._passes[-1].outputs
        self.outputs = x

    def descend(self, delta: Buffer, below: Activation | None = None) -> Buffer:
        """Carry the outputs' error back, and hand the optimiser every layer's gradients.

        Given the activation `below` that made the input, it returns the error before that.
        """
        passes = self._passes
        for i, own in reversed(list(enumerate(passes))):
            error = delta
            if i > 0:  # before this layer's weights move
                delta = own.backward(error, passes[i - 1].outputs, passes[i - 1].activation)
                delta = self._drop(delta, i)
            elif below is not None:
                delta = own.backward(error, self._x, below)
            own.descend(error)
        return delta

    def _drop(self, x: Buffer, layer: int) -> Buffer:
        """For the inputs of that layer."""
        if not self._dropout or layer < self._first_dropped:
            return x
        return self._step.corrupt(x, Noise.DROPOUT, self._dropout, stream=self._streams[layer - 1])


@dataclass(frozen=True)
class Backpropagation:
    """One supervised update of a network whose last layer is linear."""

    network: Network
    targets: Targets
    dropout: float = 0.0

    def __call__(self, step: Step, x: Buffer) -> None:
        forward = ForwardPass(step, self.network, x, self.dropout)
        forward.descend(self.targets.error(step, forward.outputs))
