"""The product of Student-t experts."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np
from scipy.special import gammaln
from sklearn.utils.validation import check_is_fitted

from fastnn._base.types import Array
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._rules.covariance.energies import StudentT
from fastnn.blocks._whitened import WhitenedModel


@declared
class ProductOfStudentT(WhitenedModel):
    """A heavy-tailed density with an exact likelihood, and independent components.

    It has an expert for each principal component that it sees. For more, there is `CovarianceRBM`
    with ``hidden="gamma"``. `transform` gives the experts' inputs, which are independent.
    """

    learning_rate: float | str = setting(
        default="auto", help='The first rate. "auto" is 0.01 for Adam.'
    )

    intercept_hidden_ = fitted(f.floats("filters"))
    log_shapes_ = fitted(
        f.floats("filters"), "The log of half of each expert's degrees of freedom."
    )
    loss_curve_ = fitted(
        f.curve, "Each epoch's mean squared gradient. It is a rough guide, not the likelihood."
    )

    _parameter_names: ClassVar[tuple[str, ...]] = "filters_", "intercept_hidden_", "log_shapes_"

    def log_partition(self) -> float:
        """log Z over the whitened components, exactly."""
        check_is_fitted(self)
        return self._log_partition_of()

    @property
    def _n_features_out(self) -> int:
        return len(self.filters_)

    def _energy(self, step: Step, learns: bool = False) -> StudentT:
        return StudentT(step, self._arrays, learns)

    def _start(self, rows: Array, rng: np.random.Generator) -> None:
        width = rows.shape[1]
        self.filters_ = np.eye(width)
        self.intercept_hidden_, self.log_shapes_ = np.zeros(width), np.full(width, math.log(2))

    def _rule(self, scaled: Feed) -> Rule:
        return lambda step, v: self._energy(step, learns=True).learn(v)

    def _log_partition_of(self, effort: float = 1.0) -> float:
        shapes = np.exp(self.log_shapes_, dtype=np.float64)
        each = math.log(math.tau) / 2 + gammaln(shapes) - gammaln(shapes + 0.5)
        return float(each.sum() - np.linalg.slogdet(self.filters_.astype(np.float64))[1])

    def _draw(self, count: int, n_steps: int, rng: np.random.Generator) -> Array:
        """Student's t by Bailey's (1994) polar method, which needs no rejection."""
        size, shapes = (count, len(self.filters_)), np.exp(self.log_shapes_, dtype=np.float64)
        radii = np.sqrt(2 * np.expm1(rng.standard_exponential(size) / shapes))
        inputs = radii * np.cos(math.tau * rng.random(size, self.filters_.dtype))
        mixing = self._once("mixing", lambda: np.linalg.inv(self.filters_.T.astype(np.float64)))
        return (inputs - self.intercept_hidden_) @ mixing

    def _check_fitted(self) -> None:
        super()._check_fitted()
        f.need(len(self.filters_) == self.filters_.shape[1], "filters_ must be square.")
