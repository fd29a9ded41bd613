"""Neural network ensembles (Chen, section 28.3.3)."""

from __future__ import annotations

from typing import Any

from fastnn._base.types import Array
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn.modular._base import ModularClassifier, ModularRegressor
from fastnn.modular._ensemble import _allowed as allowed
from fastnn.modular._ensemble._model import Ensemble


@declared
class EnsembleClassifier(Ensemble, ModularClassifier):
    """Classifiers that learn apart, and a combiner of their probabilities.

    The built-in networks scale the rows, and are trained together, by Adam. An estimator
    that you pass sees the rows as you gave them, with their column names.
    """

    classes_ = fitted(f.labels("classes"), "Those of y, and any others that a frozen member knows.")


@declared
class EnsembleRegressor(Ensemble, ModularRegressor):
    """Regressors that learn apart, and a combiner of their predictions.

    Every member predicts in the units of y. The built-in networks and the combiner learn from the
    z-scores of `target_scaler_`.
    """

    combiner: Any = setting(
        default="sum",
        allowed=allowed.combiners(regresses=True),
        help='"sum" and "median" are fixed rules, and the others are learned.',
    )

    def member_outputs(self, X: Any) -> Array:
        """Each member's predictions, in the units of y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n, n_members) if y was flat, or else (n, n_members, n_outputs)
        """
        predictions = super().member_outputs(X)
        return predictions[:, :, 0] if self.flat_target_ else predictions

    def _in_common_units(self, outputs: Array) -> Array:
        return self.target_scaler_.transform(outputs)

    def _in_own_units(self, merged: Array) -> Array:
        return self.target_scaler_.inverse_transform(merged)
