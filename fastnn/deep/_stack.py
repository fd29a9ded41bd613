"""A stack of blocks as a transformer."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.base import PRECISION, Seeded, Transformer
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.frames import pass_names
from fastnn._estimator.images import ImageReader
from fastnn._estimator.kept import TRANSFORM
from fastnn._estimator.seeds import draw_seed
from fastnn._estimator.validation import read_feed
from fastnn._kernels.contract import Domain
from fastnn._kernels.ops import Buffer
from fastnn._rules.settings import LAYERS
from fastnn.blocks import AutoEncoder
from fastnn.deep._layer_checks import BLOCK, need_stack
from fastnn.deep._pretraining import fit_blocks, make_blocks, require_a_layer, with_own_first


@declared
class StackedEncoder(Transformer, ImageReader, Seeded):
    """A deep encoder, trained without labels one layer at a time."""

    hidden_layer_sizes: Any = setting(
        default=(256, 128),
        kw_only=False,
        also=LAYERS,
        help="The units of each hidden layer, from the input up. The first may each be a `Conv`.",
    )
    pretrain: Any = setting(
        default=None,
        help="An `RBM`, `GaussianRBM`, `AutoEncoder` or `PSD` for every layer, or one per layer."
        " They are cloned, and take their sizes, their dtype and any unset seed, back end, "
        "thread count or precision from here. By default, denoising auto-encoders that each"
        " scale their input into [0, 1].",
    )
    precision: str = PRECISION

    blocks_ = fitted(f.list_of(BLOCK, "layers"), "The fitted blocks, from the input up.")

    _predicts_from = ("blocks_",)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the layers in turn on the rows of X. `y` is ignored."""
        with self._fitting(False, X):
            require_a_layer(self.hidden_layer_sizes)
            default = AutoEncoder(noise="masking", input_range="scale")
            rng = np.random.default_rng(draw_seed(self.random_state))
            feed = read_feed(self, X, reset=True)
            blocks = make_blocks(self, default if self.pretrain is None else self.pretrain, rng)
            fit_blocks(blocks, feed)
            pass_names(self, blocks[0])
            self.blocks_ = blocks
        return self

    def transform(self, X: Any) -> Array:
        """The top layer's output, of shape (n, hidden_layer_sizes[-1])."""
        return self._answer(TRANSFORM, X)

    def inverse_transform(self, X: Any) -> Array:
        """Decode top-layer codes down through every block."""
        check_is_fitted(self)
        for block in reversed(self.blocks_):
            X = block.inverse_transform(X)
        return X

    def _read(self, X: Any) -> Feed:
        feed = super()._read(X)
        self.blocks_[0]._refuse_raw_pixels(feed)
        return feed

    @property
    def _domain(self) -> Domain:
        return self.blocks_[0]._domain

    def _record_transform(self, forward: Forward, feed: Feed) -> Buffer:
        for block in self.blocks_:
            feed = block._encode(feed)
        return forward.read(feed, self.blocks_[0].components_.dtype)

    @property
    def _expects_unit_range(self) -> bool:
        return self.blocks_[0]._expects_unit_range

    @property
    def _n_features_out(self) -> int:
        return self.blocks_[-1]._n_features_out

    def _upgrade_fitted_format_1(self) -> None:
        self.blocks_ = with_own_first(self.blocks_)
        pass_names(self, self.blocks_[0])

    def _check_fitted(self) -> None:
        super()._check_fitted()
        dense = [len(block.components_) for block in self.blocks_[len(self._windows) :]]
        need_stack(self, self._shapes(self.n_features_in_, dense))
