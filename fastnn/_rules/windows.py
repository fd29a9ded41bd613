"""The geometry of filters on an image."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.ops import Windows


def unpooled(w: Windows) -> Windows:
    """With a value for each place of each block."""
    height, width = w.map_height * w.pool_height, w.map_width * w.pool_width
    return replace(w, pool_height=1, pool_width=1, map_height=height, map_width=width)


def coverage(w: Windows) -> Array:
    """For each value of an image, the windows that meet it, as a share of the most."""

    def along(length: int, size: int, stride: int, padding: int, places: int) -> Array:
        offsets = np.arange(length)[:, None] + padding - stride * np.arange(places)
        counts = ((offsets >= 0) & (offsets < size)).sum(axis=1)
        return np.minimum(counts / max(min(size // stride, counts.max()), 1), 1)

    down = along(w.height, w.filter_height, w.stride_down, w.padding_top, w.map_height)
    across = along(w.width, w.filter_width, w.stride_along, w.padding_left, w.map_width)
    return np.outer(down, across).repeat(w.channels)
