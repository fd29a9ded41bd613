"""Rows that are images or sequences: their shape, and the convolutional layers that read them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import COUNT, NONE, Allowed, integer
from fastnn._engine.conv import Conv, ImageShape, stack_of
from fastnn._estimator import fields as f
from fastnn._estimator.base import RowReader
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._kernels.ops import Windows
from fastnn._rules.settings import CONV


def _is_shape(value: Any) -> bool:
    if not (isinstance(value, tuple | list) or np.ndim(value) == 1) or not 1 <= len(value) <= 3:
        return False
    sides = [side for side in value if not integer(-1, -1).accepts(side)]
    return len(value) - len(sides) <= 1 and all(map(COUNT.accepts, sides))


IMAGE_SHAPE = Allowed(_is_shape, "(height, width, channels), (height, width) or (length,)")


@declared
class ImageReader(RowReader):
    """A subclass says which layers it has been asked for."""

    image_shape: Sequence[int] | None = setting(
        default=None,
        allowed=IMAGE_SHAPE | NONE,
        help="What a row of X is reshaped to, with the channels last. A sequence is (1, length, "
        "channels), and one size may be -1. A `Conv` needs this, unless X is (n, height, width[, "
        "channels]).",
    )

    image_shape_ = fitted(
        f.maybe(f.list_of(f.scalar(COUNT), 3, tuple)), "(height, width, channels), for images."
    )
    convolutions_ = fitted(f.list_of(f.scalar(CONV)), "The convolutional layers, if any.")

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"image_shape": None}
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = dict.fromkeys(
        ["image_shape_", "convolutions_"]
    )

    @property
    def _layers_asked(self) -> list[int | Conv]:
        return layers_of(self.hidden_layer_sizes)

    @property
    def _windows(self) -> list[Windows]:
        layers, shape = map(vars(self).get, ("convolutions_", "image_shape_"))
        return stack_of(layers, shape) if layers and shape else []

    @property
    def _needs_whole_rows(self) -> bool:
        return bool(vars(self).get("image_shape_"))

    def _flatten(self, X: Any, reset: bool, name: str) -> Any:
        if reset:
            self._begin_images()
        if not (self.image_shape_ or self.convolutions_):
            return X
        given = _shape_of(X)[1:]
        if reset and self.image_shape_ is None:
            if len(given) not in (2, 3):
                raise ValueError(
                    f"{self.convolutions_[0]} needs to know the shape of a row. Give image_shape, "
                    f"or {name} as an array of (n, height, width[, channels])."
                )
            self.image_shape_ = _in_full(given)
        if -1 in self.image_shape_:
            rest = max(math.prod(given) // -math.prod(self.image_shape_), 1)
            self.image_shape_ = tuple(rest if side < 0 else side for side in self.image_shape_)
        shape = self.image_shape_
        if len(given) > 1 and _long_sides(given) != _long_sides(shape):
            raise ValueError(
                f"{name} has images of shape {given}, but the model's are {shape}, which is "
                "(height, width, channels). np.moveaxis can put channels last, and a sequence "
                "is (1, length, channels)."
            )
        if reset and len(given) == 1 and given[0] != math.prod(shape):
            raise ValueError(
                f"image_shape={self.image_shape} does not suit the {given[0]} features of {name}: "
                f"an image of {shape} has {math.prod(shape)}."
            )
        if len(given) < 2:
            return X
        return np.asanyarray(X).reshape(len(X), math.prod(shape))

    def _begin_images(self) -> None:
        self.convolutions_ = [own for own in self._layers_asked if isinstance(own, Conv)]
        self.image_shape_ = None if self.image_shape is None else _in_full(self.image_shape)

    def _weight_shapes(self, n_inputs: int, *last: int) -> list[tuple[int, int]]:
        """(inputs, outputs) for each layer asked for, and then for dense ones of these sizes."""
        layers = self._layers_asked
        convolutions = [own for own in layers if isinstance(own, Conv)]
        self._require_unchanged("hidden_layer_sizes", self.convolutions_, convolutions)
        return self._shapes(n_inputs, [*layers[len(convolutions) :], *last])

    def _shapes(self, n_inputs: int, dense: Sequence[Any]) -> list[tuple[int, int]]:
        windows = self._windows
        widths = [windows[-1].n_outputs if windows else n_inputs, *dense]
        return [*((w.filter_size, w.filters) for w in windows), *pairwise(widths)]

    def _upgrade(self, version: int) -> None:
        if version == 1 and hasattr(self, "n_features_in_"):
            self.image_shape_, self.convolutions_ = None, []
        super()._upgrade(version)

    def _check_fitted(self) -> None:
        shape = vars(self).get("image_shape_")
        f.need(shape or not vars(self).get("convolutions_"), "convolutions_ need an image_shape_.")
        f.need(not shape or math.prod(shape) == self.n_features_in_, "image_shape_ is not X's.")
        super()._check_fitted()


def layers_of(sizes: Any) -> list[int | Conv]:
    every = [sizes] if isinstance(sizes, Conv) or COUNT.accepts(sizes) else sizes
    return [own if isinstance(own, Conv) else int(own) for own in every]


def _in_full(shape: Sequence[int]) -> ImageShape:
    sides = [int(side) for side in shape]
    height, width, channels = [1, *sides, 1] if len(sides) == 1 else [*sides, 1][:3]
    return height, width, channels


def _long_sides(shape: Sequence[int]) -> list[int]:
    return [side for side in shape if side != 1]


def _shape_of(X: Any) -> tuple[int, ...]:
    """Nothing for what is no table, which the usual checks then report."""
    try:
        return tuple(np.shape(X))
    except ValueError:
        return ()
