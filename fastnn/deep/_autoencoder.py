"""The deep auto-encoder."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

from fastnn._base.checks import AUTO, one_of
from fastnn._base.types import Array
from fastnn._engine.columns import apply
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import UNITS, Step
from fastnn._estimator import fields as f
from fastnn._estimator import scaling
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.encoding import are_pixels
from fastnn._estimator.first_weights import glorot_uniform
from fastnn._estimator.validation import layer_sizes
from fastnn._kernels.ops import Activation, Buffer, Function
from fastnn._rules.network import Network
from fastnn._rules.settings import SETTINGS
from fastnn._rules.tied import RECONSTRUCTION_COSTS, reconstruction_scores
from fastnn._rules.unrolled import Unrolled
from fastnn.blocks import AutoEncoder, Block
from fastnn.deep._layer_checks import BLOCK, MATRICES, VECTORS, need_layers
from fastnn.deep._pretraining import (
    fit_blocks,
    make_blocks,
    require_a_layer,
    unroll,
    unroll_decoders,
)

CODES = one_of("linear", "binary")
CODE_NOISE = 4.0
MOST_EPOCHS = 100  # in more, a small table is learned by heart
RATE, RATE_WIDTH = 0.005, 128  # a wider network gets less


@declared
class DeepAutoEncoder(Block):
    """An encoder of several layers and its mirror image, trained together to reconstruct rows."""

    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(256, 128, 16),
        kw_only=False,
        help="The units of each layer of the encoder, from the input up. The last is the code.",
    )
    code: str = setting(
        default="linear",
        allowed=CODES,
        help='"binary" gives codes of zeros and ones, for semantic hashing.',
    )
    pretrain: Any = setting(
        default=None,
        help="A block for every layer, or one per layer, as in `StackedEncoder`. A linear code's "
        "is always an `AutoEncoder`. With none, the layers are ReLUs and start at random.",
    )
    loss: str = setting(
        default="auto",
        also=AUTO,
        help='"auto" is the first block\'s, if there is one. Otherwise it is cross-entropy for '
        "pixels and binary rows, which are scaled into [0, 1], and else the squared error of "
        "z-scores.",
    )
    max_iter: int | str = setting(
        default="auto", help=f'Epochs. "auto" is 100,000 over the rows, from 20 to {MOST_EPOCHS}.'
    )
    learning_rate: float | str = setting(
        default="auto",
        help=f'The first rate. "auto" is {RATE} for Adam, and less beyond {RATE_WIDTH} units.',
    )

    loss_ = fitted(f.scalar(SETTINGS["loss"]), 'What "auto" stands for.')
    code_ = fitted(f.scalar(CODES), "The kind that it was fitted with.")
    coefs_ = fitted(
        MATRICES, "The (inputs, outputs) weights of the encoder's layers, and then the decoder's."
    )
    intercepts_ = fitted(VECTORS, "Their biases.")
    activations_ = fitted(
        f.list_of(f.scalar(one_of(*UNITS))), "Theirs, before the sigmoid of any code or output."
    )
    blocks_ = fitted(f.list_of(BLOCK), "As pre-training left them. The first takes X.")

    _parameter_names: ClassVar[tuple[str, ...]] = (
        "coefs_",
        "intercepts_",
        "activations_",
        "loss_",
        "code_",
    )
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.005, "adam": RATE}
    _windows: ClassVar[tuple[()]] = ()

    def _parameters(self) -> Sequence[Array]:
        return *self.coefs_, *self.intercepts_

    @property
    def _can_pretrain(self) -> bool:
        return False

    @property
    def _layers_asked(self) -> Sequence[int]:
        return layer_sizes(self.hidden_layer_sizes)

    @property
    def _widths(self) -> list[int]:
        require_a_layer(self.hidden_layer_sizes)
        return [self.n_features_in_, *self._layers_asked]

    @property
    def _depth(self) -> int:
        return len(self.coefs_) // 2

    @property
    def _n_weights(self) -> int:
        return 2 * sum(a * b for a, b in pairwise(self._widths))

    @property
    def _n_features_out(self) -> int:
        return len(self.intercepts_[self._depth - 1])

    def _half(self, layers: slice) -> Network:
        activations = [UNITS[name] for name in self.activations_[layers]]
        return Network(self.coefs_[layers], self.intercepts_[layers], activations)

    def _encoder(self) -> Any:
        return self._half(slice(self._depth))

    def _linear_decoder(self) -> Network:
        """Without the sigmoid of any cross-entropy."""
        return self._half(slice(self._depth, None))

    def _decoder(self) -> Any:
        half = self._linear_decoder()
        last = Activation.SIGMOID if self.loss_ == "cross_entropy" else Activation.IDENTITY
        return replace(half, activations=[*half.activations[:-1], last])

    def _code(self, step: Step, x: Buffer) -> Buffer:
        code = self._encoder()(step, x)
        return apply(Function.STEP, code) if self.code_ == "binary" else code

    def _encode(self, feed: Feed) -> Feed:
        return self._inputs(feed).through(self._code, self._n_features_out)

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        outputs = self._linear_decoder()(step, self._code(step, x))
        return reconstruction_scores(outputs, x, self.loss_)

    # Training

    def _epochs(self, n_rows: int) -> int:
        epochs = super()._epochs(n_rows)
        return min(epochs, MOST_EPOCHS) if self.max_iter == "auto" else epochs

    def _auto_rate(self) -> float:
        return super()._auto_rate() * math.sqrt(min(RATE_WIDTH / max(self._widths), 1))

    def _require_same_shape(self) -> None:
        widths = [len(bias) for bias in self.intercepts_[: self._depth]]
        self._require_unchanged("hidden_layer_sizes", widths, self._widths[1:])
        self._require_unchanged("code", self.code_, self.code)
        self._require_unchanged(
            "loss", self.loss_, self.loss_ if self.loss == "auto" else self.loss
        )

    def _fit_scaler(self, columns: Columns) -> Scaler:
        self.code_, self.blocks_ = self.code, self._make_blocks()
        is_pixels = are_pixels(columns) and columns.extent.low.min() >= 0
        is_unit = is_pixels or columns.has_two_values[columns.span > 0].all()
        if self.blocks_:
            is_unit = self.blocks_[0]._is_binary
        own = "cross_entropy" if is_unit else "squared_error"
        self.loss_ = own if self.loss == "auto" else self.loss
        if self.blocks_ and self.loss_ != own:
            raise ValueError(
                f'loss={self.loss!r} conflicts with the first block. Leave it at "auto".'
            )
        if self.loss_ == "cross_entropy":
            return scaling.unit_range(columns)
        return (
            scaling.common_scale(columns, 1) if is_pixels else scaling.for_gaussian_units(columns)
        )

    def _make_blocks(self) -> list[Any]:
        if self.pretrain is None:
            return []
        blocks: list[Any] = make_blocks(self, self.pretrain, np.random.default_rng([self.seed_, 3]))
        if self.code == "linear":
            top, names = blocks[-1], ("n_components", "random_state", "dtype", *self._placement)
            if not isinstance(top, AutoEncoder):
                loss = "cross_entropy" if top._is_binary else "squared_error"
                shared = {name: getattr(top, name) for name in (*names, "precision", "verbose")}
                blocks[-1] = AutoEncoder(
                    loss=loss, input_range=getattr(top, "input_range", "check"), **shared
                )
            blocks[-1].set_params(code="linear", contraction=0.0, curvature=0.0, sparsity=0.0)
        elif blocks[-1]._activation != "sigmoid":
            raise ValueError('code="binary" needs a top block with sigmoid units.')
        if blocks[0]._is_binary:
            blocks[0].set_params(input_range="check")
        return blocks

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        if blocks := self.blocks_:
            fit_blocks(blocks, scaled.feed)
            layers = [*unroll(blocks)[0], *unroll_decoders(blocks)]
            ups = [block._activation for block in blocks]
            downs = ["sigmoid" if block._is_binary else "linear" for block in blocks[::-1]]
            blocks[0]._take_rows_of(self)
        else:
            weights = [glorot_uniform(rng, *shape) for shape in pairwise(self._widths)]
            layers = [(W, np.zeros(W.shape[1])) for W in (*weights, *(W.T for W in weights[::-1]))]
            ups = downs = ["relu"] * len(weights)
            if self.loss_ == "cross_entropy":
                n = scaled.feed.n_rows
                layers[-1][1][:] = logit((n * scaled.mean.clip(0, 1) + 1) / (n + 2))
            if self.scaler_.constant is not None and not self.scaler_.constant.all():
                layers[0] = weights[0] * ~self.scaler_.constant[:, None], layers[0][1]
        self.coefs_ = [np.array(W, self.dtype, order="C") for W, _ in layers]
        self.intercepts_ = [np.array(b, self.dtype) for _, b in layers]
        self.activations_ = [*ups[:-1], "linear", *downs[:-1], "linear"]

    def _rule(self, scaled: Feed) -> Rule:
        noise = CODE_NOISE if self.code_ == "binary" else None
        cost = RECONSTRUCTION_COSTS[self.loss_]
        return Unrolled(self._encoder(), self._linear_decoder(), cost, noise)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        f.need(self._depth, "coefs_ needs an encoder and a decoder.")
        widths = [self.n_features_in_, *map(len, self.intercepts_[: self._depth])]
        need_layers(self, [*pairwise([*widths, *widths[-2::-1]])])
        f.need(len(self.activations_) == len(self.coefs_), "activations_ must have one per layer.")
