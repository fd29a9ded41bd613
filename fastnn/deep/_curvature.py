"""The Gauss-Newton matrix of a network, on all the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Cost
from fastnn._rules.jacobian import Factors
from fastnn._rules.network import Network, Targets
from fastnn.deep._gram import PairedGram, PlainGram, spans_of

CHUNK_ELEMENTS, CHUNK_ROWS = 2**22, 2**13  # of the Jacobian's factors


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
    """The mean loss of a network with other weights, its gradient, and its Gauss-Newton matrix.

    The matrix is the mean of Jᵀ H J, where J is the Jacobian of a row's outputs, and H is the
    Hessian of its weighted cost in them.
    """

    def __init__(self, engine: Engine, feed: Feed, targets: Targets, network: Network) -> None:
        self._engine, self._n_rows = engine, feed.n_rows
        shapes = [(W.shape[0] + 1, W.shape[1]) for W in network.coefs]
        self._spans = spans_of(shapes)
        self._weights = np.zeros(self._spans[-1].stop, engine.dtype)
        layers = [
            self._weights[s].reshape(shape) for s, shape in zip(self._spans, shapes, strict=True)
        ]
        network = replace(
            network, coefs=[W[:-1] for W in layers], intercepts=[W[-1] for W in layers]
        )
        is_paired = PairedGram.work(shapes) < PlainGram.work(shapes)
        self._gram = (PairedGram if is_paired else PlainGram)(
            shapes, engine.dtype, engine.n_threads
        )

        per_row = sum(inputs + shapes[-1][1] * units for inputs, units in shapes)
        n_chunks = -(-feed.n_rows // min(max(CHUNK_ELEMENTS // per_row, 1), CHUNK_ROWS))
        rows = np.arange(feed.n_rows) if feed.rows is None else feed.rows
        self._chunks = [Batches(len(own), 1, rows=own) for own in np.array_split(rows, n_chunks)]
        size = self._chunks[0].n_rows
        self._factors = Factors.empty(network, targets, size)
        self._inputs = [np.ones((inputs, size), engine.dtype) for inputs, _ in shapes]
        self._machine = engine.backend.assemble(engine.record(feed, self._factors, size))
        self._factors_of: bytes | None = None  # the weights, if one chunk holds every row

    def loss(self, weights: Array) -> float:
        return sum(loss * n for n, loss in self._run(weights)) / self._n_rows

    def __call__(self, weights: Array) -> tuple[Array, Array]:
        """The matrix, in the network's dtype, lasts one call. Only its upper half is whole."""
        gradient, are_held = np.zeros(len(weights)), weights.tobytes() == self._factors_of
        self._gram.clear()
        for n, _ in [(self._n_rows, 0.0)] if are_held else self._run(weights):
            self._add(n, gradient)
        return gradient / self._n_rows, self._gram.total()

    def _run(self, weights: Array) -> Iterator[tuple[int, float]]:
        """Fill the factors for each chunk in turn, and give its number of rows and mean loss."""
        self._weights[:], self._factors_of = weights, None
        self._machine.load()
        for chunk in self._chunks:
            yield chunk.n_rows, self._engine.run_once(self._machine, chunk)
        if len(self._chunks) == 1:
            self._factors_of = weights.tobytes()

    def _add(self, n: int, gradient: Array) -> None:
        factors, inputs, rooted = self._factors, [x[:, :n] for x in self._inputs], []
        outputs, errors = factors.outputs[:n].T, factors.errors[:n].T
        roots = np.sqrt(factors.weights[:n, 0] / self._n_rows)
        for x, values, own, span in zip(
            inputs, factors.inputs, factors.slopes, self._spans, strict=True
        ):
            x[:-1], slopes = values[:n].T, np.ascontiguousarray(own[:, :n].swapaxes(1, 2))
            gradient[span] += (x @ np.einsum("kr,kjr->rj", errors, slopes)).ravel()
            rooted.append(roots * _times_root(factors.targets.cost, outputs, slopes))
        self._gram.add(inputs, rooted)


def _times_root(cost: Cost, outputs: Array, slopes: Array) -> Array:
    """R @ slopes along the outputs, for an R with RᵀR the Hessian of each row's cost."""
    if cost in (Cost.SQUARED_ERROR, Cost.HUBER):  # whose curvature is at most 1
        return slopes
    logits = outputs[:, None]
    if cost == Cost.POISSON:
        return np.exp(logits / 2) * slopes
    if cost == Cost.CROSS_ENTROPY:
        return np.sqrt(expit(logits) * expit(-logits)) * slopes
    p = softmax(logits, axis=0)  # diag(p) - ppᵀ is the covariance under p
    return np.sqrt(p) * (slopes - (p * slopes).sum(axis=0))
