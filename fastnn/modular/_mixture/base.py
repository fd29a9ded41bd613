"""What the classifier and the regressor share: their settings, and the steps of a fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from fastnn._base.checks import (
    AUTO,
    COUNT,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    Allowed,
)
from fastnn._base.pools import one_thread
from fastnn._base.tables import distinct_rows, require_memory, row_blocks
from fastnn._base.types import Array
from fastnn._estimator.declarations import declared, setting
from fastnn._estimator.validation import layer_sizes
from fastnn._estimator.weights import Weights, usual_weight
from fastnn._rules.settings import SIZES
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._mixture.em import EMRun, MultiStart
from fastnn.modular._mixture.experts import MixtureData
from fastnn.modular._mixture.fitted import FittedMixture
from fastnn.modular._mixture.m_steps import LinearMStep, NetworkMStep
from fastnn.modular._mixture.starts import first_responsibilities
from fastnn.modular._rows import Rows
from fastnn.modular._workers import Shared

BRANCHING = Allowed(
    lambda v: SIZES.accepts(v) and np.size(v) > 0,
    "an integer of at least 1, a non-empty sequence of them",
)
RACE_ROWS = 8000  # with over twice as many, only the winning start sees them all
MOST_EXPERTS, FEWEST_STARTS = 12, 3
START_BUDGET = 20_000  # rows times features, over all the starts
NOISY_PENALTY, MOST_FACTOR = 250.0, 1000.0
LARGEST_COUNT = 2.0**53  # beyond it floats skip whole numbers
MOST_COPIES = 1e100  # of a row; far beyond, the sums of EM overflow


@declared
class MixtureOfExperts(FittedMixture):
    n_experts: int | Sequence[int] | str = setting(
        default="auto",
        kw_only=False,
        allowed=BRANCHING | AUTO,
        help='A sequence makes a hierarchy: (2, 3) is two groups of three experts. "auto" is an '
        "eighth of the root of the number of distinct rows, held between 4 and 12.",
    )
    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(), help="Those of each expert. With none it is linear."
    )
    n_init: int | str = setting(
        default="auto",
        allowed=COUNT | AUTO,
        help='The number of starts. The worse half is dropped every ten iterations. "auto" is 3,'
        " or up to 4 for linear experts on small data.",
    )
    alpha: float | str = setting(
        default="auto",
        allowed=POSITIVE | AUTO,
        help="Half of this, times the squared weights of the experts, is taken from the summed "
        'log-likelihood. "auto" is a twentieth of the number of features, up to 2, and more than '
        "that if the targets are noisy.",
    )
    gate_alpha: float | str = setting(
        default="auto",
        allowed=POSITIVE | AUTO,
        help="Half of this, times the squared weights of the gates, is taken from the summed "
        'log-likelihood. "auto" is a twentieth of the number of features, up to 2, and more than '
        "that if the targets are noisy.",
    )
    max_iter: int = setting(
        default=100,
        allowed=COUNT,
        help="The most iterations of EM. For linear experts on up to 255 inputs, each after the "
        "first is two steps of L-BFGS.",
    )
    tol: float | None = setting(
        default=3e-4,
        allowed=NON_NEGATIVE | NONE,
        help="A start stops once an iteration gains no more than this for each row, on average "
        "over the last `n_iter_no_change`.",
    )
    n_iter_no_change: int = setting(
        default=4, help="The iterations over which that gain is averaged."
    )
    learning_rate: float = setting(
        default=0.01, help="Adam's first rate, for experts with hidden layers."
    )
    n_jobs: int | None = setting(
        default=None,
        help="The joblib workers that share the starts; see docs/speed.md.",
    )

    _not_offered = "dtype", "weight_decay", "early_stopping", "validation_fraction"
    weight_decay = 0.0  # each M-step derives it from `alpha`

    def _numbered(self, targets: Array) -> Array:
        """`ScaledExamples.y` as columns of numbers."""
        raise NotImplementedError

    def _from_columns(self, columns: Array) -> Array:
        """`MixtureData.y`, from those columns of the distinct rows."""
        raise NotImplementedError

    def _auto_alpha(self) -> float:
        raise NotImplementedError

    def _gate_alphas(self, data: MixtureData, n_experts: int) -> Array:
        """The gates' penalty for each row of the design."""
        return np.full(len(data.design), self.gate_alpha_)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Raise the likelihood from each start, and keep the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)
        sample_weight : array-like of shape (n,), optional
            A weight counts as so many copies of its row. All are scaled up if a class's median is
            below 1, and down if they are too large to be counts.
        X_val, y_val, sample_weight_val : optional
            Held-out rows, in place of a share of X. docs/modular.md says how each model uses them.

        Returns
        -------
        self
        """
        return super().fit(
            X, y, sample_weight, X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val
        )

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        with one_thread():
            counts, unit = as_counts(examples)
            data = self._distinct(examples, counts)
            branching = self._branching(len(data.weights))
            self._require_room(branching, 1, data)
            factor = (
                self._noise_factor(data, examples.validation, trainer)
                if self._uses_validation
                else 1
            )
            self.alpha_, self.gate_alpha_ = (
                factor * self._auto_alpha() if alpha == "auto" else float(alpha)
                for alpha in (self.alpha, self.gate_alpha)
            )
            self._fit_experts(data, branching, rng, trainer)
        self.log_likelihood_ *= unit

    def _fit_experts(
        self,
        data: MixtureData,
        branching: tuple[int, ...],
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> None:
        multistart, best = self._run_em(data, branching, rng, trainer)
        self.converged_ = multistart.has_converged(best)
        best.settle(multistart.m_step)
        self._keep(best)
        self.objective_curve_ = np.array(best.curve) + data.weights.sum() * self._log_jacobian
        self.log_likelihood_ = float(self.objective_curve_[-1]) + best.penalty(multistart.m_step)

    @property
    def _uses_validation(self) -> bool:
        return "auto" in (self.alpha, self.gate_alpha)

    def _noise_factor(
        self, data: MixtureData, held: ScaledExamples | None, trainer: MemberTrainer
    ) -> float:
        """By how much to raise an automatic penalty, if a network would need a strong one."""
        if self._family.n_outputs == 0:
            return 1.0
        y = data.y.T if self._classes is None else self._classes[data.y]
        rows, is_kept = data.design[:-1].T, np.ones(len(y), bool)
        own = ScaledExamples(
            Rows.of(rows), y, Weights.of(data.weights), is_kept, rows, self.scaler_, held
        )
        # Its own seed, so that the starts do not depend on whether there were trials.
        penalty = trainer.choose_penalty([own.training_set()], np.random.default_rng(0))
        return min(max(penalty / NOISY_PENALTY, 1) ** 2, MOST_FACTOR)

    def _run_em(
        self,
        data: MixtureData,
        branching: tuple[int, ...],
        rng: np.random.Generator,
        trainer: MemberTrainer,
        n_starts: int | None = None,
    ) -> tuple[MultiStart, EMRun]:
        sample = data if len(data.weights) <= 2 * RACE_ROWS else data.sample(RACE_ROWS, rng)
        limits = int(self.max_iter), self.tol, int(self.n_iter_no_change)
        multistart = MultiStart(self._m_step(sample, branching, rng, trainer), *limits, self._title)
        count = n_starts or self._n_starts(multistart.m_step)
        best = multistart.winner(self._em_runs(multistart.m_step, count, rng), trainer.pool)
        if sample is not data:
            multistart = replace(multistart, m_step=self._m_step(data, branching, rng, trainer))
            best = multistart.winner([best.moved_to(multistart.m_step)], trainer.pool)
        return multistart, best

    def _statistical_weights(self, weights: Array | None, y: Array) -> Array | None:
        return weights  # as copies of the rows would have

    def _distinct(self, examples: ScaledExamples, counts: Array) -> MixtureData:
        """Sorted and merged, so that neither order nor copies change the model."""
        (n, width), columns = examples.X.shape, np.c_[self._numbered(examples.y)]
        table = np.empty((width + columns.shape[1], n))
        table[width:] = columns.T
        for rows in row_blocks(n, width):
            table[:width, rows] = examples.X[np.arange(*rows.indices(n))].T
        firsts, places = distinct_rows(table.T)
        targets = self._from_columns(columns[firsts])
        # The design takes the table's memory, and overwrites only what has been read.
        design = table.ravel()[: (width + 1) * len(firsts)].reshape(width + 1, -1)
        for feature in range(width):
            design[feature] = table[feature, firsts]
        design[-1] = 1
        return MixtureData(design, targets, np.bincount(places, counts))

    def _branching(self, n_rows: int) -> tuple[int, ...]:
        if isinstance(self.n_experts, str):
            return (self._auto_experts(n_rows),)
        return tuple(map(int, np.ravel(self.n_experts)))

    def _auto_experts(self, n_rows: int) -> int:
        return min(max(round(math.sqrt(n_rows) / 8), self._fewest_experts), MOST_EXPERTS)

    def _em_runs(self, m_step: LinearMStep, count: int, rng: np.random.Generator) -> list[EMRun]:
        data, branching = m_step.data, m_step.branching
        self._require_room(branching, count, data)
        starts = (first_responsibilities(data, branching, i, rng) for i in range(count))
        seeds = rng.spawn(1)[0].integers(2**63, size=count).tolist()
        return [*map(partial(EMRun, m_step), starts, seeds)]

    def _require_room(self, branching: tuple[int, ...], n_starts: int, data: MixtureData) -> None:
        size = 8 * (2 * n_starts + 4) * math.prod(branching) * len(data.weights)
        require_memory(size, f"Fitting n_experts={self.n_experts} with n_init={n_starts}")

    def _m_step(
        self,
        data: MixtureData,
        branching: tuple[int, ...],
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> LinearMStep:
        gate_alphas = self._gate_alphas(data, math.prod(branching))
        problem = self._family, Shared(data), branching, self.alpha_, gate_alphas
        task = *problem, trainer.engine_spec, trainer.pool.n_threads
        if layer_sizes(self.hidden_layer_sizes) and self._family.n_outputs:
            network_settings = partial(
                clone(self)._network_settings, None, penalty=0
            )  # a clone is light to send
            return NetworkMStep(*task, network_settings, rng)
        return LinearMStep(*task)

    def _n_starts(self, m_step: LinearMStep) -> int:
        if self.n_init != "auto":
            return int(self.n_init)
        if isinstance(m_step, NetworkMStep):
            return FEWEST_STARTS
        return min(max(START_BUDGET // m_step.data.design.size, FEWEST_STARTS), self._most_starts)

    def _keep(self, em_run: EMRun) -> None:
        experts, family = em_run.experts, self._family
        self.gate_coefs_ = em_run.gate.levels
        self.expert_coefs_ = [*map(np.stack, zip(*(e.layers for e in experts), strict=True))]
        self.scaled_variances_ = np.stack([expert.variances for expert in experts])
        self.activation_ = experts[0].activation
        self.n_experts_, self.n_iter_ = len(experts), len(em_run.curve)

        # A softmax has one free output fewer than classes, so any tree of gates has n_experts - 1.
        *hidden, last = experts[0].layers
        each = sum(W.size for W in hidden) + family.n_free_outputs * last.shape[1]
        gates = (len(experts) - 1) * (self._n_inputs + 1)
        self.n_parameters_ = len(experts) * (each + family.n_variances) + gates


def as_counts(examples: ScaledExamples) -> tuple[Array, float]:
    """Each row's copies, and the factor from those back to the weights that are reported."""
    if examples.weights is None:
        return np.ones(len(examples.X)), 1.0
    weights, largest = examples.weights.relative, float(examples.weights.given.max())
    unit = largest if largest <= LARGEST_COUNT else 1.0
    # Weights that sum to 1, as boosting's do, would leave nothing but the penalty.
    usual = usual_weight(weights, examples.training_set().strata)
    if usual * MOST_COPIES < 1:
        raise ValueError(f"class_weight counts a row more than {MOST_COPIES:g} times another.")
    most = max(unit, 1 / usual)
    return weights * most, unit / most
