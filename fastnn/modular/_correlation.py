"""Negative correlation learning (Chen, Algorithm 28.6)."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import COUNT, Allowed, number
from fastnn._base.types import Array, Table
from fastnn._engine.engine import Engine, Rule
from fastnn._estimator.training import require_room_to_train
from fastnn._rules.correlation import negative_correlation
from fastnn.deep import DeepNetwork
from fastnn.modular._base import (
    ModularClassifier,
    ModularEstimator,
    ModularRegressor,
    ScaledExamples,
)
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._members import Member, NetworkSettings, new_network, train_together
from fastnn.modular._penalty import choose_penalty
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


class NegativeCorrelationEstimator(ModularEstimator):
    _own_settings: ClassVar[dict[str, Allowed]] = {
        "n_estimators": COUNT,
        "penalty": number(lambda value: 0 <= value <= 1, "a number in [0, 1]"),
    }
    _auto_epochs = 50

    def __init__(
        self,
        n_estimators: int = 8,
        *,
        penalty: float = 0.5,
        hidden_layer_sizes: Sequence[int] | int = (64,),
        activation: str = "auto",
        standardize: bool | str = "auto",
        weight_decay: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        self.n_estimators = n_estimators
        self.penalty = penalty
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.standardize = standardize
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.dtype = dtype

    def member_outputs(self, X: Any) -> Array:
        """Each member's probabilities, or its predictions in the units of y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_estimators, n_classes or n_outputs)
        """
        return self._in_blocks(lambda rows: np.stack([*self._answers(rows)], axis=1), X)

    def _n_dense_rows(self, y: Array) -> int:
        return 0

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        engine, training_set, seed = (
            self._engine(),
            examples.training_set(),
            int(rng.integers(2**63)),
        )
        self.weight_penalty_ = None
        if self.weight_decay == "auto":
            # One member stands for all, or the trials would take ten times as long as the fit.
            alone = partial(self._task, None, seed)
            self.weight_penalty_ = choose_penalty([(training_set, alone)], rng, trainer)
        network_settings = self._network_settings_for(training_set, None, self.weight_penalty_)
        committee = Committee(
            engine, training_set, network_settings, seed, int(self.n_estimators), self.penalty
        )
        train_together([committee], self._title)
        members = committee.as_estimators(**self._placement)
        self.estimators_ = [on_own_rows(member, self) for member in members]
        self.loss_curve_, self.n_iter_ = committee.run.losses, network_settings.max_iter

    def _answers(self, rows: Table) -> Iterator[Array]:
        return (self._ask(part, rows, self._classes) for part in self.estimators_)

    def _outputs(self, rows: Table) -> Array:
        return np.asarray(sum(self._answers(rows))) / len(self.estimators_)

    def _upgrade_fitted_format_1(self) -> None:
        self.estimators_ = [on_own_rows(part, self) for part in self.estimators_]


class NegativeCorrelationRegressor(ModularRegressor, NegativeCorrelationEstimator):
    """The mean of networks that are trained together, each pushed away from that mean.

    Parameters
    ----------
    n_estimators : int, default=8
        The number of members.
    penalty : float, default=0.5
        The chapter's λ, from 0, which is independent training on the same batches, to 1.
    hidden_layer_sizes : sequence of int, default=(64,)
        Those of each member.
    weight_decay : float or "auto", default="auto"
        "auto" is `weight_penalty_` divided by the rows, cross-validated on one member alone.
    max_iter : int or "auto", default="auto"
        "auto" is at least 50 epochs and 500 steps.
    activation, standardize, learning_rate, batch_size, random_state, verbose, backend, \
n_threads, dtype
        As in `ClusteredModularClassifier`.

    Attributes
    ----------
    estimators_ : list of DeepRegressor
        Each takes X as the model does, and predicts in the units of y.
    loss_curve_ : list of float
        Each epoch's mean of the members' own losses.
    weight_penalty_ : float or None
        The penalty that cross-validation chose, or None unless `weight_decay` is "auto".
    n_iter_ : int
        The number of epochs.
    scaler_, target_scaler_ : Scaler
        The maps from X to the scaled rows, and from y to its z-scores.
    n_outputs_ : int
    flat_target_ : bool
        Whether y had one axis, and so predictions have.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names.
    """


class NegativeCorrelationClassifier(ModularClassifier, NegativeCorrelationEstimator):
    """The mean of softmax networks that are trained together, each pushed away from that mean.

    The chapter's error, with probabilities for outputs, is applied to the logits.

    Parameters
    ----------
    n_estimators, penalty, hidden_layer_sizes, activation, standardize, weight_decay, \
learning_rate, batch_size, max_iter, random_state, verbose, backend, n_threads, dtype
        As in `NegativeCorrelationRegressor`.
    class_weight : dict or "balanced", optional
        Multiplies each row's `sample_weight`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    estimators_ : list of DeepClassifier
        Each takes X as the model does.
    loss_curve_, weight_penalty_, n_iter_, scaler_, n_features_in_, feature_names_in_
        As in `NegativeCorrelationRegressor`.
    """

    def __init__(
        self,
        n_estimators: int = 8,
        *,
        penalty: float = 0.5,
        hidden_layer_sizes: Sequence[int] | int = (64,),
        activation: str = "auto",
        standardize: bool | str = "auto",
        weight_decay: float | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        self.n_estimators = n_estimators
        self.penalty = penalty
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.standardize = standardize
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.dtype = dtype
