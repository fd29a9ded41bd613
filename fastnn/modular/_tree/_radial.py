"""Small radial-basis networks, for the leaves of a tree."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from fastnn._base.types import Array
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.weights import relative
from fastnn.modular._geometry import k_means, spread_centers

K_MEANS_PASSES = 5
WIDTHS = (1.0, 2.0, 4.0)  # times the usual distance from a row to its second nearest centre
RIDGES = np.logspace(-6, 2, 9)


@declared
class RadialBasisNetwork(BaseEstimator):
    """Gaussian units at k-means centres, under a linear layer fitted by ridge regression.

    The units' width and the ridge are those of the least leave-one-out error. The tree checks
    and scales the rows, so this class does neither.
    """

    centers_ = fitted(f.floats("units", "features"))
    width_ = fitted(f.POSITIVE)
    coef_ = fitted(f.floats("units", "outputs"))
    intercept_ = fitted(f.floats("outputs"))
    n_centers: int = setting(
        default=32, kw_only=False, help="No more than half the rows become centres."
    )
    random_state: Any = setting(default=None)

    def _learn(self, X: Array, targets: Array, sample_weight: Array | None) -> Self:
        weights = np.ones(len(X)) if sample_weight is None else relative(sample_weight)
        weights /= weights.mean()
        n_units = min(self.n_centers, -(-len(X) // 2))
        rng = np.random.default_rng(self.random_state)
        centers = spread_centers(X, weights, n_units, rng)
        self.centers_, _ = k_means(X, weights, centers, [0.0] * K_MEANS_PASSES)
        distances = cdist(X, self.centers_)
        spacing = np.sort(distances)[:, min(1, n_units - 1)].mean()
        widths = np.multiply(WIDTHS, spacing if spacing > 1e-12 else 1.0)
        fits = [(*_ridge(_gaussians(distances, w), targets, weights), w) for w in widths]
        _, self.coef_, self.intercept_, self.width_ = min(fits, key=lambda fit: fit[0])
        return self

    def _outputs(self, X: Array) -> Array:
        units = _gaussians(cdist(X, self.centers_), self.width_)
        return np.einsum("nu,uo->no", units, self.coef_) + self.intercept_  # needs no BLAS pool


@declared
class RadialBasisClassifier(ClassifierMixin, RadialBasisNetwork):
    """A `RadialBasisNetwork` that regresses on the classes' indicators."""

    classes_ = fitted(f.labels("outputs"))

    def fit(self, X: Array, y: Any, sample_weight: Array | None = None) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self._learn(X, np.eye(len(self.classes_))[codes], sample_weight)

    def predict_proba(self, X: Array) -> Array:
        scores = self._outputs(X).clip(min=0)  # they summed to 1, so one is positive
        return scores / scores.sum(axis=1, keepdims=True)

    def predict(self, X: Array) -> Array:
        return self.classes_[self._outputs(X).argmax(axis=1)]


@declared
class RadialBasisRegressor(RegressorMixin, RadialBasisNetwork):
    """A `RadialBasisNetwork` for real targets."""

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        return self._learn(X, y.reshape(len(X), -1), sample_weight)

    def predict(self, X: Array) -> Array:
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def _gaussians(distances: Array, width: float) -> Array:
    return np.exp(-0.5 * np.square(distances / width))


def _ridge(units: Array, targets: Array, weights: Array) -> tuple[float, Array, Array]:
    """The leave-one-out error, weights and biases under the best of `RIDGES`."""
    unit_mean, target_mean = (np.average(a, axis=0, weights=weights) for a in (units, targets))
    root = np.sqrt(weights)[:, None]
    A, b = root * (units - unit_mean), root * (targets - target_mean)
    spectrum, axes = np.linalg.eigh(A.T @ A)
    A = A @ axes  # its columns are now orthogonal, so each ridge is a division
    moments, squares, fits = A.T @ b, np.square(A), []
    for ridge in RIDGES:
        inverse = 1 / (spectrum.clip(min=0) + ridge)
        coef = inverse[:, None] * moments
        slack = (1 - squares @ inverse - weights / len(weights)).clip(min=1e-12)
        fits.append((float(np.square((b - A @ coef) / slack[:, None]).sum()), axes @ coef))
    error, coef = min(fits, key=lambda fit: fit[0])
    return error, coef, target_mean - unit_mean @ coef
