"""The RBM as a classifier in its own right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np

from fastnn._base.checks import AUTO, NON_NEGATIVE
from fastnn._base.types import Array
from fastnn._engine.columns import softmax
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._engine.resampling import Order
from fastnn._estimator import encoding
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.kept import PREDICTION, with_state
from fastnn._estimator.labels import distinct_labels, encode_labels, read_labels
from fastnn._estimator.scaling import unit_range
from fastnn._estimator.tables import TableReader
from fastnn._estimator.targets import Classifier
from fastnn._estimator.training import MiniBatchEstimator
from fastnn._estimator.validation import require_targets
from fastnn._estimator.weights import weighed
from fastnn._kernels.ops import Buffer
from fastnn._rules.boltzmann.classifier import Hybrid, class_scores

MOST_CLASSES = 1000
CANDIDATES, USUAL, FEWEST_TRIED, MOST_TRIED = (0.001, 0.01, 0.1), 0.01, 100, 10_000


@declared
class RBMClassifier(Classifier, MiniBatchEstimator, TableReader):
    """An RBM of the rows and their labels together, whose class probabilities are exact.

    It is trained to predict the label, and to a lesser degree to model both. It takes any table,
    and maps each column into [0, 1]. A prediction costs hidden units times (features + classes).
    """

    n_components: int = setting(default=256, kw_only=False, help="Hidden units.")
    generative: float | str = setting(
        default="auto",
        allowed=NON_NEGATIVE | AUTO,
        help="The weight of -log P(x, y) beside -log P(y | x), which guards against overfitting. "
        f'"auto" tries {CANDIDATES} on a quarter of the rows, if there are from {FEWEST_TRIED} to '
        f"{MOST_TRIED:,}, and is otherwise {USUAL}.",
    )
    learning_rate: float | str = setting(
        default="auto", help='The first rate. "auto" is 0.2 / √inputs for Adam, and 0.1 for SGD.'
    )
    weight_decay: float | str = setting(
        default="auto",
        also=AUTO,
        help="Each step shrinks the weights by this times the rate. For Adam, "
        '"auto" is 30 / rows and at most 0.5. For SGD it is 0.',
    )
    max_iter: int | str = setting(
        default="auto", also=AUTO, help='Epochs; "auto" is 100,000 / rows, from 20 to 1,000.'
    )

    classes_ = fitted(f.labels("classes"))
    scaler_ = fitted(f.encoder("features", "inputs"), "The map from X into [0, 1].")
    components_ = fitted(f.floats("hidden units", "inputs"))
    label_weights_ = fitted(f.floats("classes", "hidden units"))
    intercept_hidden_ = fitted(f.floats("hidden units"))
    intercept_visible_ = fitted(f.floats("inputs"))
    intercept_label_ = fitted(f.floats("classes"))
    offset_visible_ = fitted(f.floats("inputs"), "The inputs' means, on which descent is centred.")
    generative_ = fitted(f.scalar(NON_NEGATIVE), "The weight that it trained with.")
    weight_decay_ = fitted(f.scalar(NON_NEGATIVE), "Likewise.")
    loss_curve_ = fitted(f.curve, "Each epoch's mean of -log P(y | x).")

    _parameter_names = (
        *("components_", "label_weights_"),
        *("intercept_hidden_", "intercept_visible_", "intercept_label_"),
    )
    _predicts_from = *_parameter_names, "scaler_"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X and their classes. Each epoch draws rows by their weights."""
        resume = self._resumes(partial=False)
        with self._fitting(resume, X, y, sample_weight):
            require_targets(self, y)
            feed, labels = self._read(X) if resume else self._read_first(X), read_labels(y)
            if labels.shape != (feed.n_rows,):
                raise ValueError(
                    f"y must have one class for each of {feed.n_rows} rows, not {labels.shape}."
                )
            feed, weights = weighed(feed, sample_weight)
            if not resume:
                self.classes_ = distinct_labels(labels)
            codes = encode_labels(labels, self.classes_)
            if resume:
                self._require_unchanged("n_components", len(self.components_), self.n_components)
                self._follow(feed)
            else:
                self._initialize(feed, codes if feed.rows is None else codes[feed.rows], weights)
            feed = feed.scaled(self.scaler_)
            usual = min(30 / feed.n_rows, 0.5) if self.solver == "adam" else 0.0
            self.weight_decay_ = usual if self.weight_decay == "auto" else float(self.weight_decay)
            if self.generative != "auto":
                self.generative_ = float(self.generative)
            elif not resume:
                self.generative_ = self._choose_generative(feed, codes, weights)
            self._learn(feed, codes, weights)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        return self._answer(PREDICTION, X)

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        """Classes differ by little beside the sums over the hidden units, so those are float64."""
        inputs = forward.read(self._inputs(feed.scaled(self.scaler_)), self.components_.dtype)
        return self._posterior(None, forward.cast(inputs))

    def _inputs(self, scaled: Feed) -> Feed:
        return Dense(self.components_.T, self.intercept_hidden_).after(scaled)

    def _posterior(self, _: Any, inputs: Buffer) -> Buffer:
        rows = [*map(inputs.step.constant, self.label_weights_)]
        return softmax(class_scores(inputs, rows) + self.intercept_label_)

    def _learn(self, scaled: Feed, codes: Array, weights: Array | None) -> None:
        (W, U, c, b, d), classes = self._parameters(), codes[:, None].astype(np.float32)
        rule = Hybrid(W, U, c, b, d, classes, self.generative_, self.offset_visible_)
        self._train(
            scaled, rule, False, order=None if weights is None else Order.by_weight(weights)
        )

    def _choose_generative(self, scaled: Feed, codes: Array, weights: Array | None) -> float:
        if not FEWEST_TRIED <= scaled.n_rows <= MOST_TRIED:
            return USUAL
        order = np.random.default_rng(self.seed_).permutation(scaled.n_rows)
        held, kept = np.split(order, [len(order) // 4])
        tried, losses = scaled.only(held), []
        for candidate in CANDIDATES:
            twin = with_state(self, deepcopy(vars(self) | {"callback": None, "verbose": False}))
            twin.generative_ = candidate
            twin._learn(scaled.only(kept), codes, None if weights is None else weights[kept])
            found = self._engine(np.float64).evaluate(
                twin._inputs(tried).through(twin._posterior, len(self.classes_))
            )
            costs = -np.log(found[range(len(held)), codes[tried.rows]] + 1e-12)
            losses.append(np.average(costs, weights=None if weights is None else weights[held]))
        return CANDIDATES[np.argmin(losses)]

    def _parameters(self) -> Sequence[Array]:
        return [getattr(self, name) for name in self._parameter_names]

    def _decay(self) -> float:
        return self.weight_decay_

    def _auto_rate(self) -> float:
        return 0.1 if self.solver == "sgd" else 0.2 / math.sqrt(self._n_inputs)

    def _initialize(self, feed: Feed, codes: Array, weights: Array | None) -> None:
        if (count := len(self.classes_)) > MOST_CLASSES:
            raise ValueError(f"y has {count:,} classes, and the limit is {MOST_CLASSES:,}.")
        columns, width = Columns(self._engine(), feed, weights), int(self.n_components)
        is_mixed = feed.schema or feed.has_gaps or not encoding.are_pixels(columns)
        self.scaler_ = (
            encoding.fit_encoder(columns, encoding.UNIT) if is_mixed else unit_range(columns)
        )
        rng, n_inputs = self._begin(width * (self._n_inputs + count)), self._n_inputs
        mean = Columns(self._engine(), feed.scaled(self.scaler_), weights).mean
        self.offset_visible_ = mean.astype(self.dtype)
        bound = 1 / math.sqrt(max(width, n_inputs))
        self.components_ = rng.uniform(-bound, bound, (width, n_inputs)).astype(self.dtype, "F")
        self.label_weights_ = rng.uniform(-bound, bound, (count, width)).astype(self.dtype)
        self.intercept_hidden_ = (-self.components_ @ mean).astype(self.dtype)
        on = (feed.n_rows * mean + 1) / (feed.n_rows + 2)
        self.intercept_visible_ = np.log(on / (1 - on)).astype(self.dtype)
        sizes = np.bincount(codes, weights, count)
        self.intercept_label_ = np.log(sizes / sizes.sum() + 1e-3 / feed.n_rows).astype(self.dtype)
