"""The nearest point to each of a few queries, which would not fill a batched search's vectors."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import entry_point, summing
from fastnn.cluster._points import TIE

UNSETTLED = -1
MOST_QUERIES = 256
MOST_WORK, DISTANCE_WORK = 2**18, 8  # in coordinates: for a call, and for a distance beyond its own
DEEPEST = 512  # a node gives each child at least a sixteenth of its points


@entry_point
def descend(
    points: Array, rows: Array, nodes: Array, boxes: Array, queries: Array
) -> tuple[Array, bool]:
    """The nearest rows by the native search's k-d tree, and whether all were found.

    It leaves unsettled the queries that may have a tie, and the rest once they prove costly.
    """
    nearest, work, n_found = np.full(len(queries), UNSETTLED), 0, 0
    pending, gaps = np.empty(DEEPEST, np.int64), np.empty(DEEPEST)
    for q in range(len(queries)):
        allowed = MOST_WORK // (points.shape[1] + DISTANCE_WORK) * (q + 2) // (len(queries) + 1)
        best, second, reach, place = np.inf, np.inf, np.inf, 0
        pending[0], gaps[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node = pending[depth]
            if gaps[depth] > reach or _square_to_box(boxes, node, queries, q) > reach:
                continue
            while nodes[node, 2] > 0:  # down the nearer side, leaving the other for later
                left, right, axis = node + 1, nodes[node, 2], nodes[node, 3]
                to_left = queries[q, axis] - boxes[left, 1, axis]
                to_right = boxes[right, 0, axis] - queries[q, axis]
                node = left if to_left < to_right else right
                pending[depth] = left + right - node
                gaps[depth], depth = max(to_left, to_right) ** 2, depth + 1
            begin, end = nodes[node, 0], nodes[node, 1]
            work += end - begin
            if work > allowed:
                return nearest, False
            for i in range(begin, end):
                square = _square_to_point(points, i, queries, q)
                second = min(second, max(square, best))
                best, place = (square, i) if square < best else (best, place)
            reach = best * (1 + 4 * TIE) + 1e-290
        if second > reach:
            nearest[q], n_found = rows[place], n_found + 1
    return nearest, n_found == len(queries)


@summing
def _square_to_point(points: Array, i: int, queries: Array, q: int) -> float:
    total = 0.0
    for f in range(points.shape[1]):
        total += (points[i, f] - queries[q, f]) ** 2
    return total


@summing
def _square_to_box(boxes: Array, node: int, queries: Array, q: int) -> float:
    total = 0.0
    for f in range(boxes.shape[2]):
        x = queries[q, f]
        total += max(boxes[node, 0, f] - x, x - boxes[node, 1, f], 0.0) ** 2
    return total
