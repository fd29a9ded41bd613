"""Negative correlation learning (Chen, Algorithm 28.6)."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn._base.checks import COUNT, number
from fastnn._base.types import Array
from fastnn._engine.columns import across, reduce
from fastnn._engine.engine import Engine, Rule
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.encoding import BINNED
from fastnn._estimator.first_weights import require_room_to_train
from fastnn._estimator.kept import Question
from fastnn._kernels.ops import Buffer, Reduction
from fastnn._rules.correlation import negative_correlation
from fastnn.deep import DeepNetwork
from fastnn.modular._base import (
    CHOSEN_PENALTY,
    EARLY_STOPPING,
    ModularClassifier,
    ModularEstimator,
    ModularRegressor,
)
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._member_checks import MEMBER, need_members
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._members import Member, NetworkSettings, new_network, train_together
from fastnn.modular._scaled import on_own_rows
from fastnn.modular._training_set import TrainingSet

OVERHEAD = 1000  # a layer's buffers and records, counted as weights


class Committee(Member):
    """Networks that see the same batches, and learn in one step."""

    def __init__(
        self,
        engine: Engine,
        training_set: TrainingSet,
        network_settings: NetworkSettings,
        seed: int,
        size: int,
        penalty: float,
    ) -> None:
        self._size, self._penalty = size, penalty
        super().__init__(engine, training_set, network_settings, seed)

    def _rule(self, rng: np.random.Generator) -> Rule:
        dtype = self._engine.dtype
        require_room_to_train(
            self._size * sum(W.size + OVERHEAD for W in self.network.coefs), dtype
        )
        others = (
            new_network(self.training_set, self.network_settings, rng, dtype)
            for _ in range(self._size - 1)
        )
        networks = [self.network, *others]
        rule, self.networks = negative_correlation(
            networks, self.training_set.targets, self._penalty
        )
        return rule

    @property
    def parameters(self) -> list[Array]:
        return [array for net in self.networks for array in (*net.coefs, *net.intercepts)]

    def as_estimators(self, **placement: object) -> list[DeepNetwork]:
        models = [alone.as_estimator(**placement) for alone in self._each()]
        for model in models:  # the history was the committee's; alone, each starts afresh
            model.optimizer_state_, model.loss_curve_ = {}, []
            model.n_steps_ = model.n_iter_ = 0
            model.coefs_ = [W.copy() for W in model.coefs_]
        return models

    def _each(self) -> list[Member]:
        copies: list[Member] = [copy.copy(self) for _ in self.networks]
        for alone, network in zip(copies, self.networks, strict=True):
            alone.network = network
        return copies


@declared
class NegativeCorrelationEstimator(ModularEstimator):
    n_estimators: int = setting(
        default=8, kw_only=False, allowed=COUNT, help="The number of members."
    )
    penalty: float = setting(
        default=0.5,
        allowed=number(lambda value: 0 <= value <= 1, "a number in [0, 1]"),
        help="The chapter's λ, from 0, which is independent training on the same batches, to 1.",
    )
    hidden_layer_sizes: Sequence[int] | int = setting(default=(64,), help="Those of each member.")
    weight_decay: float | str = setting(
        help='As in `DeepClassifier`. "auto" follows `weight_penalty_` and the rows.'
    )
    max_iter: int | str = setting(
        help='"auto" follows `weight_penalty_`; without one or without bins it is at least 50 '
        "epochs and 500 steps."
    )

    estimators_ = fitted(
        f.list_of(MEMBER, "members"),
        "Each is a deep network that takes X as the model does, and answers in the units of y.",
    )
    loss_curve_ = fitted(f.curve, "Each epoch's mean of the members' own losses.")
    weight_penalty_ = CHOSEN_PENALTY

    _not_offered = *EARLY_STOPPING, "n_jobs"  # the members learn in one step

    _predicts_from = "estimators_", "classes_", "never_negative_"
    _auto_epochs, _style, _follows_penalty = 50, BINNED, True

    def member_outputs(self, X: Any) -> Array:
        """Each member's probabilities, or its predictions in the units of y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_estimators, n_classes or n_outputs)
        """
        return self._answer(Question("_record_outputs"), X).reshape(
            -1, len(self.estimators_), self._width
        )

    def _n_dense_rows(self, y: Array) -> int:
        return 0

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        engine, training_set = self._engine(), examples.training_set()
        seed = int(rng.integers(2**63))
        self.weight_penalty_ = None
        if self.weight_decay == "auto":
            self.weight_penalty_ = trainer.choose_penalty([training_set], rng)
        network_settings = self._network_settings_for(training_set, None, self.weight_penalty_)
        committee = Committee(
            engine, training_set, network_settings, seed, int(self.n_estimators), self.penalty
        )
        train_together([committee], self._title)
        members = committee.as_estimators(**self._placement)
        self.estimators_ = [on_own_rows(member, self) for member in members]
        self.loss_curve_, self.n_iter_ = committee.run.losses, network_settings.max_iter

    @property
    def _parts(self) -> list[Any]:
        return self.estimators_

    def _record_outputs(self, forward: Forward, feed: Feed) -> Buffer:
        return self._record_parts(forward, feed, self.estimators_, self._classes)

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        outputs, count = self._record_outputs(forward, feed), len(self.estimators_)
        return reduce(outputs, Reduction.SUM, across(count, outputs.columns // count)) / count

    def _upgrade_fitted_format_1(self) -> None:
        self.estimators_ = [on_own_rows(part, self) for part in self.estimators_]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        need_members(self, "estimators_", self.estimators_)


@declared
class NegativeCorrelationRegressor(ModularRegressor, NegativeCorrelationEstimator):
    """The mean of networks that are trained together, each pushed away from that mean."""


@declared
class NegativeCorrelationClassifier(ModularClassifier, NegativeCorrelationEstimator):
    """The mean of softmax networks that are trained together, each pushed away from that mean.

    The chapter's error, with probabilities for outputs, is applied to the logits.
    """
