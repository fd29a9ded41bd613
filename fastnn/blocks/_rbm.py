"""The restricted Boltzmann machine with binary units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from fastnn._base.checks import AUTO, Allowed
from fastnn._base.types import Array
from fastnn._engine.step import Step
from fastnn._estimator.columns import Columns
from fastnn._estimator.streaming import on_snapshot
from fastnn._rules.units import BinaryUnits
from fastnn.blocks._boltzmann import BoltzmannBlock


class RBM(BoltzmannBlock):
    """Restricted Boltzmann machine with binary visible and hidden units.

    Parameters
    ----------
    n_components : int, default=256
        Hidden units.
    algorithm : {"pcd", "cd", "pt"}, default="pcd"
        Whether the model's samples come from persistent chains, start from each batch, or come
        from persistent chains that swap states with hotter ones (parallel tempering).
    k : int, default=1
        Gibbs sweeps per update.
    n_chains : int, optional
        Persistent chains; as many as the batch size by default.
    n_temperatures : int, default=10
        For "pt". Each has `n_chains` chains, and costs as much as the first.
    centered : bool, default=True
        Follow the gradient of units centred on their means. The fitted model is a plain RBM.
    sparsity_target : float, "auto" or None, default="auto"
        The mean activation to pull each hidden unit toward. "auto" is 0.1 when the block
        pre-trains a classifier or regressor, which makes SGD's "auto" rate 0.3; otherwise None.
    sparsity_cost : float, default=1.0
        The strength of that pull, beside the likelihood's gradient.
    binarize : bool, default=False
        Draw a new binary row from each grey one whenever it is used.
    input_range : {"check", "scale"}, default="check"
        Refuse to train on data outside [0, 1], or scale it into that range.
    solver, learning_rate, schedule, momentum, weight_decay, batch_size, max_iter, tol, \
n_iter_no_change, warm_start, callback, random_state, verbose, backend, n_threads, dtype, precision
        Common to all models; see docs/estimators.md. The "auto" rate is 0.1 for SGD.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    intercept_hidden_ : ndarray of shape (n_components,)
    intercept_visible_ : ndarray of shape (n_features,)
    chains_ : ndarray of shape (n_chains, n_features) or None
        The visible states of the persistent chains.
    hot_chains_ : ndarray of shape (n_temperatures - 1, n_chains, n_features) or None
    base_ : ndarray of shape (n_features,)
        The log-odds of the independent units at which tempering and annealing end.
    offset_visible_, offset_hidden_ : ndarrays
        The data's mean, and the running mean of the hidden units that centring keeps.
    loss_curve_ : list of float
        Each epoch's mean squared reconstruction error. It is a rough guide, not the likelihood.
    scaler_, n_iter_, n_steps_, seed_, optimizer_state_, n_features_in_, feature_names_in_
        Common to all models; see docs/estimators.md.
    """

    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.1, "adam": 0.003}
    _also_allowed: ClassVar[dict[str, Allowed]] = {
        **BoltzmannBlock._also_allowed,
        "sparsity_target": AUTO,
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        algorithm: str = "pcd",
        k: int = 1,
        n_chains: int | None = None,
        n_temperatures: int = 10,
        centered: bool = True,
        sparsity_target: float | str | None = "auto",
        sparsity_cost: float = 1.0,
        binarize: bool = False,
        input_range: str = "check",
        solver: str = "sgd",
        learning_rate: float | str = "auto",
        schedule: str = "linear",
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        batch_size: int | str = "auto",
        max_iter: int = 20,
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
        self.algorithm = algorithm
        self.k = k
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.centered = centered
        self.sparsity_target = sparsity_target
        self.sparsity_cost = sparsity_cost
        self.binarize = binarize
        self.input_range = input_range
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
