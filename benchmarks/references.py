"""Starting points and direct NumPy formulas that the CPU and GPU benchmarks share."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

Layer = tuple[np.ndarray, np.ndarray, np.ndarray]


def initial_layer(n_visible: int, n_hidden: int) -> Layer:
    W = 0.01 * np.random.default_rng(0).standard_normal((n_hidden, n_visible))
    return W.astype(np.float32), np.zeros(n_hidden, np.float32), np.zeros(n_visible, np.float32)


def reconstruction_error(X: np.ndarray, layer: Layer) -> float:
    W, b_hidden, b_visible = (array.astype(np.float64) for array in layer)
    reconstruction = expit(expit(X @ W.T + b_hidden) @ W + b_visible)
    return np.square(reconstruction - X).sum(axis=1).mean()


def kernel_matrix(A: np.ndarray, B: np.ndarray, bandwidth: float) -> np.ndarray:
    return np.exp(-cdist(A, B, "sqeuclidean") / (4 * bandwidth**2))


def direct_cross_term(point: np.ndarray, neighbors: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return -log C_j, summed over every ordered difference between two neighbours."""
    differences = (neighbors[:, None] - neighbors)[~np.eye(len(neighbors), dtype=bool)]
    return -np.log(kernel_matrix(neighbors - point, differences, bandwidth).sum(axis=1))


def direct_scores(outputs: np.ndarray, n_classes: int, n_parts: int) -> np.ndarray:
    """Return the min-max scores when every class is cut into ``n_parts``."""
    wins = outputs.reshape(len(outputs), -1, n_parts, n_parts).min(axis=3).max(axis=2)
    scores = np.ones((n_classes, len(outputs)), outputs.dtype)
    for (i, j), i_over_j in zip(combinations(range(n_classes), 2), wins.T, strict=True):
        scores[i] = np.minimum(scores[i], i_over_j)
        scores[j] = np.minimum(scores[j], 1 - i_over_j)
    return scores.T
