"""The bandwidth, and the ranking of each point's links into layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn import kernels
from fastnn.cluster._neighbors import Links, order_with_ties
from fastnn.cluster._points import WIDEST_TIE, Points

ENTROPY_TIE = 1e-10  # in log C
BLOCK = 2**14  # points


def automatic_bandwidth(points: Points, links: Links) -> float:
    """The paper's formula (3), scaled. Below the neighbours' own reach, the ranking inverts."""
    n, m = len(points), int(points.varies.sum())
    formula = 2 * points.scaled.std(axis=0, ddof=1).sum() / m * (4 / ((m + 2) * n)) ** (1 / (m + 4))
    return max(float(formula), float(np.median(links.lengths[:, -1])))


def rank_by_entropy(points: Points, links: Links, bandwidth: float, **placement: Any) -> None:
    """Reorder each point's links, in place, from the lowest entropy up."""
    n, m = links.targets.shape
    if m < 2:
        return
    entropies = kernels.renyi_entropy_matrix(
        points.scaled, links.targets, bandwidth, cross_only=True, check_input=False, **placement
    )
    # A link of length d that rounding has changed by r moves log C by about r d / 2h².
    reach = float(np.median(links.lengths[:, -1]))
    slack = max(ENTROPY_TIE, min(points.resolution / reach, WIDEST_TIE) * (reach / bandwidth) ** 2)
    for start in range(0, n, BLOCK):
        rows = slice(start, start + BLOCK)
        places = np.broadcast_to(np.arange(m), entropies[rows].shape)
        order, _ = order_with_ties(entropies[rows], slack, places)
        ranked = Links(links.targets[rows], links.lengths[rows]).taken(order)
        links.targets[rows], links.lengths[rows] = ranked
