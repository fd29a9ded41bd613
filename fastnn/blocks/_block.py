"""What the building blocks share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base.tables import as_table, require_unit_range
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator import fields as f
from fastnn._estimator.base import Transformer
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.frames import pass_names
from fastnn._estimator.scaling import unit_range
from fastnn._estimator.streaming import all_at_once, on_snapshot
from fastnn._estimator.training import MiniBatchEstimator
from fastnn._estimator.validation import read_feed
from fastnn._kernels.arrays import finite_range
from fastnn._kernels.ops import Activation

RANGE_REMEDY = 'Fit with input_range="scale", or scale it first, as MinMaxScaler(clip=True) does.'
FEWEST_PIXELS = 8  # whole numbers, to tell them from chance


@declared
class Block(Transformer, MiniBatchEstimator):
    """A subclass gives its scaling, first weights, learning rule, encoder and decoder."""

    components_ = fitted(f.floats("hidden units", "features"))
    _is_abstract = True

    @property
    def _is_binary(self) -> bool:
        """Whether the input must lie in [0, 1]."""
        return False

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        raise NotImplementedError

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _rule(self, scaled: Feed) -> Rule:
        raise NotImplementedError

    def _encoder(self) -> Dense:
        raise NotImplementedError

    def _decode(self, codes: Feed) -> Array:
        raise NotImplementedError

    def _prepare_for_fine_tuning(self) -> None:
        """Settle any "auto" settings that suit a supervised network's clone of the block."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train for `max_iter` epochs on the rows of X. `y` is ignored."""
        return self._fit(X, partial=False)

    @all_at_once
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Train for one more epoch, on these rows. The first call fixes any scaling."""
        return self._fit(X, partial=True)

    @on_snapshot
    def transform(self, X: Any) -> Array:
        """The encoder's output, of shape (n, n_components)."""
        return self._fitted_engine().evaluate(self._encode(self._read(X)))

    @on_snapshot
    def inverse_transform(self, X: Any) -> Array:
        """The decoder's output for these codes, in the units of the training data."""
        check_is_fitted(self)
        codes = as_table(X)
        if codes.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {codes.shape[1]} columns, but codes have {len(self.components_)}."
            )
        finite_range(codes)
        return self._decode(Feed.of(codes))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def _width(self) -> int:
        return int(self.n_components)

    def _fit(self, X: Any, partial: bool) -> Self:
        resume = self._resumes(partial)
        with self._fitting(resume, X, partial=partial):
            self._fit_feed(read_feed(self, X, reset=not resume), resume, partial)
        return self

    def _fit_feed(self, feed: Feed, resume: bool = False, partial: bool = False) -> None:
        if resume:
            self._require_unchanged("n_components", len(self.components_), self._width)
            self._follow(feed)
        else:
            self.n_features_in_ = feed.n_features
            rng = self._begin(self._width * feed.n_features)
            self.scaler_ = self._fit_scaler(Columns(self._engine(), feed))
        scaled = self._scale(feed)
        if not resume:
            self._initialize(Columns(self._engine(), scaled), rng)
        self._train(scaled, self._rule(scaled), partial)

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> None:
        """Having been fitted on these columns of a model's scaled rows, read the model's own."""
        self.scaler_ = owner.scaler_.at(columns).then(self.scaler_)
        pass_names(owner, self, columns)

    def _scale(self, feed: Feed) -> Feed:
        """Rows to learn from, or to start chains at."""
        return feed.scaled(self.scaler_)

    def _encode(self, feed: Feed) -> Feed:
        return self._encoder().after(feed.scaled(self.scaler_))


@declared
class TiedBlock(Block):
    """A block with sigmoid hidden units, whose decoder is its encoder transposed."""

    scaler_ = fitted(
        f.maybe(f.scaler("features")),
        "The map from X to the rows on which the weights act, if any.",
    )
    intercept_hidden_ = fitted(f.floats("hidden units"))
    intercept_visible_ = fitted(f.floats("features"))

    _activation = "sigmoid"

    @property
    def _is_binary(self) -> bool:
        return True

    def _parameters(self) -> Sequence[Array]:
        return self.components_, self.intercept_hidden_, self.intercept_visible_

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> None:
        super()._take_rows_of(owner, columns)
        if "input_range" in vars(self):  # a clone must scale them too
            self.input_range = "scale"

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        return unit_range(columns) if self.input_range == "scale" else None

    def _scale(self, feed: Feed) -> Feed:
        # Within a stack, a block with no scaler only ever follows sigmoid units.
        if self.scaler_ is None and not feed.stages:
            require_unit_range(*self._range(feed), RANGE_REMEDY)
        return super()._scale(feed)

    def _encode(self, feed: Feed) -> Feed:
        self._refuse_raw_pixels(feed)
        return super()._encode(feed)

    def _refuse_raw_pixels(self, feed: Feed) -> None:
        """New rows may leave [0, 1], as they do behind any scaler, but not as unscaled ones do."""
        if self.scaler_ or feed.stages or not feed.bounds or feed.bounds[1] <= 1:
            return
        values = next(Columns(self._engine(), feed).unconverted_chunks())
        values = values[values != 0]
        if len(values) >= FEWEST_PIXELS and not (values % 1).any() and np.median(values) > 3:
            require_unit_range(*feed.bounds, RANGE_REMEDY)

    def _range(self, feed: Feed) -> tuple[float, float]:
        if feed.scaler is None and feed.bounds:
            return feed.bounds
        low, high, _ = Columns(self._engine(), feed).extent
        return low.min(), high.max()

    def _start_weights(self, weights: Array, scaled: Columns) -> None:
        """Biases at the data's log-odds leave the weights to model what the means cannot."""
        self.components_ = weights.astype(self.dtype)
        self.intercept_hidden_ = np.zeros(len(weights), self.dtype)
        self.intercept_visible_ = np.zeros(weights.shape[1], self.dtype)
        if self._is_binary:
            n = scaled.feed.n_rows
            on = (n * scaled.mean.clip(0, 1) + 1) / (n + 2)
            self.intercept_visible_[:] = np.log(on / (1 - on))

    def _encoder(self) -> Dense:
        return Dense(self.components_.T, self.intercept_hidden_, ACTIVATIONS[self._activation])

    def _decode(self, codes: Feed) -> Array:
        activation = Activation.SIGMOID if self._is_binary else Activation.IDENTITY
        decoder = Dense(self.components_, self.intercept_visible_, activation)
        return self._unscale(self._fitted_engine().evaluate(decoder.after(codes)))

    def _unscale(self, values: Array) -> Array:
        return values if self.scaler_ is None else self.scaler_.inverse_transform(values)
