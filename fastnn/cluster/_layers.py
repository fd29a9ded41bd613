"""The bandwidth, and the ranking of each point's links into layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn import kernels
from fastnn._base.threads import over_rows
from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled, entry_point
from fastnn._kernels.searches import Links
from fastnn.cluster._points import WIDEST_TIE, Points

ENTROPY_TIE = 1e-10  # in log C


def automatic_bandwidth(points: Points, reach: float) -> float:
    """The paper's formula (3), scaled. Below the neighbours' own reach, the ranking inverts."""
    n, m = len(points), int(points.varies.sum())
    formula = 2 * points.deviations.sum() / m * (4 / ((m + 2) * n)) ** (1 / (m + 4))
    return max(float(formula), reach)


def rank_by_entropy(
    points: Points, links: Links, bandwidth: float, reach: float, **placement: Any
) -> None:
    """Reorder each point's links, in place, from the lowest entropy up."""
    n, m = links.targets.shape
    if m < 2:
        return
    entropies = kernels.renyi_entropy_matrix(
        points.scaled, links.targets, bandwidth, cross_only=True, check_input=False, **placement
    )
    # A link of length d that rounding has changed by r moves log C by about r d / 2h².
    slack = max(ENTROPY_TIE, min(points.resolution / reach, WIDEST_TIE) * (reach / bandwidth) ** 2)

    def rank(rows: slice) -> None:
        _rank(entropies[rows], slack, links.targets[rows], links.lengths[rows])

    over_rows(rank, n, 16 * m * m, placement["n_threads"])


@compiled
def _sort(keys: Array, order: Array) -> None:
    """By insertion, since the order by length is seldom far off."""
    for i in range(1, len(keys)):
        key, place, j = keys[i], order[i], i
        while j and keys[j - 1] > key:
            keys[j], order[j], j = keys[j - 1], order[j - 1], j - 1
        keys[j], order[j] = key, place


@entry_point
def _rank(entropies: Array, slack: float, targets: Array, lengths: Array) -> None:
    """Entropies within `slack` of the last tie, and keep their order."""
    m = targets.shape[1]
    keys, order, old = np.empty(m), np.empty(m, np.int64), np.empty((2, m))
    for row in range(len(targets)):
        for i in range(m):
            keys[i], order[i] = entropies[row, i], i
            old[0, i], old[1, i] = targets[row, i], lengths[row, i]
        _sort(keys, order)
        run, last, has_ties = 0, -np.inf, False
        for i in range(m):
            is_new, last = keys[i] - last > slack, keys[i]
            run, has_ties = run + is_new, has_ties or not is_new
            keys[i] = run * m + order[i]
        if has_ties:
            _sort(keys, order)
        for i in range(m):
            targets[row, i], lengths[row, i] = old[0, order[i]], old[1, order[i]]


def rows_of(targets: Array, kinds: Array, firsts: Array, n_threads: int | None) -> Array:
    """The points' links, from each row to the first rows of its targets."""
    found = np.empty((len(kinds), targets.shape[1]), np.int64)

    def fill(rows: slice) -> None:
        _rows_of(targets, kinds[rows], firsts, found[rows])

    over_rows(fill, len(kinds), 128 * targets.shape[1], n_threads)
    return found


@entry_point
def _rows_of(targets: Array, kinds: Array, firsts: Array, found: Array) -> None:
    for row, point in enumerate(kinds):  # alone, so that many of its cache misses overlap
        for layer in range(targets.shape[1]):
            found[row, layer] = targets[point, layer]
    for row in range(len(kinds)):
        for layer in range(targets.shape[1]):
            found[row, layer] = firsts[found[row, layer]]
