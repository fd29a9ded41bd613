"""Products of experts, over views of the columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from fastnn._base.checks import BELOW_ONE, COUNT, FLAG, FRACTION, Allowed, check, one_of
from fastnn._base.types import Array
from fastnn._engine.columns import join
from fastnn._engine.encoder import Encoder, Recipe
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._engine.optimizers import SOLVERS
from fastnn._engine.resampling import resample
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator import encoding
from fastnn._estimator import fields as f
from fastnn._estimator.columns import Columns
from fastnn._estimator.declarations import declared, fitted, setting
from fastnn._estimator.first_weights import best_constant, first_layers
from fastnn._estimator.frames import find_columns
from fastnn._estimator.kept import Question
from fastnn._estimator.splitting import deal_folds
from fastnn._estimator.streaming import on_snapshot
from fastnn._kernels.ops import Activation, Buffer, Cost
from fastnn._rules.network import Network, Targets
from fastnn._rules.product import NormalProduct, Product
from fastnn._rules.settings import SIZES
from fastnn.deep import DeepClassifier, DeepNetwork, DeepRegressor
from fastnn.modular._intervals import (
    COVERAGES,
    NORMAL_QUANTILES,
    error_quantiles,
    error_sizes,
    held_out_errors,
)

MOST_VIEWS = 256
VIEWS = Allowed(
    lambda v: (
        isinstance(v, list | tuple)
        and len(v) > 0
        and all(isinstance(own, slice) or np.ndim(own) == 1 for own in v)
    ),
    "a list of views, each a slice or a list of names, places or booleans",
)
MOMENTS = Question("_record_moments")
N_FOLDS, ENOUGH_HELD_OUT = 5, 1000


@declared
class ProductOfExperts(DeepNetwork):
    views: Any = setting(
        default=2,
        kw_only=False,
        allowed=COUNT | VIEWS,
        help="Each expert's columns. A number cuts the columns into so many runs of neighbours. A "
        "view is absent from a row in which all its columns are missing.",
    )
    hidden_layer_sizes: Any = setting(
        default=(64,), allowed=SIZES, help="The units of each expert's hidden layers."
    )
    view_dropout: float = setting(
        default=0.2, allowed=BELOW_ONE, help="The probability that a view is left out, in training."
    )
    solver: str = setting(default="adam", allowed=one_of(*SOLVERS), help="The optimiser.")

    views_ = fitted(
        f.list_of(f.integers(None, below="features"), "views"), "Their columns' places."
    )
    coefs_ = fitted(
        DeepNetwork._attributes["coefs_"].field,
        "Each expert's layers in turn. Its inputs end with a flag for each view that is absent.",
    )
    intercepts_ = fitted(
        DeepNetwork._attributes["intercepts_"].field, "Their biases, and then the product's own."
    )

    _not_offered: ClassVar[tuple[str, ...]] = "pretrain", "distort", "image_shape"
    pretrain = distort = image_shape = None
    _predicts_from = *DeepNetwork._predicts_from, "views_"
    _product: ClassVar[type[Product]] = Product
    _outputs_per_target = 1

    def _read_first(self, X: Any, is_stream: bool = False) -> Feed:
        feed = super()._read_first(X, is_stream)
        if COUNT.accepts(self.views):
            views = np.array_split(np.arange(feed.n_features), min(self.views, feed.n_features))
        else:
            views = [*map(np.unique, find_columns(self.views, self, "views"))]
        if len(views) > MOST_VIEWS or not all(map(len, views)):
            raise ValueError(f"views may have at most {MOST_VIEWS}, each with at least one column.")
        self.views_ = [own.astype(np.int64) for own in views]
        return feed

    def _fit_scaler(self, columns: Columns, blocks: Any, is_stream: bool) -> Scaler:
        """Its last outputs say which columns a row has."""
        scaler = super()._fit_scaler(columns, blocks, is_stream)
        places = np.arange(self.n_features_in_)
        if not isinstance(scaler, Encoder):
            same = Recipe(places, low=-encoding.UNBOUNDED, high=encoding.UNBOUNDED).as_array()
            scaler = Encoder(scaler.shift, scaler.scale, False, scaler.constant, recipe=same)
        flags = Recipe(places, slope=0.0, low=1.0, high=1.0).as_array()
        return replace(scaler, recipe=np.hstack([scaler.recipe, flags]))

    @property
    def _own_inputs(self) -> list[Array]:
        if "scaler_" not in vars(self):
            return list(self.views_)
        sources = self.scaler_.sources[: -self.n_features_in_]
        return [np.flatnonzero(np.isin(sources, view)) for view in self.views_]

    def _shapes_with(self, hidden: Sequence[Any]) -> list[tuple[int, int]]:
        n_views, width = len(self.views_), self._outputs_per_target * self.n_outputs_
        return [
            shape
            for own in self._own_inputs
            for shape in pairwise([len(own) + n_views, *hidden, width])
        ]

    def _layer_shapes(self) -> list[tuple[int, int]]:
        return self._shapes_with(self._layers_asked)

    @property
    def _dense_widths(self) -> list[int]:
        return [*map(len, self.intercepts_[: len(self.activations_) + 1])]

    def _network(self) -> Any:
        return self._product_of(self.coefs_, self.intercepts_)

    def _product_of(self, coefs: list[Array], intercepts: list[Array]) -> Any:
        activations = [*(ACTIVATIONS[name] for name in self.activations_), Activation.IDENTITY]
        layers = [slice(*ends) for ends in pairwise(range(0, len(coefs) + 1, len(activations)))]
        experts = [Network(coefs[own], intercepts[own], activations) for own in layers]
        owners = np.transpose([np.isin(range(self.n_features_in_), own) for own in self.views_])
        return self._product(experts, self._own_inputs, owners, intercepts[-1])

    def _start_layers(self, train: Any, rng: np.random.Generator) -> None:
        self.coefs_, self.intercepts_ = self._first_layers(train, rng)

    def _first_layers(
        self, train: Any, rng: np.random.Generator
    ) -> tuple[list[Array], list[Array]]:
        """Every expert starts with nothing to say."""
        shapes, depth = self._layer_shapes(), len(self.activations_) + 1
        coefs, intercepts = [], []
        for first in range(0, len(shapes), depth):
            own, biases = first_layers(rng, shapes[first:][:depth], self.dtype, Cost.SQUARED_ERROR)
            own[0][-len(self.views_) :] = 0
            coefs += own
            intercepts += biases
        bias = best_constant(self._targets(train), train.feed.rows, self.n_outputs_)
        return coefs, [*intercepts, bias.astype(self.dtype)]

    def _silence(self, is_idle: Array) -> None:
        network = self._network()
        for expert, own in zip(network.experts, network.inputs, strict=True):
            expert.coefs[0][np.flatnonzero(is_idle[own])] = 0

    def _rule(self, targets: Targets, network: Product | None = None) -> Rule:
        share = float(self.view_dropout) if len(self.views_) > 1 else 0.0
        learn = (network or self._network()).learn
        return partial(learn, targets=targets, dropout=self.dropout, view_dropout=share)

    def _can_take_rows_of(self, owner: Any) -> bool:
        return False

    def _check_layers(self) -> None:
        f.need(
            isinstance(self.scaler_, Encoder) and not self.blocks_, "scaler_ must be an Encoder."
        )
        f.need(self._n_inputs >= 2 * self.n_features_in_, "scaler_ has no flags for the columns.")
        f.need(all(map(len, self.views_)), "views_ has an empty view.")
        shapes = self._shapes_with(self._dense_widths[:-1])
        f.need(all(map(min, shapes)), "a layer has no units.")
        f.need_shapes("coefs_", self.coefs_, shapes)
        widths = [*(outputs for _, outputs in shapes), self.n_outputs_]
        f.need_shapes("intercepts_", self.intercepts_, [[width] for width in widths])


@declared
class ProductOfExpertsClassifier(ProductOfExperts, DeepClassifier):
    """A network for each view of the columns. Their logits add, and any view may be absent."""


@declared
class ProductOfExpertsRegressor(ProductOfExperts, DeepRegressor):
    """A network for each view gives a normal distribution, and the prediction is their product.

    Any view may be absent, and the intervals then widen.
    """

    loss_curve_ = fitted(
        f.curve, "Each epoch's mean negative log-likelihood of the z-scores, less a constant."
    )
    error_quantiles_ = fitted(
        f.floats(2, "outputs", len(COVERAGES)),
        "Evenly spaced quantiles of the size of held-out errors, in the product's own deviations: "
        "for rows with every view and for others, and for each output.",
    )

    _not_offered = "loss", "quantile"
    loss, quantile = "squared_error", 0.5
    _product = NormalProduct
    _outputs_per_target = 2

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The means and, with `return_std`, the standard deviations of the errors."""
        check("return_std", return_std, FLAG)
        return self._with_reach(X) if return_std else super().predict(X)

    @on_snapshot
    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of intervals that should hold this share of the targets."""
        check("coverage", coverage, FRACTION)
        means, reach = self._with_reach(X, coverage)
        return self._floored(means - reach), means + reach

    @on_snapshot
    def _with_reach(self, X: Any, coverage: float | None = None) -> tuple[Array, Array]:
        """The means, and the size of error with that coverage, or else the root mean square."""
        found, width = self._answer(MOMENTS, X), self.n_outputs_
        means, deviations, n_absent = found[:, :width], found[:, width:-1], found[:, -1:]
        whole, lacking = error_sizes(self.error_quantiles_, coverage)
        means = self._floored(means)
        reach = deviations * np.where(n_absent, lacking, whole)
        return (means[:, 0], reach[:, 0]) if self.flat_target_ else (means, reach)

    def _floored(self, values: Array) -> Array:
        return np.maximum(values, np.where(self.never_negative_, 0, -np.inf))

    def _record_moments(self, forward: Forward, feed: Feed) -> Buffer:
        """The network's `moments` side by side, in the units of y."""
        x = forward.read(feed.scaled(self.scaler_), self.coefs_[0].dtype)
        found, scaler = forward.cast(join(self._network().moments(x.step, x))), self.target_scaler_
        shifts = np.r_[scaler.shift, np.zeros(self.n_outputs_ + 1)]
        return found * np.r_[scaler.unit, scaler.unit, 1] + shifts

    def _start_layers(self, train: Any, rng: np.random.Generator) -> None:
        super()._start_layers(train, rng)
        self.error_quantiles_ = np.tile(NORMAL_QUANTILES, (2, self.n_outputs_, 1))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        """The more rows a network has seen, the less it is too sure of itself."""
        seen = vars(self).get("n_samples_seen_", 0)
        super()._partial_fit(X, y, sample_weight)
        excess = self.error_quantiles_ - NORMAL_QUANTILES
        self.error_quantiles_ = NORMAL_QUANTILES + excess * seen / self.n_samples_seen_
        return self

    def _fine_tune(self, train: Any, validation: Any, partial: bool) -> None:
        if partial or (n_rows := train.feed.n_rows) < N_FOLDS:
            return super()._fine_tune(train, validation, partial)
        steps, stops_early = self.n_steps_, validation and self.early_stopping
        if not (steps or stops_early):  # first, so that checkpoints have it
            self.n_samples_seen_ = n_rows
            self.weight_decay_ = self._choose_decay(n_rows, 1.0)
            self._calibrate(train, self._epochs(n_rows), self._epochs(n_rows))
        super()._fine_tune(train, validation, partial)
        if stops_early and not steps:
            best = int(np.argmin(self.validation_loss_curve_)) + 1
            self._calibrate(train, best, self._epochs(n_rows))
        elif steps and int(2 * math.log2(steps)) != int(2 * math.log2(self.n_steps_)):
            # At each warm start, the cost would grow as the square of their number.
            epochs = min(self.n_iter_, -(-self.n_steps_ * self._batch_size(n_rows) // n_rows))
            self._calibrate(train, epochs, epochs)
        return None

    def _calibrate(self, train: Any, epochs: int, planned: int) -> None:
        """A network is too sure of the rows that it has learned, so trials measure it on others."""
        rng, n_rows = np.random.default_rng([self.seed_, 4]), train.feed.n_rows
        problem, folds = self._problem(train), deal_folds(np.zeros(n_rows), N_FOLDS, rng)
        errors = []
        for fold in range(min(-(-ENOUGH_HELD_OUT * N_FOLDS // n_rows), N_FOLDS)):
            network = self._product_of(*self._first_layers(train, rng))
            rule = self._rule(problem.targets, network)
            kept = problem.feed.only(np.flatnonzero(folds != fold))
            run = self._trial(rule, kept, self._batch_size(n_rows), planned)
            with run.storing():
                while len(run.losses) < epochs:
                    run.advance(within_epoch=epochs < planned)
            rows = np.flatnonzero(folds == fold)
            if (weights := train.unequal_weights) is not None:
                rows = rows[resample(weights[rows], 4 * len(rows), rng)]
            held = problem.feed.only(rng.permutation(rows)[: 4 * ENOUGH_HELD_OUT])
            errors.append(held_out_errors(self._engine(), network, held, problem.targets, rng))
        self.error_quantiles_ = error_quantiles(errors)
