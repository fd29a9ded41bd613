"""The passes that give a network's Jacobian, in factors, for second-order methods."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer
from fastnn._rules.network import Network, Targets


@dataclass(frozen=True)
class Factors:
    """In row r, output k has the slope inputs[l][r, i] * slopes[l][k, r, j] in coefs[l][i, j].

    The step that it records fills these arrays with a batch's values, and changes no weight.
    """

    network: Network
    targets: Targets
    inputs: list[Array]
    """For each layer, (rows, its inputs)."""
    slopes: list[Array]
    """For each layer, (outputs, rows, its units): each output's slope in each unit's net input."""
    outputs: Array
    errors: Array
    """The gradient of each row's weighted cost in its outputs."""
    weights: Array
    """A column of the rows' weights."""

    @classmethod
    def empty(cls, network: Network, targets: Targets, n_rows: int) -> Factors:
        dtype, n_outputs = network.coefs[0].dtype, len(network.intercepts[-1])
        inputs = [np.empty((n_rows, W.shape[0]), dtype) for W in network.coefs]
        slopes = [np.empty((n_outputs, n_rows, W.shape[1]), dtype) for W in network.coefs[:-1]]
        # The last layer is linear, so its units are the outputs themselves.
        identity = np.eye(n_outputs, dtype=dtype)[:, None]
        slopes.append(np.broadcast_to(identity, (n_outputs, n_rows, n_outputs)))
        outputs, errors = np.empty((2, n_rows, n_outputs), dtype)
        return cls(network, targets, inputs, slopes, outputs, errors, np.ones((n_rows, 1), dtype))

    def __call__(self, step: Step, x: Buffer) -> None:
        net, layers, values = self.network, [], [x]
        for W, b, activation in zip(net.coefs, net.intercepts, net.activations, strict=True):
            layers.append(Layer(step.constant(W), step.constant(b), activation))
            values.append(step.forward(values[-1], layers[-1]))
        for value, destination in zip(values, [*self.inputs, self.outputs], strict=True):
            step.emit(value, destination)

        outputs, (wanted, weights) = values[-1], self.targets.batch(step)
        errors = step.loss(self.targets.cost, outputs, wanted, weights, level=self.targets.level)
        step.emit(errors, self.errors)
        if weights:
            step.emit(weights, self.weights)
        if len(layers) == 1:
            return

        for k, unit in enumerate(np.eye(outputs.columns)):
            delta = step.like(outputs) + unit
            for i in reversed(range(1, len(layers))):
                delta = step.backward(delta, layers[i], values[i], layers[i - 1].activation)
                step.emit(delta, self.slopes[i - 1][k])
