"""The metrics that are Euclidean in other coordinates, or rise with one that is."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.types import Array

EUCLIDEAN = "euclidean", "l2", "sqeuclidean"
OF_DIRECTIONS = "cosine", "correlation"


def euclidean_coordinates(X: Array, metric: Any, params: dict[str, Any]) -> Array | None:
    """The rows in those coordinates, or None if the metric has none."""
    if metric == "minkowski" and params.get("p", 2) == 2 and params.keys() <= {"p"}:
        return X
    if not params and metric in EUCLIDEAN:
        return X
    if not params and metric in OF_DIRECTIONS:
        return _directions(X, is_centered=metric == "correlation")
    if not params and metric == "haversine":
        return _on_the_sphere(X)
    return None


def _directions(X: Array, is_centered: bool) -> Array:
    """Rows with no direction get one of their own, at right angles to the others."""
    X = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1], dtype=np.float64)
    if is_centered:
        if len(flat := np.flatnonzero(np.ptp(X, axis=1) == 0)):
            raise ValueError(f"The correlation is not finite for row {flat[0]}, which is constant.")
        X -= X.mean(axis=1, keepdims=True)
    X = np.c_[X, ~X.any(axis=1)]
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def _on_the_sphere(X: Array) -> Array:
    if X.shape[1] != 2 or np.abs(X[:, 0]).max() > np.pi / 2 + 1e-6:
        raise ValueError(
            'metric="haversine" takes a column of latitudes and then one of longitudes, in '
            "radians. Convert degrees with np.radians."
        )
    latitude, longitude = X.T.astype(np.float64)
    radius = np.cos(latitude)
    return np.c_[radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
