"""What the models of covariance share: whitening, and a density in the data's own units."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._base.checks import number
from fastnn._base.pools import one_thread
from fastnn._base.types import Array
from fastnn._engine.dense import Dense
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.step import Step
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.scaling import for_gaussian_units
from fastnn._estimator.stopping import ScoreCurve
from fastnn._estimator.streaming import on_snapshot
from fastnn._kernels.ops import Buffer
from fastnn._rules.covariance.energies import Energy
from fastnn._rules.settings import check_settings
from fastnn.blocks._draws import Draws
from fastnn.blocks._unsupervised import COSTS, Extras, Unsupervised

FEW_FEATURES, MOST_FEATURES, SAMPLE_ENTRIES = 256, 4096, 2**24
STEPS, MOST_EPOCHS = 4000, 200
SHRINKAGES, N_FOLDS, AMPLE_ROWS = np.geomspace(1e-6, 1, 25), 5, 100  # the last is for each column


@declared
class WhitenedModel(Unsupervised, Draws):
    """A subclass gives an energy of the leading principal components, and its log Z."""

    explained_variance: float = setting(
        default=0.99,
        allowed=number(lambda v: 0 < v <= 1, "a share in (0, 1]"),
        help="The z-scored columns are whitened, and the model sees the principal components that "
        "hold this share of their variance. The others count as normal.",
    )
    batch_size: int | str = setting(
        default="auto", help='"auto" is the rows over 16, from 16 to 128.'
    )
    max_iter: int | str = setting(
        default="auto",
        help=f'Epochs. "auto" makes about {STEPS:,} steps, in 2 to {MOST_EPOCHS} epochs, and in '
        "fewer if there are few rows for each component.",
    )

    whitening_ = fitted(
        f.floats("features", "features"), "It turns z-scores into whitened principal components."
    )
    filters_ = fitted(
        f.floats("filters", "components"),
        "They act on the leading components. `components_` has them as they act on z-scores.",
    )
    n_draws_ = fitted(f.TALLY, "The calls of `sample` that have drawn anew from the model's seed.")

    _is_abstract = True
    _auto_learning_rates: ClassVar[dict[str, float]] = {"sgd": 0.002, "adam": 0.01}

    def _energy(self, step: Step, learns: bool = False) -> Energy:
        raise NotImplementedError

    def _start(self, rows: Array, rng: np.random.Generator) -> None:
        """The first parameters, given some whitened rows."""
        raise NotImplementedError

    def _log_partition_of(self, effort: float = 1.0) -> float:
        raise NotImplementedError

    def _draw(self, count: int, n_steps: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    @property
    def components_(self) -> Array:
        """A row for each filter, with a weight for each column's z-score."""
        return self.filters_ @ self._leading.T

    @on_snapshot
    def score_samples(self, X: Any) -> Array:
        """Each row's log-density, in the units of X."""
        scores = self._answer(COSTS, X)[:, 0]
        return scores + self._once("constant", self._log_constant_of)

    @on_snapshot
    def sample(self, n_samples: int = 1, n_steps: int = 300, *, random_state: Any = None) -> Array:
        """New rows. Each call draws anew, unless `random_state` is given.

        Where chains are needed, they are annealed for `n_steps` and then drawn by weight.
        """
        check_is_fitted(self)
        check_settings(n_samples=n_samples, n_steps=n_steps)
        rng, count = self._sampler(random_state), int(n_samples)
        others = rng.standard_normal((count, self.n_features_in_ - self.filters_.shape[1]))
        whitened = np.hstack([self._draw(count, int(n_steps), rng), others])
        colouring = self._once("colouring", lambda: np.linalg.inv(self.whitening_))
        return self.scaler_.inverse_transform(whitened @ colouring)

    def _once(self, name: str, find: Callable[[], Any]) -> Any:
        """What follows from the parameters, for as long as they stay the same."""
        known = self._known_of(*self._parameters(), self.whitening_, self.scaler_.scale)
        if name not in known:
            known[name] = find()
        return known[name]

    @property
    def _arrays(self) -> dict[str, Array]:
        return {name: own for name in self._parameter_names if (own := getattr(self, name)).size}

    def _parameters(self) -> list[Array]:
        return [*self._arrays.values()]

    @property
    def _predicts_from(self) -> tuple[str, ...]:
        return *super()._predicts_from, "whitening_"

    @property
    def _leading(self) -> Array:
        return self.whitening_[:, : self.filters_.shape[1]]

    @property
    def _n_weights(self) -> int:
        return self.n_features_in_**2

    def _log_constant_of(self, effort: float = 1.0) -> float:
        """What makes a row's score its log-density."""
        n_others = self.n_features_in_ - self.filters_.shape[1]
        jacobian = np.log(self.scaler_.scale).sum() + np.log(np.hypot.reduce(self.whitening_)).sum()
        return float(jacobian) - n_others / 2 * math.log(math.tau) - self._log_partition_of(effort)

    def _whiten(self, scaled: Feed) -> Feed:
        return Dense(self._leading).after(scaled)

    def _encode(self, feed: Feed) -> Feed:
        whitened = self._whiten(self._inputs(feed))
        return whitened.through(
            lambda step, v: self._energy(step).features(v), self._n_features_out
        )

    def _row_scores(self, step: Step, x: Buffer) -> Buffer:
        whitened, width = Dense(self.whitening_)(step, x), self.filters_.shape[1]
        scores = -self._energy(step).free_energy(step.resize(whitened, width))
        if width == x.columns:
            return scores
        others = step.columns(whitened, width, x.columns)
        return scores - step.dot(0.5 * others * others)

    # Training

    def _batch_size(self, n_rows: int) -> int:
        return (
            min(max(n_rows // 16, 16), 128) if self.batch_size == "auto" else int(self.batch_size)
        )

    def _epochs(self, n_rows: int) -> int:
        if self.max_iter != "auto":
            return int(self.max_iter)
        epochs = STEPS // -(-n_rows // self._batch_size(n_rows))
        return max(min(epochs, 2 * n_rows // self.filters_.shape[1], MOST_EPOCHS), 2)

    def _require_same_shape(self) -> None:
        """The whitening stays as it is."""

    def _fit_scaler(self, columns: Columns) -> Scaler:
        if self.n_features_in_ > MOST_FEATURES:
            raise ValueError(
                f"X has {self.n_features_in_:,} columns; at most {MOST_FEATURES:,} are whitened."
            )
        return for_gaussian_units(columns)

    def _initialize(self, scaled: Columns, rng: np.random.Generator) -> None:
        # BLAS's threads go on spinning while the engine trains, which only wide rows repay.
        with one_thread() if self.n_features_in_ <= FEW_FEATURES else nullcontext():
            self._find_whitening(scaled, rng)

    def _find_whitening(self, scaled: Columns, rng: np.random.Generator) -> None:
        chosen = scaled.places(SAMPLE_ENTRIES // self.n_features_in_, rng)
        rows = self._engine(np.float64).evaluate(scaled.feed.only(chosen))
        # A constant column counts as normal, with the scaler's unit, in case it varies later.
        varies = np.asarray(rows.any(axis=0) | ~rows.any())
        variances, directions = _principal_axes(rows[:, varies])
        reached = np.cumsum(variances) - variances < self.explained_variance * variances.sum()
        count = max(np.count_nonzero(reached & (variances > SHRINKAGES[0])), 1)
        shrunk = variances + _shrinkage(rows[:, varies], rng) * (1 - variances)
        self.whitening_ = np.eye(len(varies))[:, np.argsort(~varies, kind="stable")]
        self.whitening_[varies, : len(shrunk)] = directions / np.sqrt(shrunk)
        self._begin_draws()
        self._start(rows @ self.whitening_[:, :count], rng)
        for name in self._parameter_names:
            setattr(self, name, np.array(getattr(self, name), self.dtype))

    def _learn(self, scaled: Feed, partial: bool, extras: Extras) -> None:
        judge = None
        if extras.held_out:
            scores = self._inputs(extras.held_out).through(self._row_scores, 1)

            def measure() -> float:
                mean = self._engine(np.float64).evaluate(scores).mean()
                return float(mean + self._log_constant_of(effort=0.1))

            judge = ScoreCurve(self, measure)
        self._train(self._whiten(scaled), self._rule(scaled), partial, judge, order=extras.order)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        f.need(self.filters_.shape[1] <= self.n_features_in_, "filters_ is wider than X.")
        f.need(np.hypot.reduce(self.whitening_).all(), "whitening_ has a column of zeros.")


def _principal_axes(rows: Array) -> tuple[Array, Array]:
    """Variances about zero, from the largest, and their directions as columns."""
    variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    return variances[::-1].clip(0), directions[:, ::-1]


def _shrinkage(rows: Array, rng: np.random.Generator) -> float:
    """How far to move the variances toward 1, as new rows vary where a few rows do not."""
    if not 1 < len(rows) < AMPLE_ROWS * rows.shape[1]:
        return 1.0 if len(rows) == 1 else float(SHRINKAGES[0])
    costs, folds = np.zeros(len(SHRINKAGES)), rng.permutation(len(rows)) % N_FOLDS
    for fold in np.unique(folds):
        variances, directions = _principal_axes(rows[folds != fold])
        squares = np.square(rows[folds == fold] @ directions).mean(axis=0)
        shrunk = variances + SHRINKAGES[:, None] * (1 - variances)
        costs += (squares / shrunk + np.log(shrunk)).sum(axis=1)
    return float(SHRINKAGES[costs.argmin()])
