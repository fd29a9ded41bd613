"""Exact nearest neighbours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._base.checks import check, integer
from fastnn._base.tables import dense, require_memory
from fastnn._base.types import Array, Table
from fastnn._kernels.arrays import clear_frames_on_memory_error, finite_range, to_host
from fastnn._kernels.searches import MOST_NEIGHBORS, MOST_POINTS, Ties
from fastnn.kernels._arguments import Placement, float_dtype, takes_scalars


@clear_frames_on_memory_error()
@takes_scalars
def nearest_neighbors(
    X: Any,
    n_neighbors: int,
    *,
    queries: Any = None,
    backend: str = "auto",
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Each row's nearest other rows by Euclidean distance, or each query's nearest rows.

    Distances are compared in float64. Those that agree to 13 digits tie, and go by row number.

    Parameters
    ----------
    X : array-like of shape (n, features)
    n_neighbors : int
        At most 1,000.
    queries : array-like of shape (n_queries, features), optional
    backend, n_threads
        See `fastnn.kernels`. The search runs on the CPU, whatever the back end.

    Returns
    -------
    distances : ndarray of shape (n or n_queries, n_neighbors)
        Nearest first, in the dtype of `X`.
    indices : int64 ndarray of that shape
        Rows of `X`.
    """
    placement = Placement(backend, n_threads, arrays=(X, queries))
    given = {"X": X} if queries is None else {"X": X, "queries": queries}
    tables = {name: to_host(placement.table(value, name)) for name, value in given.items()}
    (n, features), (n_asked, asked_features) = tables["X"].shape, [*tables.values()][-1].shape
    if asked_features != features:
        raise ValueError(f"queries has {asked_features} features, but X has {features}.")
    check("n_neighbors", n_neighbors, integer(1, MOST_NEIGHBORS))
    k = int(n_neighbors)
    if k > n - (queries is None):
        others = "other " * (queries is None)
        raise ValueError(f"n_neighbors={k} exceeds the {n - bool(others)} {others}rows of X.")
    if max(n, n_asked) > MOST_POINTS:
        raise ValueError(f"A search takes at most {MOST_POINTS:,} rows.")
    require_memory(20 * (n * features + n_asked * k), f"A search among {n:,} dense rows")
    largest = max(max(map(abs, finite_range(table, name))) for name, table in tables.items())
    exponent = math.frexp(largest)[1]  # scaling by it is exact, and keeps the squares in range
    points, *asked = (np.ldexp(dense(t), -exponent, dtype=np.float64) for t in tables.values())
    if _is_dwarfed(tables["X"], largest):
        raise ValueError(
            f"A value of {largest:g} is too far out for float64 to tell X's rows apart."
        )

    engine = placement.engine(float_dtype(tables["X"]))
    search = engine.backend.search(points, Ties(), engine.n_threads)
    targets, lengths = search.nearest(asked[0], k) if asked else search.others(k)
    distances = np.ldexp(lengths, exponent, out=lengths)
    return distances.astype(engine.dtype, copy=False), targets.astype(np.int64)


def _is_dwarfed(table: Table, largest: float) -> bool:
    """Whether, beside the largest value, the squares of the usual row's would underflow."""
    sizes = np.abs(dense(table[:: table.shape[0] // 100 + 1])).max(axis=1)
    return bool(sizes.any() and float(np.median(sizes[sizes > 0])) < 1e-130 * largest)
