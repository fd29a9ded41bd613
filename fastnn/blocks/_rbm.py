"""The restricted Boltzmann machine with binary units."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from fastnn._base.checks import (
    AUTO,
    FLAG,
)
from fastnn._base.types import Array
from fastnn._engine.step import Step
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, setting
from fastnn._estimator.streaming import on_snapshot
from fastnn._rules.units import BinaryUnits
from fastnn.blocks._boltzmann import BoltzmannBlock


@declared
class RBM(BoltzmannBlock):
    """Restricted Boltzmann machine with binary visible and hidden units."""

    n_components: int = setting(default=256, kw_only=False, help="Hidden units.")
    sparsity_target: float | str | None = setting(
        default="auto",
        also=AUTO,
        help='The mean activation to pull each hidden unit toward. "auto" is 0.1 when the block '
        'pre-trains a classifier or regressor, which makes SGD\'s "auto" rate 0.3; otherwise'
        " None.",
    )
    binarize: bool = setting(
        default=False,
        allowed=FLAG,
        help="Draw a new binary row from each grey one whenever it is used.",
    )
    input_range: str = setting(
        default="check", help="Refuse to train on data outside [0, 1], or scale it into that range."
    )
    solver: str = setting(default="sgd")
    learning_rate: float | str = setting(
        default="auto", help='The first rate. "auto" is 0.1 for SGD.'
    )

    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.1, "adam": 0.003}

    @on_snapshot
    def pseudo_likelihood(self, X: Any, *, exact: bool = False, random_state: Any = None) -> Array:
        """Σ_i log P(v_i | the other units) for each binary row.

        Unless `exact`, it is estimated without bias from one random unit per row. That is the same
        unit in every call, unless `random_state` is given.
        """
        chunks = self._engine(np.float64).chunks(self._read_states(X))
        rng = self._repeatable(random_state)
        n_units = self.n_features_in_

        def score(v: Array) -> Array:
            units = range(n_units) if exact else [rng.integers(n_units, size=len(v))]
            inputs = v @ self.components_.T + self.intercept_hidden_
            return n_units * np.mean([self._log_conditional(v, inputs, i) for i in units], axis=0)

        return np.concatenate([score(v) for v in chunks])

    def _log_conditional(self, v: Array, inputs: Array, unit: Any) -> Array:
        flip = 1 - 2 * v[np.arange(len(v)), unit]
        flipped = inputs + flip[:, None] * self.components_.T[unit]
        gain = (np.logaddexp(0, flipped) - np.logaddexp(0, inputs)).sum(axis=1)
        return -np.logaddexp(0, gain + flip * self.intercept_visible_[unit])

    def _prepare_for_fine_tuning(self) -> None:
        """The plain code is dense, and tells classes apart less well than a sparse one."""
        if self.sparsity_target == "auto":
            self.sparsity_target = 0.1
            self._raise_default_rate()

    def _raise_default_rate(self) -> None:
        """Sparse or sampled layers vary little, and at the plain rate they barely learn."""
        if (self.solver, self.learning_rate) == ("sgd", "auto"):
            self.learning_rate = 0.3

    def _units(self, step: Step) -> BinaryUnits:
        return BinaryUnits(step, self._parameters(), self.base_)

    def _draw_base(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.random(shape, np.float32) < expit(self.base_)

    def _as_states(self, rows: Array, rng: np.random.Generator) -> Array:
        return rng.random(rows.shape) < rows

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        super()._initialize(scaled, rng)
        self.base_ = self.intercept_visible_.copy()
