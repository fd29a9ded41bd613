"""Feed-forward networks, and global supervised learning (Chen, Algorithm 28.4)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fastnn._kernels.ops import Activation, Array, Buffer, Cost, Noise, Source, Term
from fastnn._steps.step import Layer, Step


@dataclass(frozen=True)
class Network:
    """Layers with (inputs, outputs) weights, and an activation for each."""

    coefs: Sequence[Array]
    intercepts: Sequence[Array]
    activations: Sequence[Activation]

    def __call__(self, step: Step, x: Buffer) -> Buffer:
        for W, b, activation in zip(self.coefs, self.intercepts, self.activations, strict=True):
            x = step.forward(x, Layer(step.constant(W), step.constant(b), activation))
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
        weights = [step.parameter(f"coefs.{i}", W) for i, W in enumerate(net.coefs)]
        biases = [step.parameter(f"intercepts.{i}", b) for i, b in enumerate(net.intercepts)]
        layers = [Layer(*parts) for parts in zip(weights, biases, net.activations, strict=True)]
        streams = [step.new_stream() for _ in layers[:-1]]

        inputs, hidden = [x], []
        for layer, stream in zip(layers[:-1], streams, strict=True):
            hidden.append(step.forward(inputs[-1], layer))
            inputs.append(self._drop(step, hidden[-1], stream))
        delta = self.targets.error(step, step.forward(inputs[-1], layers[-1]))

        for i in reversed(range(len(layers))):
            gradients = Term(inputs[i], delta), step.mean(delta)
            if i > 0:  # before this layer's weights move
                delta = step.backward(delta, layers[i], hidden[i - 1], layers[i - 1].activation)
                delta = self._drop(step, delta, streams[i - 1])
            step.descend(weights[i], gradients[0])
            step.descend(biases[i], gradients[1])

    def _drop(self, step: Step, x: Buffer, stream: int) -> Buffer:
        return step.corrupt(x, Noise.DROPOUT, self.dropout, stream=stream) if self.dropout else x
