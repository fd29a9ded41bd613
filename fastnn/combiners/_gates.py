"""Learned combiners whose trust in each member depends on the input."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
from scipy.special import logsumexp
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import StandardScaler

from fastnn._base.checks import AUTO, COUNT
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.columns import share, softmax, weighted_sum
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._estimator import encoding
from fastnn._estimator import fields as f
from fastnn._estimator.base import Placed
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fields import need
from fastnn._estimator.kept import Question, kept_prediction
from fastnn._estimator.penalty import decay_for
from fastnn._estimator.scaling import z_scores
from fastnn._estimator.seeds import draw_seed
from fastnn._estimator.tables import TableReader
from fastnn._estimator.weights import relative
from fastnn._kernels.ops import Buffer, Sharing
from fastnn.combiners._base import Combiner, Evidence, safe_log
from fastnn.deep import DeepRegressor

LEAST_VARIANCE = 0.01  # of a kernel, as a share of the column's
FLOOR = 1e-12  # of a class's probability, and of the noise as a share of the best member's error
WILD = 10.0  # times the error of the second best member
ROWS_PER_KERNEL, MOST_KERNELS = 30, 16
SWITCH_BATCH, SWITCH_STEPS, SWITCH_EPOCHS, SWITCH_PENALTY = 64, 500, 30, 100.0
SHARES = Question("_record_shares")


class Gate(Combiner, TableReader):
    regresses = reads_inputs = True

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        raise NotImplementedError

    def gate_weights(self, X: Any) -> Array:
        """Each member's share in each row's result.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_members)
        """
        return self._answer(SHARES, X)

    def _record(self, forward: Forward, feed: Feed, outputs: Buffer) -> Buffer:
        return weighted_sum(*forward.together(self._record_shares(forward, feed), outputs))

    def _merge(self, flat: Array, X: Any, n_members: int, classifies: bool) -> Array:
        (table,) = cast(Feed, self._read_inputs(X, len(flat))).tables
        shares = kept_prediction(self, SHARES, table)(self, table)
        return np.einsum("nm,nmc->nc", shares, flat.reshape(*shares.shape, -1))


@f.described("StandardScaler")
def _standard_scaler(value: Any, sizes: f.Sizes) -> None:
    f.part(StandardScaler)(value, sizes)
    f.floats("features")(value.mean_, sizes)
    f.floats("features")(value.scale_, sizes)
    sizes.bind("inputs", sizes["features"])


@declared
class SoftCompetition(Gate):
    """A gate of normalised radial basis functions, trained by EM.

    The model is p(x, y) = Σ_k a_k N(x | μ_k, diag v_k) Σ_m π_km p_m(y | x), so member m has the
    share Σ_k P(k | x) π_km. In regression p_m is a Gaussian about the member's prediction, with
    one variance for all the members.
    """

    n_kernels: int | str = setting(
        default="auto",
        kw_only=False,
        allowed=COUNT | AUTO,
        help='"auto" is one for each 30 rows, and at most 16.',
    )
    max_iter: int = setting(default=100, help="The most iterations of EM.")
    tol: float = setting(default=1e-4, help="EM stops when the mean log-likelihood gains less.")
    random_state: Any = setting(default=None, help="Picks the rows on which the kernels start.")

    scaler_ = fitted(f.encoder("features", "inputs"), "The map from X to z-scores.")
    priors_ = fitted(f.floats("kernels"), "The a_k.")
    centers_ = fitted(f.floats("kernels", "inputs"), "The μ_k, in those z-scores.")
    variances_ = fitted(f.floats("kernels", "inputs", positive=True), "The v_k, likewise.")
    mixtures_ = fitted(f.floats("kernels", "members"), "The π_km.")
    log_likelihoods_ = fitted(
        f.curve, "The mean at each iteration, up to a constant. It never falls."
    )
    _predicts_from = "scaler_", "priors_", "centers_", "variances_", "mixtures_"
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"scaler_": _standard_scaler}

    def _learn(self, evidence: Evidence) -> None:
        weights, n_columns = evidence.weights, evidence.outputs.shape[2]
        feed = cast(Feed, evidence.feed)
        n, n_features = feed.n_rows, feed.n_features
        require_memory(32 * n * n_features, f"Soft competition on {n:,} dense rows")
        columns = Columns(self._engine(), feed, relative(weights))
        self.scaler_ = encoding.for_supervised(columns, "auto", encoding.Style(z_scores))
        Z = self.scaler_.apply(feed.tables[0])
        self._start(Z, evidence)
        if self.classes_ is None:
            errors = evidence.squared_errors
            errors /= np.average(errors, axis=0, weights=weights).min() or 1
            noise = 1 / n_columns
        else:
            right = np.einsum("nmc,nc->nm", evidence.outputs, evidence.answers)
            log_members = np.log(np.maximum(right, FLOOR))

        self.log_likelihoods_ = []
        for _ in range(self.max_iter):
            if self.classes_ is None:
                log_members = -(errors / noise + n_columns * np.log(noise)) / 2
            credits = self._step(Z, log_members, weights)
            if self.classes_ is None:
                noise = max(np.sum(credits * errors) / len(Z) / n_columns, FLOOR)
            if len(self.log_likelihoods_) > 1 and np.diff(self.log_likelihoods_[-2:]) < self.tol:
                break

    def _start(self, Z: Array, evidence: Evidence) -> None:
        automatic = min(max(len(Z) // ROWS_PER_KERNEL, 1), MOST_KERNELS)
        count = min(automatic if self.n_kernels == "auto" else int(self.n_kernels), len(Z))
        seed, n_members = draw_seed(self.random_state) % 2**32, evidence.outputs.shape[1]
        self.centers_, _ = kmeans_plusplus(
            Z, count, sample_weight=evidence.weights, random_state=seed
        )
        self.variances_ = np.ones_like(self.centers_)
        self.priors_ = np.full(count, 1 / count)
        self.mixtures_ = np.full((count, n_members), 1 / n_members)

    def _step(self, Z: Array, log_members: Array, weights: Array) -> Array:
        """One E-step and M-step. Returns each member's weighted responsibility for each row."""
        best = log_members.max(axis=1, keepdims=True)
        members = np.exp(log_members - best)
        mixed = members @ self.mixtures_.T
        joint = self._log_kernels(Z) + safe_log(mixed)
        totals = logsumexp(joint, axis=1, keepdims=True)
        self.log_likelihoods_.append(float(np.average((totals + best)[:, 0], weights=weights)))

        # The posterior over (kernel, member) factors, so it is never held for every row.
        kernels = weights[:, None] * np.exp(joint - totals)
        ratios = kernels / np.maximum(mixed, 1e-200)
        credits = members * (ratios @ self.mixtures_)
        counts = self.mixtures_ * (ratios.T @ members) + 1e-100  # a kernel may starve
        sizes = kernels.sum(axis=0)[:, None] + 1e-100
        self.priors_ = sizes[:, 0] / sizes.sum()
        self.mixtures_ = counts / counts.sum(axis=1, keepdims=True)
        self.centers_ = kernels.T @ Z / sizes
        self.variances_ = np.maximum(kernels.T @ Z**2 / sizes - self.centers_**2, LEAST_VARIANCE)
        return credits

    def _log_kernels(self, Z: Array) -> Array:
        of_squares, of_values, constants = self._quadratic
        return Z**2 @ of_squares + Z @ of_values + constants

    @property
    def _quadratic(self) -> tuple[Array, Array, Array]:
        """The coefficients of log a_k N(x | μ_k, v_k), but for a term that the kernels share."""
        precisions = 1 / self.variances_
        constants = np.sum(self.centers_**2 * precisions + np.log(self.variances_), axis=1)
        return (
            -precisions.T / 2,
            (self.centers_ * precisions).T,
            np.log(self.priors_) - constants / 2,
        )

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        of_squares, of_values, constants = self._quadratic
        z = forward.read(feed.scaled(self.scaler_), np.float64)
        logs = Dense(of_squares)(z.step, z * z) + Dense(of_values, constants)(z.step, z)
        return Dense(self.mixtures_)(z.step, softmax(logs))

    def _upgrade_fitted_format_1(self) -> None:
        standard: Any = self.scaler_
        self.scaler_ = Scaler(standard.mean_, 1 / standard.scale_)

    def _scale_first_by(self, scaler: Scaler) -> None:
        self.scaler_ = scaler.then(self.scaler_)


