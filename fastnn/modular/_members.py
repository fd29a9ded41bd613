"""Many small networks, each with rows and settings of its own, trained in one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from fastnn._base.types import Array
from fastnn._engine.engine import Engine, Rule
from fastnn._engine.feed import Feed, Scaler
from fastnn._engine.optimizers import Descent
from fastnn._engine.run import Run
from fastnn._engine.step import ACTIVATIONS
from fastnn._estimator.first_weights import best_constant, first_layers, require_room_to_train
from fastnn._estimator.holdout import Holdout
from fastnn._estimator.learners import Learner, train
from fastnn._estimator.splitting import has_spare_rows, split_rows
from fastnn._estimator.stopping import Patience, StoppingRules
from fastnn._estimator.weights import epsilon_for
from fastnn._kernels.ops import Activation, Cost
from fastnn._rules.network import Backpropagation, Network
from fastnn.deep import DeepClassifier, DeepNetwork, DeepRegressor
from fastnn.modular._training_set import TrainingSet

LINKS: dict[Cost, Any] = {
    Cost.SQUARED_ERROR: np.asarray,
    Cost.CROSS_ENTROPY: expit,
    Cost.SOFTMAX: partial(softmax, axis=1),
}
HIDDEN: dict[str, Any] = {"relu": lambda z: np.maximum(z, 0), "tanh": np.tanh, "sigmoid": expit}


@dataclass(frozen=True)
class NetworkSettings:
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


def new_network(
    training_set: TrainingSet,
    network_settings: NetworkSettings,
    rng: np.random.Generator,
    dtype: Any,
) -> Network:
    sizes = network_settings.hidden_layer_sizes
    shapes = [*pairwise([training_set.table.shape[1], *sizes, training_set.n_outputs])]
    require_room_to_train(sum(a * b for a, b in shapes), dtype)
    layers = first_layers(rng, shapes, dtype, training_set.cost)
    layers[1][-1][:] = best_constant(training_set.targets, training_set.feed.rows, shapes[-1][1])
    hidden = [ACTIVATIONS[network_settings.activation]] * len(sizes)
    return Network(*layers, [*hidden, Activation.IDENTITY])


class Member:
    """A network that is ready to be trained. It is far lighter than an estimator."""

    _is_penalized = False

    def __init__(
        self,
        engine: Engine,
        training_set: TrainingSet,
        network_settings: NetworkSettings,
        seed: int,
    ) -> None:
        self.training_set, self.network_settings = training_set, network_settings
        self.seed, self._engine = seed, engine
        rng = np.random.default_rng(seed)
        self.network = new_network(training_set, network_settings, rng, engine.dtype)
        self.holdout = self._hold_out(rng) if network_settings.early_stopping else None
        rate, decay = network_settings.learning_rate, network_settings.weight_decay
        epsilon = epsilon_for(1 if self._is_penalized else training_set.usual_share)
        self.descent = Descent(
            rate, "adam", 0.9, decay, "linear", epsilon=epsilon, is_penalty=self._is_penalized
        )
        feed = self.training_set.feed
        batches = feed.batches(network_settings.batch_size, seed, shuffle=True)
        program = engine.record(feed, self._rule(rng), batches.largest, self.descent)
        self.run = Run(engine, program, batches, network_settings.max_iter, self.descent)

    @property
    def parameters(self) -> list[Array]:
        return [*self.network.coefs, *self.network.intercepts]

    def _rule(self, rng: np.random.Generator) -> Rule:
        return Backpropagation(self.network, self.training_set.targets)

    def _hold_out(self, rng: np.random.Generator) -> Holdout | None:
        if (held := self.training_set.validation) is None:
            rows, strata = self.training_set.rows, self.training_set.strata
            if not has_spare_rows(strata[rows]):
                return None
            parts = split_rows(rows, strata, self.network_settings.validation_fraction, rng)
            self.training_set, held = map(self.training_set.at_rows, parts)
        patience = Patience(self.network_settings.n_iter_no_change, 0.0)
        return Holdout(self._engine, held.feed, held.targets, self.network, patience)

    def outputs(self, feed: Feed) -> Array:
        """Probabilities, or predictions."""
        values = self._engine.evaluate(self.network.after(feed))
        return LINKS[self.training_set.cost](values.astype(np.float64))

    def as_estimator(self, **placement: object) -> DeepNetwork:
        """A fitted estimator with these weights, for classes or for real targets."""
        training_set = self.training_set
        kind: Any = DeepRegressor if training_set.classes is None else DeepClassifier
        own = {
            "dtype": self._engine.dtype.name,
            "precision": self._engine.backend.precision,
            "random_state": self.seed % 2**32,
        }
        model = kind(standardize=False, **own | vars(self.network_settings) | placement)
        if training_set.classes is None:
            model.target_scaler_ = Scaler.identity(training_set.n_outputs)
            model.flat_target_, model.out_activation_ = training_set.n_outputs == 1, "identity"
            model.never_negative_ = np.zeros(training_set.n_outputs, bool)
        else:
            model.classes_, model.multilabel_ = training_set.classes, False
            model.label_dtype_ = training_set.classes.dtype.name
        model.__dict__.update(
            n_features_in_=training_set.table.shape[1],
            scaler_=Scaler.identity(training_set.table.shape[1]),
            n_outputs_=training_set.n_outputs,
            blocks_=[],
            image_shape_=None,
            convolutions_=[],
            activations_=[self.network_settings.activation]
            * len(self.network_settings.hidden_layer_sizes),
            coefs_=self.network.coefs,
            intercepts_=self.network.intercepts,
            seed_=self.seed,
            optimizer_state_=self.descent.state,
            n_steps_=self.run.done,
            n_iter_=len(self.run.losses),
            n_samples_seen_=len(training_set.rows),
            n_unlabeled_=0,
            penalty_=None,
            auto_epochs_=None,
            weight_decay_=self.network_settings.weight_decay,
            mean_weight_=1.0,
            loss_curve_=self.run.losses,
            validation_loss_curve_=self.holdout.losses if self.holdout else None,
        )
        return model


def train_together(members: Sequence[Member], title: str | None = None) -> None:
    """With a `title`, show a progress bar. Early stopping returns to Python after each epoch."""
    train([Learner(m.run, m.parameters, StoppingRules(m.holdout)) for m in members], title)
    for member in members:
        if member.holdout:
            member.holdout.restore_best()
