"""A fitted Boltzmann machine as a distribution: its samples, completions and likelihood."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastnn._base.checks import FLAG, NONE, Allowed, check, number
from fastnn._base.tables import count_rows, dense
from fastnn._base.types import Array
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import BATCH_ROWS, Forward
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.fingerprints import fingerprint
from fastnn._estimator.kept import Question, kept_by, kept_prediction
from fastnn._estimator.seeds import draw_seed
from fastnn._estimator.streaming import on_snapshot
from fastnn._estimator.validation import (
    read_feed,
    read_mask,
    read_rows_with_gaps,
    unmasked,
)
from fastnn._kernels.ops import Buffer
from fastnn._rules.boltzmann import annealing, partition
from fastnn._rules.boltzmann.annealing import Route
from fastnn._rules.boltzmann.exploring import explore
from fastnn._rules.boltzmann.gibbs import run_chains
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn._rules.boltzmann.partition import LogPartition
from fastnn._rules.boltzmann.tempering import complete
from fastnn._rules.settings import check_settings
from fastnn.blocks._block import TiedBlock
from fastnn.blocks._draws import Draws

LOG_PARTITION = number(math.isfinite, "a number") | Allowed(
    lambda v: isinstance(v, LogPartition), "what log_partition returns"
)
START = Question("_record_start", "_read_start")
SWEEP = Question("_record_sweep", "_read_start")
FREE_ENERGY = Question("_record_free_energy", "_read_whole_rows")
ODD_STRIDE = 0xD1B54A32D192ED03  # between the seeds of a model's calls; not that of a call's parts
FAILED_SHARE, FEWEST_JUDGED = 0.05, 100  # of the samples, in effective chains; and samples


@declared
class Distribution(TiedBlock, Draws):
    """A subclass gives its `_model`."""

    components_ = fitted(f.floats("hidden units", "visible units"))
    intercept_visible_ = fitted(f.floats("visible units"))
    offset_visible_ = fitted(f.floats("visible units"), "The data's mean.")
    mixture_shares_ = fitted(
        f.floats("modes", positive=True),
        "With the next, the mixture of independent units at which tempering and annealing end.",
    )
    mixture_means_ = fitted(f.floats("modes", "visible units"))
    n_draws_ = fitted(f.TALLY, "The calls that have drawn anew from the model's own seed.")

    @property
    def _model(self) -> Model:
        raise NotImplementedError

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.mixture_shares_, self.mixture_means_, None, self._model.edges)

    @property
    def _log_jacobian(self) -> float:
        """What scaling adds to a log-density."""
        return 0.0

    # Between a table and visible states

    def _whole(self, inputs: Feed) -> Feed:
        """States of all the visible units."""
        return inputs

    def _by_unit(self, flags: Array, others: bool) -> Array:
        """Flags of a table's entries, for the visible units; `others` for those of no column."""
        return flags

    def _table_of(self, states: Array) -> Array:
        """In the numbers that a table is read as."""
        return super()._unscale(states)

    def _present(self, table: Array) -> Array:
        """Those numbers, as the user gave them."""
        return table

    def _unscale(self, values: Array) -> Array:
        return self._present(self._table_of(values))

    def _read(self, X: Any) -> Feed:
        return self._filled(self._read_with_gaps(X))

    def _read_with_gaps(self, X: Any) -> Feed:
        if "components_" not in vars(self):  # the full check is slow
            check_is_fitted(self)
        return read_feed(self, X, reset=False, allows_gaps=True)

    def _filled(self, feed: Feed, fill: Array | None = None) -> Feed:
        """By default, with each column's mean in its gaps."""
        if not feed.has_gaps:
            return feed
        (table,) = feed.tables
        fill = self._table_of(self.offset_visible_) if fill is None else fill
        table = np.where(np.isnan(table), fill.astype(table.dtype), table)
        return replace(feed, tables=(table,), bounds=(table.min(), table.max()), has_gaps=False)

    def _without_gaps(self, feed: Feed, name: str) -> Feed:
        if feed.has_gaps:
            raise ValueError(
                f"{name} contains NaN (a missing value), and only whole rows have a likelihood or "
                "can start a chain. Leave those rows out, or fill them with impute."
            )
        return feed

    # Samples

    def gibbs(
        self, X: Any, n_steps: int = 1, *, clamped: Any = None, random_state: Any = None
    ) -> Array:
        """The visible states after `n_steps` Gibbs sweeps from each row of X.

        `clamped` marks with True the columns, or the entries, that keep their values. Each call
        draws anew, unless `random_state` is given.
        """
        is_one = type(n_steps) is int and n_steps == 1
        if is_one and clamped is None and 0 < count_rows(X) <= BATCH_ROWS:
            return self._unscale(self._answer(SWEEP, X, self._next_seed(random_state)))
        return self._run_sweeps(X, n_steps, clamped, random_state)

    def _read_start(self, X: Any) -> Feed:
        feed = self._without_gaps(self._read_with_gaps(X), "X")
        self._scale(feed)  # for its checks
        return feed

    def _record_start(self, forward: Forward, feed: Feed) -> Buffer:
        return forward.read(self._whole(self._inputs(feed)), self.components_.dtype)

    def _record_sweep(self, forward: Forward, feed: Feed) -> Buffer:
        v = self._record_start(forward, feed)
        return Machine(v.step, self._model).sweep(v)

    @on_snapshot
    def _run_sweeps(self, X: Any, n_steps: int, clamped: Any, random_state: Any) -> Array:
        check_settings(n_steps=n_steps)
        if clamped is None:
            return self._unscale(self._advance(self._answer(START, X), n_steps, random_state))
        feed = self._read_start(X)
        (given,), inputs = feed.tables, self._whole(self._inputs(feed))
        held = read_mask(self, clamped, given.shape, "clamped")
        states, units = self._fitted_engine().evaluate(inputs), self._by_unit(held, False)
        table = self._table_of(self._advance(states, n_steps, random_state, units))
        np.copyto(table, dense(given), where=held)  # scaling rounds, and may clip
        return self._present(table)

    def _advance(
        self, states: Array, n_steps: int, random_state: Any, clamped: Array | None = None
    ) -> Array:
        engine, seed = self._fitted_engine(), self._next_seed(random_state)
        run_chains(engine, self._model, states, int(n_steps), seed, clamped, kept=kept_by(self))
        return states

    @on_snapshot
    def sample(
        self,
        n_samples: int = 1,
        n_steps: int = 1000,
        *,
        return_effective_size: bool = False,
        random_state: Any = None,
    ) -> Any:
        """Rows drawn by weight from chains that are annealed from the mixture in `n_steps` sweeps.

        With `return_effective_size`, the number of independent rows that those chains are worth
        comes second. Far below `n_samples`, it calls for more steps. Each call draws anew, unless
        `random_state` is given.
        """
        check_is_fitted(self)
        check_settings(n_samples=n_samples, n_steps=n_steps)
        check("return_effective_size", return_effective_size, FLAG)
        rng, count = self._sampler(random_state), int(n_samples)
        annealing.require_room(self._model, annealing.MOST_PER_SAMPLE * count, n_steps)
        states, size = annealing.sample(
            self._fitted_engine(), self._model, self._route(), count, int(n_steps), rng
        )
        if count >= FEWEST_JUDGED and size < FAILED_SHARE * count:
            warnings.warn(
                f"These {count} samples are worth about {size:.0f}, so their modes' shares may not "
                "be the model's. Raise n_steps.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return (self._unscale(states), size) if return_effective_size else self._unscale(states)

    @on_snapshot
    def impute(
        self, X: Any, n_steps: int = 200, *, draw: bool = False, random_state: Any = None
    ) -> Array:
        """X with each missing value replaced by its mean given the rest of its row.

        A row's tempered chains make `n_steps` sweeps to settle, and as many to average over. The
        result is the same in every call, unless `random_state` is given. With `draw`, a row's
        missing values are one joint draw instead, which is new in each call. For a category, the
        likeliest state takes the place of the mean.
        """
        check_is_fitted(self)
        check_settings(n_steps=n_steps)
        check("draw", draw, FLAG)
        table, engine = self._copy_with_gaps(X), self._fitted_engine()
        missing = np.isnan(table)
        self._scale(filled := self._filled(replace(Feed.of(table), has_gaps=True)))  # its checks
        if len(rows := np.flatnonzero(missing.any(axis=1))):
            own = filled.tables[0][rows]
            states = kept_prediction(self, START, own)(self, own, own)
            rng = self._sampler(random_state) if draw else self._repeatable(random_state)
            known, mixture = self._by_unit(~missing[rows], False), self._route().mixture
            plan = int(n_steps), rng, not draw, kept_by(self)
            found = complete(engine, self._model, mixture, states, known, *plan)
            table[missing] = self._table_of(found)[missing[rows]]
        return self._present(table)

    def _copy_with_gaps(self, X: Any) -> Array:
        return read_rows_with_gaps(self, X)

    def _next_seed(self, random_state: Any) -> int:
        """Making a generator would take longer than a small sweep."""
        if random_state is not None or not self.__sklearn_is_fitted__():
            return draw_seed(random_state)
        return (self.seed_ + self._count_draw() * ODD_STRIDE) % 2**63

    def _noise(self, count: int, rng: np.random.Generator) -> Array:
        annealing.require_room(self._model, int(count))
        return self._mixture.draw(int(count), rng).astype(self.components_.dtype)

    def _explore(self) -> Route:
        rng = np.random.default_rng([self.seed_, 0, 5])
        return explore(self._fitted_engine(), self._model, self._mixture, rng)

    def _route(self) -> Route:
        known = self._known()
        if Route not in known:
            known[Route] = self._explore()
        return known[Route]

    def _known(self) -> dict[Any, Any]:
        names, state = ("mixture_shares_", "mixture_means_", "mixture_variances_"), vars(self)
        return self._known_of(*self._parameters(), *(state[own] for own in names if own in state))

    # Likelihood

    def _as_scored(self, feed: Feed) -> Feed:
        """Here a change in a constant column counts, as a sign of an anomaly."""
        if self.scaler_:
            return feed.scaled(replace(self.scaler_, constant=None))
        return feed.scaled(replace(Scaler.identity(feed.n_features), clip=True))

    def _read_whole_rows(self, X: Any) -> Feed:
        feed = self._without_gaps(self._read_with_gaps(X), "X")
        self._refuse_raw_pixels(feed)
        return feed

    def _read_held_out(self, X_val: Any) -> Feed:
        feed = read_feed(self, unmasked(X_val), False, "X_val", allows_gaps=True)
        return self._without_gaps(feed, "X_val")

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        return Machine(step, self._model).log_marginal(x)

    def free_energy(self, X: Any) -> Array:
        """F(v) = -log Σ_h exp(-E(v, h)) for each row once scaled, in float64. Lower is likelier."""
        return self._answer(FREE_ENERGY, X)[:, 0]

    def _record_free_energy(self, forward: Forward, feed: Feed) -> Buffer:
        v = forward.read(self._as_scored(feed), np.float64)
        return -self._row_scores(v.step, v)

    @on_snapshot
    def score_samples(self, X: Any, log_partition: LogPartition | float | None = None) -> Array:
        """Each row's log-likelihood. log Z is that of `log_partition()`, unless one is given."""
        if log_partition is not None:
            check("log_partition", log_partition, LOG_PARTITION | NONE)
        energies = self.free_energy(X)
        log_z = self._own_log_partition() if log_partition is None else float(log_partition)
        return self._log_jacobian - log_z - energies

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
        if (X is None) == (method == "reverse_ais"):
            raise ValueError('X must be given for method="reverse_ais", and for no other.')
        starts = None if X is None else self._whole(self._as_scored(self._read_whole_rows(X)))
        engine, rng = self._fitted_engine(), self._repeatable(random_state)
        return partition.estimate(
            engine, self._model, self._route, method, starts, n_chains, n_steps, rng
        )

    def _own_log_partition(self) -> float:
        known = self._known()
        if LogPartition not in known:  # a pickle keeps it by a digest, which is slower to compare
            key = fingerprint(self.seed_, self._parameters())
            stored = self.__dict__.get("_log_partition", (None, 0.0))
            if stored[0] != key:
                stored = self._log_partition = key, self.log_partition().value
            known[LogPartition] = stored[1]
        return known[LogPartition]
