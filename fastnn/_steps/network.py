"""Feed-forward networks, and global supervised learning (Chen, Algorithm 28.4)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fastnn._kernels.ops import Activation, Array, Buffer, Cost, Noise, Source
from fastnn._steps.feed import Feed
from fastnn._steps.step import Layer, Step

FEW_OUTPUTS = 12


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

    def after(self, feed: Feed) -> Feed:
        return feed.through(self, self.weights.shape[1])


@dataclass(frozen=True)
class Network:
    """Layers with (inputs, outputs) weights, and an activation for each."""

    coefs: Sequence[Array]
    intercepts: Sequence[Array]
    activations: Sequence[Activation]

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        for layer in zip(self.coefs, self.intercepts, self.activations, strict=True):
            x = Dense(*layer)(step, x)
        return x


@dataclass(frozen=True)
class Targets:
    """What a network's outputs are held against, row for row with its inputs."""

    cost: Cost
    values: Source
    weights: Source | None = None

    def error(self, step: Step, outputs: Buffer, gradient: bool = True) -> Buffer:
        weights = step.batch(self.weights) if self.weights else None
        return step.loss(self.cost, outputs, step.batch(self.values), weights, gradient=gradient)


@dataclass(frozen=True)
class Backpropagation:
    """One supervised update of a network whose last layer is linear."""

    network: Network
    targets: Targets
    dropout: float = 0.0

    def __call__(self, step: Step, x: Buffer) -> None:
        net = self.network
        parts = zip(net.coefs, net.intercepts, net.activations, strict=True)
        layers = [_trainable(step, number, *layer) for number, layer in enumerate(parts)]
        streams = [step.new_stream() for _ in layers[:-1]]

        inputs, hidden = [x], []
        for layer, stream in zip(layers[:-1], streams, strict=True):
            hidden.append(step.forward(inputs[-1], layer))
            inputs.append(self._drop(step, hidden[-1], stream))
        delta = self.targets.error(step, step.forward(inputs[-1], layers[-1]))

        for i, layer in reversed(list(enumerate(layers))):
            error = delta
            if i > 0:  # before this layer's weights move
                delta = step.backward(error, layer, hidden[i - 1], layers[i - 1].activation)
                delta = self._drop(step, delta, streams[i - 1])
            step.descend_layer(layer, inputs[i], error)

    def _drop(self, step: Step, x: Buffer, stream: int) -> Buffer:
        return step.corrupt(x, Noise.DROPOUT, self.dropout, stream=stream) if self.dropout else x


def _trainable(step: Step, number: int, W: Array, b: Array, activation: Activation) -> Layer:
    # A layer with few outputs is held a row per output, which leaves fewer, fuller rows to update.
    transposed = W.shape[1] < min(W.shape[0], FEW_OUTPUTS)
    weights = step.parameter(f"coefs.{number}", W.T if transposed else W)
    return Layer(weights, step.parameter(f"intercepts.{number}", b), activation, transposed)
