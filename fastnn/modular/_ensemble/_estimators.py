"""Neural network ensembles (Chen, section 28.3.3)."""

from __future__ import annotations

from typing import Any

import numpy as np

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
    oob_decision_function_ = fitted(
        f.reports(None, "classes"),
        "With `oob_score`, each training row's probabilities; NaN if no member left it out.",
        is_optional=True,
    )

    def _keep_out_of_bag(self, found: Array) -> None:
        self.oob_decision_function_ = found


@f.described("ndarray in the shape of y")
def _predictions(value: Any, sizes: f.Sizes) -> None:
    is_flat = getattr(value, "ndim", None) == 1
    (f.reports(None) if is_flat else f.reports(None, "outputs"))(value, sizes)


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

    oob_prediction_ = fitted(
        _predictions,
        "With `oob_score`, each training row's prediction; NaN if no member left it out.",
        is_optional=True,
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

    def _keep_out_of_bag(self, found: Array) -> None:
        np.maximum(found, 0, out=found, where=self.never_negative_)
        self.oob_prediction_ = found[:, 0] if self.flat_target_ else found

    def _in_common_units(self, outputs: Array) -> Array:
        return self.target_scaler_.transform(outputs)

    def _in_own_units(self, merged: Array) -> Array:
        return self.target_scaler_.inverse_transform(merged)
