"""The restricted Boltzmann machine with real-valued visible units."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import AUTO, Allowed
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import Step
from fastnn._estimator.columns import Columns
from fastnn._estimator.scaling import for_gaussian_units
from fastnn._estimator.training import enough_epochs
from fastnn._kernels.ops import Activation
from fastnn._rules.boltzmann import ContrastiveDivergence
from fastnn._rules.units import GaussianUnits
from fastnn.blocks._boltzmann import BoltzmannBlock


class GaussianRBM(BoltzmannBlock):
    """Restricted Boltzmann machine with Gaussian visible units and binary hidden ones.

    It takes any real data, and z-scores it. Samples, reconstructions and log-densities are in the
    data's own units.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Hidden units; "auto" is four per feature, from 16 to 256. Far more than the data needs sum
        to little more than one normal distribution.
    learn_variance : bool, default=True
        Learn each visible unit's variance given the hidden ones. Otherwise it is its column's,
        within the next two bounds.
    min_variance : float, default=0.05
        The least that it may be, as a share of its column's variance. A constant column
        counts as having a variance of its value squared, or 1, but is always returned as it was.
    max_variance : float, optional
        The most that it may be, as such a share. Below 1, the hidden units must account for every
        column, even one that is independent of the rest.
    algorithm, k, n_temperatures : default="pt", 2 and 5
        As in `RBM`. Once the variances are small, plain chains no longer cross between clusters,
        and may get their shares quite wrong. "pcd" with k=1 is several times faster.
    max_iter : int or "auto", default="auto"
        Epochs; "auto" is 100,000 / rows, from 30 to 1,000.
    n_chains, centered, sparsity_target, sparsity_cost
        As in `RBM`.
    solver, learning_rate, schedule, momentum, weight_decay, batch_size, tol, \
n_iter_no_change, warm_start, callback, random_state, verbose, backend, n_threads, dtype, precision
        Common to all models; see docs/estimators.md. The "auto" rate is 0.01, or
        0.05 / √n_components if that is less.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    intercept_hidden_ : ndarray of shape (n_components,)
    intercept_visible_, log_variance_ : ndarrays of shape (n_features,)
        W, c, b and log σ² in the energy Σ (v - b)² / 2σ² - c·h - h W (v / σ²) of scaled data.
    sigma_ : ndarray of shape (n_features,)
        σ, in the data's units.
    chains_, hot_chains_, offset_visible_, offset_hidden_, loss_curve_
        As in `RBM`, on scaled data.
    base_ : ndarray of shape (n_features,)
        The log-variances of the independent units at which tempering and annealing end.
    scaler_, n_iter_, n_steps_, seed_, optimizer_state_, n_features_in_, feature_names_in_
        Common to all models; see docs/estimators.md.
    """

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"max_variance": None}
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.01, "adam": 0.01}

    _also_allowed: ClassVar[dict[str, Allowed]] = {
        **BoltzmannBlock._also_allowed,
        "n_components": AUTO,
        "max_iter": AUTO,
    }
    scaler_: Scaler

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        learn_variance: bool = True,
        min_variance: float = 0.05,
        max_variance: float | None = None,
        algorithm: str = "pt",
        k: int = 2,
        n_chains: int | None = None,
        n_temperatures: int = 5,
        centered: bool = True,
        sparsity_target: float | None = None,
        sparsity_cost: float = 1.0,
        solver: str = "adam",
        learning_rate: float | str = "auto",
        schedule: str = "linear",
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        tol: float | None = None,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        callback: Callable[[Any], bool | None] | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
        backend: str = "auto",
        n_threads: int | None = None,
        dtype: Any = "float32",
        precision: str = "full",
    ) -> None:
        self.n_components = n_components
        self.learn_variance = learn_variance
        self.min_variance = min_variance
        self.max_variance = max_variance
        self.algorithm = algorithm
        self.k = k
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.centered = centered
        self.sparsity_target = sparsity_target
        self.sparsity_cost = sparsity_cost
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.callback = callback
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads
        self.dtype = dtype
        self.precision = precision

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

    def _parameters(self) -> Sequence[Array]:
        return *super()._parameters(), self.log_variance_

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
