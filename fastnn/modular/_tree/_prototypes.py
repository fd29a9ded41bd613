"""Units that spread themselves over the rows."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus

from fastnn._base.types import Array


def self_organize(
    X: Array, weights: Array, n_units: int, sharing: Iterable[float], rng: np.random.Generator
) -> Array:
    """The units of a batch self-organising map in which all are neighbours.

    In each pass a row pulls its nearest unit, and the others by the next share in `sharing`.
    With shares of zero this is k-means.
    """
    seed = int(rng.integers(2**32))
    units, _ = kmeans_plusplus(X, n_units, sample_weight=weights / weights.sum(), random_state=seed)
    for share in sharing:
        is_winner = cdist(units, X, "sqeuclidean").argmin(axis=0) == np.arange(n_units)[:, None]
        pulls = np.where(is_winner, weights, share * weights)
        totals = pulls.sum(axis=1, keepdims=True)
        np.divide(pulls @ X, totals, out=units, where=totals > 0)
    return units
