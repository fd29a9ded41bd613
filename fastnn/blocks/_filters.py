"""What a block does differently when its `n_components` is a `Conv`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.conv import Conv
from fastnn._engine.dense import Dense, Unpooled
from fastnn._engine.feed import Feed, Scaler
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.images import ImageReader
from fastnn._estimator.scaling import channel_range
from fastnn._kernels.ops import Windows
from fastnn._rules.settings import CONV
from fastnn.blocks._block import Block, TiedBlock

STEPS, BLOCKS_IN_A_BATCH = 2000, 2048


@declared
class FilterBlock(ImageReader, Block):
    """With no `Conv`, it changes nothing."""

    n_components: Any = setting(
        default=256, kw_only=False, also=CONV, help="Hidden units, or a `Conv` for images."
    )

    components_ = fitted(
        f.floats("hidden units", "weights of a unit"),
        "For a `Conv`, each row is a filter, and reshapes to (height, width, channels).",
    )

    @property
    def _layers_asked(self) -> list[int | Conv]:
        return [self.n_components]

    @property
    def _is_convolutional(self) -> bool:
        """Whether it is to be, once fitted."""
        return isinstance(self.n_components, Conv)

    @property
    def _own_windows(self) -> Windows | None:
        return next(iter(self._windows), None)

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "convolutions_", "image_shape_"

    @property
    def _width(self) -> int:
        return self.n_components.filters if self._is_convolutional else super()._width

    @property
    def _fan_in(self) -> int:
        return w.filter_size if (w := self._own_windows) else self._n_visible

    @property
    def _n_weights(self) -> int:
        return self._width * self._fan_in

    @property
    def _n_features_out(self) -> int:
        return w.n_outputs if (w := self._own_windows) else super()._n_features_out

    def _fit_layer(self, feed: Feed) -> None:
        self._begin_images()
        super()._fit_layer(feed)

    def _require_same_shape(self) -> None:
        if self.convolutions_ or self._is_convolutional:
            fitted = self.convolutions_[0] if self.convolutions_ else len(self.components_)
            self._require_unchanged("n_components", fitted, self.n_components)
        super()._require_same_shape()

    def _batch_size(self, n_rows: int) -> int:
        """Each place of a filter is an example to it."""
        if (w := self._own_windows) and self.batch_size == "auto":
            return min(max(BLOCKS_IN_A_BATCH // w.n_blocks, 4), 32)
        return super()._batch_size(n_rows)

    def _epochs(self, n_rows: int) -> int:
        if self.convolutions_ and self.max_iter == "auto":
            return self._epochs_to_make(STEPS, n_rows)
        return super()._epochs(n_rows)

    def _epochs_to_make(self, n_steps: int, n_rows: int) -> int:
        per_epoch = -(-n_rows // self._batch_size(n_rows))
        return -(-n_steps // per_epoch)

    def _refuse_beside_conv(self, **are_set: Any) -> None:
        for name, is_set in are_set.items():
            if is_set and self._is_convolutional:
                raise ValueError(f"{name}={getattr(self, name)!r} is not offered with a Conv.")

    def _check_fitted(self) -> None:
        super()._check_fitted()
        w = self._own_windows
        f.need(len(self._windows) <= 1, "a block has one layer.")
        shape = w.filters if w else len(self.components_), self._fan_in
        f.need_shapes("components_", [self.components_], [shape])


@declared
class TiedFilterBlock(FilterBlock, TiedBlock):
    """One whose decoder has the same filters."""

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        if (w := self._own_windows) and self.input_range == "scale":
            return channel_range(columns, w.channels)
        return super()._fit_scaler(columns)

    def _first_means(self, scaled: Columns) -> Array:
        return self._alike_in_channels(super()._first_means(scaled))

    def _alike_in_channels(self, pixels: Array) -> Array:
        if not (w := self._own_windows):
            return pixels
        return np.resize(pixels.reshape(-1, w.channels).mean(axis=0), len(pixels))

    def _encoder(self) -> Dense:
        return replace(super()._encoder(), windows=self._own_windows)

    def _decoder(self) -> Dense:
        """Codes do not say which unit of a block won, so all get even shares."""
        dense, w = super()._decoder(), self._own_windows
        return Unpooled(dense.weights, dense.bias, dense.activation, windows=w) if w else dense
