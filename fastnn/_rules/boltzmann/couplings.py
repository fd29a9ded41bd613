"""The pairwise couplings that hidden units induce between categorical columns."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fastnn._base.pools import one_thread
from fastnn._base.tables import require_memory
from fastnn._base.threads import run_tasks, thread_count
from fastnn._base.types import Array
from fastnn._engine.columns import share
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._kernels.ops import Buffer, Sharing
from fastnn._rules.boltzmann.machine import Machine, Model

NUDGE = 2**-5  # large enough for float32; a slope errs by about a sixth of its square
BLOCK_STATES, WORK_FOR_A_THREAD = 96, 2**26


def zero_sum(weights: Array, edges: Array) -> Array:
    """Less their mean in each group. That part only adds to a hidden unit's bias."""
    sizes = np.diff(edges)
    return weights - (np.add.reduceat(weights, edges[:-1], axis=1) / sizes).repeat(sizes, axis=1)


def mean_variances(engine: Engine, model: Model, means: Array, rows: Array) -> Array:
    """Of each hidden unit, which is the slope of its mean, given a draw from each of these `rows`.

    `means` has the states' probabilities.
    """

    def slopes(step: Step, logits: Buffer) -> Buffer:
        rbm, v = Machine(step, model), step.like(logits, sparse=True)
        inputs = rbm.hidden_inputs(share(logits, Sharing.DRAW, model.edges, v))
        return rbm.hidden.means(inputs + NUDGE) - rbm.hidden.means(inputs - NUDGE)

    logits = Feed.of(np.log(np.maximum(means, 1e-30, dtype=engine.dtype))).only(rows)
    rises = engine.evaluate(logits.through(slopes, len(model.c)))
    return np.maximum(rises.mean(axis=0, dtype=np.float64), 0) / (2 * NUDGE)


def _upper_norms(factors: Array, edges: Array, n_threads: int | None) -> Array:
    """Of the blocks of factorsᵀ factors, some columns at a time. Most below the diagonal are 0."""
    count = len(edges) - 1
    squares = np.zeros((count, count))

    def fill(ends: tuple[int, int]) -> None:
        first, stop = ends
        rest, starts = factors[:, edges[first] :], edges[first:] - edges[first]
        own = rest[:, : starts[stop - first]].T @ rest
        owners = np.eye(stop - first, dtype=own.dtype).repeat(np.diff(starts)[: stop - first], 1)
        by_state = owners @ np.square(own, out=own)
        squares[first:stop, first:] = np.add.reduceat(by_state, starts[:-1], axis=1)

    firsts = np.unique(edges[:-1] // BLOCK_STATES, return_index=True)[1]
    worthwhile = factors.size * factors.shape[1] // WORK_FOR_A_THREAD
    with one_thread():
        run_tasks(fill, [*pairwise([*firsts, count])], thread_count(n_threads, worthwhile))
    return np.sqrt(squares, out=squares)


def couplings(weights: Array, variances: Array, edges: Array, n_threads: int | None) -> Array:
    """The norms of the blocks of Wᵀ diag(variances) W, corrected as by Dunn et al. (2008)."""
    require_memory(24 * len(edges) ** 2, f"Coupling {len(edges) - 1:,} columns")
    deviations = np.sqrt(variances)[:, None]
    factors = np.multiply(zero_sum(weights, edges), deviations, dtype=weights.dtype)
    unit = float(max(factors.max(), -factors.min())) or 1.0  # keeps fourth powers in range
    norms = unit**2 * _upper_norms(factors / unit, edges, n_threads)
    norms = np.triu(norms, 1) + np.triu(norms, 1).T
    sums = norms.sum(axis=0)
    corrected = norms - np.outer(sums, sums) / (sums.sum() or 1)
    np.fill_diagonal(corrected, 0)
    return corrected
