"""Products of experts, over views of the columns."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri

from fastnn._base.checks import BELOW_ONE, COUNT, FLAG, FRACTION, Allowed, check, one_of
from fastnn._base.types import Array
from fastnn._engine.encoder import Encoder, Recipe
from fastnn._engine.engine import Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.forward import Forward
from fastnn._engine.optimizers import SOLVERS
from fastnn._engine.run import Run
from fastnn._engine.step import ACTIVATIONS, Step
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

MOST_VIEWS = 256
VIEWS = Allowed(
    lambda v: (
        isinstance(v, list | tuple)
        and len(v) > 0
        and all(isinstance(own, slice) or np.ndim(own) == 1 for own in v)
    ),
    "a list of views, each a slice or a list of names, places or booleans",
)
SPREAD = Question("_record_spread")
N_FOLDS, ENOUGH_HELD_OUT, COVERAGES = 5, 1000, np.linspace(0, 1, 201)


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
        scaler, places = (
            super()._fit_scaler(columns, blocks, is_stream),
            np.arange(self.n_features_in_),
        )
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
        activations = [*(ACTIVATIONS[name] for name in self.activations_), Activation.IDENTITY]
        layers = [
            slice(*ends) for ends in pairwise(range(0, len(self.coefs_) + 1, len(activations)))
        ]
        experts = [Network(self.coefs_[own], self.intercepts_[own], activations) for own in layers]
        owners = np.transpose([np.isin(range(self.n_features_in_), own) for own in self.views_])
        return self._product(experts, self._own_inputs, owners, self.intercepts_[-1])

    def _start_layers(self, train: Any, rng: np.random.Generator) -> None:
        """Every expert starts with nothing to say."""
        shapes, depth = self._layer_shapes(), len(self.activations_) + 1
        self.coefs_, self.intercepts_ = [], []
        for first in range(0, len(shapes), depth):
            coefs, biases = first_layers(
                rng, shapes[first:][:depth], self.dtype, Cost.SQUARED_ERROR
            )
            coefs[0][-len(self.views_) :] = 0
            self.coefs_ += coefs
            self.intercepts_ += biases
        bias = best_constant(self._targets(train), train.feed.rows, self.n_outputs_)
        self.intercepts_.append(bias.astype(self.dtype))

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
        f.floats(2, len(COVERAGES)),
        "Evenly spaced quantiles of the size of held-out errors, in the product's own deviations: "
        "for rows with every view, and for others.",
    )

    _not_offered = "loss", "quantile"
    loss, quantile = "squared_error", 0.5
    _product = NormalProduct
    _outputs_per_target = 2

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The means and, with `return_std`, the standard deviations of the errors."""
        check("return_std", return_std, FLAG)
        return self._with_deviations(X) if return_std else super().predict(X)

    @on_snapshot
    def _with_deviations(self, X: Any) -> tuple[Array, Array]:
        means = self.predict(X)
        middles = (self.error_quantiles_[:, 1:] + self.error_quantiles_[:, :-1]) / 2
        return means, self._spread(X, np.sqrt(np.square(middles).mean(axis=1)))

    @on_snapshot
    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of intervals that should hold this share of the targets."""
        check("coverage", coverage, FRACTION)
        means = self.predict(X)
        reach = self._spread(
            X, [np.interp(coverage, COVERAGES, own) for own in self.error_quantiles_]
        )
        floor = np.where(self.never_negative_, 0, -np.inf)
        return np.maximum(means - reach, floor), means + reach

    def _spread(self, X: Any, factors: Any) -> Array:
        found = self._answer(SPREAD, X)
        spread = found[:, :-1] * np.where(found[:, -1:], *factors[::-1]) * self.target_scaler_.unit
        return spread[:, 0] if self.flat_target_ else spread

    def _record_spread(self, forward: Forward, feed: Feed) -> Buffer:
        """The deviations, and then the number of absent views."""
        feed = feed.scaled(self.scaler_).through(self._network().spread, self.n_outputs_ + 1)
        return forward.cast(forward.read(feed, self.coefs_[0].dtype))

    def _start_layers(self, train: Any, rng: np.random.Generator) -> None:
        super()._start_layers(train, rng)
        self.error_quantiles_ = np.tile(ndtri(0.5 + 0.4999 * COVERAGES), (2, 1))

    def _choose_penalty(self, train: Any, validation: Any, rng: np.random.Generator) -> None:
        """A network is too sure of the rows that it has learned, so trials measure it on others."""
        super()._choose_penalty(train, validation, rng)
        problem, n_rows = self._problem(train), train.feed.n_rows
        if n_rows < N_FOLDS:
            return
        self.n_samples_seen_ = n_rows
        self.weight_decay_ = self._choose_decay(n_rows, 1.0)
        folds = deal_folds(np.zeros(n_rows), N_FOLDS, rng)
        count = min(-(-ENOUGH_HELD_OUT * N_FOLDS // n_rows), N_FOLDS)
        errors = [self._held_out_errors(problem, folds == fold, rng) for fold in range(count)]
        sizes, is_partial = map(np.concatenate, zip(*errors, strict=True))
        for quantiles, own in zip(
            self.error_quantiles_, (sizes[~is_partial], sizes[is_partial]), strict=True
        ):
            quantiles[:] = np.quantile(
                own if len(own) >= N_FOLDS else sizes, COVERAGES, method="weibull"
            )

    def _held_out_errors(
        self, problem: Any, is_held: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Their sizes in deviations, and flags of those that lack a view."""
        engine, network, n_rows = self._engine(), deepcopy(self._network()), problem.feed.n_rows
        kept, held = (problem.feed.only(np.flatnonzero(own)) for own in (~is_held, is_held))
        batches = kept.batches(self._batch_size(n_rows), self.seed_, True)
        descent = replace(self._descent(False), state={})
        program = engine.record(
            kept, self._rule(problem.targets, network), batches.largest, descent
        )
        Run(engine, program, batches, self._epochs(n_rows), descent).finish()

        def measure(step: Step, x: Buffer) -> Buffer:
            return network.errors(step, x, problem.targets)

        held = held.only(rng.permutation(held.n_rows)[: 4 * ENOUGH_HELD_OUT])
        feeds = [held]
        for view in self.views_ if len(self.views_) > 1 else ():
            stays = np.ones(self._n_inputs)
            stays[view - self.n_features_in_] = 0
            some = held.only(
                rng.permutation(held.n_rows)[: -(-2 * held.n_rows // len(self.views_))]
            )
            feeds.append(some.through(partial(_times, stays), len(stays)))
        found = np.vstack(
            [engine.evaluate(own.through(measure, self.n_outputs_ + 1)) for own in feeds]
        )
        return np.abs(found[:, :-1]), found[:, -1] > 0


def _times(row: Array, step: Step, x: Buffer) -> Buffer:
    return x * row
