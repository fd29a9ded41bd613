"""Many small networks, each with rows and settings of its own, trained in one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from fastnn._estimator.training import (
    Patience,
    glorot_uniform,
    progress,
    refuse_exploded,
    require_room_to_train,
)
from fastnn._kernels.ops import Activation, Array, Cost, Source
from fastnn._steps.engine import Engine, Run, advance_together
from fastnn._steps.feed import Feed, Scaler
from fastnn._steps.network import Backpropagation, Network, Targets
from fastnn._steps.optimizers import Descent
from fastnn._steps.step import ACTIVATIONS
from fastnn.deep import DeepClassifier
from fastnn.deep._holdout import Holdout, split_rows
from fastnn.modular._foreign import fit_weighted


class Lesson(NamedTuple):
    """Some rows of a shared table, and a class and a weight for every row of that table."""

    feed: Feed
    rows: Array
    classes: Array
    codes: Array
    """A column of places in `classes`."""
    weights: Array | None

    @classmethod
    def of(cls, table: Array, rows: Array, labels: Array, weights: Array | None) -> Lesson:
        """The classes are those found in the rows."""
        classes, found = np.unique(labels[rows], return_inverse=True)
        codes = np.zeros((len(table), 1), np.float32)
        codes[rows, 0] = found
        return cls(Feed.of(table, rows), rows, classes, codes, weights)

    def only(self, rows: Array) -> Lesson:
        return self._replace(feed=replace(self.feed, rows=rows), rows=rows)

    @property
    def answers(self) -> Array:
        """The place in `classes` of each of the rows."""
        return self.codes[self.rows, 0].astype(np.intp)

    def teach(self, classifier: Any) -> Any:
        """Fit anyone's classifier."""
        X, y = self.feed.tables[0][self.rows], self.classes[self.answers]
        return fit_weighted(
            classifier, X, y, None if self.weights is None else self.weights[self.rows]
        )

    @property
    def targets(self) -> Targets:
        if self.weights is None:
            return Targets(Cost.SOFTMAX, Source(self.codes))
        unit = np.full(1, 1 / self.weights[self.rows].mean())
        weights = Source(self.weights[:, None], np.zeros(1), unit)
        return Targets(Cost.SOFTMAX, Source(self.codes), weights)


@dataclass(frozen=True)
class Recipe:
    """A member's settings, as `DeepClassifier` names them. Adam's rate falls linearly."""

    hidden_layer_sizes: tuple[int, ...]
    activation: str
    learning_rate: float
    weight_decay: float
    batch_size: int
    max_iter: int
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int


class Member:
    """A classifier that is ready to be trained. It is far lighter than an estimator."""

    def __init__(self, engine: Engine, lesson: Lesson, recipe: Recipe, seed: int) -> None:
        self.lesson, self.recipe, self.seed, self._engine = lesson, recipe, seed, engine
        rng = np.random.default_rng(seed)
        widths = lesson.feed.n_features, *recipe.hidden_layer_sizes, len(lesson.classes)
        require_room_to_train(sum(a * b for a, b in pairwise(widths)), engine.dtype)
        self.coefs = [
            glorot_uniform(rng, *shape).astype(engine.dtype) for shape in pairwise(widths)
        ]
        self.intercepts = [np.zeros(width, engine.dtype) for width in widths[1:]]
        hidden = [ACTIVATIONS[recipe.activation]] * len(recipe.hidden_layer_sizes)
        self._network = Network(self.coefs, self.intercepts, [*hidden, Activation.IDENTITY])

        self.holdout: Holdout | None = None
        if recipe.early_stopping and len(lesson.rows) > len(
            lesson.classes
        ):  # or none can be spared
            parts = split_rows(lesson.rows, lesson.codes[:, 0], recipe.validation_fraction, rng)
            self.lesson, held = map(lesson.only, parts)
            patience = Patience(recipe.n_iter_no_change, 0.0)
            self.holdout = Holdout(engine, held.feed, held.targets, self._network, patience)

        self.descent = Descent(recipe.learning_rate, "adam", 0.9, recipe.weight_decay, "linear")
        batches = self.lesson.feed.batches(recipe.batch_size, seed, shuffle=True)
        rule = Backpropagation(self._network, self.lesson.targets)
        program = engine.record(self.lesson.feed, rule, batches.largest, self.descent)
        self.run = Run(engine, program, batches, recipe.max_iter, self.descent)

    def goes_on(self) -> bool:
        """To be asked once after each slice."""
        if self.holdout and self.run.done % self.run.batches.per_epoch == 0:
            self.run.machine.store()
            if self.holdout.should_stop():
                return False
        return self.run.remaining > 0

    def finish(self) -> None:
        self.run.machine.store()
        refuse_exploded([*self.coefs, *self.intercepts], self.run, self.recipe.learning_rate)
        if self.holdout:
            self.holdout.restore_best()

    def probabilities(self, feed: Feed) -> Array:
        logits = self._engine.evaluate(feed.through(self._network, len(self.lesson.classes)))
        return softmax(logits.astype(np.float64), axis=1)

    def as_estimator(self, **placement: object) -> DeepClassifier:
        """A fitted classifier with these weights."""
        model = DeepClassifier(standardize=False, random_state=self.seed % 2**32)
        model.set_params(**vars(self.recipe), **placement)
        classes, n_features = self.lesson.classes, self.lesson.feed.n_features
        model.__dict__.update(
            n_features_in_=n_features,
            scaler_=Scaler.identity(n_features),
            classes_=classes,
            n_outputs_=len(classes),
            multilabel_=False,
            label_dtype_=classes.dtype.name,
            blocks_=[],
            activations_=[self.recipe.activation] * len(self.recipe.hidden_layer_sizes),
            coefs_=self.coefs,
            intercepts_=self.intercepts,
            seed_=self.seed,
            optimizer_state_=self.descent.state,
            n_steps_=self.run.done,
            n_iter_=len(self.run.losses),
            n_samples_seen_=len(self.lesson.rows),
            weight_seen_=float(len(self.lesson.rows)),
            loss_curve_=self.run.losses,
            validation_loss_curve_=self.holdout.losses if self.holdout else None,
        )
        return model


def train_together(members: Sequence[Member], title: str | None = None) -> None:
    """With a `title`, show a progress bar. Early stopping returns to Python after each epoch."""
    learning = list(members)
    by_epochs = any(member.holdout for member in members)
    with progress(title, [member.run for member in members]) as report:
        while learning:
            advance_together([member.run for member in learning], within_epoch=by_epochs)
            report()
            learning = [member for member in learning if member.goes_on()]
    for member in members:
        member.finish()
