"""The pairwise couplings that hidden units induce between categorical columns."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer
from fastnn._rules.boltzmann.machine import Machine, Model

NUDGE = 1e-3


def zero_sum(weights: Array, edges: Array) -> Array:
    """Less their mean in each group. That part only adds to a hidden unit's bias."""
    sizes = np.diff(edges)
    return weights - (np.add.reduceat(weights, edges[:-1], axis=1) / sizes).repeat(sizes, axis=1)


def mean_variances(engine: Engine, model: Model, rows: Array) -> Array:
    """Of each hidden unit given a row, which is the slope of its mean."""

    def slopes(step: Step, v: Buffer) -> Buffer:
        rbm = Machine(step, model)
        inputs = rbm.hidden_inputs(v)
        return (rbm.hidden.means(inputs + NUDGE) - rbm.hidden.means(inputs - NUDGE)) / (2 * NUDGE)

    return engine.evaluate(Feed.of(rows).through(slopes, len(model.c))).mean(axis=0)


def couplings(weights: Array, variances: Array, edges: Array) -> Array:
    """The norms of the blocks of Wᵀ diag(variances) W, corrected as by Dunn et al. (2008)."""
    require_memory(24 * len(edges) ** 2, f"Coupling {len(edges) - 1:,} columns")
    W = zero_sum(weights.astype(np.float64), edges)
    squares = (np.square(W[:, a:b].T * variances @ W).sum(axis=0) for a, b in pairwise(edges))
    norms = np.sqrt([np.add.reduceat(own, edges[:-1]) for own in squares])
    norms = np.triu(norms, 1) + np.triu(norms, 1).T
    sums = norms.sum(axis=0)
    corrected = norms - np.outer(sums, sums) / (sums.sum() or 1)
    np.fill_diagonal(corrected, 0)
    return corrected
