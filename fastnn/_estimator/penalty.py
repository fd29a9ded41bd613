"""How hard to regularise, found by brief trials of a small network on held-out rows.

A penalty means the same for any number of rows and any batch. docs/algorithms.md has the method.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._engine.optimizers import Descent
from fastnn._engine.run import Run
from fastnn._estimator.first_weights import best_constant, first_layers
from fastnn._estimator.holdout import LossMeter
from fastnn._estimator.learners import Learner, train
from fastnn._estimator.splitting import deal_folds
from fastnn._estimator.stopping import StoppingRules
from fastnn._kernels.ops import Activation, Cost
from fastnn._rules.network import Backpropagation, Network, Targets

TRIED = 10.0, 200.0
USUAL_PENALTY, LEAST_PENALTY = 30.0, 0.1
TRIAL_UNITS, TRIAL_STEPS, TRIAL_EPOCHS, TRIAL_RATE = 32, 250, 3, 0.02
N_FOLDS, ENOUGH_HELD_OUT, MOST_ROWS = 5, 300, 20_000
FLAT_SHARE = 0.1
STEPS, EPOCHS, MOST_EFFORT = 500, 8, 4.0


class Problem(NamedTuple):
    feed: Feed
    targets: Targets
    n_outputs: int
    validation: Problem | None = None

    def only(self, positions: Array) -> Problem:
        return self._replace(feed=self.feed.only(positions))


def share_for(activations: Sequence[str]) -> float:
    """The trials are of ReLUs. Sigmoids, or a lone layer, need larger weights to do as much."""
    return FLAT_SHARE if "sigmoid" in activations or not activations else 1.0


def batch_size_for(n_rows: int) -> int:
    return min(max(n_rows // 64, 32), 128)


def decay_for(penalty: float, n_rows: int, batch_size: int, rate: float) -> float:
    """Adam divides by the noise of a batch's gradient, which falls as the root of its size."""
    return min(penalty * math.sqrt(min(batch_size, n_rows)) / n_rows, 0.5 / (rate or 1))


def epochs_for(penalty: float, n_rows: int, batch_size: int, n_outputs: int) -> int:
    """Rows that need little penalty have more to teach, and so have those of many classes."""
    effort, per_epoch = min(max(math.sqrt(200 / penalty), 1), MOST_EFFORT), -(-n_rows // batch_size)
    effort *= min(max(math.sqrt(n_outputs / 4), 1), 2.5)
    return math.ceil(effort * max(STEPS / per_epoch, min(EPOCHS, 2 + 2000 / per_epoch)))


def choose_penalty(engine: Engine, problems: Sequence[Problem], rng: np.random.Generator) -> float:
    """One for them all."""
    n_rows = sum(problem.feed.n_rows for problem in problems)
    n_folds = min(-(-ENOUGH_HELD_OUT * N_FOLDS // max(n_rows, 1)), N_FOLDS)
    folds = [fold for problem in problems for fold in _folds(problem, n_folds, rng)]
    if not folds:
        return USUAL_PENALTY
    seeds = rng.integers(2**63, size=len(folds)).tolist()
    trials = [[Trial(engine, *f, p, s) for f, s in zip(folds, seeds, strict=True)] for p in TRIED]
    constant = sum(trial.loss() for trial in trials[0])
    train([trial.learner for own in trials for trial in own])
    low, high = (sum(trial.loss() for trial in own) for own in trials)
    mean_rows, classifies = n_rows / len(problems), problems[0].targets.cost.is_for_classes
    n_held = sum(held.feed.n_rows for _, held in folds)
    return _penalty_from(low, high, constant, mean_rows, n_held, classifies)


def _penalty_from(
    low: float, high: float, constant: float, n_rows: float, n_held: int, classifies: bool
) -> float:
    """The more of the loss is noise, and the more the weak penalty lost, the stronger.

    The constants were fitted to 43 tables and toy problems.
    """
    if not (math.isfinite(low + high + constant) and min(low, high, constant) > 0):
        return USUAL_PENALTY
    left, overfit = min(low, high) / constant, min(max(low / high, 0.5), 1.15)
    penalty = 360 * math.sqrt(min(left, 1)) * overfit**4.5
    # A few held-out rows say little, and no few rows show that a class is certain.
    least = USUAL_PENALTY * min(400 / n_rows, 1) if classifies else LEAST_PENALTY
    penalty = max(min(penalty, 1.5 * n_rows), least)
    # Where nothing beat the constant by more than luck would, the answer is near to it.
    luck = max(1.5 / math.sqrt(n_held), 0.03)
    return penalty * 15 ** min(max((left - 1) / luck + 1, 0), 1) ** 2


def _folds(
    problem: Problem, count: int, rng: np.random.Generator
) -> Iterator[tuple[Problem, Problem]]:
    """Rows to train on and to hold out. The only row of a class is never held out."""
    if problem.feed.n_rows > MOST_ROWS:
        problem = problem.only(np.sort(rng.choice(problem.feed.n_rows, MOST_ROWS, replace=False)))
    if problem.validation:
        yield problem, problem.validation
        return
    codes = problem.targets.strata(problem.feed.rows)
    folds = np.where(np.bincount(codes)[codes] > 1, deal_folds(codes, N_FOLDS, rng), -1)
    for fold in range(count):
        if (is_held := folds == fold).any():
            yield problem.only(np.flatnonzero(~is_held)), problem.only(np.flatnonzero(is_held))


class Trial:
    """A network that starts as the best constant."""

    def __init__(
        self, engine: Engine, kept: Problem, held: Problem, penalty: float, seed: int
    ) -> None:
        feed, rng, dtype = kept.feed, np.random.default_rng(seed), engine.dtype
        shapes = [(feed.n_features, TRIAL_UNITS), (TRIAL_UNITS, kept.n_outputs)]
        coefs, biases = first_layers(rng, shapes, dtype, Cost.SQUARED_ERROR)
        biases[-1][:] = best_constant(kept.targets, feed.rows, kept.n_outputs)
        network = Network(coefs, biases, [Activation.RELU, Activation.IDENTITY])

        size = batch_size_for(feed.n_rows)
        decay = decay_for(penalty, feed.n_rows, size, TRIAL_RATE)
        descent = Descent(TRIAL_RATE, "adam", 0.9, decay, "linear")
        batches = feed.batches(size, seed, shuffle=True)
        rule = Backpropagation(network, kept.targets)
        program = engine.record(feed, rule, batches.largest, descent)
        epochs = max(-(-TRIAL_STEPS // batches.per_epoch), TRIAL_EPOCHS)
        run = Run(engine, program, batches, epochs, descent)
        self.learner = Learner(run, [*coefs, *biases], StoppingRules())
        self._meter = LossMeter(engine, held.feed, held.targets, network)
        self._n_held = held.feed.n_rows

    def loss(self) -> float:
        return self._meter() * self._n_held
