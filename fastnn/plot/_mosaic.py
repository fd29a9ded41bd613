"""Rows of numbers as one picture of small images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from fastnn._base.checks import COUNT, NONE, check
from fastnn._base.types import Array
from fastnn.plot._common import VERBATIM, axes

TILE_INCHES, MOST_INCHES, MARGIN_INCHES = 0.6, 9.0, 0.6
LEAST_PIXELS = 24  # along a tile; smaller ones are enlarged, so that the frame is thin
FRAME = 200, 218, 240, 255  # a pale blue, because any grey would run into some image's pixels


def read_shape(image_shape: Sequence[int] | None, n_features: int) -> tuple[int, ...]:
    """(height, width), or (height, width, 3) for colour."""
    if image_shape is None:
        side = math.isqrt(n_features)
        if side**2 != n_features:
            raise ValueError(
                f"{n_features} features are not a square image. "
                "Pass image_shape=(height, width), or (height, width, 3) for colour."
            )
        return side, side
    shape = tuple(image_shape) if np.ndim(image_shape) == 1 else ()
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or not all(map(COUNT.accepts, shape)):
        raise ValueError(
            f"image_shape must be (height, width) or (height, width, 3), got {image_shape!r}."
        )
    if math.prod(shape) != n_features:
        raise ValueError(
            f"image_shape={shape} holds {math.prod(shape)} values, "
            f"but the model has {n_features} features."
        )
    return shape[:2] if shape[2:] == (1,) else shape


def count_columns(n_columns: int | None, n_images: int) -> int:
    check("n_columns", n_columns, COUNT | NONE)
    return min(n_columns or math.ceil(math.sqrt(n_images)), n_images)


def to_unit_range(rows: Array, reference: Array) -> Array:
    """One scale for all the images, on which the reference spans [0, 1]."""
    low, high = float(reference.min()), float(reference.max())
    if low == high:
        low, high = min(low, 0), max(high, 1)
    return np.clip((rows.astype(np.float64) - low) / (high - low), 0, 1)


def draw_mosaic(
    ax: Axes | None,
    rows: Array,
    shape: tuple[int, ...],
    n_columns: int,
    cmap: Any,
    row_names: Sequence[Any] = (),
    column_names: Sequence[Any] = (),
) -> Axes:
    """Values are in [0, 1]. Image i is centred on x = i % n_columns, y = i // n_columns."""
    images = ScalarMappable(Normalize(0, 1), cmap).to_rgba(rows.reshape(-1, *shape[1:]), bytes=True)
    zoom, n_rows = math.ceil(LEAST_PIXELS / max(shape[:2])), math.ceil(len(rows) / n_columns)
    images = images.reshape(-1, *shape[:2], 4).repeat(zoom, axis=1).repeat(zoom, axis=2)
    height, width = images.shape[1] + 2, images.shape[2] + 2
    tiles = np.zeros((n_rows * n_columns, height, width, 4), np.uint8)  # spare ones stay clear
    tiles[: len(rows)] = FRAME
    tiles[: len(rows), 1:-1, 1:-1] = images
    grid = tiles.reshape(n_rows, n_columns, height, width, 4).swapaxes(1, 2)
    picture = grid.reshape(n_rows * height, n_columns * width, 4)

    size = np.array(picture.shape[1::-1]) * TILE_INCHES / max(height, width)
    size *= min(MOST_INCHES / size.max(), 1)
    ax = axes(ax, (max(size[0] + MARGIN_INCHES, 2.5), size[1] + MARGIN_INCHES))
    ax.imshow(
        picture,
        origin="upper",
        extent=(-0.5, n_columns - 0.5, n_rows - 0.5, -0.5),
        aspect=height / width,
        interpolation="nearest",
    )
    ax.set_xticks(range(len(column_names)), map(str, column_names), **VERBATIM)
    ax.set_yticks(range(len(row_names)), map(str, row_names), **VERBATIM)
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    ax.grid(False)
    return ax
