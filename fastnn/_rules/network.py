"""Feed-forward networks, and global supervised learning (Chen, Algorithm 28.4)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Activation, Buffer, Cost, Noise, Source

FEW_OUTPUTS = 12


@dataclass(frozen=True)
class Network:
    """Layers with (inputs, outputs) weights, and an activation for each."""

    coefs: Sequence[Array]
    intercepts: Sequence[Array]
    activations: Sequence[Activation]

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        for layer in self._layers():
            x = layer(step, x)
        return x

    def after(self, feed: Feed) -> Feed:
        for layer in self._layers():
            feed = layer.after(feed)
        return feed

    def _layers(self) -> list[Dense]:
        return [
            Dense(*own) for own in zip(self.coefs, self.intercepts, self.activations, strict=True)
        ]


@dataclass(frozen=True)
class Targets:
    """What a network's outputs are held against, row for row with its inputs."""

    cost: Cost
    values: Source
    weights: Source | None = None
    level: float = 0.0
    """For a cost that has one."""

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


class ForwardPass:
    """A network's layers as parameters, whose names start with `name`, applied to a batch."""

    def __init__(
        self, step: Step, net: Network, x: Buffer, dropout: float = 0.0, name: str = ""
    ) -> None:
        self._step, self._dropout = step, dropout
        parts = zip(net.coefs, net.intercepts, net.activations, strict=True)
        self._layers = [_trainable(step, name, i, *layer) for i, layer in enumerate(parts)]
        self._streams = [step.new_stream() for _ in self._layers[:-1]]
        self._inputs, self._hidden = [x], []
        for layer, stream in zip(self._layers[:-1], self._streams, strict=True):
            self._hidden.append(step.forward(self._inputs[-1], layer))
            self._inputs.append(self._drop(self._hidden[-1], stream))
        self.outputs = step.forward(self._inputs[-1], self._layers[-1])

    def descend(self, delta: Buffer) -> None:
        """Carry the outputs' error back, and hand the optimiser every layer's gradients."""
        step, layers = self._step, self._layers
        for i, layer in reversed(list(enumerate(layers))):
            error = delta
            if i > 0:  # before this layer's weights move
                delta = step.backward(error, layer, self._hidden[i - 1], layers[i - 1].activation)
                delta = self._drop(delta, self._streams[i - 1])
            step.descend_layer(layer, self._inputs[i], error)

    def _drop(self, x: Buffer, stream: int) -> Buffer:
        if not self._dropout:
            return x
        return self._step.corrupt(x, Noise.DROPOUT, self._dropout, stream=stream)


@dataclass(frozen=True)
class Backpropagation:
    """One supervised update of a network whose last layer is linear."""

    network: Network
    targets: Targets
    dropout: float = 0.0

    def __call__(self, step: Step, x: Buffer) -> None:
        forward = ForwardPass(step, self.network, x, self.dropout)
        forward.descend(self.targets.error(step, forward.outputs))


def _trainable(
    step: Step, name: str, number: int, W: Array, b: Array, activation: Activation
) -> Layer:
    # A layer with few outputs is held a row per output, which leaves fewer, fuller rows to update.
    transposed = W.shape[1] < min(W.shape[0], FEW_OUTPUTS)
    weights = step.parameter(f"{name}coefs.{number}", W.T if transposed else W)
    return Layer(weights, step.parameter(f"{name}intercepts.{number}", b), activation, transposed)
