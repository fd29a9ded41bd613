"""What the restricted Boltzmann machines share: their training, samples and likelihood."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.utils.validation import check_is_fitted

from fastnn._base.checks import (
    COUNT,
    NONE,
    Allowed,
    check,
    integer,
    number,
    one_of,
)
from fastnn._base.tables import count_rows, dense, require_memory
from fastnn._base.types import Array
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import BATCH_ROWS, Forward
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.fingerprints import fingerprint
from fastnn._estimator.kept import (
    Question,
    kept_by,
)
from fastnn._estimator.streaming import on_snapshot
from fastnn._estimator.validation import draw_seed, read_mask, read_rows_with_gaps
from fastnn._kernels.ops import Buffer
from fastnn._rules import partition
from fastnn._rules.boltzmann import ContrastiveDivergence, Offsets
from fastnn._rules.gibbs import run_chains
from fastnn._rules.partition import LogPartition
from fastnn._rules.settings import check_settings
from fastnn._rules.tempering import anneal
from fastnn._rules.units import BinaryUnits
from fastnn.blocks._block import TiedBlock

# Enumeration's work is its states times all the units. The first is about that of the default AIS.
EXACT_BY_DEFAULT, EXACT_AT_MOST = 2**30, 2**36
LOG_PARTITION = number(math.isfinite, "a number") | Allowed(
    lambda v: isinstance(v, LogPartition), "what log_partition returns"
)
SWEEP = Question("_record_sweep", "_read_start")
FREE_ENERGY = Question("_record_free_energy", "_read_rows")
DRAWS = "draws"
ODD_STRIDE = 0x9E3779B97F4A7C15  # between the seeds of a model's calls
METHODS = one_of("auto", "exact", "ais", "reverse_ais")


@declared
class BoltzmannBlock(TiedBlock):
    """A subclass gives its visible units, and independent ones that resemble the data."""

    algorithm: str = setting(
        default="pcd",
        help="Whether the model's samples come from persistent chains, start from each batch, or"
        " come from persistent chains that swap states with hotter ones (parallel "
        "tempering).",
    )
    k: int = setting(default=1, help="Gibbs sweeps per update.")
    n_chains: int | None = setting(
        default=None, help="Persistent chains; as many as the batch size by default."
    )
    n_temperatures: int = setting(
        default=10, help='For "pt". Each has `n_chains` chains, and costs as much as the first.'
    )
    centered: bool = setting(
        default=True,
        help="Follow the gradient of units centred on their means. The fitted model is a plain "
        "RBM.",
    )
    sparsity_cost: float = setting(
        default=1.0, help="The strength of that pull, beside the likelihood's gradient."
    )
    sparsity_target: Any = setting(
        default=None, help="The mean activation to pull each hidden unit toward."
    )
    momentum: float = setting(default=0.0)

    loss_curve_ = fitted(
        f.curve,
        "Each epoch's mean squared reconstruction error. It is a rough guide, not the likelihood.",
    )
    offset_visible_ = fitted(f.floats("features"), "The data's mean.")
    offset_hidden_ = fitted(
        f.floats("hidden units"), "The running mean of the hidden units that centring keeps."
    )
    base_ = fitted(
        f.floats("features"),
        "The log-odds of the independent units at which tempering and annealing end.",
    )
    chains_ = fitted(
        f.maybe(f.floats("chains", "features")), "The visible states of the persistent chains."
    )
    hot_chains_ = fitted(
        f.maybe(f.floats("temperatures", "chains", "features")), "Those of the hotter ones."
    )
    n_draws_ = fitted(
        f.TALLY, "The calls of `sample` and `gibbs` that have drawn from the model's own seed."
    )

    binarize = False

    @property
    def _learns(self) -> tuple[str, ...]:
        return (
            *super()._learns,
            "offset_visible_",
            "offset_hidden_",
            "base_",
            "chains_",
            "hot_chains_",
        )

    def _units(self, step: Step) -> BinaryUnits:
        raise NotImplementedError

    def _draw_base(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _as_states(self, rows: Array, rng: np.random.Generator) -> Array:
        """Scaled rows as states that the visible units can take."""
        return rows

    @property
    def _log_jacobian(self) -> float:
        """What scaling adds to a log-density."""
        return 0.0

    # Samples

    def gibbs(
        self, X: Any, n_steps: int = 1, *, clamped: Any = None, random_state: Any = None
    ) -> Array:
        """The visible states after `n_steps` Gibbs sweeps from each row of X.

        `clamped` marks with True the columns, or the entries, that keep their values. Each call
        draws anew, unless `random_state` is given.
        """
        if (
            type(n_steps) is int
            and n_steps == 1
            and clamped is None
            and 0 < count_rows(X) <= BATCH_ROWS
        ):
            return self._unscale(self._answer(SWEEP, X, self._next_seed(random_state)))
        return self._run_sweeps(X, n_steps, clamped, random_state)

    def _read_start(self, X: Any) -> Feed:
        feed = self._read(X)
        self._scale(feed)  # for its checks
        return feed

    def _record_sweep(self, forward: Forward, feed: Feed) -> Buffer:
        v = forward.read(feed.scaled(self.scaler_), self.components_.dtype)
        rbm = self._units(v.step)
        return rbm.sample_visible(rbm.sample_hidden(v))

    def _next_seed(self, random_state: Any) -> int:
        """Making a generator would take longer than a small sweep."""
        if random_state is not None or not self.__sklearn_is_fitted__():
            return draw_seed(np.random.default_rng(draw_seed(random_state)))
        return (self.seed_ + self._count_draw() * ODD_STRIDE) % 2**63

    def _count_draw(self) -> int:
        """The counter is kept apart from `n_draws_`, which a `partial_fit` beside us puts back."""
        counter = kept_by(self).setdefault(DRAWS, itertools.count(self.n_draws_ + 1))
        self.n_draws_ = number = next(counter)
        return number

    @on_snapshot
    def _run_sweeps(self, X: Any, n_steps: int, clamped: Any, random_state: Any) -> Array:
        check_settings(n_steps=n_steps)
        feed, engine = self._read(X), self._fitted_engine()
        states = engine.evaluate(self._scale(feed))
        held = None if clamped is None else read_mask(self, clamped, states.shape, "clamped")
        run_chains(engine, self._units, states, n_steps, self._sampler(random_state), held)
        states = self._unscale(states)
        if held is not None:  # scaling rounds, and may clip
            np.copyto(states, dense(feed.tables[0]), where=held)
        return states

    @on_snapshot
    def sample(self, n_samples: int = 1, n_steps: int = 1000, *, random_state: Any = None) -> Array:
        """The visible states of independent chains after `n_steps` sweeps from noise.

        Each call draws anew, unless `random_state` is given.
        """
        check_is_fitted(self)
        check_settings(n_samples=n_samples, n_steps=n_steps)
        rng = self._sampler(random_state)
        states = self._noise(n_samples, rng)
        run_chains(self._fitted_engine(), self._units, states, n_steps, rng)
        return self._unscale(states)

    @on_snapshot
    def impute(self, X: Any, n_steps: int = 200, *, random_state: Any = None) -> Array:
        """X in float64, with each NaN replaced by its mean given the rest of its row.

        A row's chain makes `n_steps` sweeps to settle, and as many to average over. The draws are
        the same in every call, unless `random_state` is given.
        """
        check_is_fitted(self)
        check_settings(n_steps=n_steps)
        filled, engine = read_rows_with_gaps(self, X), self._fitted_engine()
        missing = np.isnan(filled)
        np.copyto(filled, self._unscale(self.offset_visible_), where=missing)
        scaled, rows = self._scale(Feed.of(filled)), missing.any(axis=1)
        if rows.any():
            states, rng = engine.evaluate(scaled)[rows], self._repeatable(random_state)
            means, known = np.zeros_like(states), ~missing[rows]
            for averages in None, means:
                run_chains(engine, self._units, states, n_steps, rng, known, averages)
            filled[missing] = self._unscale(means)[~known]
        return filled

    def _sampler(self, random_state: Any) -> np.random.Generator:
        if random_state is not None:
            return self._repeatable(random_state)
        return np.random.default_rng([self.seed_, self._count_draw()])

    def _repeatable(self, random_state: Any) -> np.random.Generator:
        return np.random.default_rng(
            [self.seed_, 0, 2] if random_state is None else draw_seed(random_state)
        )

    def _noise(self, count: int, rng: np.random.Generator) -> Array:
        shape = int(count), self.n_features_in_
        require_memory(16 * shape[0] * shape[1], f"Running {count:,} chains")
        return self._draw_base(shape, rng).astype(self.components_.dtype)

    # Likelihood

    def _as_scored(self, feed: Feed) -> Feed:
        """Here a change in a constant column counts, as a sign of an anomaly."""
        if self.scaler_:
            return feed.scaled(replace(self.scaler_, constant=None))
        return feed.scaled(replace(Scaler.identity(feed.n_features), clip=True))

    def _read_states(self, X: Any) -> Feed:
        return self._as_scored(self._read_rows(X))

    def free_energy(self, X: Any) -> Array:
        """F(v) = -log Σ_h exp(-E(v, h)) for each row once scaled, in float64. Lower is likelier."""
        return self._answer(FREE_ENERGY, X)[:, 0]

    def _record_free_energy(self, forward: Forward, feed: Feed) -> Buffer:
        v = forward.read(self._as_scored(feed), np.float64)
        return -self._units(v.step).log_marginal(v)

    @on_snapshot
    def score_samples(self, X: Any, log_partition: LogPartition | float | None = None) -> Array:
        """Each row's log-likelihood. log Z is that of `log_partition()`, unless one is given."""
        if log_partition is not None:
            check("log_partition", log_partition, LOG_PARTITION | NONE)
        energies = self.free_energy(X)
        log_z = self._own_log_partition() if log_partition is None else float(log_partition)
        return self._log_jacobian - log_z - energies

    def score(self, X: Any, y: Any = None) -> float:
        """The rows' mean log-likelihood. `y` is ignored."""
        return float(self.score_samples(X).mean())

    @on_snapshot
    def log_partition(
        self,
        method: str = "auto",
        X: Any = None,
        *,
        n_chains: int = 100,
        n_steps: int = 10_000,
        random_state: Any = None,
    ) -> LogPartition:
        """log Z, as the named pair (value, error). The error is one standard error.

        Parameters
        ----------
        method : {"auto", "exact", "ais", "reverse_ais"}, default="auto"
            "auto" is exact if that is quick, and otherwise annealed importance sampling, which
            tends to flatter the likelihood. Its reverse tends to understate it.
        X : array-like of shape (n, n_features), optional
            For "reverse_ais": held-out rows, from which its chains start.
        n_chains, n_steps : int
            The chains to anneal, and the temperatures that they pass through.
        random_state : optional
            By default the draws follow from the model's seed, and are the same in every call.
        """
        check_is_fitted(self)
        check("method", method, METHODS)
        check("n_chains", n_chains, integer(2))
        check("n_steps", n_steps, COUNT)
        if (X is None) == (method == "reverse_ais"):
            raise ValueError('X must be given for method="reverse_ais", and for no other.')
        if method == "exact" or (method == "auto" and self._exact_work <= EXACT_BY_DEFAULT):
            return self._enumerate()

        require_memory(32 * int(n_steps), f"Annealing through {n_steps:,} temperatures")
        rng, betas = self._repeatable(random_state), np.linspace(0, 1, int(n_steps) + 1)
        engine, states = self._fitted_engine(), self._noise(n_chains, rng)
        estimate = partition.from_forward
        if X is not None:
            feed = self._read_states(X)
            rows = np.resize(rng.permutation(feed.n_rows), len(states))
            states[...] = self._as_states(engine.evaluate(feed.only(rows)), rng)
            betas, estimate = betas[::-1], partition.from_reverse
        log_weights = anneal(engine, self._units, states, betas, draw_seed(rng))
        return estimate(log_weights, len(self.components_))

    def _own_log_partition(self) -> float:
        # Keyed by the weights themselves, which a fit, a callback or their owner may have changed.
        # Comparing them with a copy takes far less time than the digest, which a pickle keeps.
        weights = [self.seed_, *(array.ravel("K").data for array in self._parameters())]
        copies, value = kept_by(self).get(LogPartition, (None, 0.0))
        if copies != weights:
            key = fingerprint(self.seed_, self._parameters())
            known = self.__dict__.get("_log_partition", (None, 0.0))
            if known[0] != key:
                known = self._log_partition = key, self.log_partition().value
            copies, value = [self.seed_, *map(bytearray, weights[1:])], known[1]
            self._kept[LogPartition] = copies, value
        return value

    @property
    def _n_enumerated(self) -> int:
        return min(self.components_.shape) if self._is_binary else len(self.components_)

    @property
    def _exact_work(self) -> int:
        return 2**self._n_enumerated * sum(self.components_.shape)

    def _enumerate(self) -> LogPartition:
        count = self._n_enumerated
        if self._exact_work > EXACT_AT_MOST:
            most = (EXACT_AT_MOST // sum(self.components_.shape)).bit_length() - 1
            raise ValueError(
                f"The exact partition function is a sum over 2**{count} states, and at this size "
                f'the limit is 2**{most}. Use method="ais".'
            )
        layer = "log_hidden_marginal" if count == len(self.components_) else "log_marginal"
        return partition.enumerated(
            self._engine(np.float64), lambda s, x: getattr(self._units(s), layer)(x), count
        )

    # Training

    @property
    def _target(self) -> float | None:
        return None if self.sparsity_target == "auto" else self.sparsity_target

    @property
    def _first_spread(self) -> float:
        return 0.01

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        shape = self._width, self.n_features_in_
        self._start_weights(rng.normal(0, self._first_spread, shape), scaled)
        self.offset_visible_ = scaled.mean.astype(self.dtype)
        activity = self._target or 0.5
        self.offset_hidden_ = np.full(self._width, activity, self.dtype)
        self.intercept_hidden_[:] = logit(activity)
        self.chains_ = None
        self.hot_chains_ = None
        self.n_draws_ = 0
        kept_by(self).pop(DRAWS, None)

    def _rule(self, scaled: Feed) -> ContrastiveDivergence:
        return ContrastiveDivergence(
            self._units,
            self.k,
            self._prepare_chains(scaled.n_rows),
            Offsets(self.offset_visible_, self.offset_hidden_) if self.centered else None,
            self._target,
            self.sparsity_cost,
            self.binarize,
        )

    def _prepare_chains(self, n_rows: int) -> list[Array]:
        """Keep those that still suit the settings."""
        if self.algorithm == "cd":
            self.chains_ = self.hot_chains_ = None
            return []
        if self.chains_ is None or self.n_chains not in (None, len(self.chains_)):
            count = self.n_chains or min(self._batch_size(n_rows), max(n_rows, 128))
            self.chains_ = self._noise(count, np.random.default_rng([self.seed_, 0, 1]))
        if self.algorithm == "pcd":
            self.hot_chains_ = None
            return [self.chains_]
        shape = int(self.n_temperatures) - 1, *self.chains_.shape
        if self.hot_chains_ is None or self.hot_chains_.shape != shape:
            rng = np.random.default_rng([self.seed_, 0, 3])
            self.hot_chains_ = self._noise(shape[0] * shape[1], rng).reshape(shape)
        return [self.chains_, *self.hot_chains_]
