"""Sums of Jᵀ J over rows, for a Jacobian in factors, and the Cholesky factor of such a sum.

In row r, output k has the slope inputs[l][i, r] * slopes[l][k, j, r] in weight (i, j) of layer l.
Only upper triangles are whole. Shapes alone fix how threads share the work, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, combinations_with_replacement, pairwise, product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from fastnn._base.threads import WORK_PER_TASK, run_tasks, thread_count
from fastnn._base.types import Array

BAND = 512  # rows or columns of one product
CACHED_ELEMENTS, MOST_ELEMENTS = 2**17, 2**22  # of a Jacobian that one thread has, or all share
MOST_ROWS = 4096  # in one sum in the network's own dtype
MOST_SQUARES = 32  # that wait to be summed
PAIRED_ROWS = 512
ELEMENT_WORK = 25  # the multiply-adds of a matrix product that take as long as one lone product
CHOLESKY_ROWS, SMALLEST_SHARED = 256, 1200

Shapes = Sequence[tuple[int, int]]
"""Each layer's inputs, with one for its biases, and its units."""


def _parts(size: int, most: int) -> list[slice]:
    count = -(-size // max(most, 1))
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def spans_of(shapes: Shapes) -> list[slice]:
    """Where each layer's weights are among all."""
    return [slice(*ends) for ends in pairwise(accumulate((p * u for p, u in shapes), initial=0))]


class PlainGram:
    """Writes out the Jacobian, some rows at a time."""

    def __init__(self, shapes: Shapes, dtype: Any, n_threads: int | None) -> None:
        self._spans, self._dtype, self._n_threads = spans_of(shapes), dtype, n_threads
        self._size = size = self._spans[-1].stop
        blocks = combinations_with_replacement(_parts(size, BAND), 2)
        self._blocks = sorted(blocks, key=lambda block: block[0] == block[1])  # the dearer first
        self._sum, self._per_row = np.empty((size, size)), size * shapes[-1][1]
        elements = MOST_ELEMENTS if size > BAND else max(CACHED_ELEMENTS, BAND * size)
        self._n_rows = min(max(elements // self._per_row, 1), MOST_ROWS)
        self._spare: list[Array] = []  # fresh pages would cost more than the products

    @staticmethod
    def work(shapes: Shapes) -> float:
        """For a row, in multiply-adds."""
        size = spans_of(shapes)[-1].stop
        return shapes[-1][1] * size * (size / 2 + ELEMENT_WORK)

    def add(self, inputs: list[Array], slopes: list[Array]) -> None:
        def add(root: Array, block: tuple[slice, slice]) -> None:
            self._sum[block] += root[block[0]] @ root[block[1]].T

        def square(rows: slice) -> Array:
            with self._root(inputs, slopes, rows) as root:
                return root @ root.T

        n = inputs[0].shape[1]
        parts, worthwhile = _parts(n, self._n_rows), n * self._per_row * self._size // WORK_PER_TASK
        if len(self._blocks) == 1:  # threads share out the rows
            n_threads = thread_count(self._n_threads, min(worthwhile, len(parts)))
            for first in range(0, len(parts), MOST_SQUARES):
                for gram in run_tasks(square, parts[first : first + MOST_SQUARES], n_threads):
                    self._sum += gram
            return
        n_threads = thread_count(self._n_threads, min(worthwhile, len(self._blocks)))
        for rows in parts:
            with self._root(inputs, slopes, rows) as root:
                run_tasks(partial(add, root), self._blocks, n_threads)

    def clear(self) -> None:
        self._sum.fill(0)

    def total(self) -> Array:
        """It lasts until the next `clear`."""
        return self._sum.astype(self._dtype, copy=False)

    @contextmanager
    def _root(self, inputs: list[Array], slopes: list[Array], rows: slice) -> Iterator[Array]:
        """Jᵀ, in room that is lent."""
        try:
            room = self._spare.pop()
        except IndexError:
            room = np.empty(self._per_row * self._n_rows, self._dtype)
        root = room[: self._per_row * (rows.stop - rows.start)].reshape(self._size, -1)
        for x, own, span in zip(inputs, slopes, self._spans, strict=True):
            by_unit = own[..., rows].swapaxes(0, 1)
            np.multiply(x[:, None, None, rows], by_unit, root[span].reshape(len(x), *by_unit.shape))
        yield root
        self._spare.append(room)


class PairedGram:
    """The entry of weights (i, j) and (i', j') is Σ_r (x_i x_i') (Σ_k s_kj s_kj').

    So one product of pairs of inputs with pairs of units serves all the outputs. Within a layer
    neither pair has an order, which halves the work of even a symmetric product.
    """

    def __init__(self, shapes: Shapes, dtype: Any, n_threads: int | None) -> None:
        self._shapes, self._n_threads = shapes, n_threads
        self._matrix = np.zeros((spans_of(shapes)[-1].stop,) * 2, dtype)
        self._sums = {layers: np.empty(shape) for layers, shape in _paired_shapes(shapes).items()}
        self._tasks = [
            (layers, *bands)
            for layers, (down, p, across, u) in _paired_shapes(shapes).items()
            for bands in product(_parts(down, 2 * BAND // p), _parts(across, 2 * BAND // u))
        ]

    @staticmethod
    def work(shapes: Shapes) -> float:
        """For a row, in multiply-adds."""
        sides = [(down * p, across * u) for down, p, across, u in _paired_shapes(shapes).values()]
        return sum(a * b + ELEMENT_WORK * (a + shapes[-1][1] * b) for a, b in sides)

    def add(self, inputs: list[Array], slopes: list[Array]) -> None:
        n, xs = inputs[0].shape[1], [x[None] for x in inputs]
        partners = {
            layers: (_partners(xs, *layers), _partners(slopes, *layers)) for layers in self._sums
        }

        def add(task: tuple[tuple[int, int], slice, slice]) -> None:
            layers, down, across = task
            sums, (other_xs, other_slopes) = self._sums[layers][down, :, across], partners[layers]
            for rows in _parts(n, PAIRED_ROWS):
                left = _pair_products(xs[layers[0]][..., rows], other_xs[:, down, :, rows])
                right = _pair_products(
                    slopes[layers[0]][..., rows], other_slopes[:, across, :, rows]
                )
                sums += (left @ right.T).reshape(sums.shape)

        worthwhile = min(int(n * self.work(self._shapes)) // WORK_PER_TASK, len(self._tasks))
        run_tasks(add, self._tasks, thread_count(self._n_threads, worthwhile))

    def clear(self) -> None:
        for sums in self._sums.values():
            sums.fill(0)

    def total(self) -> Array:
        """It lasts until the next call."""
        spans, matrix = spans_of(self._shapes), self._matrix
        for (a, b), sums in self._sums.items():
            (p, u), (q, v) = self._shapes[a], self._shapes[b]
            block = matrix[spans[a], spans[b]].reshape(p, u, q, v)  # a view: axes are only split
            if a != b:
                block[...] = sums.transpose(1, 3, 0, 2)
                continue
            by_pair, of_inputs, of_units = sums.reshape(-1, sums[0, 0].size), _places(p), _places(u)
            for i in range(p):
                some = by_pair[of_inputs[i, i:]].astype(matrix.dtype, copy=False)
                block[i, :, i:] = some.take(of_units, axis=1).swapaxes(0, 1)
        return matrix


def _paired_shapes(shapes: Shapes) -> dict[tuple[int, int], tuple[int, int, int, int]]:
    """For each two layers: the partners of an input, the inputs, and the same for the units."""
    return {
        (a, b): (p // 2 + 1, p, u // 2 + 1, u) if a == b else (q, p, v, u)
        for (a, (p, u)), (b, (q, v)) in combinations_with_replacement(enumerate(shapes), 2)
    }


def _partners(factors: list[Array], a: int, b: int) -> Array:
    """(outputs, partners, units, rows). In its own layer, unit j's are j, j + 1 and so on, half
    way round a circle, which reaches every pair with no index."""
    if a != b:
        return factors[b][:, :, None]
    own, width = factors[a], factors[a].shape[1]
    circle = np.concatenate([own, own[:, : width // 2]], axis=1)
    return sliding_window_view(circle, width, axis=1).swapaxes(2, 3)


def _places(width: int) -> Array:
    """Of each two units of a layer, among its pairs."""
    units = np.arange(width)
    ahead = (units - units[:, None]) % width
    places = ahead * width + units[:, None]
    return np.minimum(places, places.T)


def _pair_products(own: Array, partners: Array) -> Array:
    products = np.einsum("kjr,kdjr->djr", own, partners, order="C")
    return products.reshape(-1, own.shape[2])


def cholesky(matrix: Array, n_threads: int | None) -> bool:
    """Overwrite it with the upper triangular U for which it is UᵀU, and say if there is one."""
    potrf, size = get_lapack_funcs("potrf", dtype=matrix.dtype), len(matrix)
    if size < SMALLEST_SHARED:
        return not potrf(matrix.T, lower=True, overwrite_a=True)[1]

    def reduce(rows: slice, columns: slice) -> None:
        done, right = matrix[: rows.start, rows.start :], matrix[rows, rows.start :]
        right[:, columns] -= done[:, : len(right)].T @ done[:, columns]

    trsm = get_blas_funcs("trsm", dtype=matrix.dtype)
    for rows in _parts(size, CHOLESKY_ROWS):
        left = size - rows.start
        bands = _parts(left, -(-left // (2 * -(-left // (2 * BAND)))))  # an even number
        worthwhile = min(len(bands), 4 * rows.start * CHOLESKY_ROWS * left // WORK_PER_TASK)
        run_tasks(partial(reduce, rows), bands, thread_count(n_threads, worthwhile))
        root, failed = potrf(matrix[rows, rows].T, lower=True)
        if failed:
            return False
        matrix[rows, rows], beside = root.T, matrix[rows, rows.stop :].T
        matrix[rows, : rows.start] = 0
        if len(beside):
            beside[...] = trsm(1, root, beside, side=1, lower=True, trans_a=True)
    return True
