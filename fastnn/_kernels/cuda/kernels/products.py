"""Matrix products: a block to a tile through shared memory, or a thread to a quad."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._kernels.cuda.kernels.context import Quad, StepContext, load
from fastnn._kernels.cuda.kernels.elements import numbered
from fastnn._kernels.cuda.kernels.registers import (
    add_outer,
    add_scaled,
    fourfold,
    load_square,
    repeated,
    scaled,
    store_square,
)
from fastnn._kernels.cuda.language import (
    advanced,
    device,
    load4,
    read,
    shared,
    span,
    sync_block,
    thread,
    transposed,
)
from fastnn._kernels.cuda.records import FactorRecord, ProductRecord, TaskRecord, n_words
from fastnn._kernels.cuda.schedule import BLOCK, TILES

PRODUCT_WORDS = n_words(ProductRecord)
TILE_ELEMENTS = max(16 * BLOCK * (height + width) // width for height, width in TILES)
"""The shared memory that a tile needs."""


@device
def _product(task: TaskRecord, number: int, context: StepContext) -> tuple[ProductRecord, Any]:
    product = read(context.memory, task.products + number * PRODUCT_WORDS, ProductRecord)
    if product.per_row:
        return product, product.weight / type(context.zero)(np.int32(context.batch_rows))
    return product, product.weight


@device
def _at(factor: FactorRecord, position: int, depth: int, memory: Any) -> Any:
    row, column = (position, depth) if factor.along_depth else (depth, position)
    return advanced(memory, factor.start + row * factor.stride + column)


@device
def _fetch(factor: FactorRecord, position: int, depth: int, memory: Any) -> Any:
    """Four positions at four depths, as they lie in memory."""
    return load_square(_at(factor, position, depth, memory), factor.stride)


@device
def _by_depth(factor: FactorRecord, fetched: Any) -> Any:
    return transposed(fetched) if factor.along_depth else fetched


def _dots(left_along_depth: bool) -> Any:
    @device
    def dots(product: ProductRecord, quad: Quad, context: StepContext) -> Any:
        left, right, sums = product.left, product.right, repeated(context.zero)
        lefts = _at(left, quad.row, 0, context.memory)
        rights = _at(right, quad.column, 0, context.memory)
        step = 1 if right.along_depth else right.stride
        for _ in span(0, product.depth, 4):
            a = load_square(lefts, left.stride)
            if left_along_depth:
                a = transposed(a)
            sums = add_scaled(rights[step], a[1], add_scaled(rights[0], a[0], sums))
            sums = add_scaled(rights[3 * step], a[3], add_scaled(rights[2 * step], a[2], sums))
            lefts = advanced(lefts, 4 if left_along_depth else 4 * left.stride)
            rights = advanced(rights, 4 * step)
        return sums

    return dots


_dots_by_layout = numbered([_dots(False), _dots(True)])


@device
def own_sums(task: TaskRecord, quad: Quad, context: StepContext) -> Any:
    """A quad of the task's products, by one thread."""
    sums = repeated(context.zero)
    for number in span(0, task.n_products, 1):
        product, weight = _product(task, number, context)
        if product.depth:
            dots = _dots_by_layout(product.left.along_depth, (product, quad, context))
        else:
            dots = load(product.left, quad, context)
        sums = add_scaled(weight, dots, sums)
    return sums


@fourfold
def _weighted(weight: Any, row: Any) -> Any:
    return scaled(weight, row)


def _tile_multiplier(height: int, width: int) -> Any:
    """Each thread makes 4 × 4 sums. A tile has too few, so the depth is shared out as well.

    The depth is taken a chunk at a time. Each thread fetches 4 × 4 elements of the right factor's
    next chunk, and some do so of the left's, while the present one is multiplied.
    """
    row_groups, column_groups = height // 4, width // 4
    per_part, chunk = row_groups * column_groups, 4 * BLOCK // column_groups
    share = chunk * per_part // BLOCK

    @device
    def multiply(task: TaskRecord, top: int, left: int, context: StepContext) -> None:
        memory, real, me = context.memory, type(context.zero), thread()
        lefts, rights = shared(real), advanced(shared(real), chunk * height)
        a_row, a_depth = 4 * (me % row_groups), 4 * (me // row_groups)
        b_column, b_depth = 4 * (me % column_groups), 4 * (me // column_groups)
        has_a, has_b = a_depth < chunk and top + a_row < task.rows, left + b_column < task.columns
        part, my_row = me // per_part, 4 * (me % per_part // column_groups)
        sums = zeros = repeated(repeated(context.zero))

        for number in span(0, task.n_products, 1):
            product, weight = _product(task, number, context)
            a = b = zeros
            for start in span(-chunk, product.depth, chunk):
                if start >= 0:
                    sync_block()
                    if a_depth < chunk:
                        rows = _by_depth(product.left, a)
                        store_square(advanced(lefts, a_depth * height + a_row), height, rows)
                    rows = _weighted(weight, _by_depth(product.right, b))
                    store_square(advanced(rights, b_depth * width + b_column), width, rows)
                    sync_block()
                a = b = zeros
                if has_a and start + chunk + a_depth < product.depth:
                    a = _fetch(product.left, top + a_row, start + chunk + a_depth, memory)
                if has_b and start + chunk + b_depth < product.depth:
                    b = _fetch(product.right, left + b_column, start + chunk + b_depth, memory)
                if start >= 0 and start + part * share < product.depth:
                    for step in span(0, share, 1):
                        depth = part * share + step
                        right = load4(rights, depth * width + b_column)
                        sums = add_outer(right, load4(lefts, depth * height + my_row), sums)

        sync_block()
        store_square(advanced(lefts, (part * height + my_row) * width + b_column), width, sums)
        sync_block()

    return multiply


multiply_tile = numbered([_tile_multiplier(*shape) for shape in TILES], start=1)
"""Takes (task.tile, (task, top, left, context)), and leaves partial sums in shared memory."""


@device
def tile_sums(row: int, column: int, height: int, width: int, zero: Any) -> Any:
    """A quad of the tile that the block has multiplied."""
    parts, sums = shared(type(zero)), repeated(zero)
    for at in span(row * width + column, 16 * BLOCK, height * width):
        part = parts[at], parts[at + width], parts[at + 2 * width], parts[at + 3 * width]
        sums = add_scaled(type(zero)(1), part, sums)
    return sums
