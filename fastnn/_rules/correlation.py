"""Negative correlation learning (Chen, Algorithm 28.6). The loss is the mean of the members' own.

A member's error is e = f - y, so f - F is e less the mean error, whatever the cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastnn._engine.engine import Rule
from fastnn._engine.step import Layer, Step
from fastnn._kernels.ops import Buffer, Cost, Term
from fastnn._rules.network import ForwardPass, Network, Targets

MOST_SIDE_BY_SIDE = 2**13  # members² × hidden units; the products with zeros then outweigh the gain


def negative_correlation(
    networks: Sequence[Network], targets: Targets, penalty: float
) -> tuple[Rule, list[Network]]:
    """The rule, and the networks that it will train, which start from these."""
    n, coefs = len(networks), networks[0].coefs
    pull, width = penalty * (1 - 1 / n), len(coefs[-1])
    is_simple = len(coefs) == 2 and coefs[1].shape[1] == 1 and targets.cost == Cost.SQUARED_ERROR
    if not is_simple or n * n * width > MOST_SIDE_BY_SIDE:
        return OneByOne(networks, targets, pull), list(networks)
    W = np.hstack([net.coefs[0] for net in networks])
    v = np.vstack([net.coefs[1] for net in networks])
    b, c = (np.concatenate([net.intercepts[layer] for net in networks]) for layer in (0, 1))
    views = zip(np.hsplit(W, n), np.split(v, n), np.split(b, n), np.split(c, n), strict=True)
    joined = replace(networks[0], coefs=[W, v], intercepts=[b, c])
    trained = [replace(joined, coefs=list(own[:2]), intercepts=list(own[2:])) for own in views]
    return SideBySide(joined, targets, pull), trained


@dataclass(frozen=True)
class OneByOne:
    networks: Sequence[Network]
    targets: Targets
    pull: float

    def __call__(self, step: Step, x: Buffer) -> None:
        n, answers, shared = len(self.networks), self.targets.batch(step), None
        members = [ForwardPass(step, net, x, name=f"{i}.") for i, net in enumerate(self.networks)]
        errors = [step.loss(self.targets.cost, m.outputs, *answers, scale=1 / n) for m in members]
        for error in errors:
            shared = step.multiply_add(error, z=shared, scale=self.pull / n)
        for member, error in zip(members, errors, strict=True):
            member.descend(step.multiply_add(error, z=shared, scale=1 - self.pull))


@dataclass(frozen=True)
class SideBySide:
    """Members of one hidden layer and one real output, as one network with an output for each.

    Its few wide operations take half the time of their many narrow ones.
    """

    joined: Network
    targets: Targets
    pull: float

    def __call__(self, step: Step, x: Buffer) -> None:
        W, v = self.joined.coefs
        b, c = self.joined.intercepts
        activation = self.joined.activations[0]
        n, output_weights, output_bias = len(c), step.parameter("v", v.T), step.parameter("c", c)
        owners = step.constant(np.eye(n).repeat(len(v) // n, axis=1))
        hidden = Layer(step.parameter("W", W), step.parameter("b", b), activation)
        output = Layer(owners * output_weights, output_bias, transposed=True)

        h, (y, weights) = step.forward(x, hidden), self.targets.batch(step)
        h.sparse = False  # too narrow a product to gain from skipping zeros
        each_y = step.forward(y, Layer(step.constant(np.ones((1, n)))))
        errors = step.loss(Cost.SQUARED_ERROR, step.forward(h, output), each_y, weights, 1 / n)
        mixing = step.constant((1 - self.pull) * np.eye(n) + self.pull / n)
        delta = step.forward(errors, Layer(mixing))

        step.descend_layer(hidden, x, step.backward(delta, output, h, activation))
        own_gradients = step.total(Term(delta, h)) * owners
        step.descend(output_weights, step.mean(own_gradients, n))
        step.descend(output_bias, step.mean(delta))
