"""The mixture of experts, as a classifier and as a regressor."""

from __future__ import annotations

import copy
import warnings
from typing import Any, ClassVar

import numpy as np

from fastnn._base.tables import read_sample_weight
from fastnn._base.types import Array
from fastnn._engine.columns import apply, join
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.kept import Question
from fastnn._estimator.labels import read_labels
from fastnn._estimator.splitting import deal_folds
from fastnn._estimator.targets import floored
from fastnn._estimator.validation import layer_sizes, read_real_targets
from fastnn._kernels.ops import Buffer, Function
from fastnn._rules.experts import gaps_to
from fastnn.modular._base import ModularClassifier, ModularRegressor
from fastnn.modular._examples import ScaledExamples
from fastnn.modular._member_tasks import MemberTrainer
from fastnn.modular._mixture.base import MixtureOfExperts, as_counts
from fastnn.modular._mixture.errors import left_out_variances
from fastnn.modular._mixture.experts import Categorical, Gaussian, MixtureData
from fastnn.modular._mixture.gate import SoftmaxGate
from fastnn.modular._mixture.steps import record_mixing
from fastnn.modular._mixture.unusual import deciding_inputs, wild_rows

ROWS_PER_WEIGHT, FEWEST_ROWS_PER_WEIGHT = 10, 3
AMPLE_ROWS_PER_WEIGHT = 30  # with so many, a network's errors on its own rows can be trusted
N_FOLDS, ENOUGH_HELD_OUT = 4, 500
GROUPING_SHARE = 1e-4  # of the gates' penalty
MOMENTS = Question("_record_moments")


@declared
class MixtureOfExpertsClassifier(MixtureOfExperts, ModularClassifier):
    """Bernoulli or multinomial experts under a softmax gate, fitted in float64."""

    _fewest_experts, _most_starts = 4, 4

    @property
    def _family(self) -> Categorical:
        return Categorical(len(self.classes_))

    def _auto_alpha(self) -> float:
        # This keeps the prior spread of a logit the same for any number of z-scored features.
        return min(self._n_inputs / 20, 2.0)

    def _numbered(self, targets: Array) -> Array:
        return np.searchsorted(self.classes_, targets)

    def _from_columns(self, columns: Array) -> Array:
        return columns[:, 0].astype(np.intp)

    def _new_targets(self, y: Any) -> Array:
        labels = read_labels(y)
        if labels.ndim != 1:
            raise ValueError(f"y must have one label for each row, not shape {labels.shape}.")
        if len(unseen := labels[~np.isin(labels, self.classes_)]):
            raise ValueError(f"y has the label {unseen[0]}, which is not in classes_.")
        return self._numbered(labels)[:, None].astype(np.float64)


