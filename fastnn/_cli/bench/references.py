"""Starting points, and the direct NumPy formulas that timed results are checked against."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit

from fastnn._base.types import Array

Layer = tuple[Array, ...]  # weights (hidden, visible), hidden biases, visible biases


def initial_layer(n_visible: int, n_hidden: int) -> Layer:
    W = 0.01 * np.random.default_rng(0).standard_normal((n_hidden, n_visible), np.float32)
    return W, np.zeros(n_hidden, np.float32), np.zeros(n_visible, np.float32)


def reconstruction_error(X: Array, layer: Layer) -> float:
    W, b_hidden, b_visible = layer
    reconstruction = expit(expit(X @ W.T + b_hidden) @ W + b_visible)
    return float(np.square(reconstruction - X).sum(dtype=float)) / len(X)


def sweeps(layer: Layer, v: Array, count: int, rng: np.random.Generator) -> Array:
    W, b_hidden, b_visible = layer
    for _ in range(count):
        v = _sample(expit(_sample(expit(v @ W.T + b_hidden), rng) @ W + b_visible), rng)
    return v


def cd_step(layer: Layer, v0: Array, rng: np.random.Generator, k: int = 1) -> tuple[Layer, float]:
    """The direction to move in and the squared reconstruction error, summed over a batch."""
    W, b_hidden, b_visible = layer
    p0 = expit(v0 @ W.T + b_hidden)
    reconstruction = expit(_sample(p0, rng) @ W + b_visible)
    v1 = sweeps(layer, _sample(reconstruction, rng), k - 1, rng)
    p1 = expit(v1 @ W.T + b_hidden)
    direction = np.vstack([p0, -p1]).T @ np.vstack([v0, v1]), (p0 - p1).sum(0), (v0 - v1).sum(0)
    return direction, float(np.square(v0 - reconstruction).sum())


def masked_backprop_step(
    layer: Layer, x: Array, rng: np.random.Generator, noise_level: float
) -> tuple[Layer, float]:
    """The direction to move in and the cross-entropy, summed over a batch."""
    W, b_hidden, b_output = layer
    masked = x * (rng.random(x.shape, np.float32) >= noise_level)
    h = expit(masked @ W.T + b_hidden)
    logits = h @ W + b_output
    output_error = x - expit(logits)
    hidden_error = (output_error @ W.T) * h * (1 - h)
    slope = np.vstack([h, hidden_error]).T @ np.vstack([output_error, masked])
    loss = float((np.logaddexp(0, logits) - x * logits).sum())
    return (slope, hidden_error.sum(0), output_error.sum(0)), loss


def _sample(probability: Array, rng: np.random.Generator) -> Array:
    return (rng.random(probability.shape, np.float32) < probability).astype(np.float32)


def lasso_cost(X: Array, dictionary: Array, codes: Any, alpha: float) -> float:
    codes = sparse.csr_array(codes, dtype=np.float64)
    residual = codes @ dictionary - X
    return float(np.square(residual).sum() / 2 + alpha * abs(codes).sum()) / len(X)


def lasso_bound(X: Array, dictionary: Array, codes: Array, alpha: float) -> float:
    """A cost that no codes can beat: the dual's value at these codes' scaled residuals."""
    residual = X - codes.astype(np.float64) @ dictionary
    dual = residual / np.abs(residual @ dictionary.T / alpha).max(axis=1, keepdims=True).clip(1)
    return float((dual * (X - dual / 2)).sum()) / len(X)


def kernel_matrix(A: Array, B: Array, bandwidth: float) -> Array:
    return np.exp(-cdist(A, B, "sqeuclidean") / (4 * bandwidth**2))


def direct_entropy(X: Array, bandwidth: float) -> float:
    blocks = np.array_split(X, -(-len(X) // 20))
    mean = sum(kernel_matrix(rows, X, bandwidth).sum() for rows in blocks) / len(X) ** 2
    return float(X.shape[1] / 2 * np.log(4 * np.pi * bandwidth**2) - np.log(mean))


def direct_cross_term(point: Array, neighbors: Array, bandwidth: float) -> Array:
    """Return -log C_j, summed over every ordered difference between two neighbours."""
    differences = (neighbors[:, None] - neighbors)[~np.eye(len(neighbors), dtype=bool)]
    return -np.log(kernel_matrix(neighbors - point, differences, bandwidth).sum(axis=1))


def direct_scores(outputs: Array, n_classes: int, n_parts: int) -> Array:
    """Return the min-max scores when every class is cut into ``n_parts``."""
    wins = outputs.reshape(len(outputs), -1, n_parts, n_parts).min(axis=3).max(axis=2)
    scores = np.ones((n_classes, len(outputs)), outputs.dtype)
    for (i, j), i_over_j in zip(combinations(range(n_classes), 2), wins.T, strict=True):
        scores[i] = np.minimum(scores[i], i_over_j)
        scores[j] = np.minimum(scores[j], 1 - i_over_j)
    return scores.T
