"""The Gauss-Newton matrix of a network, on all the rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy.special import expit, softmax

from fastnn._base.threads import WORK_PER_TASK, run_tasks, thread_count
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._kernels.ops import Cost
from fastnn._rules.jacobian import Factors
from fastnn._rules.network import Network, Targets

CHUNK_ELEMENTS = 2**22  # of the Jacobian
MOST_ROWS = 4096  # in one sum in the network's own dtype
WIDEST_BAND, NARROWEST_BAND = 512, 96


def flatten(coefs: Sequence[Array], intercepts: Sequence[Array]) -> Array:
    """One float64 vector. A layer's biases follow its weights, as if for one more input."""
    layers = zip(coefs, intercepts, strict=True)
    return np.concatenate([part.ravel() for layer in layers for part in layer], dtype=np.float64)


def assign(network: Network, vector: Array) -> None:
    """The inverse of `flatten`, in place."""
    for layer in zip(network.coefs, network.intercepts, strict=True):
        for part in layer:
            part[...], vector = vector[: part.size].reshape(part.shape), vector[part.size :]


class NormalEquations:
    """The mean loss's gradient and Gauss-Newton matrix, at the network's present weights.

    The matrix is the mean of Jᵀ H J, where J is the Jacobian of a row's outputs, and H is the
    Hessian of its weighted cost in them.
    """

    def __init__(self, engine: Engine, feed: Feed, targets: Targets, network: Network) -> None:
        self._engine, self._feed = engine, feed
        self._size = len(flatten(network.coefs, network.intercepts))
        per_row = self._size * len(network.intercepts[-1])
        n_chunks = -(-feed.n_rows // min(max(CHUNK_ELEMENTS // per_row, 1), MOST_ROWS))
        self._chunk_rows = -(-feed.n_rows // n_chunks)
        # Threads share out blocks of the matrix, which its size alone fixes.
        count = max(-(-self._size // WIDEST_BAND), min(self._size // NARROWEST_BAND, 2), 1)
        bands = [slice(*ends) for ends in pairwise(self._size * np.arange(count + 1) // count)]
        blocks = combinations_with_replacement(bands, 2)
        self._blocks = sorted(blocks, key=lambda block: block[0] == block[1])  # the dearer first
        worthwhile = min(
            len(self._blocks), per_row * self._size * self._chunk_rows // WORK_PER_TASK
        )
        self._n_threads = thread_count(engine.n_threads, worthwhile)
        self._factors = Factors.empty(network, targets, self._chunk_rows)
        program = engine.record(feed, self._factors, self._chunk_rows)
        self._machine = engine.backend.assemble(program)

    def __call__(self) -> tuple[Array, Array]:
        """Only the matrix's upper triangle is whole."""
        gradient, lower = np.zeros(self._size), np.zeros((self._size, self._size))

        def add(block: tuple[slice, slice]) -> None:
            lower[block[::-1]] += root[block[1]] @ root[block[0]].T

        self._machine.load()
        for n in self._engine.run_in_chunks(self._machine, self._feed, self._chunk_rows):
            root = self._root(n, gradient)
            run_tasks(add, self._blocks, self._n_threads)
        lower /= self._feed.n_rows
        return gradient / self._feed.n_rows, lower.T

    def _root(self, n: int, gradient: Array) -> Array:
        """The chunk's (R J)ᵀ, a row for each weight. Its gradient is added too."""
        factors, start = self._factors, 0
        outputs, errors, roots = (
            factors.outputs[:n],
            factors.errors[:n],
            np.sqrt(factors.weights[:n]),
        )
        root = np.empty((self._size, outputs.shape[1], n), outputs.dtype)
        for inputs, own in zip(factors.inputs, factors.slopes, strict=True):
            x, slopes = np.ones((inputs.shape[1] + 1, n), outputs.dtype), own[:, :n]
            x[:-1] = inputs[:n].T
            layer = slice(start, start := start + len(x) * slopes.shape[2])
            gradient[layer] += (x @ np.einsum("rk,krj->rj", errors, slopes, dtype=float)).ravel()
            rooted = roots * _times_root(factors.targets.cost, outputs, slopes)
            by_unit = np.ascontiguousarray(rooted.transpose(2, 0, 1))
            np.multiply(x[:, None, None], by_unit, out=root[layer].reshape(len(x), *by_unit.shape))
        return root.reshape(self._size, -1)


def _times_root(cost: Cost, outputs: Array, slopes: Array) -> Array:
    """R @ slopes along the outputs, for an R with RᵀR the Hessian of each row's cost."""
    if cost in (Cost.SQUARED_ERROR, Cost.HUBER):  # whose curvature is at most 1
        return slopes
    logits = outputs.T[:, :, None]
    if cost == Cost.POISSON:
        return np.exp(logits / 2) * slopes
    if cost == Cost.CROSS_ENTROPY:
        return np.sqrt(expit(logits) * expit(-logits)) * slopes
    p = softmax(logits, axis=0)  # diag(p) - ppᵀ is the covariance under p
    return np.sqrt(p) * (slopes - (p * slopes).sum(axis=0))
