"""What the classifiers share, and what the regressors do."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from fastnn._base.types import Array
from fastnn._engine.columns import clip
from fastnn._engine.feed import Feed
from fastnn._engine.forward import Forward
from fastnn._estimator import fields as f
from fastnn._estimator.base import Estimator
from fastnn._estimator.declarations import declared, fitted
from fastnn._kernels.ops import Buffer


class Classifier(ClassifierMixin):
    """A subclass gives `predict_proba`."""

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


def floored(estimate: Buffer, never_negative: Array) -> Buffer:
    """With the marked columns raised to zero."""
    if never_negative.all():
        return clip(estimate, 0)
    if never_negative.any():
        return clip(-estimate, 0) * never_negative.astype(np.float64) + estimate
    return estimate


@declared
class RealTargets(Estimator):
    """One that learns scaled targets. A subclass gives `_record_estimate`, in the units of y."""

    n_outputs_ = fitted(f.size("outputs"))
    flat_target_ = fitted(f.FLAG, "Whether y had one axis, and so predictions have.")
    target_scaler_ = fitted(f.scaler("outputs"), "The map from y to its z-scores.")
    never_negative_ = fitted(
        f.flags("outputs"), "The targets that were never below 0, and so are not predicted to be."
    )
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"never_negative_": None}

    def _record_prediction(self: Any, forward: Forward, feed: Feed) -> Buffer:
        return floored(self._record_estimate(forward, feed), self.never_negative_)

    def _upgrade(self, version: int) -> None:
        if version == 1 and hasattr(self, "n_outputs_"):
            self.never_negative_ = np.zeros(self.n_outputs_, bool)
        super()._upgrade(version)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        f.need(self.n_outputs_ == 1 or not self.flat_target_, "flat_target_ needs a single output.")
