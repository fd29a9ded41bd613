"""Weighted ridge and softmax regression: the M-step of gates and of linear experts.

Examples run along the last axis of every array here, which makes sums over a few classes fast.
A `design` is (features + 1, n) and ends on a row of ones, so the last column of `W` is the bias.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from fastnn._base.tables import row_blocks
from fastnn._base.types import Array

BIAS_SHARE = 0.01  # of the penalty; it keeps the bias of a class that never occurs finite
NEWTON_WEIGHTS = 48  # beyond so many, a Hessian costs more than it saves
NEWTON_STEPS, QUASI_NEWTON_STEPS, HALVINGS = 2, 6, 30
WHITENED_FEATURES = 256
TYPICAL_CURVATURE = 0.05  # p (1 - p)
JITTER = 1e-12
LOWEST_EXPONENT = -300.0  # subnormal numbers are slow
CACHED_ELEMENTS, FEWEST_EXAMPLES = 2**16, 512  # in a block


def with_ones(values: Array) -> Array:
    extended = np.ones((len(values) + 1, values.shape[1]))
    extended[:-1] = values
    return extended


def n_logits(n_classes: int) -> int:
    """Two classes take one logit, as a Bernoulli does, and a single class takes none."""
    return n_classes if n_classes > 2 else n_classes - 1


def normalise(logs: Array) -> tuple[Array, Array]:
    """The softmax of each column, and the logarithm of its normaliser."""
    top = logs.max(axis=0)
    shares = logs - top
    np.exp(np.maximum(shares, LOWEST_EXPONENT, out=shares), out=shares)
    totals = shares.sum(axis=0)
    shares /= totals
    return shares, top + np.log(totals)


def all_logits(logits: Array) -> Array:
    """With the zero of the first class, where `n_logits` leaves it out."""
    return logits if len(logits) > 2 else np.vstack([np.zeros(logits.shape[1]), logits])


def log_softmax(logits: Array) -> Array:
    logits = all_logits(logits)
    return logits - normalise(logits)[1]


def ridge(alpha: float | Array, width: int) -> Array:
    """The penalty's curvature for each column of weights."""
    strengths = np.full(width, alpha)
    strengths[-1] *= BIAS_SHARE
    return strengths


def penalty(W: Array, alpha: float | Array) -> float:
    return float((np.square(W) @ ridge(alpha, W.shape[-1])).sum()) / 2


def _regularised(curvature: Array, strengths: Array) -> Array:
    # Rounding would swallow the penalty beside large, collinear columns.
    return curvature + np.diag(strengths + JITTER * curvature.diagonal())


def _blocks(design: Array) -> Iterator[slice]:
    """The examples in turn, so that no temporary array is as large as the design."""
    width, n = design.shape
    return row_blocks(n, width, max(CACHED_ELEMENTS, FEWEST_EXAMPLES * width))


def _gram(design: Array, weights: Array) -> Array:
    gram, roots = np.zeros((len(design), len(design))), np.sqrt(weights)
    for block in _blocks(design):
        rooted = design[:, block] * roots[block]
        gram += rooted @ rooted.T
    return gram


def inverse_curvatures(design: Array, weights: Array, alpha: float | Array) -> Array:
    """For each row of weights, the inverse of that weighted Gram matrix with its penalty."""
    strengths = ridge(alpha, len(design))
    systems = [_regularised(_gram(design, own), strengths) for own in weights]
    return np.linalg.inv(np.reshape(systems, (-1, len(design), len(design))))


def ridge_regression(design: Array, y: Array, weights: Array, alphas: Array) -> Array:
    """The exact weights for each row of `y`, which has a penalty of its own."""
    if len(design) > len(weights):  # the same solution, from a system of rows by rows
        roots, inverse = np.sqrt(weights), 1 / ridge(1.0, len(design))
        rooted = design * roots
        kernel = (rooted.T * inverse) @ rooted
        systems = [_regularised(kernel, np.full(len(roots), alpha)) for alpha in alphas]
        return np.linalg.solve(systems, (y * roots)[..., None])[..., 0] @ rooted.T * inverse
    gram = _gram(design, weights)
    systems = [_regularised(gram, ridge(alpha, len(design))) for alpha in alphas]
    return np.linalg.solve(systems, ((y * weights) @ design.T)[..., None])[..., 0]


