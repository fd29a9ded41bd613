"""The supervised phase of a fit: its solvers, its distortion and its validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastnn._base.checks import (
    BELOW_ONE,
    COUNT,
    NONE,
    Allowed,
    one_of,
)
from fastnn._base.types import Array
from fastnn._engine.distortion import Distort
from fastnn._engine.feed import Feed
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.holdout import Holdout
from fastnn._estimator.loop import drive
from fastnn._estimator.stopping import Patience, StoppingRules
from fastnn._estimator.training import MiniBatchEstimator
from fastnn._kernels.ops import Cost, Source
from fastnn._rules.network import Backpropagation, Network, Targets
from fastnn.deep._affine import AffineDistortion
from fastnn.deep._examples import Examples
from fastnn.deep._marquardt import Marquardt, MarquardtSolver, assign, require_few_weights

HOOK = Allowed(lambda v: callable(v) and not isinstance(v, type), "a function of (X, rng)")


@declared
class FineTuner(MiniBatchEstimator):
    """Trains a network whose first weights and scaler a subclass has set."""

    dropout: float = setting(
        default=0.0,
        allowed=BELOW_ONE,
        help="The probability that a hidden unit is left out, in training.",
    )
    distort: Distort | None = setting(
        default=None,
        allowed=HOOK | NONE,
        help="``distort(X, rng)`` gets dense training rows in their own units and a seeded "
        "Generator, and returns the rows to learn from, afresh in every epoch. "
        "`AffineDistortion` is one for images.",
    )
    early_stopping: bool | str = setting(
        default="auto",
        help='Stop when the validation loss stalls, and go back to the best weights. "auto" does'
        " so when `fit` is given `X_val`.",
    )
    solver: str = setting(
        default="adam",
        also=one_of("lm"),
        help='"lm" is Levenberg-Marquardt, for up to 5,000 weights and biases; see docs/fine-'
        "tuning.md.",
    )

    validation_loss_curve_ = fitted(
        f.maybe(f.curve),
        "Each epoch's mean loss on the validation rows of the latest fit, if it had any.",
    )
    n_samples_seen_ = fitted(f.scalar(COUNT), "The rows of the latest fit, or of a whole stream.")
    mean_weight_ = fitted(f.POSITIVE, "Their mean weight.")
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {
        "mean_weight_": None,
        "weight_seen_": f.POSITIVE,
    }

    @property
    def _cost(self) -> Cost:
        raise NotImplementedError

    @property
    def _cost_level(self) -> float:
        return 0.0

    def _network(self) -> Network:
        raise NotImplementedError

    def _target_source(self, targets: Array) -> Source:
        return Source(targets)

    def _targets(self, examples: Examples, mean_weight: float = 1.0) -> Targets:
        """With the rows' weights scaled to that mean."""
        weights, own = None, examples.unequal_weights
        if own is not None and examples.weights:
            weights = _column(examples.weights.relative, mean_weight / own.mean())
        elif mean_weight != 1:
            weights = _column(np.broadcast_to(1.0, len(examples.targets)), mean_weight)
        return Targets(self._cost, self._target_source(examples.targets), weights, self._cost_level)

    def _check_tuning(self, shapes: Sequence[tuple[int, int]], partial: bool) -> None:
        """Refuse what cannot work, before any time goes into pre-training."""
        if self.solver == "lm":
            if partial:
                raise ValueError(
                    'solver="lm" needs all the rows at once, and has no partial_fit. '
                    'Use fit, with warm_start=True to continue, or solver="adam".'
                )
            if self.dropout or self.distort is not None:
                raise ValueError(
                    'solver="lm" needs a loss that stays the same from one try to the next, and '
                    f"cannot use {'dropout' if self.dropout else 'distort'}. "
                    'Regularise with weight_decay, or use solver="adam".'
                )
            if self._cost == Cost.QUANTILE:
                raise ValueError('solver="lm" needs a smooth loss, which loss="quantile" is not.')
            require_few_weights(shapes)
        if isinstance(self.distort, AffineDistortion):
            self.distort._check_settings(shapes[0][0])

    def _fine_tune(self, train: Examples, validation: Examples | None, partial: bool) -> None:
        # Weights count against their mean, which for a stream is the mean of all so far.
        if not (partial and self.n_steps_):
            self.mean_weight_, self.n_samples_seen_ = 0.0, 0
        self.n_samples_seen_ += train.feed.n_rows
        mean, share = train.mean_weight, train.feed.n_rows / self.n_samples_seen_
        self.mean_weight_ += share * (mean - self.mean_weight_)
        targets = self._targets(train, mean / self.mean_weight_)
        feed = train.feed.scaled(self.scaler_)
        holdout = self._holdout(validation) if validation else None
        self.validation_loss_curve_ = holdout.losses if holdout else None
        if holdout and self.n_steps_:
            holdout.count_present_weights()
        try:
            if self.solver == "lm":
                self._train_by_marquardt(feed, targets, holdout)
            else:
                rule = Backpropagation(self._network(), targets, self.dropout)
                self._train(feed, rule, partial, holdout, self.distort)
        finally:
            if holdout:
                holdout.restore_best()

    def _holdout(self, validation: Examples) -> Holdout:
        targets = self._targets(validation)
        patience = Patience(self.n_iter_no_change, self.tol or 0.0) if self.early_stopping else None
        feed = validation.feed.scaled(self.scaler_)
        return Holdout(self._engine(), feed, targets, self._network(), patience)

    def _train_by_marquardt(self, feed: Feed, targets: Targets, judge: Holdout | None) -> None:
        engine, network = self._training_engine(), self._network()
        damping = float(self.optimizer_state_.get("damping", 0.0))
        method = Marquardt(engine, feed, targets, network, self.weight_decay, damping)
        curve, n_steps = self.loss_curve_, self.n_steps_

        def catch_up() -> None:
            assign(network, method.point.weights)
            self.optimizer_state_["damping"] = np.array(method.point.damping)
            self.loss_curve_ = curve + method.losses
            self.n_steps_, self.n_iter_ = n_steps + method.n_moves, len(self.loss_curve_)

        stopping = StoppingRules.of(self, judge)
        try:
            drive(MarquardtSolver(method, stopping, catch_up, self.max_iter), self._title, "it")
        finally:  # Ctrl-C may have come between two layers
            catch_up()


def _column(values: Array, factor: float) -> Source:
    return Source(values[:, None], np.zeros(1), np.full(1, factor))
