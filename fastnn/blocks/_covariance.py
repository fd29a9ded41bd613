"""Boltzmann machines whose hidden units set the covariance of real rows."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base.checks import AUTO, COUNT, check, integer, one_of
from fastnn._base.tables import require_memory
from fastnn._base.types import Array
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.streaming import on_snapshot
from fastnn._rules.boltzmann import partition
from fastnn._rules.boltzmann.annealing import Annealed, schedule
from fastnn._rules.boltzmann.partition import LogPartition
from fastnn._rules.covariance.chains import PersistentDivergence, Start, anneal
from fastnn._rules.covariance.energies import Energy, MeanCovariance, MeanStudentT, SpikeSlab
from fastnn.blocks._whitened import WhitenedModel

CHAINS, TEMPERATURES = 256, 1000
HIDDEN = one_of("binary", "gamma")


@declared
class ChainedModel(WhitenedModel):
    """One that is trained on persistent chains, and whose Z is found by annealing."""

    n_components: int | str = setting(
        default="auto",
        kw_only=False,
        also=AUTO,
        help='Hidden units; "auto" is two for each principal component, and at least 8.',
    )
    n_chains: int | None = setting(default=None, help="Persistent chains; by default 128.")
    learning_rate: float | str = setting(
        default="auto", help='The first rate. "auto" is 0.02 for Adam.'
    )

    intercept_hidden_ = fitted(f.floats("filters"))
    log_precisions_ = fitted(f.floats("components"), "log Λ, the precisions with all units off.")
    chains_ = fitted(f.floats("chains", "components"), "The whitened states of the chains.")
    log_step_ = fitted(f.floats(1), "The log of the longest step of Hamiltonian Monte Carlo.")
    start_scales_ = fitted(
        f.floats("scales", positive=True),
        "With the next, the mixture of round normal distributions at which annealing starts.",
    )
    start_shares_ = fitted(f.floats("scales", positive=True))
    loss_curve_ = fitted(
        f.curve,
        "Each epoch's mean gap between the free energies of the rows and of the chains. It "
        "is a rough guide, not the likelihood.",
    )

    _is_abstract = True
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.002, "adam": 0.02}

    @on_snapshot
    def log_partition(
        self, *, n_chains: int = CHAINS, n_steps: int = TEMPERATURES, random_state: Any = None
    ) -> LogPartition:
        """log Z over the whitened components, and its standard error.

        It comes from annealed importance sampling, which tends to flatter the likelihood. The
        draws are the same in every call, unless `random_state` is given.
        """
        check_is_fitted(self)
        check("n_chains", n_chains, integer(2))
        check("n_steps", n_steps, COUNT)
        chains = self._anneal(int(n_chains), schedule(int(n_steps)), self._repeatable(random_state))
        return partition.forward(chains.log_weights)

    def _log_partition_of(self, effort: float = 1.0) -> float:
        size = {"n_chains": int(CHAINS * effort), "n_steps": int(TEMPERATURES * effort)}
        return self.log_partition(**size).value

    def _anneal(self, count: int, betas: Array, rng: np.random.Generator) -> Annealed:
        width, engine = self.filters_.shape[1], self._fitted_engine()
        require_memory(16 * (count * width + len(betas)), f"Running {count:,} chains")
        start = Start(self.start_scales_, self.start_shares_)
        states = start.draw(count, width, rng).astype(engine.dtype)
        return anneal(engine, self._energy, start, states, betas, rng)

    def _draw(self, count: int, n_steps: int, rng: np.random.Generator) -> Array:
        states = self._anneal(max(count, 64), schedule(n_steps), rng).draw(count, rng)
        # So that copies of one chain part.
        start, betas = Start(self.start_scales_, self.start_shares_), np.ones(n_steps // 10 + 2)
        return anneal(self._fitted_engine(), self._energy, start, states, betas, rng).states

    @property
    def _learns(self) -> tuple[str, ...]:
        return *super()._learns, "chains_", "log_step_"

    @property
    def _n_weights(self) -> int:
        count = self._count_units(self.n_features_in_)
        return count * (count + self.n_features_in_)

    def _count_units(self, width: int) -> int:
        return max(2 * width, 8) if self.n_components == "auto" else int(self.n_components)

    def _require_same_shape(self) -> None:
        count, width = self.filters_.shape
        self._require_unchanged("n_components", count, self._count_units(width))

    def _start(self, rows: Array, rng: np.random.Generator) -> None:
        count, width = self._count_units(rows.shape[1]), rows.shape[1]
        self.start_scales_, self.start_shares_ = Start.like(rows)
        self.chains_ = rng.choice(rows, self.n_chains or 128).astype(self.dtype)
        self.log_step_ = np.full(1, math.log(0.1), self.dtype)
        frames = [
            np.linalg.qr(rng.normal(size=(width, width)))[0] for _ in range(-(-count // width))
        ]
        self.filters_ = np.vstack(frames)[:count] / math.sqrt(len(frames))
        self.intercept_hidden_, self.log_precisions_ = np.zeros(count), np.zeros(width)

    def _rule(self, scaled: Feed) -> Rule:
        return PersistentDivergence(self._energy, self.chains_, self.log_step_)


@declared
class SpikeSlabRBM(ChainedModel):
    """An RBM for real rows whose hidden units each have a binary spike and a real slab.

    A spike that is on widens the distribution along its filter, and may narrow it elsewhere.
    `transform` gives each spike's probability.
    """

    slab_means_ = fitted(f.floats("filters"), "μ, the mean of a slab whose spike is on.")
    log_gated_precisions_ = fitted(
        f.floats("filters", "components"), "log Φ, the precisions that each spike adds."
    )

    _parameter_names: ClassVar[tuple[str, ...]] = (
        *("filters_", "intercept_hidden_", "slab_means_"),
        *("log_gated_precisions_", "log_precisions_"),
    )

    @property
    def _n_features_out(self) -> int:
        return len(self.filters_)

    def _energy(self, step: Step, learns: bool = False) -> Energy:
        return SpikeSlab(step, self._arrays, learns)

    def _start(self, rows: Array, rng: np.random.Generator) -> None:
        super()._start(rows, rng)
        count, width = self.filters_.shape
        self.filters_, self.slab_means_ = 0.7 * self.filters_, np.zeros(count)
        self.log_gated_precisions_ = rng.uniform(-5, 0, (count, 1)).repeat(width, axis=1)


@declared
class CovarianceRBM(ChainedModel):
    """The mean-covariance RBM, or with gamma units the mean product of Student-t experts (mPoT).

    Each covariance unit pools the squares of the filters' outputs, and while it is on holds those
    small. `transform` gives the means of those units, and then of the mean units.
    """

    n_components: int | str = setting(
        default="auto",
        kw_only=False,
        help='Filters, and covariance units; "auto" is two for each principal component, and at '
        "least 8.",
    )
    hidden: str = setting(
        default="binary", allowed=HIDDEN, help="The kind of the covariance units."
    )
    n_mean_units: int = setting(
        default=16,
        allowed=integer(0),
        help="Binary units that shift the mean, as a Gaussian RBM's do.",
    )

    hidden_ = fitted(f.scalar(HIDDEN), "The kind that it was fitted with.")
    intercept_hidden_ = fitted(f.floats("filters"), "For gamma units, the logs of their shapes.")
    log_pooling_ = fitted(f.floats("filters", "filters"), "log P, with a row for each unit.")
    mean_filters_ = fitted(f.floats(None, "components"))
    intercept_mean_ = fitted(f.floats(None))
    intercept_visible_ = fitted(f.floats("components"))

    _parameter_names: ClassVar[tuple[str, ...]] = (
        *("filters_", "log_pooling_", "intercept_hidden_", "log_precisions_"),
        *("intercept_visible_", "mean_filters_", "intercept_mean_"),
    )

    @property
    def _n_features_out(self) -> int:
        return len(self.filters_) + len(self.mean_filters_)

    @property
    def _n_weights(self) -> int:
        return super()._n_weights + int(self.n_mean_units) * self.n_features_in_

    def _energy(self, step: Step, learns: bool = False) -> Energy:
        return (MeanStudentT if self.hidden_ == "gamma" else MeanCovariance)(
            step, self._arrays, learns
        )

    def _require_same_shape(self) -> None:
        super()._require_same_shape()
        self._require_unchanged("hidden", self.hidden_, self.hidden)
        self._require_unchanged("n_mean_units", len(self.mean_filters_), self.n_mean_units)

    def _start(self, rows: Array, rng: np.random.Generator) -> None:
        super()._start(rows, rng)
        (count, width), self.hidden_ = self.filters_.shape, self.hidden
        self.log_pooling_ = np.where(np.eye(count), 0, -math.log(count) - 1)
        self.log_precisions_ -= 1
        self.mean_filters_ = rng.normal(0, 0.05, (int(self.n_mean_units), width))
        self.intercept_mean_ = np.zeros(len(self.mean_filters_))
        self.intercept_visible_ = np.zeros(width)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        f.need_shapes("intercept_mean_", [self.intercept_mean_], [self.mean_filters_.shape[:1]])
