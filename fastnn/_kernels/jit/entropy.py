"""The Gaussian kernel sums behind Rényi's entropy. docs/algorithms.md has the notation."""

from __future__ import annotations

import math

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.contract import LONGEST_FACTORISED, LONGEST_PRECISE
from fastnn._kernels.jit.compiler import compiled, entry_point
from fastnn._kernels.scalar import exp


@compiled
def _bilinear(left: Array, A: Array, right: Array, sums: Array) -> float:
    """leftᵀ A right"""
    sums.fill(0)
    for a in range(len(left)):
        for b in range(len(sums)):
            sums[b] += left[a] * A[a, b]
    total = 0.0
    for b in range(len(sums)):
        total += sums[b] * right[b]
    return total


@compiled
def _factorised(G: Array, within: bool, log_cross: Array) -> float:
    m = len(G)
    U, inverse_U, A, work = np.empty((m, m)), np.empty((m, m)), np.empty((m, m)), np.empty((4, m))
    decay, r, inverse_r, sums = work[0], work[1], work[2], work[3]
    for a in range(m):
        decay[a] = math.exp(-G[a, a])
        for b in range(a + 1):
            U[a, b] = U[b, a] = math.exp(2 * G[a, b])
            inverse_U[a, b] = inverse_U[b, a] = 1 / U[a, b]
            A[a, b] = A[b, a] = U[a, b] * decay[a] * decay[b] if a != b else 0.0
    inner = 0.0
    for a in range(m):
        log_cross[a] = math.log(_bilinear(U[a], A, inverse_U[a], sums)) - G[a, a]
        for b in range(a if within else 0):
            for c in range(m):
                r[c], inverse_r[c] = U[a, c] * inverse_U[b, c], inverse_U[a, c] * U[b, c]
            inner += 2 * A[a, b] * _bilinear(r, A, inverse_r, sums)
    return inner


@compiled
def _dot(G: Array, a: int, b: int, c: int, d: int) -> float:
    """(y_a - y_b) · (y_c - y_d)"""
    return (G[a, c] - G[a, d]) - (G[b, c] - G[b, d])


@compiled
def _direct(G: Array, within: bool, log_cross: Array) -> float:
    m = len(G)
    pairs = [(a, b, _dot(G, a, b, a, b)) for a in range(m) for b in range(m) if a != b]
    for j in range(m):
        nearest, total = math.inf, 0.0
        for a, b, length in pairs:
            distance = max(length + G[j, j] - 2 * (G[a, j] - G[b, j]), 0.0)
            if distance < nearest:
                nearest, total = distance, total * math.exp(distance - nearest)
            total += math.exp(nearest - distance)
        log_cross[j] = math.log(total) - nearest
    inner = 0.0
    for a, b, length in pairs:
        if within and a > b:  # (b, a) is its mirror image
            for c, d, other_length in pairs:
                inner += 2 * math.exp(min(2 * _dot(G, a, b, c, d) - length - other_length, 0.0))
    return inner


@entry_point
def neighbor_sums(
    X: Array,
    first: int,
    neighbors: Array,
    scale: float,
    within: bool,
    log_cross: Array,
    inner: Array,
) -> None:
    m = neighbors.shape[1]
    G, offsets = np.empty((m, m)), np.empty(m)
    for point in range(len(neighbors)):
        G.fill(0)
        for feature in range(X.shape[1]):
            for a in range(m):
                offsets[a] = (X[neighbors[point, a], feature] - X[first + point, feature]) * scale
            for a in range(m):
                for b in range(m):
                    G[a, b] += offsets[a] * offsets[b]
        longest = 0.0
        for a in range(m):
            longest = max(longest, G[a, a])
        if longest > LONGEST_PRECISE:
            log_cross[point, 0] = math.nan
        elif longest > LONGEST_FACTORISED:
            inner[point] = _direct(G, within, log_cross[point])
        else:
            inner[point] = _factorised(G, within, log_cross[point])


@entry_point
def pair_sum(panels: Array, half_squares: Array, precision: float, begin: int, end: int) -> float:
    width = panels.shape[2]
    total, distances = 0.0, np.empty(panels.shape[0] * width, panels.dtype)
    # Differences serve for both forms of the points.
    factor = panels.dtype.type(-math.log(2) / 2 if len(half_squares) else -precision)
    for i in range(begin, end):
        center = panels[i // width, :, i % width].copy()
        for panel in range(i // width + 1):
            squares = distances[panel * width : (panel + 1) * width]
            squares.fill(0)
            for f in range(len(center)):
                x, own = panels[panel, f], center[f]
                for j in range(width):
                    squares[j] += (x[j] - own) * (x[j] - own)
        for j in range(i):
            distances[j] = exp(factor * distances[j])
        for j in range(i):
            total += distances[j]
    return total
