"""The entropy matrix, a warp to a point, in float64. docs/algorithms.md has the notation."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels.contract import LONGEST_FACTORISED, LONGEST_PRECISE
from fastnn._kernels.cuda.compiler import Kernel
from fastnn._kernels.cuda.kernels.elements import read_any, read_table, write_table
from fastnn._kernels.cuda.kernels.registers import (
    add_outer,
    add_scaled,
    fourfold,
    grid_warp,
    grid_warps,
    lane,
    lanes_max,
    lanes_sum,
    larger,
    load_square,
    progression,
    repeated,
    store_square,
    total,
)
from fastnn._kernels.cuda.language import (
    WARP,
    advanced,
    device,
    int64,
    load4,
    pointer,
    shared,
    span,
    store4,
    sync_warp,
    thread,
)
from fastnn._kernels.division import divided

WARPS = 2  # in a block
FEATURES = 8  # staged at a time
ITSELF = -1


def workspace_elements(m: int) -> int:
    size = (m + 3) // 4 * 4
    return size * (3 * size + max(FEATURES, size // 4) + 3)


class Cloud(NamedTuple):
    """A point and its m neighbours."""

    X: int
    dtype: int
    n_features: int
    down: int
    across: int
    scale: float
    point: int
    m: int


class Work(NamedTuple):
    """Vectors and square matrices of `size`, which is m rounded up to a multiple of four."""

    size: int
    rows: Any  # of the neighbours in X
    g: Any
    log_cross: Any
    U: Any
    inverse_U: Any
    A: Any
    spare: Any


@device
def _lay_out(start: Any, size: int) -> Work:
    U, area = advanced(start, 3 * size), size * size
    vectors = size, start, advanced(start, size), advanced(start, 2 * size)
    return Work(*vectors, U, advanced(U, area), advanced(U, 2 * area), advanced(U, 3 * area))


@fourfold
def _place(of: tuple[Cloud, int], feature: int) -> int:
    cloud, row = of
    return row * cloud.down + min(feature, cloud.n_features - 1) * cloud.across


@fourfold
def _within(n_features: int, feature: int, x: float, y: float) -> float:
    return x - y if feature < n_features else 0.0


@device
def _difference(cloud: Cloud, row: int, other: int, first: int) -> Any:
    """Four features of X[row] - X[other], with zeros past the last."""
    features = progression(first, 1)
    x = read_table(cloud.dtype, (cloud.X, _place((cloud, row), features), 0.0))
    y = read_table(cloud.dtype, (cloud.X, _place((cloud, other), features), 0.0))
    return _within(cloud.n_features, features, x, y)


@device
def _multiply(
    lefts: Any, rights: Any, depth: int, size: int, top: int, left: int, sums: Any
) -> Any:
    """sums + a 4 × 4 square of leftsᵀ rights."""
    for k in span(0, depth, 1):
        sums = add_outer(load4(rights, k * size + left), load4(lefts, k * size + top), sums)
    return sums


@device
def _gram(cloud: Cloud, work: Work) -> float:
    """Put G in U, and its diagonal in g. Returns the largest of that."""
    size, Y, across = work.size, work.spare, work.size >> 2
    for first in span(0, cloud.n_features, FEATURES):
        for a in span(lane(), size, WARP):
            for offset in span(0, FEATURES, 4):
                y = _difference(cloud, int64(work.rows[a]), cloud.point, first + offset)
                at = progression(offset * size + a, size)
                Y[at[0]], Y[at[1]] = cloud.scale * y[0], cloud.scale * y[1]
                Y[at[2]], Y[at[3]] = cloud.scale * y[2], cloud.scale * y[3]
        sync_warp()
        for square in span(lane(), across * across, WARP):
            i, j = divided(square, across)
            corner = advanced(work.U, 4 * (i * size + j))
            sums = load_square(corner, size) if first else repeated(repeated(0.0))
            store_square(corner, size, _multiply(Y, Y, FEATURES, size, 4 * i, 4 * j, sums))
        sync_warp()
    longest = 0.0
    for a in span(lane(), size, WARP):
        work.g[a] = work.U[a * size + a]
        longest = larger(longest, work.g[a])
    return lanes_max(longest, WARP)


@device
def _exponentiate(work: Work, m: int) -> None:
    size, decay = work.size, work.spare
    for a in span(lane(), size, WARP):
        decay[a] = math.exp(-work.g[a]) if a < m else 0.0
    sync_warp()
    # Rows a and size - 1 - a of the lower triangle have size + 1 entries together.
    for entry in span(lane(), size * (size + 1) >> 1, WARP):
        a, b = divided(entry, size + 1)
        a, b = (a, b) if b <= a else (size - 1 - a, b - a - 1)
        here, mirror = a * size + b, b * size + a
        u = math.exp(2 * work.U[here])
        work.U[here] = work.U[mirror] = u
        work.inverse_U[here] = work.inverse_U[mirror] = 1 / u
        work.A[here] = work.A[mirror] = u * decay[a] * decay[b] if a != b else 0.0
    sync_warp()


@fourfold
def _product(_: int, x: float, y: float) -> float:
    return x * y


@fourfold
def _dot(_: int, xs: Any, ys: Any) -> float:
    return total(_product(0, xs, ys))


@device
def _factorised_cross(work: Work, m: int) -> None:
    size, parts, across = work.size, work.spare, work.size >> 2
    for square in span(lane(), across * across, WARP):
        i, j = divided(square, across)
        sums = _multiply(work.U, work.A, m, size, 4 * i, 4 * j, repeated(repeated(0.0)))
        inverses = load_square(advanced(work.inverse_U, 4 * (i * size + j)), size)
        store4(parts, j * size + 4 * i, _dot(0, sums, inverses))
    sync_warp()
    for a in span(lane(), m, WARP):
        cross = 0.0
        for j in span(0, across, 1):
            cross += parts[j * size + a]
        work.log_cross[a] = math.log(cross) - work.g[a]


@device
def _lower_pair(number: int, m: int) -> tuple[int, int]:
    """Numbers below m (m - 1) / 2 give each unordered pair once, as chords of a polygon."""
    gap, a = divided(number, m)
    return a, divided(a + gap + 1, m)[1]


@device
def _factorised_inner(work: Work, m: int) -> float:
    size, U, inverse_U, inner = work.size, work.U, work.inverse_U, 0.0
    for number in span(lane(), m * (m - 1) >> 1, WARP):
        a, b = _lower_pair(number, m)
        form = 0.0
        for d in span(0, size, 4):
            sums = repeated(0.0)
            for c in span(0, m, 1):
                r = U[c * size + a] * inverse_U[c * size + b]
                sums = add_scaled(r, load4(work.A, c * size + d), sums)
            inverse_r = _product(0, load4(inverse_U, a * size + d), load4(U, b * size + d))
            form += total(_product(0, sums, inverse_r))
        inner += 2 * work.A[a * size + b] * form
    return inner


@device
def _distance(cloud: Cloud, work: Work, has_gram: bool, a: int, b: int, c: int, d: int) -> float:
    """‖(y_a - y_b) - (y_c - y_d)‖², from G or else from the coordinates. y is 0 at ITSELF."""
    G, size, rows, distance = work.U, work.size, work.rows, 0.0
    if has_gram:
        distance = work.g[a] + work.g[b] - 2 * G[a * size + b] + work.g[c]
        distance -= 2 * (G[a * size + c] - G[b * size + c])
        if d != ITSELF:
            distance += work.g[d] + 2 * (G[a * size + d] - G[b * size + d] - G[c * size + d])
        return max(distance, 0.0)
    fourth = cloud.point if d == ITSELF else int64(rows[d])
    for first in span(0, cloud.n_features, 4):
        link = _difference(cloud, int64(rows[a]), int64(rows[b]), first)
        gap = add_scaled(-1.0, _difference(cloud, int64(rows[c]), fourth, first), link)
        gap = add_scaled(cloud.scale, gap, repeated(0.0))
        distance += total(_product(0, gap, gap))
    return distance


@device
def _direct_cross(cloud: Cloud, work: Work, has_gram: bool) -> None:
    for j in span(lane(), cloud.m, WARP):
        nearest, cross = np.inf, 0.0
        for pair in span(0, cloud.m * cloud.m, 1):
            a, b = divided(pair, cloud.m)
            if a != b:
                distance = _distance(cloud, work, has_gram, a, b, j, ITSELF)
                if distance < nearest:
                    nearest, cross = distance, cross * math.exp(distance - nearest)
                cross += math.exp(nearest - distance)
        work.log_cross[j] = math.log(cross) - nearest


@device
def _direct_inner(cloud: Cloud, work: Work, has_gram: bool) -> float:
    m, inner = cloud.m, 0.0
    for number in span(lane(), m * (m - 1) >> 1, WARP):
        a, b = _lower_pair(number, m)
        for pair in span(0, m * m, 1):
            c, d = divided(pair, m)
            if c != d:
                inner += 2 * math.exp(-_distance(cloud, work, has_gram, a, b, c, d))
    return inner


@functools.cache
def entropy_kernel(in_shared: bool) -> Kernel:
    """Entropies for `n_points` rows of `neighbors`, whose own points start at `first_point`."""

    def find_entropies(
        X: int,
        X_dtype: int,
        X_down: int,
        X_across: int,
        n_features: int,
        neighbors: int,
        index_dtype: int,
        down: int,
        across: int,
        n_points: int,
        m: int,
        first_point: int,
        scale: float,
        within: int,
        normalizer: float,
        entropies: int,
        dtype: int,
        per_warp: int,
        scratch: int,
    ) -> None:
        if in_shared:
            start = advanced(shared(np.float64), (thread() >> 5) * per_warp)
        else:
            start = advanced(pointer(scratch, np.float64), grid_warp() * per_warp)
        work = _lay_out(start, (m + 3) & -4)
        for i in span(grid_warp(), n_points, grid_warps()):
            cloud = Cloud(X, X_dtype, n_features, X_down, X_across, scale, first_point + i, m)
            sync_warp()
            for a in span(lane(), work.size, WARP):
                places = repeated(i * down + min(a, m - 1) * across)
                row = read_any(index_dtype, (neighbors, places, 0.0))[0]
                work.rows[a] = row if a < m else cloud.point
            longest = _gram(cloud, work)
            if longest <= LONGEST_FACTORISED:
                _exponentiate(work, m)
                _factorised_cross(work, m)
                inner = _factorised_inner(work, m) if within else 0.0
            else:
                sync_warp()
                _direct_cross(cloud, work, longest <= LONGEST_PRECISE)
                inner = _direct_inner(cloud, work, longest <= LONGEST_PRECISE) if within else 0.0
            inner = lanes_sum(inner, WARP) if within else 0.0
            for j in span(lane(), m, WARP):
                entropy = -work.log_cross[j]
                if within:
                    entropy = normalizer - math.log(inner + 2 * math.exp(-entropy) + 1)
                write_table(dtype, (entropies, i * m + j, entropy))

    return Kernel(find_entropies, WARPS * WARP, 8, variant="shared" if in_shared else "global")
