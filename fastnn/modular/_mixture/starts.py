"""Where EM starts: a random partition of the rows, nested as the gates are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastnn._base.types import Array
from fastnn.modular._geometry import k_means
from fastnn.modular._mixture.experts import MixtureData


def first_responsibilities(
    data: MixtureData, branching: Sequence[int], attempt: int, rng: np.random.Generator
) -> Array:
    """One expert for each row, as zeros and ones of shape (n_experts, n)."""
    points, is_regression = data.design[:-1].T, data.y.ndim == 2
    if is_regression and attempt % 2:  # experts may share their inputs, and differ in the target
        weight = rng.uniform(0, 3) * np.sqrt(points.var(axis=0).sum() / len(data.y)) or 1.0
        points = np.c_[points, weight * data.y.T]
    # Settled centres make good cells, but much the same ones every time.
    rounds = attempt // 2 % 2 if is_regression else 5
    cells, n_cells = np.zeros(len(points), np.intp), 1
    for count in branching:
        parents, cells, n_cells = cells, cells * count, n_cells * count
        for parent in np.unique(parents):
            rows = np.flatnonzero(parents == parent)
            cells[rows] += _cells(points[rows], data.weights[rows], count, rounds, rng)
    return 1.0 * (cells == np.arange(n_cells)[:, None])


def _cells(
    points: Array, weights: Array, count: int, rounds: int, rng: np.random.Generator
) -> Array:
    """Each point's cell, after so many rounds of k-means from random points. Some may be empty."""
    # A race of exponential times draws by weight, without replacement.
    times = np.log(rng.exponential(size=len(points))) - np.log(weights)
    return k_means(points, weights, points[np.argsort(times)[:count]], [0.0] * rounds)[1]
