"""What the building blocks share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base.checks import AUTO
from fastnn._base.tables import as_table, require_unit_range
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._engine.resampling import Order
from fastnn._engine.step import UNITS, Step
from fastnn._estimator import fields as f
from fastnn._estimator.base import Transformer
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.frames import pass_names
from fastnn._estimator.kept import (
    Question,
)
from fastnn._estimator.scaling import unit_range
from fastnn._estimator.stopping import ScoreCurve
from fastnn._estimator.streaming import all_at_once
from fastnn._estimator.training import MiniBatchEstimator
from fastnn._estimator.validation import read_feed
from fastnn._estimator.weights import read_weights, require_some_weight, weighed
from fastnn._kernels.arrays import finite_range
from fastnn._kernels.contract import Domain
from fastnn._kernels.ops import Activation, Buffer
from fastnn._rules.tied import reconstruction_scores

RANGE_REMEDY = (
    'Fit with input_range="scale", or scale it first, as MinMaxScaler(clip=True) does. '
    "For codes of a few states, such as genotypes, there is CategoricalRBM."
)
FEWEST_PIXELS = 8  # whole numbers, to tell them from chance
CODES = Question("_record_transform", "_read_rows")
DECODED = Question("_record_decoded", "_read_codes")
COSTS = Question("_record_scores", "_read_rows")


class Extras(NamedTuple):
    """What a fit has beside its rows."""

    weights: Array | None = None
    """One for each row, above 0 and at most 1."""
    gaps: Array | None = None
    """Flags of the missing entries of the rows' table."""
    held_out: Feed | None = None
    is_layer: bool = False
    """Whether the block only pre-trains a layer."""

    @property
    def order(self) -> Order | None:
        return None if self.weights is None else Order.by_weight(self.weights)


