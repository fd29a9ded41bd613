"""What a metric makes of a table: whether it will do, which rows are one point, and their space."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._base.tables import distinct_rows
from fastnn._base.types import Array, Table
from fastnn._kernels import get_backend
from fastnn.cluster._coordinates import OF_DIRECTIONS, euclidean_coordinates
from fastnn.cluster._repeats import distinct_by_distances, distinct_directions, rounding_of
from fastnn.cluster._spaces import OF_SETS, EuclideanSpace, MatrixSpace, MetricSpace, Space


class Metric(NamedTuple):
    name: Any
    params: dict[str, Any]

    @property
    def is_precomputed(self) -> bool:
        return self.name == "precomputed"

    def coordinates(self, X: Array) -> Any:
        return euclidean_coordinates(X, *self)

    def require_suitable(self, table: Table, is_fit: bool) -> None:
        if self.is_precomputed:
            _require_distances(table, is_fit)
        elif self.name == "haversine" and is_fit:
            _require_radians(table)

    def distinct(self, table: Array) -> tuple[Array, Array]:
        """The first row of each point, and each row's point."""
        if self.is_precomputed:
            return distinct_by_distances(table)
        if self.name in OF_DIRECTIONS and not self.params:
            return distinct_directions(self.coordinates(table))
        return distinct_rows(table != 0 if self.name in OF_SETS else table)

    def space(self, points: Array, table: Array | None, backend: str, n_threads: Any) -> Space:
        """With no table, it can only find the closest to new rows."""
        if self.is_precomputed:
            return MatrixSpace(points, table, n_threads)
        if self.coordinates(points[:1]) is None:
            return MetricSpace(points, *self, n_threads)
        host = get_backend("auto" if backend == "cuda" else backend)  # `predict` needs no card
        return EuclideanSpace(points, self.coordinates, host, n_threads)


def _require_radians(table: Table) -> None:
    if table.shape[1] != 2 or abs(table[:, :1]).max() > np.pi / 2 + 1e-6:
        raise ValueError(
            'metric="haversine" takes a column of latitudes and then one of longitudes, in '
            "radians. Convert degrees with np.radians."
        )


def _require_distances(table: Any, is_square: bool) -> None:
    if sparse.issparse(table):
        raise ValueError(
            '"precomputed" needs all the distances. For a graph, call fit(X, neighbors=graph).'
        )
    if is_square and table.shape[0] != table.shape[1]:
        raise ValueError(f'"precomputed" needs a square matrix, but X has shape {table.shape}.')
    if table.min() < 0 and table.min() < -4 * rounding_of(table):
        raise ValueError('Negative values in data: "precomputed" needs distances.')
    if is_square and table.diagonal().max() > 1e-3 * table.max():
        raise ValueError('"precomputed" needs distances, whose diagonal is 0, not similarities.')
    if is_square and table[0].any() != table[:, 0].any():
        raise ValueError('"precomputed" needs the whole matrix, not a triangle. Pass X + X.T.')
