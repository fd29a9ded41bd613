"""The restricted Boltzmann machine with real-valued visible units."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import (
    AUTO,
    FLAG,
    NONE,
    POSITIVE,
    number,
)
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.scaling import for_gaussian_units
from fastnn._estimator.training import enough_epochs
from fastnn._kernels.ops import Activation
from fastnn._rules.boltzmann import ContrastiveDivergence
from fastnn._rules.units import GaussianUnits
from fastnn.blocks._boltzmann import BoltzmannBlock


@declared
class GaussianRBM(BoltzmannBlock):
    """Restricted Boltzmann machine with Gaussian visible units and binary hidden ones.

    It takes any real data, and z-scores it. Samples, reconstructions and log-densities are in the
    data's own units.
    """

    n_components: int | str = setting(
        default="auto",
        kw_only=False,
        also=AUTO,
        help='Hidden units; "auto" is four per feature, from 16 to 256. Far more than the data '
        "needs sum to little more than one normal distribution.",
    )
    learn_variance: bool = setting(
        default=True,
        allowed=FLAG,
        help="Learn each visible unit's variance given the hidden ones. Otherwise it is its "
        "column's, within the next two bounds.",
    )
    min_variance: float = setting(
        default=0.05,
        allowed=number(lambda v: 1e-8 <= v <= 1, "a number from 1e-8 to 1"),
        help="The least that it may be, as a share of its column's variance. A constant column "
        "counts as having a variance of its value squared, or 1, but is always returned as "
        "it was.",
    )
    max_variance: float | None = setting(
        default=None,
        allowed=POSITIVE | NONE,
        help="The most that it may be, as such a share. Below 1, the hidden units must account "
        "for every column, even one that is independent of the rest.",
    )
    algorithm: str = setting(
        default="pt",
        help="As in `RBM`. Once the variances are small, plain chains no longer cross between "
        'clusters, and may get their shares quite wrong. "pcd" with k=1 is several times '
        "faster.",
    )
    k: int = setting(default=2)
    n_temperatures: int = setting(default=5)
    learning_rate: float | str = setting(
        default="auto",
        help='The first rate. "auto" is 0.01, or 0.05 / √n_components if that is less.',
    )
    max_iter: int | str = setting(
        default="auto", also=AUTO, help='Epochs; "auto" is 100,000 / rows, from 30 to 1,000.'
    )

    scaler_ = fitted(f.scaler("features"), "The map from X to the rows on which the weights act.")
    log_variance_ = fitted(
        f.floats("features"),
        "With `components_` as W and the intercepts as c and b, log σ² in the energy Σ (v -"
        " b)² / 2σ² - c·h - h W (v / σ²) of scaled data. `sigma_` is σ in the data's units.",
    )
    base_ = fitted(
        f.floats("features"),
        "The log-variances of the independent units at which tempering and annealing end.",
    )
    is_constant_ = fitted(f.flags("features"), "The columns that have never varied.")

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"max_variance": None}
    _parameter_names = *BoltzmannBlock._parameter_names, "log_variance_"
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.01, "adam": 0.01}

    @property
    def sigma_(self) -> Array:
        """Each visible unit's standard deviation given the hidden ones, in the data's units."""
        return np.exp(self.log_variance_ / 2) / self.scaler_.scale

    @property
    def _is_binary(self) -> bool:
        return False

    @property
    def _log_jacobian(self) -> float:
        return float(np.log(self.scaler_.scale).sum())

    def _fit_scaler(self, columns: Columns) -> Scaler:
        return for_gaussian_units(columns)

    @property
    def _width(self) -> int:
        is_auto = self.n_components == "auto"
        return min(max(4 * self.n_features_in_, 16), 256) if is_auto else super()._width

    def _epochs(self, n_rows: int) -> int:
        return enough_epochs(n_rows) if self.max_iter == "auto" else super()._epochs(n_rows)

    def _auto_rate(self) -> float:
        """A visible mean is a sum over the hidden units, with no sigmoid to bound it."""
        return super()._auto_rate() * min(5 / math.sqrt(self._width), 1)

    @property
    def _first_spread(self) -> float:
        """Uncorrelated columns give small weights no gradient. SGD is slow to undo large ones."""
        return (2 if self.solver == "adam" else 1) / math.sqrt(self._width + self.n_features_in_)

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        super()._initialize(scaled, rng)
        self.base_ = np.log(np.maximum(scaled.moments[1] ** 2, self.min_variance)).astype(
            self.dtype
        )
        self.log_variance_ = self.base_.clip(*self._log_variance_bounds).astype(self.dtype)
        self.is_constant_ = np.ones(self.n_features_in_, bool)

    def _rule(self, scaled: Feed) -> ContrastiveDivergence:
        if self.is_constant_.any():
            low, high, _ = Columns(self._engine(), scaled).extent
            self.is_constant_ &= (low == 0) & (high == 0)
        return super()._rule(scaled)

    def _streams(self, X: Any, *others: Array) -> bool:
        """The stream watches the columns that the scaler holds constant, and no others."""
        held = getattr(getattr(self, "scaler_", None), "constant", None)
        is_watched = (
            "is_constant_" in vars(self)
            and not (self.is_constant_ > (False if held is None else held)).any()
        )
        return is_watched and super()._streams(X, *others)

    def _unscale(self, values: Array) -> Array:
        return super()._unscale(values * ~self.is_constant_)

    def _units(self, step: Step) -> GaussianUnits:
        bounds = self._log_variance_bounds if self.learn_variance else None
        return GaussianUnits(step, self._parameters(), self.base_, bounds)

    @property
    def _log_variance_bounds(self) -> tuple[float, float]:
        if (most := self.max_variance or math.inf) < self.min_variance:
            raise ValueError(f"max_variance={most} is below min_variance={self.min_variance}.")
        return math.log(self.min_variance), math.log(most)

    def _draw_base(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape, np.float32) * np.exp(self.base_ / 2)

    def _encoder(self) -> Dense:
        weights = self.components_ * np.exp(-self.log_variance_)
        return Dense(weights.T, self.intercept_hidden_, Activation.SIGMOID)

    def _encode(self, feed: Feed) -> Feed:
        """The same, with the weights read where they lie."""
        precision = np.exp(-self.log_variance_)
        signal = feed.scaled(self.scaler_).through(lambda _, v: v * precision, feed.n_features)
        return super()._encoder().after(signal)
