"""How the Boltzmann machines train."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

from fastnn._base.checks import one_of
from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._engine.resampling import resample
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted
from fastnn._estimator.kept import kept_by
from fastnn._estimator.streaming import Stream
from fastnn._estimator.validation import read_feed
from fastnn._kernels.ops import Buffer, Noise
from fastnn._rules.boltzmann.balancing import principal_directions, rounds
from fastnn._rules.boltzmann.centring import Offsets
from fastnn._rules.boltzmann.divergence import ContrastiveDivergence
from fastnn._rules.boltzmann.gaps import DrawGaps
from fastnn._rules.boltzmann.hidden import HIDDEN_UNITS
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.mixture import Mixture
from fastnn._rules.boltzmann.mixture_fit import ROWS, MixtureFit
from fastnn._rules.boltzmann.tempering import Ladders
from fastnn.blocks._balancing import Balancer
from fastnn.blocks._boltzmann_settings import HIDDEN, MOST_LADDERS, BoltzmannSettings
from fastnn.blocks._distribution import Distribution
from fastnn.blocks._unsupervised import Extras
from fastnn.blocks._watching import HeldOutLikelihood, Snapshots

FEW_ROWS, BALANCE_ROWS, SAMPLE_ENTRIES = 512, 8192, 2**22
CLUSTERED = 0.01  # an overlap
AIMED, FEW_UNITS = 4, 32


@f.described("list of models")
def _models(value: Any, _: f.Sizes) -> None:
    are_models = type(value) is list and all(isinstance(own, Distribution) for own in value)
    f.need(are_models and all(map(f.is_fitted, value)), "must be a list of fitted models")


@declared
class BoltzmannBlock(BoltzmannSettings):
    """A subclass gives its visible units."""

    loss_curve_ = fitted(
        f.curve,
        "Each epoch's mean squared reconstruction error. It is a rough guide, not the likelihood.",
    )
    hidden_ = fitted(f.scalar(HIDDEN), "The kind that it was fitted with.")
    hidden_shape_ = fitted(
        f.list_of(f.floats("hidden units")), 'For "drelu", the units\' thresholds and skews.'
    )
    offset_hidden_ = fitted(
        f.floats("hidden units"), "The running mean of the hidden units that centring keeps."
    )
    algorithm_ = fitted(f.scalar(one_of("pcd", "cd", "pt")), "The one that it last trained by.")
    chains_ = fitted(
        f.maybe(f.floats("chains", "visible units")), "The visible states of the persistent chains."
    )
    ladders_ = fitted(
        f.maybe(f.floats("chains", "temperatures", "visible units")),
        'For "pt", the states at all the temperatures, from the coldest.',
    )
    swap_rates_ = fitted(
        f.maybe(f.floats(None)),
        "How often each temperature lately swapped with the next. One near 0 calls for more.",
    )
    snapshots_ = fitted(_models, "Those of the latest `fit`, closest together at its start.")

    _settings_new_in_format_2: ClassVar[dict[str, Any]] = {
        "hidden": "binary",
        "balance": False,
        "l1": 0.0,
        "n_snapshots": 0,
    }
    _attributes_in_format_1: ClassVar[dict[str, f.Field | None]] = {
        **dict.fromkeys(["hidden_", "hidden_shape_", "algorithm_", "ladders_", "swap_rates_"]),
        **dict.fromkeys(["snapshots_", "mixture_shares_", "mixture_means_"]),
        "base_": f.floats("features"),
        "hot_chains_": f.maybe(f.floats("temperatures", "chains", "features")),
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "hidden_shape_"

    @property
    def _learns(self) -> tuple[str, ...]:
        chains = "chains_", "ladders_", "swap_rates_", "mixture_shares_", "mixture_means_"
        return *super()._learns, "hidden_shape_", "offset_visible_", "offset_hidden_", *chains

    def _parameters(self) -> Sequence[Array]:
        return *super()._parameters(), *getattr(self, "hidden_shape_", ())

    def _set_parameters(self, arrays: Sequence[Array]) -> None:
        self.__dict__.update(zip(self._parameter_names, arrays, strict=False))
        self.hidden_shape_ = [*arrays[len(self._parameter_names) :]]

    @property
    def _model(self) -> Model:
        layer = self.components_, self.intercept_hidden_, self.intercept_visible_
        return Model(*layer, self.hidden_, self.hidden_shape_)

    def _hidden_means(self, step: Step, v: Buffer) -> Buffer:
        return Machine(step, self._model).phase(v).hidden.means

    def _encode(self, feed: Feed) -> Feed:
        return self._inputs(feed).through(self._hidden_means, self._n_features_out)

    def _keep_normalizable(self) -> None:
        """With a discrete layer, any weights are."""

    # Training

    def _read_examples(self, X: Any, sample_weight: Any, resume: bool) -> tuple[Feed, Extras]:
        feed = read_feed(self, X, reset=not resume, allows_gaps=True)
        if not feed.has_gaps:
            return self._weigh(feed, sample_weight)
        (table,), gaps = feed.tables, np.isnan(feed.tables[0])
        weighed, extras = self._weigh(feed, sample_weight)
        rows = np.arange(len(table)) if weighed.rows is None else weighed.rows
        fill = None if resume else _like_the_known(table, rows, extras.weights)
        return self._filled(weighed, fill), extras._replace(gaps=gaps)

    def _require_same_shape(self) -> None:
        super()._require_same_shape()
        self._require_unchanged("hidden", self.hidden_, self.hidden)

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        weights = rng.normal(0, self._first_spread, (self._width, self._n_visible))
        if self._solver == "adam" and len(weights) <= FEW_UNITS:
            self._aim(
                weights[: min(len(weights) // 2, AIMED), : scaled.feed.n_features], scaled, rng
            )
        self._start_weights(weights, scaled)
        self._start_units(self._first_means(scaled))
        if self._solver == "adam":  # so that large first weights leave the inputs centred
            self.intercept_hidden_ -= self.components_ @ self.offset_visible_
            self.intercept_visible_ -= self.offset_hidden_ @ self.components_

    def _aim(self, weights: Array, scaled: Columns, rng: np.random.Generator) -> None:
        """Where the first principal component far outweighs the next, a few units may all learn it.

        So these are turned to one component each.
        """
        rows = self._engine().evaluate(self._some(scaled.feed, Extras(), self._room_for(FEW_ROWS)))
        directions = principal_directions(rows - rows.mean(axis=0), len(weights), rng)
        variances, own = (rows @ directions.T).var(axis=0), weights[: len(directions)]
        if len(own) > 1 and variances[0] > 2 * variances[1]:
            own[...] = directions * np.linalg.norm(own, axis=1, keepdims=True)

    def _start_units(self, mean: Array) -> None:
        """All but the weights and the visible biases."""
        self.hidden_, self.algorithm_, width = self.hidden, "pcd", len(self.components_)
        self.hidden_shape_ = [
            np.zeros(width, self.dtype) for _ in HIDDEN_UNITS[self.hidden].shape_names
        ]
        self.offset_visible_ = mean.astype(self.dtype)
        activity = {"binary": self._target or 0.5, "relu": math.sqrt(2 / math.pi)}.get(
            self.hidden, 0
        )
        self.offset_hidden_ = np.full(width, activity, self.dtype)
        self.intercept_hidden_[:] = logit(activity) if self.hidden == "binary" else 0
        self.chains_ = self.ladders_ = self.swap_rates_ = None
        self.snapshots_ = []
        self._begin_draws()

    def _learn(self, scaled: Feed, partial: bool, extras: Extras) -> None:
        n_rows, is_clustered = scaled.n_rows, False
        if not (
            partial and self.n_steps_ and (self.ladders_ is not None or self.algorithm != "pt")
        ):
            is_clustered = self._study(scaled, extras)
        self.algorithm_ = self.algorithm_ if self.algorithm == "auto" else self.algorithm
        n_epochs, first_epoch, held_out = self._epochs(n_rows), self.n_iter_, None
        if extras.held_out:
            self._refuse_raw_pixels(extras.held_out)
            held_out = HeldOutLikelihood(self, extras.held_out, n_rows, n_epochs)
        snapshots = (
            Snapshots(self, n_epochs, held_out) if self.n_snapshots and not partial else None
        )
        rule = self._rule(scaled, partial, extras)
        try:
            self._train(scaled, rule, partial, snapshots or held_out, order=extras.order)
        finally:
            self._keep_normalizable()
        if extras.gaps is not None:
            kept_by(self).pop(Stream, None)  # its step reads these gaps
        if partial:
            return
        self.snapshots_ = snapshots.models() if snapshots else []
        is_due = (
            is_clustered and self.algorithm in ("auto", "pt") and self._rate() and not self._target
        )
        if is_due if self.balance == "auto" else self.balance:
            self._balance(scaled, extras, n_rows * (self.n_iter_ - first_epoch))
            if held_out:
                held_out.settle()

    def _some(self, scaled: Feed, extras: Extras, most: int) -> Feed:
        """Rows by weight."""
        rng = np.random.default_rng([self.seed_, 0, 4])
        return scaled.only(Columns(self._engine(), scaled, extras.weights).places(most, rng))

    def _room_for(self, n_rows: int) -> int:
        return min(n_rows, max(SAMPLE_ENTRIES // self._n_visible, 32))

    def _sample_rows(self, scaled: Feed, extras: Extras, most: int) -> tuple[Array, Array | None]:
        """Some visible states, and flags of the entries that the data gives."""
        chosen = self._some(scaled, extras, self._room_for(most))
        rows, n_more = self._engine().evaluate(chosen), self._n_visible - scaled.n_features
        if extras.gaps is None and not n_more:
            return rows, None
        known = np.ones((len(rows), self.n_features_in_), bool)
        known = known if extras.gaps is None else ~extras.gaps[chosen.rows]
        known = self._by_unit(known, False)
        return np.where(known, np.pad(rows, ((0, 0), (0, n_more))), self.offset_visible_), known

    def _study(self, scaled: Feed, extras: Extras) -> bool:
        """Fit the mixture, and choose by it. Returns whether the rows fall into clusters."""
        is_needed = self.algorithm in ("auto", "pt") or self.balance is True
        rows, known = self._sample_rows(scaled, extras, ROWS if is_needed else FEW_ROWS)
        self._look_at(rows[:, : scaled.n_features], extras.is_layer)
        fit, rng = self._mixture_fit(rows, known), np.random.default_rng([self.seed_, 0, 7])
        mixture = fit.independent() if extras.is_layer and not is_needed else fit.mixture(rng)
        separation = fit.separation(mixture)
        if not self._is_large(scaled.n_rows):
            mixture = fit.refined(mixture, separation.overlap, rng)
        self._keep_mixture(mixture)
        self.algorithm_ = "pt" if self._needs_tempering(separation, scaled.n_rows) else "pcd"
        return separation.overlap < CLUSTERED

    def _look_at(self, rows: Array, is_layer: bool) -> None:
        """For any further choice that follows from some of the scaled rows."""

    def _mixture_fit(self, rows: Array, known: Array | None) -> MixtureFit:
        return MixtureFit(rows, self._model.edges, None, known)

    def _keep_mixture(self, mixture: Mixture) -> None:
        self.mixture_shares_, self.mixture_means_ = mixture.shares, mixture.means

    def _balance(self, scaled: Feed, extras: Extras, rows_seen: int) -> None:
        """It has two sweeps for each row that training saw. A brief fit has no modes to weigh."""
        complete = self._completion(extras.gaps)

        def as_states(rbm: Machine, x: Buffer) -> Buffer:
            v = rbm.step.corrupt(x, Noise.BERNOULLI) if self._binarizes else x
            return complete(rbm, v) if complete else v

        most = min(BALANCE_ROWS, 4 * SAMPLE_ENTRIES // max(self.components_.shape))
        if plan := rounds(2 * rows_seen, sum(self.components_.shape)):
            Balancer(self, self._some(scaled, extras, most), as_states).run(plan)

    @property
    def _binarizes(self) -> bool:
        return False

    def _rule(
        self, scaled: Feed, partial: bool = False, extras: Extras | None = None
    ) -> ContrastiveDivergence:
        extras = extras or Extras()
        weights = extras.weights
        worth = scaled.n_rows if weights is None else weights.sum() ** 2 / (weights @ weights)
        self._prepare_chains(scaled.n_rows)
        tempered = self.ladders_ is not None
        return ContrastiveDivergence(
            self._model,
            self._sweeps(scaled.n_rows, partial),
            self.chains_,
            Ladders(self.ladders_, self._mixture, self.swap_rates_) if tempered else None,
            self._offsets(extras.is_layer) if self.centered else None,
            self._target,
            self.sparsity_cost,
            self._lasso(worth, partial),
            self._binarizes,
            self._completion(extras.gaps),
            self._is_thorough(scaled.n_rows, partial),
        )

    def _offsets(self, is_layer: bool) -> Offsets:
        return Offsets(self.offset_visible_, self.offset_hidden_, self._solver == "adam")

    def _completion(self, gaps: Array | None) -> Callable[[Machine, Buffer], Buffer] | None:
        if gaps is None:
            return None
        return DrawGaps(self._by_unit(gaps, True).view(np.uint8), self._mixture)

    def _prepare_chains(self, n_rows: int) -> None:
        """Keep those that still suit the settings."""
        if self.algorithm_ != "pt":
            self.ladders_ = self.swap_rates_ = None
        if self.algorithm_ == "cd":
            self.chains_ = None
            return
        rng = np.random.default_rng([self.seed_, 0, 1])
        if self.chains_ is None or self.n_chains not in (None, len(self.chains_)):
            most = MOST_LADDERS if self.algorithm_ == "pt" else max(n_rows, 128)
            self.chains_ = self._noise(self.n_chains or min(self._batch_size(n_rows), most), rng)
        (count, width), n_rungs = self.chains_.shape, int(self.n_temperatures)
        if self.algorithm_ == "pt" and np.shape(self.ladders_) != (count, n_rungs, width):
            self.ladders_ = self._noise(count * n_rungs, rng).reshape(count, n_rungs, width)
            self.ladders_[:, 0], self.swap_rates_ = self.chains_, np.ones(n_rungs - 1, self.dtype)

    # Files

    def _upgrade_fitted_format_1(self) -> None:
        base, hot = self.__dict__.pop("base_").astype(np.float64), self.__dict__.pop("hot_chains_")
        self._keep_mixture(self._independent_units(base))
        self.hidden_, self.hidden_shape_, self.snapshots_ = "binary", [], []
        self.algorithm_ = "cd" if self.chains_ is None else "pcd" if hot is None else "pt"
        self.ladders_ = None if hot is None else np.stack([self.chains_, *hot], axis=1)
        self.swap_rates_ = None if hot is None else np.ones(len(hot), hot.dtype)

    def _independent_units(self, base: Array) -> Mixture:
        """From their natural parameters."""
        raise NotImplementedError

    def _check_fitted(self) -> None:
        super()._check_fitted()
        f.need(len(self.intercept_visible_) == self._n_visible, "it has another width than X.")
        if "hidden_" not in vars(self):  # format 1
            return
        n_arrays = len(HIDDEN_UNITS[self.hidden_].shape_names)
        f.need(len(self.hidden_shape_) == n_arrays, "hidden_shape_ does not suit hidden_.")
        n_rates = () if self.ladders_ is None else (self.ladders_.shape[1] - 1,)
        f.need(np.shape(self.swap_rates_) == n_rates, "swap_rates_ does not suit ladders_.")
        means = self.mixture_means_
        is_inside = self._model.log_variance is not None or 0 < means.min() <= means.max() < 1
        f.need(is_inside, "mixture_means_ must lie between 0 and 1.")


def _like_the_known(table: Array, rows: Array, weights: Array | None) -> Array:
    """Values for the gaps that leave each column's distribution, and so its scaling, as it is."""
    fill, rng = np.empty_like(table, order="F"), np.random.default_rng(0)
    for number, column in enumerate(table.T):
        if not len(known := np.flatnonzero(~np.isnan(column[rows]))):
            raise ValueError(f"Column number {number} of X has only missing values.")
        fill[:, number] = column[rows[known[0]]]
        if len(missing := rows[np.isnan(column[rows])]):
            known = known[np.argsort(column[rows[known]], kind="stable")]
            shares = np.ones(len(known)) if weights is None else weights[known]
            drawn = rng.permutation(known[resample(shares, len(missing), rng)])
            fill[missing, number] = column[rows[drawn]]
    return fill
