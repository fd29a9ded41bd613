"""Random affine distortion of images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastnn._base.checks import BELOW_ONE, FLAG, Allowed, check, number, one_of
from fastnn._base.tables import as_table, dense
from fastnn._base.types import Array
from fastnn._rules.settings import SIZES

ALLOWED = {
    "image_shape": Allowed(
        lambda v: SIZES.accepts(v) and np.size(v) in (2, 3),
        "(height, width), or three sizes if there are channels",
    ),
    "rotation": number(lambda v: 0 <= v <= 180, "a number of degrees in [0, 180]"),
    "scale": BELOW_ONE,
    "shear": number(lambda v: 0 <= v < 90, "a number of degrees in [0, 90)"),
    "shift": number(lambda v: 0 <= v <= 1, "a share of the image's size, in [0, 1]"),
    "fill": one_of("edge") | number(math.isfinite, "a finite number"),
    "channels_first": FLAG,
    "displacement": number(lambda v: 0 <= v <= 1, "a share of the image's size, in [0, 1]"),
    "smoothness": number(lambda v: 0.01 <= v <= 1, "a share of the image's size, in [0.01, 1]"),
}


class AffineDistortion(BaseEstimator):
    """Scales, shears, rotates and shifts each image at random, for a network's `distort`.

    Each amount is drawn uniformly between minus and plus its limit, anew for every image. The map
    is about the image's centre, and pixels are interpolated bilinearly.

    Parameters
    ----------
    image_shape : (height, width) or (height, width, channels)
        What a row is reshaped to. An image's channels move together.
    rotation : float, default=10.0
        In degrees.
    scale : float, default=0.1
        The size is multiplied by 1 plus this.
    shear : float, default=10.0
        The slant of vertical lines, in degrees.
    shift : float, default=0.05
        As a share of the height, and separately of the width.
    fill : "edge" or float, default="edge"
        What lies outside the image: its nearest pixel, or this value.
    channels_first : bool, default=False
        Read three sizes as (channels, height, width).
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        *,
        rotation: float = 10.0,
        scale: float = 0.1,
        shear: float = 10.0,
        shift: float = 0.05,
        fill: float | str = "edge",
        channels_first: bool = False,
    ) -> None:
        self.image_shape = image_shape
        self.rotation = rotation
        self.scale = scale
        self.shear = shear
        self.shift = shift
        self.fill = fill
        self.channels_first = channels_first

    def __call__(self, X: Any, rng: Any = None) -> Array:
        """Distorted float64 copies of the flattened images X. `rng` is a Generator or a seed."""
        from fastnn.deep._warp import warp  # networks that distort nothing never load Numba

        table = as_table(X)
        self._check_settings(table.shape[1])
        rows = np.require(dense(table), np.float64, ["C", "W", "E"])
        result = np.empty_like(rows)
        images, repeat_edge = self._as_images(rows), self.fill == "edge"
        plan = np.random.default_rng(rng), len(rows), images.shape[2:]
        maps, moves = self._draw_maps(*plan), self._draw_moves(*plan)
        fill = 0.0 if repeat_edge else float(self.fill)
        warp(images, maps, moves, repeat_edge, fill, self._as_images(result))
        return result

    def _check_settings(self, n_features: int) -> None:
        kind = type(self).__name__
        for name, allowed in ALLOWED.items():
            if name in vars(self):
                check(f"{kind}'s {name}", getattr(self, name), allowed)
        if (size := math.prod(map(int, self.image_shape))) != n_features:
            raise ValueError(
                f"{kind}'s image_shape={self.image_shape} has {size} values, "
                f"but X has {n_features} features."
            )

    def _as_images(self, rows: Array) -> Array:
        """A view of shape (n, channels, height, width)."""
        images = rows.reshape(len(rows), *self.image_shape)
        if images.ndim == 3:
            return images[:, None]
        return images if self.channels_first else np.moveaxis(images, 3, 1)

    def _draw_maps(self, rng: np.random.Generator, n: int, size: Sequence[int]) -> Array:
        """(n, 2, 3): where each pixel (y, x, 1) of a result lies in its original."""
        draws, sides = rng.uniform(-1, 1, (n, 5)), np.array(size)
        angle, slant = np.radians(draws[:, :2] * [float(self.rotation), float(self.shear)]).T
        zoom, shift = 1 + float(self.scale) * draws[:, 2], float(self.shift) * sides * draws[:, 3:]
        cos, sin, tan = np.cos(angle), np.sin(angle), np.tan(slant)
        # Undo the rotation, then the shear, then the scaling.
        linear = np.array([[cos, sin], [-sin - tan * cos, cos - tan * sin]]) / zoom
        centre = (sides - 1) / 2
        offset = centre - np.einsum("ijn,nj->ni", linear, centre + shift)
        return np.ascontiguousarray(np.dstack([np.moveaxis(linear, 2, 0), offset]))

    def _draw_moves(self, rng: np.random.Generator, n: int, size: Sequence[int]) -> Array | None:
        """(n, 2, height, width): what is added to those places, if anything."""
        return None
