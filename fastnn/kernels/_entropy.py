"""Rényi's quadratic entropy under a Gaussian Parzen window."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._kernels.ops import Array
from fastnn._settings import FLAG, check, check_settings
from fastnn._tables import as_dense, finite_range
from fastnn.kernels._arguments import check_out, deliver, float_dtype, make_engine

MAX_NEIGHBORS = 1000  # the cross term alone is cubic in their number


def renyi_entropy(
    X: Any,
    bandwidth: float,
    *,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> float:
    """Rényi's quadratic entropy of a sample, in nats, with no n × n array.

    Parameters
    ----------
    X : array-like of shape (n, features)
    bandwidth : float
        The standard deviation h of the window around each point.
    check_input, backend, n_threads
        See `fastnn.kernels`.
    """
    points = _points(X, bandwidth, check_input)
    engine = make_engine(backend, n_threads, float_dtype(points))
    n, n_features = points.shape
    with np.errstate(over="ignore", invalid="ignore"):
        points = points.astype(engine.dtype, copy=False)
        pairs = engine.backend.pair_sum(points, 0.5 / float(bandwidth), engine.n_threads)
    _require_finite(pairs, bandwidth)
    return _log_normalizer(n, n_features, bandwidth) - math.log(n + 2 * pairs)


def renyi_entropy_matrix(
    X: Any,
    neighbors: Any,
    bandwidth: float,
    *,
    cross_only: bool = False,
    out: Array | None = None,
    check_input: bool = True,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Array:
    """LEGClust's dissimilarities: how little each link fits the structure around its point.

    Entry (i, j) is the entropy of the differences among point i's neighbours together with the
    difference from point i to its j-th neighbour.

    Parameters
    ----------
    X : array-like of shape (n, features)
    neighbors : integer array-like of shape (n, M)
        Rows of `X`; M is at most 1,000.
    bandwidth : float
    cross_only : bool
        Return -log C_j, the only part that varies along a row. It ranks alike and costs M³ rather
        than M⁴ per point.
    out : ndarray of shape (n, M), optional
    check_input, backend, n_threads
        See `fastnn.kernels`.

    Returns
    -------
    ndarray of shape (n, M)
        In the dtype of `X`, though computed in float64, whose range the exponentials need.
    """
    check("cross_only", cross_only, FLAG)
    points = _points(X, bandwidth, check_input)
    indices = _neighbor_indices(neighbors, len(points), least=2 if cross_only else 1)
    engine = make_engine(backend, n_threads, float_dtype(points))
    check_out(out, indices.shape, engine.dtype)
    m, n_features = indices.shape[1], points.shape[1]
    normalizer = _log_normalizer(m * (m - 1) + 1, n_features, bandwidth)
    if m == 1:  # no differences, so the link stands alone
        return deliver(np.full(indices.shape, normalizer, engine.dtype), out)

    points, scale = np.ascontiguousarray(points, np.float64), 0.5 / float(bandwidth)
    log_cross, inner = engine.backend.neighbor_sums(
        points, indices, scale, not cross_only, engine.n_threads
    )
    for point in np.flatnonzero(np.isnan(log_cross[:, 0])):
        sums = _sums_from_coordinates(points[point], points[indices[point]], scale, not cross_only)
        log_cross[point], inner[point] = sums
    if cross_only:
        entropies = np.negative(log_cross, out=log_cross)
    else:
        entropies = normalizer - np.log(inner[:, None] + 2 * np.exp(log_cross) + 1)
    with np.errstate(over="ignore"):
        entropies = entropies.astype(engine.dtype, copy=False)
    _require_finite(entropies, bandwidth)
    return deliver(entropies, out)


@np.errstate(over="ignore", invalid="ignore")
def _sums_from_coordinates(
    point: Array, around: Array, scale: float, within: bool
) -> tuple[Array, float]:
    """log C and S of a point whose neighbours lie too far out for dot products."""
    from scipy.spatial.distance import cdist

    links = scale * (around - point)
    # A neighbour's differences at a time, so that no array has M⁴ entries.
    groups = [scale * np.delete(x - around, a, axis=0) for a, x in enumerate(around)]
    cross = [np.logaddexp.reduce(-cdist(group, links, "sqeuclidean")) for group in groups]
    every = np.vstack(groups) if within else None
    inner = (
        sum(np.exp(-cdist(group, every, "sqeuclidean")).sum() for group in groups) if within else 0
    )
    return np.logaddexp.reduce(cross), inner


def _points(X: Any, bandwidth: float, check_input: bool) -> Array:
    check_settings(bandwidth=bandwidth)
    points = as_dense(X)
    if check_input:
        finite_range(points)
    return points


def _neighbor_indices(neighbors: Any, n: int, least: int) -> Array:
    indices = np.asarray(neighbors)
    if indices.ndim != 2 or len(indices) != n or not least <= indices.shape[1] <= MAX_NEIGHBORS:
        raise ValueError(
            f"neighbors must have shape ({n}, M) with M from {least} to {MAX_NEIGHBORS}, "
            f"but has shape {indices.shape}."
        )
    if indices.dtype.kind not in "iu":
        raise ValueError(f"neighbors must hold integer row indices, not {indices.dtype}.")
    low, high = indices.min(), indices.max()
    if low < 0 or high >= n:
        raise ValueError(
            f"neighbors index {low if low < 0 else high} is out of range for {n} rows."
        )
    return np.require(indices, np.int64, ["C", "A"])


def _log_normalizer(n: int, n_features: int, bandwidth: float) -> float:
    """log(n² (4πh²)^(features / 2))"""
    return 2 * math.log(n) + n_features * (math.log(4 * math.pi) / 2 + math.log(bandwidth))


def _require_finite(result: Array | float, bandwidth: float) -> None:
    if not np.isfinite(result).all():
        raise ValueError(f"The entropy overflows: X is too large for bandwidth={bandwidth:g}.")