@declared
class MixtureOfExpertsRegressor(MixtureOfExperts, ModularRegressor):
    """Gaussian experts under a softmax gate, fitted in float64.

    It models the whole of p(y | x), which may have several modes and a spread that varies.
    """

    n_experts: Any = setting(
        default="auto",
        kw_only=False,
        help='As in `MixtureOfExpertsClassifier`, but "auto" goes down to 2, and further if an '
        "expert would have under ten rows for each of its parameters. Where that leaves one linear "
        "expert, two are kept if they halve its error.",
    )
    n_init: int | str = setting(
        default="auto",
        help='The number of starts. "auto" is 3, or up to 48 for linear experts on small data.',
    )
    alpha: float | str = setting(
        default="auto",
        help='The penalty on the experts, with the targets z-scored. "auto" is 0.0005 times the '
        "cube of the number of features, up to 1. It is 20 times that for experts with hidden "
        "layers, and more again if the targets are noisy.",
    )
    gate_alpha: float | str = setting(
        default="auto",
        help='The penalty on the gates, with the targets z-scored. "auto" is 0.0005 times the '
        "cube of the number of features, up to 1. It is 20 times that for experts with hidden "
        "layers, and more again if the targets are noisy. A category that changes the slopes "
        "or the spread bears 0.0001 of it.",
    )
    max_iter: int = setting(default=300)
    tol: float | None = setting(default=1e-5)

    error_variances_ = fitted(
        f.floats("experts", "outputs", positive=True),
        "Each expert's squared error on new rows, also in z-scores. It is larger than the "
        "noise by the error of the fit itself, and stands for it in `predict`'s standard "
        "deviation.",
    )
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"error_variances_": None}

    _fewest_experts, _most_starts = 2, 48
    _predicts_from = (*MixtureOfExperts._predicts_from, "error_variances_")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of p(y | x), in the units of y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        return_std : bool, default=False
            Also return the standard deviation: the experts' errors and their disagreement. It
            does not grow beyond the range of the training rows, where the mean levels off.

        Returns
        -------
        mean : ndarray of shape (n,) if y was flat, or else (n, n_outputs)
        std : ndarray of the same shape
            Only with `return_std`.
        """
        if not return_std:
            return super().predict(X)
        found = self._answer(MOMENTS, X)
        width = found.shape[1] // 2
        return (*found.T,) if self.flat_target_ else (found[:, :width], found[:, width:])

    @property
    def variances_(self) -> Array:
        """Each expert's noise variances, in the units of y."""
        return self.scaled_variances_ / np.square(self.target_scaler_.scale)

    def _record_moments(self, forward: Forward, feed: Feed) -> Buffer:
        """The means, and beside them the deviations: the experts' errors and their disagreement."""
        shares, outputs = self._record_shares(forward, feed), self._record_outputs(forward, feed)
        means, scaler = record_mixing(shares, outputs), self.target_scaler_
        gaps = gaps_to(outputs, means)
        squares = record_mixing(shares, gaps * gaps + self.error_variances_.reshape(-1))
        deviations = squares * apply(Function.INVERSE_SQRT, squares) * scaler.unit
        return join([floored(scaler.record_inverse(means), self.never_negative_), deviations])

    def _claimed_squares(self, data: MixtureData) -> Array:
        """The mean of the squared deviations on the training rows, in z-scores."""
        means = self._means(data.design)
        disagreement = np.square(means - self._mixed(data.design, means).T)
        squares = self._mixed(data.design, self.error_variances_[..., None] + disagreement)
        return np.average(squares, axis=0, weights=data.weights)

    def _read_examples(self, X: Any, y: Any, sample_weight: Any, held: Any) -> ScaledExamples:
        examples = super()._read_examples(X, y, sample_weight, held)
        X_val, y_val, val_weight = held
        own = self._without_wild_rows(examples, y, sample_weight, "y")
        if examples.validation:
            val_weight = self._without_wild_rows(examples.validation, y_val, val_weight, "y_val")
        if own is sample_weight and val_weight is held[2]:
            return examples
        return super()._read_examples(X, y, own, (X_val, y_val, val_weight))

    def _without_wild_rows(self, examples: ScaledExamples, y: Any, weights: Any, name: str) -> Any:
        """The user's weights or, if there are wild rows, new ones that are zero there."""
        wild = wild_rows(examples, self._new_targets(y), as_counts(examples)[0])
        if not len(wild):
            return weights
        warnings.warn(
            f"Rows {wild.tolist()} of {name} are left out, since they lie far beyond all the "
            "others and their inputs give no sign of it. To keep them, transform the targets, for "
            "example by a logarithm.",
            stacklevel=5,
        )
        given = read_sample_weight(1 if weights is None else weights, len(examples.is_kept))
        return np.where(np.isin(np.arange(len(given)), wild), 0, given)

    def _judged_densities(self, X: Any, y: Any) -> Array:
        logs, targets = self.log_density(X, y), self._new_targets(y)
        examples = self._scaled(self._read(X), targets, None, np.arange(len(logs)))
        return np.delete(logs, wild_rows(examples, targets, np.ones(len(logs))))

    def _gate_alphas(self, data: MixtureData, n_experts: int) -> Array:
        # The penalty keeps a gate from cutting between close rows, and no rows lie between groups.
        # There it would only leak shares to the wrong experts, which widens the intervals.
        is_deciding = deciding_inputs(data)
        has_an_expert_each = np.count_nonzero(is_deciding) <= n_experts
        return self.gate_alpha_ * np.where(is_deciding & has_an_expert_each, GROUPING_SHARE, 1)

    def _fit_experts(
        self,
        data: MixtureData,
        branching: tuple[int, ...],
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> None:
        super()._fit_experts(data, branching, rng, trainer)
        self._measure_errors(data, branching, rng, trainer)
        is_one_line = self.n_experts_ == 1 and not layer_sizes(self.hidden_layer_sizes)
        has_rows = len(data.weights) >= FEWEST_ROWS_PER_WEIGHT * 2 * (self._n_inputs + 2)
        if is_one_line and has_rows and isinstance(self.n_experts, str):
            # So few rows make a second expert a risk, which only a far better fit is worth.
            pair = copy.copy(self)
            pair._fit_experts(data, (2,), rng, trainer)
            if pair._claimed_squares(data).sum() < self._claimed_squares(data).sum() / 2:
                self.__dict__.update(vars(pair))

    def _measure_errors(
        self,
        data: MixtureData,
        branching: tuple[int, ...],
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> None:
        self.error_variances_ = self.scaled_variances_.copy()
        if not layer_sizes(self.hidden_layer_sizes):
            counts = (
                SoftmaxGate(self.gate_coefs_).posterior(self._family, self._experts, data)
                * data.weights
            )
            gate_weights = len(data.design) * (1 - 1 / self.n_experts_)
            for i, expert in enumerate(self._experts):
                found = left_out_variances(expert, data, counts[i], self.alpha_, gate_weights)
                self.error_variances_[i] = found
        elif N_FOLDS <= len(data.weights) < AMPLE_ROWS_PER_WEIGHT * self.n_parameters_:
            # A network has no formula for leaving a row out.
            squares = self._held_out_squares(data, branching, rng, trainer)
            shares = np.average(self._shares(data.design), axis=1, weights=data.weights)
            missing = np.maximum(squares - self._claimed_squares(data), 0)
            self.error_variances_ *= 1 + missing / (shares @ self.scaled_variances_)

    def _held_out_squares(
        self,
        data: MixtureData,
        branching: tuple[int, ...],
        rng: np.random.Generator,
        trainer: MemberTrainer,
    ) -> Array:
        """The mean squared error of each output, when models of some rows predict the others."""
        folds, squares, weights = deal_folds(np.zeros(len(data.weights)), N_FOLDS, rng), [], []
        for fold in range(min(N_FOLDS, -(-ENOUGH_HELD_OUT * N_FOLDS // len(folds)))):
            kept, held = (data.at(np.flatnonzero(rows)) for rows in (folds != fold, folds == fold))
            other = copy.copy(self)
            other._keep(self._run_em(kept, branching, rng, trainer, n_starts=1)[1])
            squares += [np.square(other._mixed(held.design, other._means(held.design)) - held.y.T)]
            weights += [held.weights]
        return np.average(np.concatenate(squares), axis=0, weights=np.concatenate(weights))

    @property
    def _family(self) -> Gaussian:
        return Gaussian(self.n_outputs_)

    @property
    def _log_jacobian(self) -> float:
        return float(np.log(self.target_scaler_.scale).sum())

    def _auto_experts(self, n_rows: int) -> int:
        # A Gaussian expert that can pass through its few rows gains without bound by doing so.
        supported = n_rows // (ROWS_PER_WEIGHT * (self._n_inputs + 2))
        return min(super()._auto_experts(n_rows), max(supported, 1))

    def _auto_alpha(self) -> float:
        # A curve needs sharp gates and steep pieces; with many features those only fit noise.
        alpha = min(0.0005 * self._n_inputs**3, 1.0)
        # A network can interpolate its rows, and its variance then collapses.
        return 20 * alpha if layer_sizes(self.hidden_layer_sizes) else alpha

    def _numbered(self, targets: Array) -> Array:
        return targets

    def _from_columns(self, columns: Array) -> Array:
        return np.ascontiguousarray(columns.T)

    def _new_targets(self, y: Any) -> Array:
        targets, _ = read_real_targets(y)
        if targets.shape[1] != self.n_outputs_:
            raise ValueError(
                f"The model was fitted on {self.n_outputs_} outputs, but y has {targets.shape[1]}."
            )
        return targets

    def _upgrade_fitted_format_1(self) -> None:
        self.error_variances_ = self.scaled_variances_.copy()