@declared
class Block(Transformer, MiniBatchEstimator):
    """A subclass gives its scaling, first weights, learning rule, encoder and decoder."""

    max_iter: int | str = setting(
        default="auto", also=AUTO, help='Epochs; "auto" is 100,000 / rows, from 20 to 1,000.'
    )

    validation_scores_ = fitted(
        f.maybe(f.curve),
        "`score` on the `X_val` of the latest fit, if it had one, after each epoch.",
    )
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"validation_scores_": None}
    _is_abstract = True
    _parameter_names: ClassVar[tuple[str, ...]] = ("components_",)

    @property
    def _is_binary(self) -> bool:
        """Whether the input must lie in [0, 1]."""
        return False

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return "scaler_", *self._parameter_names

    @property
    def _learns(self) -> tuple[str, ...]:
        return self._parameter_names

    def _parameters(self) -> Sequence[Array]:
        return [getattr(self, name) for name in self._parameter_names]

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        raise NotImplementedError

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _rule(self, scaled: Feed) -> Rule:
        raise NotImplementedError

    def _encoder(self) -> Dense:
        raise NotImplementedError

    def _decoder(self) -> Dense:
        raise NotImplementedError

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        """The column of minus each scaled row's cost: by default, half its squared error."""
        outputs = self._decoder()(step, self._encoder()(step, x))
        return reconstruction_scores(outputs, x, "squared_error")

    @property
    def _can_pretrain(self) -> bool:
        return True

    def _prepare_as_layer(self) -> None:
        """Settle any "auto" settings that suit a stack's clone of the block."""

    def _prepare_for_fine_tuning(self) -> None:
        """Likewise, where the stack is a supervised network."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, X_val: Any = None) -> Self:
        """Train for `max_iter` epochs on the rows of X. `y` is ignored.

        Each epoch draws its rows in proportion to any `sample_weight`. With `X_val`, the score of
        those rows goes to `validation_scores_`, and `tol` applies to it.
        """
        return self._fit(X, sample_weight, X_val, partial=False)

    @all_at_once
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch, on these rows. The first call fixes any scaling."""
        if sample_weight is None and self._streams(X):
            return self
        return self._fit(X, sample_weight, None, partial=True)

    def score_samples(self, X: Any) -> Array:
        """Minus each row's cost of reconstruction, on scaled data and with no noise."""
        return self._answer(COSTS, X)[:, 0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`. `y` is ignored."""
        scores = self.score_samples(X)
        weights = read_weights(sample_weight, [scores[:, None] * 0])
        require_some_weight(weights)
        return float(np.average(scores, weights=weights.relative if weights else None))

    def transform(self, X: Any) -> Array:
        """The encoder's output, of shape (n, n_components)."""
        return self._answer(CODES, X)

    def inverse_transform(self, X: Any) -> Array:
        """The decoder's output for these codes, in the units of the training data."""
        return self._unscale(self._answer(DECODED, X))

    def _read_rows(self, X: Any) -> Feed:
        feed = self._read(X)
        self._refuse_raw_pixels(feed)
        return feed

    def _refuse_raw_pixels(self, feed: Feed) -> None:
        pass

    def _read_codes(self, X: Any) -> Feed:
        check_is_fitted(self)
        codes = as_table(X)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {codes.shape[1]} columns, but codes have {self._n_features_out}."
            )
        finite_range(codes)
        return Feed.of(codes)

    def _record_transform(self, forward: Forward, feed: Feed) -> Buffer:
        return forward.read(self._encode(feed), self._parameters()[0].dtype)

    def _record_scores(self, forward: Forward, feed: Feed) -> Buffer:
        return forward.read(self._inputs(feed).through(self._row_scores, 1), np.float64)

    def _record_decoded(self, forward: Forward, codes: Feed) -> Buffer:
        return forward.read(self._decoder().after(codes), self._parameters()[0].dtype)

    def _unscale(self, values: Array) -> Array:
        return values if self.scaler_ is None else self.scaler_.inverse_transform(values)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def _width(self) -> int:
        return int(self.n_components)

    def _fit(self, X: Any, sample_weight: Any, X_val: Any, partial: bool) -> Self:
        resume = self._resumes(partial)
        with self._fitting(resume, X, sample_weight, X_val, partial=partial):
            feed, extras = self._read_examples(X, sample_weight, resume)
            held_out = None if X_val is None else self._read_held_out(X_val)
            self._fit_feed(feed, resume, partial, extras._replace(held_out=held_out))
        return self

    def _read_examples(self, X: Any, sample_weight: Any, resume: bool) -> tuple[Feed, Extras]:
        return self._weigh(read_feed(self, X, reset=not resume), sample_weight)

    def _weigh(self, feed: Feed, sample_weight: Any) -> tuple[Feed, Extras]:
        feed, weights = weighed(feed, sample_weight)
        return feed, Extras(weights)

    def _read_held_out(self, X_val: Any) -> Feed:
        return read_feed(self, X_val, reset=False, name="X_val")

    def _fit_layer(self, feed: Feed) -> None:
        self._fit_feed(feed, False, False, Extras(is_layer=True))

    def _fit_feed(self, feed: Feed, resume: bool, partial: bool, extras: Extras) -> None:
        if resume:
            self._require_same_shape()
            self._follow(feed)
        else:
            self.n_features_in_ = feed.n_features
            rng = self._begin(self._n_weights)
            self.scaler_ = self._fit_scaler(Columns(self._engine(), feed, extras.weights))
        scaled = self._scale(feed)
        if not resume:
            self._initialize(Columns(self._engine(), scaled, extras.weights), rng)
        if not (resume and partial):
            self.validation_scores_ = None if extras.held_out is None else []
        self._learn(scaled, partial, extras)

    @property
    def _n_visible(self) -> int:
        return self.n_features_in_

    @property
    def _n_weights(self) -> int:
        return self._width * self._n_visible

    def _require_same_shape(self) -> None:
        self._require_unchanged("n_components", len(self.components_), self._width)

    def _learn(self, scaled: Feed, partial: bool, extras: Extras) -> None:
        judge = None
        if extras.held_out:
            self._refuse_raw_pixels(extras.held_out)
            scores = self._inputs(extras.held_out).through(self._row_scores, 1)
            judge = ScoreCurve(self, lambda: self._engine(np.float64).evaluate(scores).mean())
        self._train(scaled, self._rule(scaled), partial, judge, order=extras.order)

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> bool:
        """Having been fitted on these columns of a model's scaled rows, read the model's own.

        Returns whether it can: a block reads neither categories nor gaps.
        """
        if scaler := owner.scaler_.at(columns).as_affine:
            self.scaler_ = scaler.then(self.scaler_)
            pass_names(owner, self, columns)
        return bool(scaler)

    def _inputs(self, feed: Feed) -> Feed:
        """What the weights act on."""
        return feed.scaled(self.scaler_)

    def _scale(self, feed: Feed) -> Feed:
        """The same, of rows to learn from or to start chains at."""
        return self._inputs(feed)

    def _encode(self, feed: Feed) -> Feed:
        return self._encoder().after(self._inputs(feed))

    def _upgrade(self, version: int) -> None:
        if version == 1 and hasattr(self, "components_"):
            self.validation_scores_ = None
        super()._upgrade(version)


@declared
class TiedBlock(Block):
    """A block with sigmoid hidden units, whose decoder is its encoder transposed."""

    components_ = fitted(f.floats("hidden units", "features"))
    scaler_ = fitted(
        f.maybe(f.scaler("features")),
        "The map from X to the rows on which the weights act, if any.",
    )
    intercept_hidden_ = fitted(f.floats("hidden units"))
    intercept_visible_ = fitted(f.floats("features"))

    _activation: Any = "sigmoid"
    _parameter_names: ClassVar[tuple[str, ...]] = (
        "components_",
        "intercept_hidden_",
        "intercept_visible_",
    )

    @property
    def _is_binary(self) -> bool:
        return True

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> bool:
        takes = super()._take_rows_of(owner, columns)
        if takes and "input_range" in vars(self):  # a clone must scale them too
            self.input_range = "scale"
        return takes

    def _fit_scaler(self, columns: Columns) -> Scaler | None:
        return unit_range(columns) if self.input_range == "scale" else None

    def _scale(self, feed: Feed) -> Feed:
        # Within a stack, a block with no scaler only ever follows sigmoid units.
        if self.scaler_ is None and not feed.stages:
            require_unit_range(*self._range(feed), RANGE_REMEDY)
        return super()._scale(feed)

    @property
    def _domain(self) -> Domain:
        return Domain.UNIT if self.scaler_ is None else Domain.FINITE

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
        # A visible unit's weights lie together, so that a zero in the input skips them.
        self.components_ = weights.astype(self.dtype, order="F")
        self.intercept_hidden_ = np.zeros(len(weights), self.dtype)
        self.intercept_visible_ = np.zeros(self._n_visible, self.dtype)
        if self._is_binary:
            n = scaled.feed.n_rows
            on = (n * self._first_means(scaled)[: self.n_features_in_].clip(0, 1) + 1) / (n + 2)
            self.intercept_visible_[: len(on)] = np.log(on / (1 - on))

    def _first_means(self, scaled: Columns) -> Array:
        return scaled.mean

    def _encoder(self) -> Dense:
        return Dense(self.components_.T, self.intercept_hidden_, UNITS[self._activation])

    def _decoder(self) -> Dense:
        activation = Activation.SIGMOID if self._is_binary else Activation.IDENTITY
        return Dense(self.components_, self.intercept_visible_, activation)

    def _upgrade(self, version: int) -> None:
        super()._upgrade(version)
        if "components_" in vars(self):
            self.components_ = np.asfortranarray(self.components_)
