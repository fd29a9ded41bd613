"""Choosing the networks' weight penalty by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastnn._base.types import Array
from fastnn._estimator.splitting import deal_folds
from fastnn.modular._member_tasks import MemberTask, MemberTrainer
from fastnn.modular._members import Member
from fastnn.modular._training_set import TrainingSet

# Times 1 / rows, these are weight decays. So they mean the same for a network of any share of rows.
PENALTIES = (0.04, 0.2, 1.0, 5.0)
USUAL_PENALTY = 0.2
N_FOLDS = 3
ENOUGH_HELD_OUT = 1000  # rows, after which further folds would tell no more


def choose_penalty(
    networks: Sequence[tuple[TrainingSet, Callable[..., MemberTask]]],
    rng: np.random.Generator,
    trainer: MemberTrainer,
) -> float:
    """The one penalty under which all the held-out rows have the lowest squared error.

    Each network is given as its training set, and a way to order it for part of that and a penalty.
    """
    n_rows, trials = sum(len(training_set.rows) for training_set, _ in networks), []
    for training_set, make_task in networks:
        folds = _folds(training_set, rng)
        for fold in range(min(N_FOLDS, -(-ENOUGH_HELD_OUT * N_FOLDS // n_rows))):
            if (is_held := folds == fold).any():
                kept, held = (
                    training_set.at_rows(training_set.rows[~is_held]),
                    training_set.at_rows(training_set.rows[is_held]),
                )
                error = partial(_squared_error, held)
                trials += [make_task(kept, penalty, error) for penalty in PENALTIES]
    if not trials:
        return USUAL_PENALTY
    scores = np.reshape(trainer.train(trials), (-1, len(PENALTIES))).sum(axis=0)
    return PENALTIES[int(scores.argmin())]


def _folds(training_set: TrainingSet, rng: np.random.Generator) -> Array:
    """Each row's fold. The only row of a class is in none."""
    codes = training_set.strata[training_set.rows]
    return np.where(np.bincount(codes)[codes] > 1, deal_folds(codes, N_FOLDS, rng), -1)


def _squared_error(held: TrainingSet, member: Member) -> float:
    return float(held.row_weights @ np.square(member.outputs(held.feed) - held.answers).sum(axis=1))
