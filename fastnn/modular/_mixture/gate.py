"""A tree of softmax gates. A flat mixture's has one level."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn.modular._mixture.experts import Expert, Family, MixtureData
from fastnn.modular._mixture.linear import SoftmaxProblem, log_softmax, n_logits, normalise, penalty


class SoftmaxGate(NamedTuple):
    levels: list[Array]
    """From the root down, each of shape (nodes, logits, features + 1)."""

    @classmethod
    def even(cls, branching: Sequence[int], width: int) -> SoftmaxGate:
        nodes = [math.prod(branching[:depth]) for depth in range(len(branching))]
        shapes = zip(nodes, map(n_logits, branching), strict=True)
        return cls([np.zeros((*shape, width)) for shape in shapes])

    def log_weights(self, design: Array) -> Array:
        """For each expert and example, the sum of the logarithms along the path from the root."""
        logs = np.zeros((1, design.shape[1]))
        for level in self.levels:
            nodes = zip(logs, level, strict=True)
            logs = np.vstack([above + log_softmax(W @ design) for above, W in nodes])
        return logs

    def posterior(self, family: Family, experts: Sequence[Expert], data: MixtureData) -> Array:
        """The experts' responsibilities for the training rows."""
        logs = [family.log_density(expert, data.design, data.y) for expert in experts]
        return normalise(self.log_weights(data.design) + logs)[0]

    def penalty(self, alpha: Array) -> float:
        return sum(penalty(level, alpha) for level in self.levels)

    def improved(self, design: Array, counts: Array, alpha: Array) -> SoftmaxGate:
        """Each node learns how the experts' weighted responsibilities divide among its children."""
        levels: list[Array] = []
        for level in reversed(self.levels):
            by_node = counts.reshape(len(level), -1, design.shape[1])
            nodes = zip(level, by_node, strict=True)
            levels.append(np.stack([SoftmaxProblem(design, c, alpha).improve(W) for W, c in nodes]))
            counts = by_node.sum(axis=1)
        return SoftmaxGate(levels[::-1])
