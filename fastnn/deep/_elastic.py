"""Random elastic distortion of images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastnn._base.types import Array
from fastnn.deep._affine import AffineDistortion


class ElasticDistortion(AffineDistortion):
    """An `AffineDistortion` that also bends each image (Simard, Steinkraus and Platt, 2003).

    Pixels move by a smooth random field, as if the image were on a rubber sheet.

    Parameters
    ----------
    image_shape : (height, width) or (height, width, channels)
        What a row is reshaped to.
    displacement : float, default=0.04
        The standard deviation of a pixel's move, as a share of the height, and of the width.
    smoothness : float, default=0.15
        The standard deviation of the Gaussian that blurs the field, as such a share.
    rotation, scale, shear, shift, fill, channels_first
        As in `AffineDistortion`.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        *,
        displacement: float = 0.04,
        smoothness: float = 0.15,
        rotation: float = 10.0,
        scale: float = 0.1,
        shear: float = 10.0,
        shift: float = 0.05,
        fill: float | str = "edge",
        channels_first: bool = False,
    ) -> None:
        super().__init__(
            image_shape,
            rotation=rotation,
            scale=scale,
            shear=shear,
            shift=shift,
            fill=fill,
            channels_first=channels_first,
        )
        self.displacement = displacement
        self.smoothness = smoothness

    def _draw_moves(self, rng: np.random.Generator, n: int, size: Sequence[int]) -> Array:
        """Noise on a coarse grid blurs to the same field as noise at every pixel."""
        down, along = map(self._blur, size)
        noise = rng.standard_normal((n, 2, down.shape[1], along.shape[1]), np.float32)
        reach = (float(self.displacement) * np.array(size, np.float32))[:, None, None]
        return down @ (noise * reach) @ along.T

    def _blur(self, side: int) -> Array:
        """(pixels, points of the grid), with rows of unit length."""
        width = float(self.smoothness)
        points = np.linspace(-width, 1 + width, math.ceil(1 / (1.5 * width)) + 2)
        weights = np.exp(-0.5 * np.square((np.linspace(0, 1, side)[:, None] - points) / width))
        return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)
