"""What the classifier and the regressor share: running EM, and reading its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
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
from fastnn._base.types import Array, Table
from fastnn._engine.columns import weighted_sum
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need, need_shapes
from fastnn._estimator.kept import (
    Question,
)
from fastnn._estimator.validation import layer_sizes
from fastnn._estimator.weights import Weights, usual_weight
from fastnn._kernels.ops import Buffer
from fastnn._rules.settings import SIZES
from fastnn.modular._base import ModularEstimator
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._mixture.em import EMRun, MultiStart
from fastnn.modular._mixture.experts import Expert, Family, MixtureData
from fastnn.modular._mixture.gate import SoftmaxGate
from fastnn.modular._mixture.linear import n_logits, normalise, with_ones
from fastnn.modular._mixture.m_steps import LinearMStep, NetworkMStep
from fastnn.modular._mixture.starts import first_responsibilities
from fastnn.modular._mixture.steps import record_gate, record_layers, record_softmax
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
class MixtureOfExperts(ModularEstimator):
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
        'log-likelihood. "auto" is a twentieth of the number of features, and at most 2.',
    )
    gate_alpha: float | str = setting(
        default="auto",
        allowed=POSITIVE | AUTO,
        help="Half of this, times the squared weights of the gates, is taken from the summed "
        'log-likelihood. "auto" is a twentieth of the number of features, and at most 2.',
    )
    max_iter: int = setting(default=100, allowed=COUNT, help="The most iterations of EM.")
    tol: float | None = setting(
        default=3e-4,
        allowed=NON_NEGATIVE | NONE,
        help="EM stops once an iteration gains no more than this for each row, on average over "
        "the last `n_iter_no_change`.",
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

    n_experts_ = fitted(f.size("experts"))
    gate_coefs_ = fitted(
        f.list_of(f.floats(None, None, None), "levels"),
        "For each level from the root, (nodes, logits, features + 1), on scaled rows and "
        "with the bias last. A choice between two has one logit, that of the second.",
    )
    expert_coefs_ = fitted(
        f.list_of(f.floats("experts", None, None), "layers"),
        "Likewise for each layer, (n_experts_, outputs, inputs + 1).",
    )
    scaled_variances_ = fitted(
        f.floats("experts", None, positive=True),
        "Each Gaussian expert's noise for the z-scored targets; `variances_` has it in the "
        "units of y. It is empty in a classifier.",
    )
    activation_ = fitted(f.ACTIVATION, "That of any hidden units.")
    alpha_ = fitted(f.NUMBER, "The experts' penalty, as it was used.")
    gate_alpha_ = fitted(f.NUMBER, "That of the gates.")
    n_parameters_ = fitted(f.TALLY, "The free ones, for `bic`.")
    n_iter_ = fitted(f.TALLY, "The winning start's iterations of EM.")
    log_likelihood_ = fitted(
        f.NUMBER, "Summed over the training rows, with their weights, in the units of y."
    )
    objective_curve_ = fitted(
        f.reports(None),
        "The penalised log-likelihood of the winning start after each iteration. It never falls.",
    )
    converged_ = fitted(f.FLAG, "Whether the winning start met `tol`.")

    _not_offered = "dtype", "weight_decay", "early_stopping", "validation_fraction"
    _predicts_from = (
        "expert_coefs_",
        "gate_coefs_",
        "activation_",
        "scaler_",
        "target_scaler_",
        "never_negative_",
        "classes_",
    )
    weight_decay = 0.0  # each M-step derives it from `alpha`

    @property
    def _family(self) -> Family:
        raise NotImplementedError

    def _numbered(self, targets: Array) -> Array:
        """`ScaledExamples.y` as columns of numbers."""
        raise NotImplementedError

    def _from_columns(self, columns: Array) -> Array:
        """`MixtureData.y`, from those columns of the distinct rows."""
        raise NotImplementedError

    def _new_targets(self, y: Any) -> Array:
        """`MixtureData.y`, from a user's targets for a fitted model."""
        raise NotImplementedError

    def _auto_alpha(self) -> float:
        raise NotImplementedError

    @property
    def _log_jacobian(self) -> float:
        """What a log density gains in the units of y."""
        return 0.0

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
        """Run EM from each start, and keep the best.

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

    def gate_weights(self, X: Any) -> Array:
        """Each expert's share in each row's prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_experts_)
        """
        return self._answer(Question("_record_shares"), X)

    def responsibilities(self, X: Any, y: Any) -> Array:
        """The probability that each expert made each row's target.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)

        Returns
        -------
        ndarray of shape (n, n_experts_)
        """
        return normalise(self._log_joint_of(X, y))[0].T

    def log_density(self, X: Any, y: Any) -> Array:
        """The logarithm of p(y | x) for each row, in the units of y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)

        Returns
        -------
        ndarray of shape (n,)
        """
        return normalise(self._log_joint_of(X, y))[1] + self._log_jacobian

    def bic(self, X: Any, y: Any) -> float:
        """The Bayesian information criterion on these rows. Lower is better.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)

        Returns
        -------
        float
        """
        logs = self.log_density(X, y)
        return float(self.n_parameters_ * np.log(len(logs)) - 2 * logs.sum())

    # Fitting

    def _fit(
        self, examples: ScaledExamples, rng: np.random.Generator, trainer: MemberTrainer
    ) -> None:
        with one_thread():
            counts, unit = _as_counts(examples)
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
            multistart, best = self._run_em(data, branching, rng, trainer)
            self._keep(best)
            logs = normalise(self._log_joint(data.design, data.y))[1] + self._log_jacobian
            self.log_likelihood_ = float(data.weights @ logs) * unit
            self._measure_errors(data, branching, rng, trainer)
        self.converged_ = multistart.has_converged(best)
        self.objective_curve_ = np.array(best.curve) + data.weights.sum() * self._log_jacobian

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
        multistart = MultiStart(self._m_step(sample, rng, trainer), *limits, self._title)
        count = n_starts or self._n_starts(multistart.m_step)
        best = multistart.winner(
            self._em_runs(multistart.m_step, branching, count, rng), trainer.pool
        )
        if sample is not data:
            multistart = replace(multistart, m_step=self._m_step(data, rng, trainer))
            best = multistart.winner([best.moved_to(multistart.m_step)], trainer.pool)
        return multistart, best

    def _measure_errors(
        self,
        data: MixtureData,
        branching: tuple[int, ...],
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> None:
        """Once the model is fitted, find what it needs to know of its errors on new rows."""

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

    def _em_runs(
        self,
        m_step: LinearMStep,
        branching: tuple[int, ...],
        count: int,
        rng: np.random.Generator,
    ) -> list[EMRun]:
        data = m_step.data
        self._require_room(branching, count, data)
        gate = SoftmaxGate.even(branching, len(data.design))
        starts = (first_responsibilities(data, branching, i, rng) for i in range(count))
        seeds = rng.spawn(1)[0].integers(2**63, size=count).tolist()
        return [*map(partial(EMRun, m_step, gate, self.gate_alpha_), starts, seeds)]

    def _require_room(self, branching: tuple[int, ...], n_starts: int, data: MixtureData) -> None:
        size = 8 * (2 * n_starts + 4) * math.prod(branching) * len(data.weights)
        require_memory(size, f"Fitting n_experts={self.n_experts} with n_init={n_starts}")

    def _m_step(
        self, data: MixtureData, rng: np.random.Generator, trainer: MemberTrainer
    ) -> LinearMStep:
        task = self._family, Shared(data), self.alpha_, trainer.pool.n_threads
        if layer_sizes(self.hidden_layer_sizes) and self._family.n_outputs:
            network_settings = partial(
                clone(self)._network_settings, None, penalty=0
            )  # a clone is light to send
            return NetworkMStep(*task, trainer.engine_spec, network_settings, rng)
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

    # Predicting

    @property
    def _experts(self) -> list[Expert]:
        return [
            Expert([layer[i] for layer in self.expert_coefs_], self.activation_, variances)
            for i, variances in enumerate(self.scaled_variances_)
        ]

    def _designs(self, table: Table) -> Iterator[tuple[slice, Array]]:
        width = self.n_experts_ * max(layer.shape[1] + 1 for layer in self.expert_coefs_)
        for rows in row_blocks(table.shape[0], max(table.shape[1], width)):
            yield rows, with_ones(self.scaler_.apply(table[rows]).T)

    def _of_design(self, function: Callable[[Array], Array], X: Any) -> Array:
        """A function of the design, which returns a row for each example."""
        designs = self._designs(self._read(X).tables[0])
        with one_thread():
            return np.concatenate([function(design) for _, design in designs])

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        shares = record_gate(forward.read(feed.scaled(self.scaler_), np.float64), self.gate_coefs_)
        return shares or forward.repeated([1])

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        if self._family.n_outputs == 0:  # a single class
            return forward.repeated([1])
        x = forward.read(feed.scaled(self.scaler_), np.float64)
        outputs = record_layers(x, self.expert_coefs_, ACTIVATIONS[self.activation_])
        if self._classes is not None:
            outputs = record_softmax(outputs, self.n_experts_)
        mixed = weighted_sum(self._record_shares(forward, feed), outputs)
        return mixed if self._classes is not None else self.target_scaler_.record_inverse(mixed)

    def _shares(self, design: Array) -> Array:
        return np.exp(SoftmaxGate(self.gate_coefs_).log_weights(design))

    def _means(self, design: Array) -> Array:
        """Each expert's prediction, of shape (n_experts, outputs, n)."""
        return np.stack([self._family.mean(expert.outputs(design)) for expert in self._experts])

    def _mixed(self, design: Array, values: Array) -> Array:
        return np.einsum("en,eon->no", self._shares(design), values)

    def _log_joint(self, design: Array, y: Array) -> Array:
        """log p(expert, y | x), of shape (n_experts, n)."""
        logs = [self._family.log_density(expert, design, y) for expert in self._experts]
        return SoftmaxGate(self.gate_coefs_).log_weights(design) + logs

    def _log_joint_of(self, X: Any, y: Any) -> Array:
        table, y = self._read(X).tables[0], self._new_targets(y)
        if y.shape[-1] != table.shape[0]:
            raise ValueError(f"X has {table.shape[0]} rows, but y has {y.shape[-1]}.")
        with one_thread():
            logs = [self._log_joint(design, y[..., rows]) for rows, design in self._designs(table)]
        return np.concatenate(logs, axis=1)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        n, family, nodes = self.n_experts_, self._family, 1
        for level in self.gate_coefs_:
            branches = level.shape[1] + (level.shape[1] < 3)
            need_shapes("gate_coefs_", [level], [(nodes, n_logits(branches), self._n_inputs + 1)])
            nodes *= branches
        need(nodes == n, f"gate_coefs_ leads to {nodes} experts, not {n}.")
        hidden = [layer.shape[1] for layer in self.expert_coefs_[:-1]]
        layers = pairwise([self._n_inputs, *hidden, family.n_outputs])
        need_shapes("expert_coefs_", self.expert_coefs_, [(n, b, a + 1) for a, b in layers])
        need_shapes("scaled_variances_", [self.scaled_variances_], [(n, family.n_variances)])


def _as_counts(examples: ScaledExamples) -> tuple[Array, float]:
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
