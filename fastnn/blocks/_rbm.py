"""The restricted Boltzmann machine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._estimator.scaling import Columns
from fastnn._estimator.validation import draw_seed
from fastnn._kernels.contract import Batches
from fastnn._kernels.ops import Array
from fastnn._settings import check_settings
from fastnn._steps.boltzmann import ContrastiveDivergence, Offsets, gibbs
from fastnn._steps.engine import Rule, Run
from fastnn._steps.feed import Feed
from fastnn._steps.step import Step
from fastnn._steps.tied import TiedLayer
from fastnn._tables import require_memory
from fastnn.blocks._block import TiedBlock

SAMPLING_CHAINS = 1024  # at a time


class RBM(TiedBlock):
    """Restricted Boltzmann machine with binary visible and hidden units.

    Parameters
    ----------
    n_components : int, default=256
        Hidden units.
    algorithm : {"pcd", "cd"}, default="pcd"
        Whether the model's samples come from persistent chains or start from each batch.
    k : int, default=1
        Gibbs sweeps per update.
    n_chains : int, optional
        Persistent chains; as many as the batch size by default.
    centered : bool, default=True
        Follow the gradient of units centred on their means. The fitted model is a plain RBM.
    sparsity_target : float, optional
        The mean activation to pull each hidden unit toward.
    sparsity_cost : float, default=1.0
        The strength of that pull, beside the likelihood's gradient.
    binarize : bool, default=False
        Draw a new binary row from each grey one whenever it is used.
    input_range : {"check", "scale"}, default="check"
        Refuse data outside [0, 1], or scale it into that range.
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
    offset_visible_, offset_hidden_ : ndarrays
        The data's mean, and the running mean of the hidden units that centring keeps.
    loss_curve_ : list of float
        Each epoch's mean squared reconstruction error. It is a rough guide, not the likelihood.
    """

    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.1, "adam": 0.003}

    def __init__(
        self,
        n_components: int = 256,
        *,
        algorithm: str = "pcd",
        k: int = 1,
        n_chains: int | None = None,
        centered: bool = True,
        sparsity_target: float | None = None,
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

    def gibbs(self, X: Any, n_steps: int = 1, *, random_state: Any = None) -> Array:
        """The visible states after `n_steps` Gibbs sweeps from each row of X.

        Each call draws anew, unless `random_state` is given.
        """
        check_settings(n_steps=n_steps)
        states = self._fitted_engine().evaluate(self._scale(self._read(X)))
        return self._run_chains(states, n_steps, self._sampler(random_state))

    def sample(self, n_samples: int = 1, n_steps: int = 1000, *, random_state: Any = None) -> Array:
        """The visible states of independent chains after `n_steps` sweeps from noise.

        Each call draws anew, unless `random_state` is given.
        """
        check_is_fitted(self)
        check_settings(n_samples=n_samples, n_steps=n_steps)
        rng = self._sampler(random_state)
        return self._run_chains(self._noise(n_samples, rng), n_steps, rng)

    def free_energy(self, X: Any) -> Array:
        """F(v) = -log Σ_h exp(-E(v, h)) for each row, in float64. Lower is likelier."""
        chunks = self._engine(np.float64).chunks(self._scale(self._read(X)))
        return np.concatenate([self._free_energy(v) for v in chunks])

    def pseudo_likelihood(self, X: Any, *, exact: bool = False, random_state: Any = None) -> Array:
        """Σ_i log P(v_i | the other units) for each binary row.

        Unless `exact`, it is estimated without bias from one random unit per row. That is the same
        unit in every call, unless `random_state` is given.
        """
        chunks = self._engine(np.float64).chunks(self._scale(self._read(X)))
        rng = np.random.default_rng(self.seed_ if random_state is None else draw_seed(random_state))
        n_units = self.n_features_in_

        def score(v: Array) -> Array:
            units = range(n_units) if exact else [rng.integers(n_units, size=len(v))]
            inputs = v @ self.components_.T + self.intercept_hidden_
            return n_units * np.mean([self._log_conditional(v, inputs, i) for i in units], axis=0)

        return np.concatenate([score(v) for v in chunks])

    def _free_energy(self, v: Array) -> Array:
        inputs = v @ self.components_.T + self.intercept_hidden_
        return -(v @ self.intercept_visible_) - np.logaddexp(0, inputs).sum(axis=1)

    def _log_conditional(self, v: Array, inputs: Array, unit: Any) -> Array:
        flip = 1 - 2 * v[np.arange(len(v)), unit]
        flipped = inputs + flip[:, None] * self.components_.T[unit]
        gain = (np.logaddexp(0, flipped) - np.logaddexp(0, inputs)).sum(axis=1)
        return -np.logaddexp(0, gain + flip * self.intercept_visible_[unit])

    def _sampler(self, random_state: Any) -> np.random.Generator:
        if random_state is not None:
            return np.random.default_rng(draw_seed(random_state))
        self.n_draws_ += 1
        return np.random.default_rng([self.seed_, self.n_draws_])

    def _noise(self, count: int, rng: np.random.Generator) -> Array:
        """Independent units with the data's means."""
        shape = int(count), self.n_features_in_
        require_memory(16 * shape[0] * shape[1], f"Running {count:,} chains")
        return (rng.random(shape, np.float32) < self.offset_visible_).astype(self.components_.dtype)

    def _run_chains(self, states: Array, n_steps: int, rng: np.random.Generator) -> Array:
        engine, (W, b_hidden, b_visible) = self._fitted_engine(), self._parameters()
        for start in range(0, len(states), SAMPLING_CHAINS):
            step = Step(engine.dtype, batch_rows=1)
            rbm = TiedLayer(step, W, b_hidden, b_visible, frozen=True)
            gibbs(step, rbm, step.state(states[start : start + SAMPLING_CHAINS], sparse=True), k=1)
            Run(engine, step.program(), Batches(1, 1, draw_seed(rng)), n_steps).finish()
        return self._unscale(states)

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        self._start_weights(rng.normal(0, 0.01, (self.n_components, self.n_features_in_)), scaled)
        self.offset_visible_ = scaled.mean.astype(self.dtype)
        self.offset_hidden_ = np.full(self.n_components, 0.5, self.dtype)
        self.chains_: Array | None = None
        self.n_draws_ = 0

    def _rule(self, scaled: Feed) -> Rule:
        if self.algorithm == "cd":
            self.chains_ = None
        elif self.chains_ is None or self.n_chains not in (None, len(self.chains_)):
            count = self.n_chains or min(self._batch_size(scaled.n_rows), max(scaled.n_rows, 128))
            self.chains_ = self._noise(count, np.random.default_rng([self.seed_, 0, 1]))
        return ContrastiveDivergence(
            self.components_,
            self.intercept_hidden_,
            self.intercept_visible_,
            self.k,
            self.chains_,
            Offsets(self.offset_visible_, self.offset_hidden_) if self.centered else None,
            self.sparsity_target,
            self.sparsity_cost,
            self.binarize,
        )
