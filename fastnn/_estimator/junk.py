"""Rows of next to no weight, whose values would still wreck the scaling of the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fastnn._base.tables import dense, row_blocks
from fastnn._base.types import Array, Table

LIGHT = 1e-3  # of the typical weight
REACH = 1e5  # ranges of the other rows, times the root of a row's share of that weight


def find_junk(weights: Array, tables: Sequence[Table]) -> Array:
    """The light rows that lie far out, in any of the tables. The lighter, the less far it takes."""
    is_junk = np.zeros(len(weights), bool)
    if not ((weights > 0) & (weights <= LIGHT * weights.max())).any():
        return is_junk
    shares = weights / _typical(weights)
    heavy, light = np.flatnonzero(shares > LIGHT), np.flatnonzero((shares > 0) & (shares <= LIGHT))
    for table in tables if len(light) else ():
        is_junk[light] |= _distances(table, light, heavy) > REACH * np.sqrt(shares[light])
    return is_junk


def _typical(weights: Array) -> float:
    """Rows at least this heavy hold half of all the weight."""
    in_order = np.sort(weights)
    totals = np.cumsum(in_order)
    return float(in_order[np.searchsorted(totals, totals[-1] / 2)])


@np.errstate(over="ignore", invalid="ignore")
def _distances(table: Table, rows: Array, others: Array) -> Array:
    """How many times their range each row lies beyond the others, in columns where those vary."""
    low, high = np.full(table.shape[1], np.inf), np.full(table.shape[1], -np.inf)
    for block in _blocks(table, others):
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
    span = np.where(high > low, high - low, np.inf)
    gaps = (np.maximum(low - block, block - high) / span for block in _blocks(table, rows))
    return np.concatenate([np.fmax.reduce(gap, axis=1) for gap in gaps])


def _blocks(table: Table, rows: Array) -> Iterator[Array]:
    return (dense(table[rows[some]]) for some in row_blocks(len(rows), table.shape[1]))
