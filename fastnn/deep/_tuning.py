"""The supervised phase of a fit: its solvers, its distortion and its validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import AUTO, BELOW_ONE, COUNT, NONE, Allowed, one_of
from fastnn._base.pools import one_thread
from fastnn._base.types import Array
from fastnn._engine.distortion import Distort
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed
from fastnn._engine.resampling import Order
from fastnn._engine.run import Run
from fastnn._estimator import fields as f
from fastnn._estimator import penalty
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.holdout import Holdout, LossMeter
from fastnn._estimator.loop import drive
from fastnn._estimator.stopping import Patience, StoppingRules
from fastnn._estimator.training import MiniBatchEstimator
from fastnn._estimator.weights import epsilon_for, usual_share
from fastnn._kernels.ops import Cost, Source
from fastnn._rules.network import Backpropagation, Network, Targets
from fastnn.deep import _duration
from fastnn.deep._affine import AffineDistortion
from fastnn.deep._curvature import assign
from fastnn.deep._examples import Examples
from fastnn.deep._marquardt import SETTLING, Marquardt, MarquardtSolver, require_few_weights

PLAIN_EPOCHS, PLAIN_STEPS = 100, 1500
SGD_PENALTY = 0.004  # about the size of a gradient's noise, by which Adam would divide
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
        help='"lm" is Levenberg-Marquardt, for up to 10,000 weights and biases; see docs/fine-'
        "tuning.md.",
    )

    weight_decay: float | str = setting(
        default="auto",
        also=AUTO,
        help='"auto" chooses it on held-out rows; see docs/algorithms.md. With a `Conv` it '
        "follows the length of the fit. It is 0 for other large images, for sparse matrices and "
        "for `partial_fit`. Each step shrinks the weights by this times the rate, and under Adam "
        "that is apart from the gradient, as in AdamW.",
    )
    batch_size: int | str = setting(
        default="auto",
        help='"auto" is the rows over 128, held between 16 and 128. With a `penalty_` it is '
        "twice that, from 32.",
    )
    max_iter: int | str = setting(
        default="auto",
        also=AUTO,
        help='Epochs. "auto" follows `penalty_`, and without one is at least 100 epochs and '
        "1,500 steps. With a `Conv` it is `auto_epochs_`.",
    )

    scaler_ = fitted(
        f.encoder("features", "inputs"), "The map from X to the rows on which the weights act."
    )
    penalty_ = fitted(
        f.maybe(f.POSITIVE), 'What the trials for ``weight_decay="auto"`` chose, if there were any.'
    )
    auto_epochs_ = fitted(
        f.maybe(f.scalar(COUNT)), 'With a `Conv`, what trials chose for ``max_iter="auto"``.'
    )
    weight_decay_ = fitted(f.FINITE, "That of the latest fit.")
    validation_loss_curve_ = fitted(
        f.maybe(f.curve),
        "Each epoch's mean loss on the validation rows of the latest fit, if it had any.",
    )
    n_samples_seen_ = fitted(f.scalar(COUNT), "The rows of the latest fit, or of a whole stream.")
    mean_weight_ = fitted(f.POSITIVE, "Their mean weight.")
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {
        "mean_weight_": None,
        "penalty_": None,
        "auto_epochs_": None,
        "weight_decay_": None,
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
            if self.convolutions_:
                raise ValueError('solver="lm" is for dense layers. A Conv needs "adam" or "sgd".')
            if self._cost == Cost.QUANTILE:
                raise ValueError('solver="lm" needs a smooth loss, which loss="quantile" is not.')
            require_few_weights(shapes)
        if isinstance(self.distort, AffineDistortion):
            self.distort._check_settings(self.n_features_in_)

    @property
    def _follows_penalty(self) -> bool:
        return self.penalty_ is not None and self.weight_decay == "auto" and self.solver == "adam"

    @property
    def _tries_durations(self) -> bool:
        """Whether "auto" settings come from `_duration`, and not from a penalty."""
        return bool(self.convolutions_)

    def _batch_size(self, n_rows: int) -> int:
        if self.batch_size == "auto" and self._follows_penalty:
            return penalty.batch_size_for(n_rows)
        return super()._batch_size(n_rows)

    def _steps_per_epoch(self, n_rows: int) -> int:
        return -(-n_rows // self._batch_size(n_rows))

    def _epochs(self, n_rows: int) -> int:
        if self.max_iter != "auto":
            return int(self.max_iter)
        if self._tries_durations:
            longest = _duration.longest_fit(self._steps_per_epoch(n_rows), self.distort is not None)
            return min(self.auto_epochs_ or longest, longest)  # a warm start may have more rows
        if self._follows_penalty:
            return penalty.epochs_for(
                self.penalty_, n_rows, self._batch_size(n_rows), len(self._network().intercepts[-1])
            )
        return max(PLAIN_EPOCHS, -(-PLAIN_STEPS // self._steps_per_epoch(n_rows)))

    def _decay(self) -> float:
        return self.weight_decay_ if self.weight_decay == "auto" else float(self.weight_decay)

    def _choose_decay(self, n_rows: int, share: float) -> float:
        if self.weight_decay != "auto":
            return float(self.weight_decay)
        if self._tries_durations:
            return self._decay_over(self._epochs(n_rows) * self._steps_per_epoch(n_rows))
        if self.solver == "lm":  # which adapts its own
            return self.weight_decay_
        if self.penalty_ is None:
            return 0.0
        own = self.penalty_ * share
        if self.solver == "sgd":
            return SGD_PENALTY * own / n_rows
        return penalty.decay_for(own, n_rows, self._batch_size(n_rows), self._rate())

    def _decay_over(self, n_steps: int) -> float:
        if self.weight_decay != "auto":
            return float(self.weight_decay)
        share = 0.0 if self.solver != "adam" else 0.5 if self.blocks_ else 1.0
        return share * _duration.decay_for(n_steps, self._rate())

    def _choose_epochs(self, train: Examples, rng: np.random.Generator) -> None:
        self.n_samples_seen_ = n_rows = train.feed.n_rows  # the rate may follow it

        def loss_after(kept: penalty.Problem, held: penalty.Problem, epochs: int) -> float:
            rule: Any = deepcopy(self._rule(kept.targets))
            self._trial(rule, kept.feed, self._batch_size(n_rows), epochs).finish()
            return LossMeter(self._engine(), held.feed, held.targets, rule.network)()

        longest = self._epochs(n_rows)
        self.auto_epochs_ = _duration.choose_epochs(self._problem(train), longest, loss_after, rng)

    def _trial(self, rule: Rule, feed: Feed, batch_size: int, epochs: int) -> Run:
        """A run with the fit's settings and a fresh optimiser, for a rule with its own weights."""
        engine, batches = self._engine(), feed.batches(batch_size, self.seed_, shuffle=True)
        descent = replace(self._descent(partial=False), state={})
        if self._tries_durations:
            descent.weight_decay = self._decay_over(epochs * batches.per_epoch)
        program = engine.record(feed, rule, batches.largest, descent)
        return Run(engine, program, batches, epochs, descent)

    def _problem(self, examples: Examples) -> penalty.Problem:
        n_outputs = len(self._network().intercepts[-1])
        return penalty.Problem(
            examples.feed.scaled(self.scaler_), self._targets(examples), n_outputs
        )

    def _fine_tune(self, train: Examples, validation: Examples | None, partial: bool) -> None:
        # Weights count against their mean, which for a stream is the mean of all so far.
        if not (partial and self.n_steps_):
            self.mean_weight_, self.n_samples_seen_ = 0.0, 0
        self.n_samples_seen_ += train.feed.n_rows
        mean, news = train.mean_weight, train.feed.n_rows / self.n_samples_seen_
        self.mean_weight_ += news * (mean - self.mean_weight_)
        targets = self._targets(train, mean / self.mean_weight_)
        weights = train.unequal_weights
        share = 1.0 if weights is None else usual_share(weights, targets.strata(train.feed.rows))
        if not partial:
            self.weight_decay_ = self._choose_decay(train.feed.n_rows, share)
        feed = train.feed.scaled(self.scaler_)
        holdout = self._holdout(validation) if validation else None
        self.validation_loss_curve_ = holdout.losses if holdout else None
        if holdout and self.n_steps_:
            holdout.count_present_weights()
        try:
            if self.solver == "lm":
                self._train_by_marquardt(feed, targets, holdout)
            else:
                rule, order = self._rule(targets), self._order(train)
                self._train(feed, rule, partial, holdout, self.distort, epsilon_for(share), order)
        finally:
            if holdout:
                holdout.restore_best()

    def _rule(self, targets: Targets) -> Rule:
        return Backpropagation(self._network(), targets, self.dropout)

    def _order(self, train: Examples) -> Order | None:
        return None

    def _holdout(self, validation: Examples) -> Holdout:
        targets = self._targets(validation)
        patience = Patience(self.n_iter_no_change, self.tol or 0.0) if self.early_stopping else None
        feed = validation.feed.scaled(self.scaler_)
        return Holdout(self._engine(), feed, targets, self._network(), patience)

    @one_thread()
    def _train_by_marquardt(self, feed: Feed, targets: Targets, judge: Holdout | None) -> None:
        engine, network = self._training_engine(), self._network()
        damping = float(self.optimizer_state_.get("damping", 0.0))
        adapts_from = SETTLING - self.n_steps_ if self.weight_decay == "auto" else None
        method = Marquardt(engine, feed, targets, network, self._decay(), damping, adapts_from)
        curve, n_steps = self.loss_curve_, self.n_steps_

        def catch_up() -> None:
            assign(network, method.point.weights)
            self.optimizer_state_["damping"] = np.array(method.point.damping)
            self.weight_decay_ = method.point.decay
            self.loss_curve_ = curve + method.losses
            self.n_steps_, self.n_iter_ = n_steps + method.n_moves, len(self.loss_curve_)

        stopping = StoppingRules.of(self, judge)
        most = PLAIN_EPOCHS if self.max_iter == "auto" else int(self.max_iter)
        try:
            drive(MarquardtSolver(method, stopping, catch_up, most), self._title, "it")
        finally:  # Ctrl-C may have come between two layers
            catch_up()


def _column(values: Array, factor: float) -> Source:
    return Source(values[:, None], np.zeros(1), np.full(1, factor))
