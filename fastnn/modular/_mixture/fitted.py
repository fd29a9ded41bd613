"""A fitted mixture: what it holds, and what it says of new rows."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.columns import log, softmax
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward, Input, run_routine
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.fields import need, need_shapes
from fastnn._estimator.kept import (
    Prediction,
    Question,
    for_call,
    kept_by,
    kept_prediction,
    with_state,
)
from fastnn._estimator.validation import is_clean
from fastnn._kernels import ops
from fastnn._kernels.ops import Buffer
from fastnn._rules.experts import (
    GateTree,
    choices_of,
    gaussian,
    indicators,
    log_choices,
    regroup,
    sums,
)
from fastnn.modular._base import ModularEstimator
from fastnn.modular._mixture.experts import Expert, Family
from fastnn.modular._mixture.gate import SoftmaxGate
from fastnn.modular._mixture.linear import n_logits
from fastnn.modular._mixture.steps import (
    record_layers,
    record_mixing,
    record_products,
)

SHARES = Question("_record_shares")
RESPONSIBILITIES, LOG_DENSITY = Question("_record_responsibilities"), Question("_record_density")


@declared
class FittedMixture(ModularEstimator):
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
    n_iter_ = fitted(f.TALLY, "The winning start's iterations.")
    log_likelihood_ = fitted(
        f.NUMBER, "Summed over the training rows, with their weights, in the units of y."
    )
    objective_curve_ = fitted(
        f.reports(None),
        "The penalised log-likelihood of the winning start after each iteration. It never falls.",
    )
    converged_ = fitted(f.FLAG, "Whether the winning start met `tol`.")

    _predicts_from: tuple[str, ...] = (
        "expert_coefs_",
        "gate_coefs_",
        "scaled_variances_",
        "activation_",
        "scaler_",
        "target_scaler_",
        "never_negative_",
        "classes_",
    )

    @property
    def _family(self) -> Family:
        raise NotImplementedError

    def _new_targets(self, y: Any) -> Array:
        """A user's targets for a fitted model, as a table of values or of class numbers."""
        raise NotImplementedError

    @property
    def _log_jacobian(self) -> float:
        """What a log density gains in the units of y."""
        return 0.0

    def gate_weights(self, X: Any) -> Array:
        """Each expert's share in each row's prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_experts_)
        """
        return self._answer(SHARES, X)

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
        return self._answer_with_targets(RESPONSIBILITIES, X, y)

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
        return self._answer_with_targets(LOG_DENSITY, X, y)[:, 0]

    def bic(self, X: Any, y: Any) -> float:
        """The Bayesian information criterion on these rows. Lower is better.

        A regressor leaves out any rows with wild targets, as its `fit` does.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        y : array-like of shape (n,), or for a regressor (n, n_outputs)

        Returns
        -------
        float
        """
        logs = self._judged_densities(X, y)
        return float(self.n_parameters_ * np.log(len(logs)) - 2 * logs.sum())

    def _judged_densities(self, X: Any, y: Any) -> Array:
        """`log_density`, for the rows that a fit would keep."""
        return self.log_density(X, y)

    @property
    def _experts(self) -> list[Expert]:
        return [
            Expert([layer[i] for layer in self.expert_coefs_], self.activation_, variances)
            for i, variances in enumerate(self.scaled_variances_)
        ]

    def _record_rows(self, forward: Forward, feed: Feed) -> Buffer:
        x = forward.read(feed.scaled(self.scaler_), np.float64)
        x.sparse = False
        return x

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        if self.n_experts_ == 1:
            return forward.repeated([1])
        logits = record_products(self._record_rows(forward, feed), self.gate_coefs_)
        return GateTree.of(self.gate_coefs_).shares(logits)

    def _record_outputs(self, forward: Forward, feed: Feed) -> Buffer:
        x = self._record_rows(forward, feed)
        return record_layers(x, self.expert_coefs_, ACTIVATIONS[self.activation_])

    def _record_estimate(self, forward: Forward, feed: Feed) -> Buffer:
        if self._family.n_outputs == 0:  # a single class
            return forward.repeated([1])
        shares, outputs = self._record_shares(forward, feed), self._record_outputs(forward, feed)
        if self._classes is not None:
            return record_mixing(shares, choices_of(outputs, self.n_experts_))
        return self.target_scaler_.record_inverse(record_mixing(shares, outputs))

    def _record_log_joint(self, forward: Forward, feed: Feed) -> Buffer:
        """log p(expert, y | x), less a constant. The targets are the call's second table."""
        family, count = self._family, self.n_experts_
        targets = Feed.of(np.empty((0, max(family.n_variances, 1))))
        forward.inputs.append(Input(targets.tables[0], lambda _, given: given))
        x = self._record_rows(forward, feed)
        y = forward.read(targets.scaled(getattr(self, "target_scaler_", None)), np.float64)
        y.sparse = False
        if family.n_variances:
            log_variances = log(x.step.constant(self.scaled_variances_.reshape(-1)))
            logs = gaussian(self._record_outputs(forward, feed), y, log_variances)[0]
        elif family.n_outputs:
            every = log_choices(self._record_outputs(forward, feed), [family.n_outputs] * count)
            logs = sums(every * indicators(y, every.columns, count), count)
        else:
            logs = x.step.zeros(count)
        if count == 1:
            return logs
        sizes, paths = GateTree.of(self.gate_coefs_)
        return regroup(log_choices(record_products(x, self.gate_coefs_), sizes), paths, logs)

    def _record_responsibilities(self, forward: Forward, feed: Feed) -> Buffer:
        return softmax(self._record_log_joint(forward, feed))

    def _record_density(self, forward: Forward, feed: Feed) -> Buffer:
        logs = self._record_log_joint(forward, feed)
        constant = self._log_jacobian - self._family.n_variances * math.log(2 * math.pi) / 2
        return logs.step.cumulant(logs, ops.Family.ONE_OF, addend=logs.step.filled(constant, 1))

    def _answer_with_targets(self, question: Question, X: Any, y: Any) -> Array:
        """As `_answer`, for a step that also reads y."""
        kept = kept_by(self).get((question, True))
        if kept and is_clean(self, X) and not self._schema:
            result = kept.prepared.predict(vars(self), (X, self._new_targets(y)))
            if result is not None:
                return result
        model = with_state(self, self.__dict__)
        table, targets = model._read(X).tables[0], model._new_targets(y)
        if len(targets) != table.shape[0]:
            raise ValueError(f"X has {table.shape[0]} rows, but y has {len(targets)}.")
        if prepared := kept_prediction(model, question, table).prepared:
            result = prepared.predict(vars(model), (for_call(table), for_call(targets)), 0, True)
            if result is not None:
                return result
        afresh = Prediction.record(model, question, table, prepares=False)
        return run_routine(afresh.engine, afresh.routine, [table, targets], 0)

    def _shares(self, design: Array) -> Array:
        return np.exp(SoftmaxGate(self.gate_coefs_).log_weights(design))

    def _means(self, design: Array) -> Array:
        """Each expert's prediction, of shape (n_experts, outputs, n)."""
        return np.stack([self._family.mean(expert.outputs(design)) for expert in self._experts])

    def _mixed(self, design: Array, values: Array) -> Array:
        return np.einsum("en,eon->no", self._shares(design), values)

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
