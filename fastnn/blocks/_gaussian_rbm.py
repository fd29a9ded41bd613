"""The restricted Boltzmann machine with real-valued visible units."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastnn._base.checks import AUTO, FLAG, NONE, POSITIVE, number
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.scaling import channel_z_scores, for_gaussian_units
from fastnn._rules.boltzmann.centring import Offsets
from fastnn._rules.boltzmann.divergence import ContrastiveDivergence
from fastnn._rules.boltzmann.machine import Model
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn._rules.boltzmann.mixture_fit import MixtureFit, Separation
from fastnn._rules.boltzmann.stability import weaken_couplings
from fastnn.blocks._pooled import PooledMachine
from fastnn.blocks._unsupervised import Extras

REACH, MOST_HASTE = 10.0, 20


@declared
class GaussianRBM(PooledMachine):
    """Restricted Boltzmann machine with Gaussian visible units.

    It takes any real data, and z-scores it. Samples, reconstructions and log-densities are in the
    data's own units.
    """

    n_components: Any = setting(
        default="auto",
        kw_only=False,
        also=AUTO,
        help='Hidden units or a `Conv`; "auto" is four per feature, from 16 to 256. Far more than '
        "the data needs sum to little more than one normal distribution.",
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
        default="auto",
        help='As in `RBM`, but "auto" is "pt" unless the job is large: once the variances are '
        "small, plain chains hardly move.",
    )
    n_temperatures: int = setting(default=5)
    learning_rate: float | str = setting(
        default="auto",
        help='The first rate. "auto" is 0.01, or 0.05 / √n_components if that is less.',
    )

    scaler_ = fitted(f.scaler("features"), "The map from X to the rows on which the weights act.")
    log_variance_ = fitted(
        f.floats("features"),
        "With `components_` as W and the intercepts as c and b, log σ² in the energy Σ (v -"
        " b)² / 2σ² - c·h - h W (v / σ²) of scaled data. `sigma_` is σ in the data's units.",
    )
    mixture_variances_ = fitted(f.floats("modes", "features", positive=True), "The mixture's.")
    is_constant_ = fitted(f.flags("features"), "The columns that have never varied.")

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {"max_variance": None}
    _parameter_names = *PooledMachine._parameter_names, "log_variance_"
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {"mixture_variances_": None}
    _tempered_sweeps = 2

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
        w = self._own_windows
        return channel_z_scores(columns, w.channels) if w else for_gaussian_units(columns)

    @property
    def _width(self) -> int:
        is_auto = self.n_components == "auto"
        return min(max(4 * self.n_features_in_, 16), 256) if is_auto else super()._width

    def _auto_rate(self) -> float:
        """A visible mean is a sum over the hidden units, with no sigmoid to bound it."""
        return (
            super()._auto_rate() if self.convolutions_ else min(0.05 / math.sqrt(self._width), 0.01)
        )

    def _needs_tempering(self, separation: Separation, n_rows: int) -> bool:
        return not self._is_large(n_rows) or super()._needs_tempering(separation, n_rows)

    @property
    def _first_spread(self) -> float:
        """Uncorrelated columns give small weights no gradient. SGD is slow to undo large ones."""
        spread = (2 if self.solver == "adam" else 1) / math.sqrt(self._width + self.n_features_in_)
        return spread if self.hidden == "binary" else spread / 8

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        super()._initialize(scaled, rng)
        variances = np.maximum(self._alike_in_channels(scaled.moments[1] ** 2), self.min_variance)
        self.log_variance_ = np.log(variances).clip(*self._log_variance_bounds).astype(self.dtype)
        self.is_constant_ = np.ones(self.n_features_in_, bool)

    def _learn(self, scaled: Feed, partial: bool, extras: Extras) -> None:
        if self.is_constant_.any():
            low, high, _ = Columns(self._engine(), scaled).extent
            self.is_constant_ &= self._alike_in_channels((low == 0) & (high == 0)) == 1
        super()._learn(scaled, partial, extras)

    def _rule(
        self, scaled: Feed, partial: bool = False, extras: Extras | None = None
    ) -> ContrastiveDivergence:
        """A step may couple two unbounded layers too strongly. Chains must live to undo that."""
        rule = super()._rule(scaled, partial, extras)
        return (
            rule
            if self.hidden_ == "binary"
            else replace(rule, model=replace(rule.model, reach=REACH))
        )

    def _offsets(self, is_layer: bool) -> Offsets:
        """Unless the biases outrun the weights, all the units' thresholds stay near the mean.

        Features for a network are none the worse for that.
        """
        is_due = (self.learning_rate, self.hidden_) == ("auto", "binary") and not is_layer
        haste = min(self.n_features_in_, MOST_HASTE) if is_due else 1
        return super()._offsets(is_layer)._replace(haste=haste)

    def _streams(self, X: Any, *others: Array) -> bool:
        """The stream watches the columns that the scaler holds constant, and no others."""
        held = getattr(getattr(self, "scaler_", None), "constant", None)
        is_watched = (
            "is_constant_" in vars(self)
            and not (self.is_constant_ > (False if held is None else held)).any()
        )
        return is_watched and self.hidden_ == "binary" and super()._streams(X, *others)

    def _table_of(self, states: Array) -> Array:
        return super()._table_of(states * ~self.is_constant_)

    @property
    def _model(self) -> Model:
        bounds = self._log_variance_bounds if self.learn_variance else None
        return replace(super()._model, log_variance=self.log_variance_, variance_bounds=bounds)

    @property
    def _mixture(self) -> Mixture:
        return super()._mixture._replace(variances=self.mixture_variances_)

    def _mixture_fit(self, rows: Array, known: Array | None) -> MixtureFit:
        return MixtureFit(rows, None, self.min_variance, known)

    def _keep_mixture(self, mixture: Mixture) -> None:
        super()._keep_mixture(mixture)
        self.mixture_variances_ = mixture.variances

    def _independent_units(self, base: Array) -> Mixture:
        return Mixture(np.ones(1), np.zeros((1, len(base))), np.exp(base[None]))

    def _keep_normalizable(self) -> None:
        if self.hidden_ != "binary":
            weaken_couplings(self._model)

    def _noise_in_gradient(self, n_rows: float) -> float:
        n_hidden, n_visible = self.components_.shape
        return 0.04 * math.sqrt(n_visible / n_rows * min(n_hidden / 64, 1))

    @property
    def _log_variance_bounds(self) -> tuple[float, float]:
        if (most := self.max_variance or math.inf) < self.min_variance:
            raise ValueError(f"max_variance={most} is below min_variance={self.min_variance}.")
        return math.log(self.min_variance), math.log(most)

    def _encoder(self) -> Dense:
        weights = self.components_ * np.resize(np.exp(-self.log_variance_), self._fan_in)
        return replace(super()._encoder(), weights=weights.T)
