"""A fitted mixture: what it holds, and what it says of new rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from fastnn._base.pools import one_thread
from fastnn._base.tables import row_blocks
from fastnn._base.types import Array, Table
from fastnn._engine.columns import join, weighted_sum
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.fields import need, need_shapes
from fastnn._estimator.kept import Question
from fastnn._kernels.ops import Buffer
from fastnn.modular._base import ModularEstimator
from fastnn.modular._mixture.experts import Expert, Family
from fastnn.modular._mixture.gate import SoftmaxGate
from fastnn.modular._mixture.linear import n_logits, normalise, with_ones
from fastnn.modular._mixture.steps import (
    record_gate,
    record_layers,
    record_log_gate,
    record_softmax,
)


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

    _predicts_from = (
        "expert_coefs_",
        "gate_coefs_",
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
        """`MixtureData.y`, from a user's targets for a fitted model."""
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

    @property
    def _experts(self) -> list[Expert]:
        return [
            Expert([layer[i] for layer in self.expert_coefs_], self.activation_, variances)
            for i, variances in enumerate(self.scaled_variances_)
        ]

    def _designs(self, table: Table) -> Iterator[Array]:
        width = self.n_experts_ * max(layer.shape[1] + 1 for layer in self.expert_coefs_)
        for rows in row_blocks(table.shape[0], max(table.shape[1], width)):
            yield with_ones(self.scaler_.apply(table[rows]).T)

    def _of_design(self, function: Callable[[Array], Array], X: Any) -> Array:
        """A function of the design, which returns a row for each example."""
        designs = self._designs(self._read(X).tables[0])
        with one_thread():
            return np.concatenate([*map(function, designs)])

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

    def _record_logs_and_outputs(self, forward: Forward, feed: Feed) -> Buffer:
        x = forward.read(feed.scaled(self.scaler_), np.float64)
        parts = [record_log_gate(x, self.gate_coefs_) or x.step.like(x, 1)]
        if self._family.n_outputs:
            parts += [record_layers(x, self.expert_coefs_, ACTIVATIONS[self.activation_])]
        return join(parts)

    def _log_joint_of(self, X: Any, y: Any) -> Array:
        """The same for a user's rows."""
        found = self._answer(Question("_record_logs_and_outputs"), X)
        y, count, family = self._new_targets(y), self.n_experts_, self._family
        if y.shape[-1] != len(found):
            raise ValueError(f"X has {len(found)} rows, but y has {y.shape[-1]}.")
        found = np.ascontiguousarray(found.T)
        outputs = found[count:].reshape(count, family.n_outputs, y.shape[-1])
        return found[:count] + family.log_densities(outputs, self.scaled_variances_, y)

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
