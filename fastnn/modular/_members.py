"""Many small networks, each with rows and settings of its own, trained in one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from fastnn._estimator.checkpoints import stage
from fastnn._estimator.stopping import Patience
from fastnn._estimator.training import (
    glorot_uniform,
    progress,
    refuse_exploded,
    require_room_to_train,
)
from fastnn._estimator.weights import first_biases
from fastnn._kernels.ops import Activation, Array, Cost
from fastnn._steps.engine import Engine, Rule
from fastnn._steps.feed import Feed, Scaler
from fastnn._steps.network import Backpropagation, Network
from fastnn._steps.optimizers import Descent
from fastnn._steps.run import Run, advance_together
from fastnn._steps.step import ACTIVATIONS
from fastnn.deep import DeepClassifier, DeepRegressor
from fastnn.deep._holdout import Holdout, split_rows
from fastnn.deep._network import DeepNetwork
from fastnn.modular._lesson import Lesson
from fastnn.modular._strata import has_spare_rows

LINKS: dict[Cost, Any] = {
    Cost.SQUARED_ERROR: np.asarray,
    Cost.CROSS_ENTROPY: expit,
    Cost.SOFTMAX: partial(softmax, axis=1),
}
HIDDEN: dict[str, Any] = {"relu": lambda z: np.maximum(z, 0), "tanh": np.tanh, "sigmoid": expit}


@dataclass(frozen=True)
class Recipe:
    """A member's settings, as `DeepClassifier` names them. Adam's rate falls linearly."""

    hidden_layer_sizes: tuple[int, ...]
    activation: str
    learning_rate: float
    weight_decay: float
    batch_size: int
    max_iter: int
    early_stopping: bool = False
    validation_fraction: float = 0.2
    n_iter_no_change: int = 20


def new_network(lesson: Lesson, recipe: Recipe, rng: np.random.Generator, dtype: Any) -> Network:
    widths = lesson.table.shape[1], *recipe.hidden_layer_sizes, lesson.n_outputs
    require_room_to_train(sum(a * b for a, b in pairwise(widths)), dtype)
    coefs = [glorot_uniform(rng, *shape).astype(dtype) for shape in pairwise(widths)]
    if lesson.cost == Cost.SQUARED_ERROR:
        coefs[-1][:] = 0  # start from the mean, which for a constant target is the answer
    hidden = [ACTIVATIONS[recipe.activation]] * len(recipe.hidden_layer_sizes)
    biases = [np.zeros(width, dtype) for width in widths[1:]]
    if lesson.weights:
        targets = lesson.values[lesson.rows]
        biases[-1][:] = first_biases(lesson.cost, targets, lesson.row_weights, lesson.n_outputs)
    return Network(coefs, biases, [*hidden, Activation.IDENTITY])


class Member:
    """A network that is ready to be trained. It is far lighter than an estimator."""

    checkpointed = "run", "holdout"

    def __init__(self, engine: Engine, lesson: Lesson, recipe: Recipe, seed: int) -> None:
        self.lesson, self.recipe, self.seed, self._engine = lesson, recipe, seed, engine
        rng = np.random.default_rng(seed)
        self.network = new_network(lesson, recipe, rng, engine.dtype)
        self.holdout = self._hold_out(rng) if recipe.early_stopping else None
        self.descent = Descent(recipe.learning_rate, "adam", 0.9, recipe.weight_decay, "linear")
        feed = self.lesson.feed
        batches = feed.batches(recipe.batch_size, seed, shuffle=True)
        program = engine.record(feed, self._rule(rng), batches.largest, self.descent)
        self.run = Run(engine, program, batches, recipe.max_iter, self.descent)

    @property
    def parameters(self) -> list[Array]:
        return [*self.network.coefs, *self.network.intercepts]

    def _rule(self, rng: np.random.Generator) -> Rule:
        return Backpropagation(self.network, self.lesson.targets)

    def _hold_out(self, rng: np.random.Generator) -> Holdout | None:
        rows, strata = self.lesson.rows, self.lesson.strata
        if not has_spare_rows(strata[rows]):
            return None
        parts = split_rows(rows, strata, self.recipe.validation_fraction, rng)
        self.lesson, held = map(self.lesson.at_rows, parts)
        patience = Patience(self.recipe.n_iter_no_change, 0.0)
        return Holdout(self._engine, held.feed, held.targets, self.network, patience)

    def review(self) -> None:
        """To be called once after each slice."""
        if self.holdout and self.run.done % self.run.batches.per_epoch == 0:
            self.run.machine.store()
            self.run.is_stopped = self.holdout.should_stop()

    def finish(self) -> None:
        self.run.machine.store()
        refuse_exploded(self.parameters, self.run, self.recipe.learning_rate)
        if self.holdout:
            self.holdout.restore_best()

    def outputs(self, feed: Feed) -> Array:
        """Probabilities, or predictions."""
        values = self._engine.evaluate(self.network.after(feed))
        return LINKS[self.lesson.cost](values.astype(np.float64))

    def as_estimator(self, **placement: object) -> DeepNetwork:
        """A fitted estimator with these weights, for a lesson of classes or of real targets."""
        lesson = self.lesson
        kind: Any = DeepRegressor if lesson.classes is None else DeepClassifier
        own = {"dtype": self._engine.dtype.name, "random_state": self.seed % 2**32}
        model = kind(standardize=False, **own | vars(self.recipe) | placement)
        if lesson.classes is None:
            model.target_scaler_ = Scaler.identity(lesson.n_outputs)
            model.flat_target_ = lesson.n_outputs == 1
        else:
            model.classes_, model.label_dtype_ = lesson.classes, lesson.classes.dtype.name
            model.multilabel_ = False
        model.__dict__.update(
            n_features_in_=lesson.table.shape[1],
            scaler_=Scaler.identity(lesson.table.shape[1]),
            n_outputs_=lesson.n_outputs,
            blocks_=[],
            activations_=[self.recipe.activation] * len(self.recipe.hidden_layer_sizes),
            coefs_=self.network.coefs,
            intercepts_=self.network.intercepts,
            seed_=self.seed,
            optimizer_state_=self.descent.state,
            n_steps_=self.run.done,
            n_iter_=len(self.run.losses),
            n_samples_seen_=len(lesson.rows),
            n_unlabeled_=0,
            mean_weight_=1.0,
            loss_curve_=self.run.losses,
            validation_loss_curve_=self.holdout.losses if self.holdout else None,
        )
        return model


def train_together(members: Sequence[Member], title: str | None = None) -> None:
    """With a `title`, show a progress bar. Early stopping returns to Python after each epoch."""
    by_epochs = any(member.holdout for member in members)
    with stage(*members) as checkpoint, progress(title, [m.run for m in members]) as report:
        while learning := [member for member in members if member.run.remaining]:
            advance_together([member.run for member in learning], within_epoch=by_epochs)
            report()
            for member in learning:
                member.review()
            checkpoint()
    for member in members:
        member.finish()
