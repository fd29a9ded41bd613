"""The deep regressor."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from fastnn._base.checks import FRACTION, one_of
from fastnn._base.types import Array
from fastnn._engine.columns import apply
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator import scaling
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.kept import PREDICTION
from fastnn._estimator.penalty import Problem
from fastnn._estimator.streaming import all_at_once
from fastnn._estimator.targets import RealTargets
from fastnn._estimator.validation import read_real_targets
from fastnn._estimator.weights import for_statistics
from fastnn._kernels.ops import Buffer, Cost, Function, Source
from fastnn.deep._examples import Examples
from fastnn.deep._network import DeepNetwork

LOSSES = {
    cost.name.lower(): cost
    for cost in (Cost.SQUARED_ERROR, Cost.POISSON, Cost.HUBER, Cost.QUANTILE)
}
HUBER_ERROR = 0.5  # in scaled units; see docs/algorithms.md
FARTHEST = 1e3  # likewise. An outlier beyond pulls no harder, and would drown the reported loss
TRIAL_REACH = 6.0
LARGEST_LOG = 80.0  # of a prediction over the mean, which even a float32 graph can hold


@declared
class DeepRegressor(RegressorMixin, RealTargets, DeepNetwork):
    """A multi-layer perceptron for one or more real targets, optionally pre-trained."""

    loss: str = setting(
        default="squared_error",
        allowed=one_of(*LOSSES),
        help='"poisson" is for counts and other targets that are never negative, "huber" for '
        'targets with outliers, and "quantile" for a bound. See docs/networks.md.',
    )
    quantile: float = setting(
        default=0.5,
        allowed=FRACTION,
        help='With loss="quantile", the share of targets that should lie below the prediction.',
    )

    target_scaler_ = fitted(
        f.scaler("outputs"), "The map from y to the units of the loss: by default, z-scores."
    )
    out_activation_ = fitted(
        f.scalar(one_of("identity", "exp")), 'That of the last layer: "exp" for loss="poisson".'
    )
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"out_activation_": None}
    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"loss": "squared_error", "quantile": 0.5}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    @all_at_once
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch. The first call fixes the scaling and does any pre-training."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Predictions in the units of y, of shape (n,) if y was flat and else (n, n_outputs)."""
        predictions = self._answer(PREDICTION, X)
        return predictions[:, 0] if self.flat_target_ else predictions

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        outputs = self._record_outputs(forward, feed)
        if self.out_activation_ == "exp":
            outputs = apply(Function.EXP, outputs, high=LARGEST_LOG)
        return self.target_scaler_.record_inverse(outputs)

    def _auto_rate(self) -> float:
        """A squared error's gradient is unbounded, and sums over the inputs and the outputs."""
        size = math.sqrt(self.n_outputs_ * max(self._n_inputs / 16, 1))
        return super()._auto_rate() / (size if self.solver == "sgd" else 1)

    @property
    def _cost(self) -> Cost:
        return LOSSES[self.loss]

    @property
    def _cost_level(self) -> float:
        return HUBER_ERROR if self.loss == "huber" else float(self.quantile)

    @property
    def _is_robust(self) -> bool:
        return self.loss in ("huber", "quantile")

    def _read_targets(self, y: Any, reset: bool, classes: Any = None) -> Array:
        targets, is_flat = read_real_targets(y)
        if reset:
            self.flat_target_, self.n_outputs_ = is_flat, targets.shape[1]
            self.never_negative_ = np.ones(self.n_outputs_, bool)
            self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        elif (self.loss == "poisson") != (self.out_activation_ == "exp"):
            self._require_unchanged("loss", f"out_activation_={self.out_activation_!r}", self.loss)
        elif targets.shape[1] != self.n_outputs_:
            raise ValueError(
                f"y has {targets.shape[1]} columns, but the model has {self.n_outputs_}."
            )
        return targets

    def _note_targets(self, targets: Array) -> None:
        if self.never_negative_.any() and targets.min(initial=0) < 0:
            if self.loss == "poisson":
                raise ValueError('loss="poisson" needs targets of at least 0.')
            if (is_new := self.never_negative_ & (targets.min(axis=0) < 0)).any():
                self.never_negative_ = self.never_negative_ & ~is_new

    def _as_learned(self, targets: Array) -> Array:
        return self._within(targets, FARTHEST) if self._is_robust else targets

    def _within(self, targets: Array, units: float) -> Array:
        return np.clip(targets, *self.target_scaler_.inverse_transform([[-units], [units]]))

    def _problem(self, examples: Examples) -> Problem:
        """The cost of outliers, which no model lowers, would make all else look like nothing."""
        if self._is_robust:
            examples = examples._replace(targets=self._within(examples.targets, TRIAL_REACH))
        return super()._problem(examples)

    def _fit_target_scaler(self, y: Array, weights: Array | None) -> Scaler:
        if self._is_robust:
            share = self.quantile if self.loss == "quantile" else 0.5
            return scaling.target_quartiles(y, weights, share)
        columns = Columns(self._engine(), Feed.of(y), weights)
        is_ratio = self.loss == "poisson"
        return scaling.target_ratios(columns) if is_ratio else scaling.target_z_scores(columns)

    def _initialize(
        self, train: Examples, X_unlabeled: Any, rng: np.random.Generator, is_stream: bool = False
    ) -> None:
        weights = for_statistics(train.unequal_weights)
        self.target_scaler_ = self._fit_target_scaler(train.own_targets, weights)
        super()._initialize(train, X_unlabeled, rng, is_stream)

    def _take_rows_of(self, owner: Any, columns: Any = slice(None)) -> None:
        super()._take_rows_of(owner, columns)
        if hasattr(owner, "target_scaler_"):
            self.target_scaler_ = owner.target_scaler_.then(self.target_scaler_)

    def _target_source(self, targets: Array) -> Source:
        return self.target_scaler_.source(self._as_learned(targets))

    def _upgrade_fitted_format_1(self) -> None:
        self.out_activation_ = "identity"
        super()._upgrade_fitted_format_1()
