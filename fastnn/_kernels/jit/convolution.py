"""Convolution, a window at a time. Each is copied out, so that the inner loops are plain."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.jit.compiler import compiled, summing
from fastnn._kernels.jit.context import Context, matrix, my_rows, record
from fastnn._kernels.ops import Windows
from fastnn._kernels.records import RECORDS
from fastnn._kernels.scalar import activate, inlined, slope
from fastnn._kernels.windows import corner, place_in_block, pooler

WINDOWS = RECORDS[Windows]
_pool = pooler(inlined(lambda sums, place: sums[place]))


@compiled
def _move(w: Any, block: int, place: int, image: Array, window: Array, is_read: bool) -> None:
    """Copy a window out of an image, or else add it in."""
    (top, left), run = corner(w, block, place), w.filter_width * w.channels
    first, stop = max(-left, 0) * w.channels, min(w.filter_width, w.width - left) * w.channels
    if is_read:
        window.fill(0)
    for a in range(max(-top, 0), min(w.filter_height, w.height - top) if first < stop else 0):
        pixels = image[((top + a) * w.width + left) * w.channels + first :]
        own = window[a * run + first :]
        for i in range(stop - first):
            if is_read:
                own[i] = pixels[i]
            else:
                pixels[i] += own[i]


@summing
def _dot(x: Array, y: Array) -> Any:
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@compiled
def _add_scaled(factor: Any, x: Array, sums: Array) -> None:
    for i in range(len(x)):
        sums[i] += factor * x[i]


@compiled
def convolve(op: Any, context: Context) -> None:
    w = record(op.windows, WINDOWS)
    images, output = matrix(op.input, context), matrix(op.output, context)
    weights, bias = matrix(op.weights, context), matrix(op.bias, context)
    guides, winners = matrix(op.guide, context), matrix(op.winners, context)
    window = np.empty(weights.shape[1], output.dtype)
    sums = np.empty((w.filters, w.pool_height * w.pool_width), output.dtype)
    for row in range(*my_rows(len(output), context, 1)):
        for block in range(w.map_height * w.map_width):
            for place in range(sums.shape[1]):
                _move(w, block, place, images[row], window, True)
                for k in range(w.filters):
                    sums[k, place] = _dot(window, weights[k]) + (
                        bias[0, k] if op.bias else context.zero
                    )
            for k in range(w.filters):
                c = block * w.filters + k
                guide = guides[row, c] if op.guide else context.zero
                value, winner = _pool(w, sums[k], op.pooling, guide)
                output[row, c] = activate(op.activation, (value,))
                if op.winners:
                    winners[row, c] = winner


@compiled
def deconvolve(op: Any, context: Context) -> None:
    w = record(op.windows, WINDOWS)
    maps, output = matrix(op.maps, context), matrix(op.output, context)
    weights, winners = matrix(op.weights, context), matrix(op.winners, context)
    values, area = matrix(op.values, context), w.pool_height * w.pool_width
    window = np.empty(weights.shape[1], output.dtype)
    share = output.dtype.type(1 if op.winners else 1 / area)
    for row in range(*my_rows(len(output), context, 1)):
        output[row].fill(0)
        for block in range(w.map_height * w.map_width):
            for place in range(area):
                window.fill(0)
                for k in range(w.filters):
                    c = block * w.filters + k
                    is_own = not op.winners or place_in_block(w, winners[row, c]) == place
                    if is_own and maps[row, c] != 0:
                        _add_scaled(share * maps[row, c], weights[k], window)
                _move(w, block, place, output[row], window, False)
        for c in range(output.shape[1] if op.values else 0):
            output[row, c] *= slope(op.activation, (values[row, c],))


@compiled
def correlate(op: Any, context: Context) -> None:
    w, images = record(op.windows, WINDOWS), matrix(op.input, context)
    maps, winners = matrix(op.maps, context), matrix(op.winners, context)
    output, totals, n = matrix(op.output, context), matrix(op.totals, context), len(maps)
    windows = np.empty((w.pool_height * w.pool_width, output.shape[1]), output.dtype)
    sums = np.empty_like(output[: w.filters])  # one image's, so that no sum is too long
    (begin, end), share = my_rows(len(output), context, 1), output.dtype.type(1 / n)
    for part in range(op.parts):
        top, own_totals = part * w.filters, np.zeros(w.filters)
        first, stop = max(begin - top, 0), min(end - top, w.filters)
        for k in range(first, stop):
            output[top + k].fill(0)
        for row in range(n * part // op.parts, n * (part + 1) // op.parts if first < stop else 0):
            sums.fill(0)
            for block in range(w.map_height * w.map_width):
                for place in range(len(windows)):
                    _move(w, block, place, images[row], windows[place], True)
                for k in range(first, stop):
                    c = block * w.filters + k
                    if maps[row, c] != 0:
                        place = place_in_block(w, winners[row, c]) if op.winners else 0
                        _add_scaled(maps[row, c], windows[place], sums[k])
                        own_totals[k] += maps[row, c]
            for k in range(first, stop):
                _add_scaled(share, sums[k], output[top + k])
        for k in range(first, stop):
            totals[part, k] = own_totals[k] / n