def left_out_errors(design: Array, y: Array, weights: Array, alpha: float) -> tuple[Array, float]:
    """Each example's error under the ridge regression on the others, and the weights in effect."""
    if len(design) > len(weights):
        roots = np.sqrt(np.maximum(weights, JITTER))
        rooted = design * roots
        kernel = (rooted.T / ridge(1.0, len(design))) @ rooted
        inverse = np.linalg.inv(_regularised(kernel, np.full(len(roots), alpha)))
        errors = inverse @ (y * roots) / inverse.diagonal() / roots
        return errors, float(np.sum(1 - alpha * inverse.diagonal()))
    system = _regularised(_gram(design, weights), ridge(alpha, len(design)))
    inverse, parts = np.linalg.inv(system), (design[:, block] for block in _blocks(design))
    leverages = weights * np.concatenate([np.einsum("ij,ij->j", x, inverse @ x) for x in parts])
    fitted = np.linalg.solve(system, design @ (y * weights)) @ design
    return (y - fitted) / np.maximum(1 - leverages, JITTER), float(leverages.sum())


class SoftmaxProblem(NamedTuple):
    """Penalised cross-entropy against `counts`, the weight of each class in each example."""

    design: Array
    counts: Array
    alpha: float | Array

    def improve(self, W: Array) -> Array:
        """A few steps from `W`, none of which raises the loss."""
        if W.size == 0:
            return W
        return self._newton(W) if W.size <= NEWTON_WEIGHTS else self._quasi_newton(W)

    def _evaluate(self, W: Array, weights: Array) -> tuple[float, Array, Array]:
        """The loss, its gradient, and the probabilities of the classes that have a logit."""
        logits, counts = W @ self.design, self.counts[-len(W) :]
        shares, normalisers = normalise(all_logits(logits))
        shares = shares[-len(W) :]
        loss = weights @ normalisers - np.vdot(counts, logits) + penalty(W, self.alpha)
        errors = shares * weights
        errors -= counts
        gradient = errors @ self.design.T
        return loss, gradient + W * ridge(self.alpha, W.shape[1]), shares

    def _hessian(self, shares: Array, weights: Array) -> Array:
        """With the blocks between classes, whose omission makes IRLS unstable."""
        count, width, roots = len(shares), len(self.design), np.sqrt(weights)
        curvature = np.zeros((count * width, count * width))
        for block in _blocks(self.design):
            rooted = self.design[:, block] * roots[block]
            stacked = (shares[:, None, block] * rooted).reshape(len(curvature), -1)
            curvature -= stacked @ stacked.T
            own = (stacked @ rooted.T).reshape(count, width, width)
            np.einsum("kikj->kij", curvature.reshape(count, width, count, width))[:] += own
        return _regularised(curvature, np.tile(ridge(self.alpha, width), count))

    def _newton(self, W: Array) -> Array:
        weights = self.counts.sum(axis=0)
        loss, gradient, shares = self._evaluate(W, weights)
        for _ in range(NEWTON_STEPS):
            step = np.linalg.solve(self._hessian(shares, weights), gradient.ravel())
            if step @ gradient.ravel() <= JITTER * abs(loss):  # no gain would show
                break
            for halvings in range(HALVINGS):
                trial = W - step.reshape(W.shape) / 2**halvings
                if (found := self._evaluate(trial, weights))[0] < loss:
                    W, (loss, gradient, shares) = trial, found
                    break
        return W

    def _quasi_newton(self, W: Array) -> Array:
        """L-BFGS, in coordinates that undo the scales of the features and their correlations."""
        weights, strengths = self.counts.sum(axis=0), ridge(self.alpha, W.shape[1])
        design, typical = self.design, TYPICAL_CURVATURE * weights
        if len(design) <= WHITENED_FEATURES:
            basis = np.linalg.inv(
                np.linalg.cholesky(_regularised(_gram(design, typical), strengths))
            )
        else:
            basis = 1 / np.sqrt(np.einsum("ij,ij,j->i", design, design, typical) + strengths)
        change = np.matmul if basis.ndim == 2 else np.multiply

        def moved(step: Array) -> Array:
            return W + change(step.reshape(W.shape), basis)

        def loss_and_gradient(step: Array) -> tuple[float, Array]:
            loss, gradient, _ = self._evaluate(moved(step), weights)
            return loss, change(gradient, basis.T).ravel()

        options = {"maxiter": QUASI_NEWTON_STEPS}
        start = np.zeros(W.size)
        return moved(
            minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
        )
