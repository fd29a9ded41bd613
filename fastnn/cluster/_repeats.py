"""Rows that are the same but for rounding. Each function answers as `distinct_rows` does."""

from __future__ import annotations

import numpy as np

from fastnn._base.tables import row_blocks
from fastnn._base.types import Array

ROUNDING = 5e-7  # relative: a few units of float32
PROJECTIONS = 4


def distinct_directions(units: Array) -> tuple[Array, Array]:
    """Unit rows are one if several fixed projections cannot tell them apart."""
    kinds = np.zeros(len(units), np.intp)
    for axis in _axes(PROJECTIONS, units.shape[1]):
        places = np.einsum("ij,j->i", units, axis)
        order = np.lexsort((places, kinds))
        is_new = (np.diff(places[order]) > ROUNDING) | (np.diff(kinds[order]) > 0)
        kinds[order] = np.r_[0, np.cumsum(is_new)]
    return np.unique(kinds, return_index=True)[1], kinds


def distinct_by_distances(distances: Array) -> tuple[Array, Array]:
    """Rows are one if they are at no distance, and as far as each other from all the rest."""
    n = len(distances)
    slack, twins = rounding_of(distances), np.arange(n)
    for rows in row_blocks(n, n):
        block, own = distances[rows].astype(np.float64), twins[rows]
        near = (block <= slack).argmax(axis=1)
        is_twin = np.abs(block - distances[near]).max(axis=1) <= 4 * slack
        twins[rows] = np.where(is_twin & (near < own), near, own)
    while not np.array_equal(twins[twins], twins):
        twins = twins[twins]
    firsts, kinds = np.unique(twins, return_inverse=True)

    # Its sorted distances give a point a place that owes nothing to the order of the rows.
    (axis,), places = _axes(1, len(firsts)), np.empty(len(firsts))
    for rows in row_blocks(len(firsts), n):
        places[rows] = np.einsum("ij,j->i", np.sort(distances[firsts[rows, None], firsts]), axis)
    order = np.argsort(places, kind="stable")
    return firsts[order], np.argsort(order)[kinds]


def rounding_of(distances: Array) -> float:
    """How far from 0 a distance may be that should be 0."""
    step = len(distances) // 300 + 1
    share = 2e-6 if distances.dtype == np.float32 else 2e-7  # as from dot products
    return share * float(np.median(np.abs(distances[::step].astype(np.float64))))


def _axes(count: int, size: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, size))
