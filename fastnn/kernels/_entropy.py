"""Rényi's quadratic entropy under a Gaussian Parzen window."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._base.checks import FLAG, check
from fastnn._base.tables import dense
from fastnn._base.types import Array
from fastnn._kernels.arrays import (
    all_finite,
    clear_frames_on_memory_error,
    empty_beside,
    extremes,
    finite_range,
)
from fastnn._kernels.cuda.arrays import DeviceArray
from fastnn._kernels.searches import MOST_NEIGHBORS
from fastnn._rules.settings import check_settings
from fastnn.kernels._arguments import Placement, float_dtype, takes_scalars


@clear_frames_on_memory_error()
@takes_scalars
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
    placement = Placement(backend, n_threads, arrays=(X,))
    points = _points(placement.table(X), bandwidth, check_input)
    engine = placement.engine(float_dtype(points))
    n, n_features = points.shape
    with np.errstate(over="ignore", invalid="ignore"):
        points = points.astype(engine.dtype, copy=False)
        pairs = engine.backend.pair_sum(points, 0.5 / float(bandwidth), engine.n_threads)
    _require_finite(math.isfinite(pairs), bandwidth)
    return _log_normalizer(n, n_features, bandwidth) - math.log(n + 2 * pairs)


@clear_frames_on_memory_error()
@takes_scalars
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
    placement = Placement(backend, n_threads, arrays=(X, neighbors, out))
    points = _points(placement.table(X), bandwidth, check_input)
    least = 2 if cross_only else 1
    indices = _neighbor_indices(placement.take(neighbors, "neighbors"), len(points), least)
    engine = placement.engine(float_dtype(points))
    result = placement.out(out, indices.shape, engine.dtype)

    m, entropies = indices.shape[1], empty_beside(points, indices.shape, engine.dtype)
    normalizer = _log_normalizer(m * (m - 1) + 1, points.shape[1], bandwidth)
    if m == 1:  # no differences, so the link stands alone
        entropies[...] = normalizer
    else:
        settings = 0.5 / float(bandwidth), None if cross_only else normalizer
        engine.backend.entropy_matrix(points, indices, *settings, entropies, engine.n_threads)
    _require_finite(all_finite(entropies, engine.n_threads), bandwidth)
    return result.deliver(entropies)


def _points(table: Any, bandwidth: float, check_input: bool) -> Array:
    check_settings(bandwidth=bandwidth)
    points = dense(table)
    if check_input:
        finite_range(points)
    return points


def _neighbor_indices(neighbors: Any, n: int, least: int) -> Any:
    indices = neighbors if isinstance(neighbors, DeviceArray) else np.asarray(neighbors)
    if indices.ndim != 2 or len(indices) != n or not least <= indices.shape[1] <= MOST_NEIGHBORS:
        raise ValueError(
            f"neighbors must have shape ({n}, M) with M from {least} to {MOST_NEIGHBORS}, "
            f"but has shape {indices.shape}."
        )
    if indices.dtype.kind not in "iu":
        raise ValueError(f"neighbors must hold integer row indices, not {indices.dtype}.")
    low, high = map(int, extremes(indices))
    if low < 0 or high >= n:
        raise ValueError(
            f"neighbors index {low if low < 0 else high} is out of range for {n} rows."
        )
    return indices


def _log_normalizer(n: int, n_features: int, bandwidth: float) -> float:
    """log(n² (4πh²)^(features / 2))"""
    return 2 * math.log(n) + n_features * (math.log(4 * math.pi) / 2 + math.log(bandwidth))


def _require_finite(is_finite: bool, bandwidth: float) -> None:
    if not is_finite:
        raise ValueError(f"The entropy overflows: X is too large for bandwidth={bandwidth:g}.")
