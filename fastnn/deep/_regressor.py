"""The deep regressor."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.base import RealTargets
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.kept import (
    PREDICTION,
)
from fastnn._estimator.scaling import target_z_scores
from fastnn._estimator.streaming import all_at_once
from fastnn._estimator.validation import read_real_targets
from fastnn._estimator.weights import for_statistics
from fastnn._kernels.ops import Buffer, Cost, Source
from fastnn.deep._examples import Examples
from fastnn.deep._network import DeepNetwork


@declared
class DeepRegressor(RegressorMixin, RealTargets, DeepNetwork):
    """A multi-layer perceptron for one or more real targets, optionally pre-trained."""

    target_scaler_ = fitted(
        f.scaler("outputs"),
        "It z-scores the targets. The loss is half the squared error in those units.",
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @all_at_once
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch. The first call fixes the scaling and does any pre-training."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Predictions in the units of y, of shape (n,) if y was flat and else (n, n_outputs)."""
        predictions = self._answer(PREDICTION, X)
        return predictions[:, 0] if self.flat_target_ else predictions

    def _record_prediction(self, forward: Forward, feed: Feed) -> Buffer:
        return self.target_scaler_.record_inverse(self._record_outputs(forward, feed))

    def _auto_rate(self) -> float:
        """A squared error's gradient is unbounded, and sums over the inputs and the outputs."""
        size = math.sqrt(self.n_outputs_ * max(self.n_features_in_ / 16, 1))
        return super()._auto_rate() / (size if self.solver == "sgd" else 1)

    @property
    def _cost(self) -> Cost:
        return Cost.SQUARED_ERROR

    def _read_targets(self, y: Any, reset: bool, classes: Any = None) -> Array:
        targets, is_flat = read_real_targets(y)
        if reset:
            self.flat_target_, self.n_outputs_ = is_flat, targets.shape[1]
        elif targets.shape[1] != self.n_outputs_:
            raise ValueError(
                f"y has {targets.shape[1]} columns, but the model has {self.n_outputs_}."
            )
        return targets

    def _initialize(self, train: Examples, X_unlabeled: Any, rng: np.random.Generator) -> None:
        targets, weights = Feed.of(train.own_targets), for_statistics(train.unequal_weights)
        self.target_scaler_ = target_z_scores(Columns(self._engine(), targets, weights))
        super()._initialize(train, X_unlabeled, rng)

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> None:
        super()._take_rows_of(owner, columns)
        if hasattr(owner, "target_scaler_"):
            self.target_scaler_ = owner.target_scaler_.then(self.target_scaler_)

    def _target_source(self, targets: Array) -> Source:
        return self.target_scaler_.source(targets)