@declared
class AssociativeSwitch(Gate, Placed):
    """An MLP that picks one member for each input.

    It learns each member's squared error and picks the least. Learning which member is most often
    the best would favour one that is always sure and often wrong.
    """

    hidden_layer_sizes: Sequence[int] | int = setting(
        default=(32,), kw_only=False, help="Those of the MLP."
    )
    max_iter: int | str = setting(
        default="auto", also=AUTO, help='"auto" is at least 30 epochs and 500 steps.'
    )
    random_state: Any = setting(default=None, help="As in `DeepRegressor`.")

    network_ = fitted(
        f.part(DeepRegressor),
        "Predicts each member's error less the mean of those that are not far worse than the rest.",
    )

    _predicts_from = ("network_",)

    @property
    def _input_scaler(self) -> Any:
        return self.network_.scaler_ if "network_" in vars(self) else None

    def _learn(self, evidence: Evidence) -> None:
        errors, n = evidence.squared_errors, len(evidence.weights)
        settings = self.get_params()
        if self.max_iter == "auto":
            settings["max_iter"] = max(SWITCH_STEPS // -(-n // SWITCH_BATCH) + 1, SWITCH_EPOCHS)
        self.network_ = DeepRegressor(
            **settings,
            learning_rate=0.01,
            weight_decay=decay_for(SWITCH_PENALTY, n, SWITCH_BATCH, 0.01),
            batch_size=SWITCH_BATCH,
            early_stopping=False,
            precision="full",  # it has no such setting, and its owner may have asked for this
        )
        # What is hard for all the members says nothing about which to pick.
        # A wild member stays out of that mean, or its noise would drown the others' differences.
        sizes = evidence.weights @ errors
        is_tame = sizes <= WILD * np.sort(sizes)[:2].max()
        excess = errors - errors[:, is_tame].mean(axis=1, keepdims=True)
        self.network_.fit(evidence.feed, excess, sample_weight=evidence.weights)

    def _record_shares(self, forward: Forward, feed: Feed) -> Buffer:
        return share(-self.network_._record_estimate(forward, feed), Sharing.WINNER)

    def _scale_first_by(self, scaler: Scaler) -> None:
        self.network_ = copy.copy(self.network_)
        self.network_.scaler_ = scaler.then(self.network_.scaler_)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        network = self.network_
        found = network.n_features_in_, network.n_outputs_, network.flat_target_
        due = self.n_features_in_, self.outputs_shape_[0], False
        need(found == due, "network_ must map the features to a column for each member.")
