"""The base of the models that learn from rows alone, and give them codes and scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastnn._base.checks import AUTO
from fastnn._base.types import Array
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._engine.resampling import Order
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.base import Transformer
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.kept import Question
from fastnn._estimator.stopping import ScoreCurve
from fastnn._estimator.streaming import all_at_once
from fastnn._estimator.training import MiniBatchEstimator
from fastnn._estimator.validation import read_feed
from fastnn._estimator.weights import read_weights, require_some_weight, weighed
from fastnn._kernels.ops import Buffer

CODES = Question("_record_transform", "_read_rows")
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
class Unsupervised(Transformer, MiniBatchEstimator):
    """A subclass gives its scaling, first weights, learning rule, codes and scores."""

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

    def _require_same_shape(self) -> None:
        raise NotImplementedError

    def _encode(self, feed: Feed) -> Feed:
        raise NotImplementedError

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        raise NotImplementedError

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
        """Each row's code."""
        return self._answer(CODES, X)

    def _read_rows(self, X: Any) -> Feed:
        feed = self._read(X)
        self._refuse_raw_pixels(feed)
        return feed

    def _refuse_raw_pixels(self, feed: Feed) -> None:
        pass

    def _record_transform(self, forward: Forward, feed: Feed) -> Buffer:
        return forward.read(self._encode(feed), self._parameters()[0].dtype)

    def _record_scores(self, forward: Forward, feed: Feed) -> Buffer:
        return forward.read(self._inputs(feed).through(self._row_scores, 1), np.float64)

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

    def _learn(self, scaled: Feed, partial: bool, extras: Extras) -> None:
        judge = None
        if extras.held_out:
            self._refuse_raw_pixels(extras.held_out)
            scores = self._inputs(extras.held_out).through(self._row_scores, 1)
            judge = ScoreCurve(self, lambda: self._engine(np.float64).evaluate(scores).mean())
        self._train(scaled, self._rule(scaled), partial, judge, order=extras.order)

    def _inputs(self, feed: Feed) -> Feed:
        """What the weights act on."""
        return feed.scaled(self.scaler_)

    def _scale(self, feed: Feed) -> Feed:
        """The same, of rows to learn from or to start chains at."""
        return self._inputs(feed)
