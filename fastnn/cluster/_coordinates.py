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
    if metric == "seuclidean":
        return X / np.sqrt(_variances(params, X.shape[1]))
    if metric == "mahalanobis":
        return np.einsum("ij,jk->ik", X, _whitening(params, X.shape[1]))
    if not params and metric in EUCLIDEAN:
        return X
    if not params and metric in OF_DIRECTIONS:
        return _directions(X, is_centered=metric == "correlation")
    if not params and metric == "haversine":
        latitude, longitude = X.T.astype(np.float64)
        radius = np.cos(latitude)
        return np.c_[radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
    return None


def _variances(params: dict[str, Any], n_features: int) -> Array:
    variances = np.asarray(params.get("V", ()), np.float64)
    if variances.shape != (n_features,) or not (variances > 0).all():
        raise ValueError(
            f'"seuclidean" needs {n_features} variances above 0, as V in metric_params.'
        )
    return variances


def _whitening(params: dict[str, Any], n_features: int) -> Array:
    matrix = np.asarray(params.get("VI", params.get("V", ())), np.float64)
    if matrix.shape == (n_features, n_features) and np.isfinite(matrix).all():
        values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
        if "VI" in params and values[0] >= -1e-9 * values[-1]:
            return vectors * np.sqrt(values.clip(0))
        if values[0] > 0:
            return vectors / np.sqrt(values)
    raise ValueError(
        f'"mahalanobis" needs a positive definite {n_features} × {n_features} matrix in '
        "metric_params: the covariance as V, or its inverse as VI."
    )


def _directions(X: Array, is_centered: bool) -> Array:
    """Rows with no direction get one of their own, at right angles to the others."""
    X = np.asarray(X, np.float64)
    X = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1])
    if is_centered:
        if len(flat := np.flatnonzero(np.ptp(X, axis=1) == 0)):
            raise ValueError(f"The correlation is not finite for row {flat[0]}, which is constant.")
        X -= X.mean(axis=1, keepdims=True)
    X = np.c_[X, ~X.any(axis=1)]
    return X / np.linalg.norm(X, axis=1, keepdims=True)
