"""The shape of a weighted cloud of rows: its k-means, and its principal axis."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from sklearn.cluster import kmeans_plusplus

from fastnn._base.types import Array

LANCZOS_STEPS = 20


def spread_centers(X: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    seed = int(rng.integers(2**32))
    return kmeans_plusplus(X, count, sample_weight=weights / weights.sum(), random_state=seed)[0]


def k_means(
    X: Array, weights: Array, centers: Array, sharing: Iterable[float]
) -> tuple[Array, Array]:
    """The centres after a round of Lloyd's for each of `sharing`, and each row's nearest.

    A row pulls the other centres too, by that share, as in a self-organising map.
    """
    mean = X.mean(axis=0)  # distances come from dot products, which need the origin near
    X, centers = X - mean, centers - mean

    def nearest() -> Array:
        return np.argmin(np.square(centers).sum(axis=1) - 2 * X @ centers.T, axis=1)

    for share in sharing:
        pulls = np.where(nearest() == np.arange(len(centers))[:, None], weights, share * weights)
        totals = pulls.sum(axis=1, keepdims=True)
        np.divide(pulls @ X, totals, out=centers, where=totals > 0)
    return centers + mean, nearest()


def principal_axis(centered: Array, weights: Array) -> Array:
    """The unit direction of most variance, by Lanczos's method, which needs no square matrix."""
    width = centered.shape[1]
    basis, images, direction = np.empty((0, width)), [], np.random.default_rng(0).normal(size=width)
    while len(basis) < min(width, LANCZOS_STEPS):
        length = np.linalg.norm(direction)
        for _ in range(2):  # once leaves too much, where little is new
            direction = direction - (basis @ direction) @ basis
        if np.linalg.norm(direction) <= 1e-10 * length:
            break
        basis = np.vstack([basis, direction / np.linalg.norm(direction)])
        images.append(direction := (weights * (centered @ basis[-1])) @ centered)
    axis = np.linalg.eigh(basis @ np.transpose(images))[1][:, -1] @ basis
    return axis * np.sign(axis[np.abs(axis).argmax()])
