"""Each point's nearest others, from a graph that the user has made."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fastnn._base.types import Array
from fastnn._kernels.searches import Links
from fastnn.cluster._spaces import Space


def links_from_graph(graph: Any, space: Space, kinds: Array, m: int) -> Links:
    """Each point's best in a graph over all rows: m, or the most that any row has if that is less.

    Equal rows pool their neighbours. A point that is left short gets its nearest others as well.
    """
    rows, columns, costs = _edges(graph, len(kinds))
    m = min(m, int(np.bincount(rows[rows != columns], minlength=1).max()))
    if m == 0:
        raise ValueError("neighbors links no row to another.")
    sources, targets, n = kinds[rows], kinds[columns], int(kinds.max()) + 1
    edges = _best(n, m, sources, targets, costs, space.lengths(sources, targets))
    if len(short := np.flatnonzero(np.bincount(edges[0], minlength=n) < m)):
        found = space.search.others(m, short)
        more = short.repeat(m), found.targets, np.full(len(short) * m, np.inf), found.lengths
        edges = _best(
            n, m, *(np.r_[old, new.ravel()] for old, new in zip(edges, more, strict=True))
        )
    links = Links(edges[1].reshape(n, m).astype(np.int32), edges[3].reshape(n, m))
    return space.ties.settled(links)[0]


def _edges(graph: Any, n: int) -> tuple[Array, Array, Array]:
    """Sources, targets, and what orders the edges of a source."""
    if sparse.issparse(graph):
        edges = sparse.coo_array(graph)
        if edges.shape != (n, n):
            raise ValueError(f"A sparse neighbors must have shape {n, n}, not {edges.shape}.")
        if (
            edges.dtype.kind not in "biuf"
            or not (np.isfinite(edges.data) & (edges.data >= 0)).all()
        ):
            raise ValueError("A sparse neighbors must hold finite distances of at least 0.")
        return edges.row, edges.col, edges.data.astype(np.float64)
    table = np.asarray(graph)
    if table.ndim != 2 or len(table) != n or table.dtype.kind not in "iu":
        raise ValueError(
            f"neighbors must be a sparse graph, or {n} rows of integer indices into X, but has "
            f"shape {table.shape} and dtype {table.dtype}."
        )
    if len(stray := table[(table < 0) | (table >= n)]):
        raise ValueError(f"neighbors index {stray[0]} is out of range for {n} rows.")
    rows, places = np.indices(table.shape).reshape(2, -1)
    return rows, table.ravel().astype(np.intp), places.astype(np.float64)


def _best(n: int, m: int, *edges: Array) -> list[Array]:
    """At most m different others for each source, by cost and then by length; sorted by source."""
    sources, targets, costs, lengths = edges
    order = np.lexsort((targets, lengths, costs, sources))
    order = order[sources[order] != targets[order]]
    _, firsts = np.unique(sources[order] * n + targets[order], return_index=True)
    order = order[np.sort(firsts)]
    place = np.arange(len(order)) - np.searchsorted(sources[order], sources[order])
    return [array[order[place < m]] for array in edges]
