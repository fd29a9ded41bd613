"""Matrix products, a tile of the result at a time, skipping zeros where there are enough of them.

Every entry is one chain of multiply-adds in order of depth, whatever the tiling.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.blocks import (
    DENSE_ROWS,
    ROW_LENGTH,
    SQUARE,
    add_dense_rows,
    add_marked_rows,
    transpose_square,
)
from fastnn._kernels.jit.compiler import compiled
from fastnn._kernels.jit.context import Context, matrix, my_rows, record
from fastnn._kernels.records import MATRIX
from fastnn._kernels.scalar import DRAW_ROWS

TILE_ROWS, TILE_COLUMNS = 240, 4 * ROW_LENGTH  # at most
DEPTH = 64  # rows of the right factor at a time: they fit in L1, and their masks in a word
SPARSE_BELOW = 0.25  # the share of non-zeros


class Tile(NamedTuple):
    top: int
    left: int
    sums: Array


@compiled
def my_tiles(rows: int, columns: int, context: Context) -> list[tuple[int, int, int, int]]:
    """The top, left, height and width of this thread's tiles. Threads divide the longer side."""
    top, bottom, left, right = 0, rows, 0, columns
    if rows > columns:
        top, bottom = my_rows(rows, context, DRAW_ROWS)
    else:
        left, right = my_rows(columns, context, ROW_LENGTH)
    return [
        (row, column, min(TILE_ROWS, bottom - row), min(TILE_COLUMNS, right - column))
        for column in range(left, right, TILE_COLUMNS)
        for row in range(top, bottom, TILE_ROWS)
    ]


@compiled
def multiply(
    tile: Tile,
    left: int,
    left_transposed: bool,
    right: int,
    right_transposed: bool,
    weight: float,
    context: Context,
) -> None:
    """Add the tile's part of weight * left @ right to its sums."""
    A, B, (height, width) = matrix(left, context), matrix(right, context), tile.sums.shape
    factors = (A.T if left_transposed else A)[tile.top : tile.top + height]
    depth, strips = factors.shape[1], -(-width // ROW_LENGTH)
    slabs = _aligned_rows(strips, min(depth, DEPTH), A)
    sums, masks = _aligned_rows(strips, height, A), np.empty(height, np.uint64)
    for first in range(0, depth, DEPTH):
        count = min(DEPTH, depth - first)
        _pack(slabs, B, right_transposed, first, count, tile.left, width)
        every = ~np.uint64(0) >> np.uint64(DEPTH - count)
        sparse = record(left, MATRIX).sparse and (
            _mark(masks, A, left_transposed, tile.top, first, count) < SPARSE_BELOW * height * count
        )
        blocked = 0 if sparse else height - height % DENSE_ROWS
        for strip in range(strips):
            slab, used = slabs[strip], min(ROW_LENGTH, width - strip * ROW_LENGTH)
            for r in range(0, blocked, DENSE_ROWS):
                add_dense_rows(sums[strip, r], slab, factors[r:, first:], every, used)
            for r in range(blocked, height):
                add_marked_rows(
                    sums[strip, r], slab, factors[r:, first:], masks[r] if sparse else every, used
                )

    scale = A.dtype.type(weight)
    for r in range(height):
        for strip in range(strips):
            out = tile.sums[r, strip * ROW_LENGTH : (strip + 1) * ROW_LENGTH]
            for c in range(len(out)):
                out[c] += scale * sums[strip, r, c]


@compiled
def _aligned_rows(strips: int, rows: int, like: Array) -> Array:
    size = strips * rows * ROW_LENGTH
    block = np.zeros(size + ROW_LENGTH, like.dtype)
    start = -np.int64(block.ctypes.data) % 64 // block.itemsize
    return block[start : start + size].reshape(strips, rows, ROW_LENGTH)


@compiled
def _pack(
    slabs: Array, B: Array, transposed: bool, first: int, count: int, left: int, width: int
) -> None:
    if transposed:
        for c in range(0, width, SQUARE):
            slab, place = slabs[c // ROW_LENGTH], c % ROW_LENGTH
            squares = count - count % SQUARE if c + SQUARE <= width else 0
            for k in range(0, squares, SQUARE):
                transpose_square(slab[k, place:], B[left + c, first + k :], B.shape[1])
            for k in range(squares, count):
                for i in range(min(SQUARE, width - c)):
                    slab[k, place + i] = B[left + c + i, first + k]
        return
    for k in range(count):
        for strip in range(len(slabs)):
            b = B[first + k, left + strip * ROW_LENGTH : left + width][:ROW_LENGTH]
            for c in range(len(b)):
                slabs[strip, k, c] = b[c]


@compiled
def _mark(masks: Array, A: Array, transposed: bool, top: int, first: int, count: int) -> int:
    """Give each row a bit for each depth at which it is not zero, and count those bits."""
    nonzeros = 0
    if transposed:
        masks.fill(0)
        for k in range(count):
            a = A[first + k, top : top + len(masks)]
            for r in range(len(a)):
                masks[r] |= np.uint64(a[r] != 0) << np.uint64(k)
                nonzeros += a[r] != 0
        return nonzeros
    for r in range(len(masks)):
        a, word = A[top + r, first : first + count], np.uint64(0)
        for k in range(len(a)):
            word |= np.uint64(a[k] != 0) << np.uint64(k)
            nonzeros += a[k] != 0
        masks[r] = word
    return nonzeros
