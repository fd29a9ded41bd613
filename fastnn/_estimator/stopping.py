"""When a fit ends before its last epoch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np


class Patience:
    """Runs out after so many epochs in a row fail to beat the best loss by `tol`."""

    checkpointed = "best", "_waited"

    def __init__(self, epochs: int, tol: float) -> None:
        self.epochs, self.tol = epochs, tol
        self.best, self._waited = np.inf, 0

    def is_over(self, loss: float) -> bool:
        self._waited = 0 if loss < self.best - self.tol else self._waited + 1
        self.best = min(self.best, loss)
        return self._waited >= self.epochs


class Judge(Protocol):
    def should_stop(self) -> bool:
        """Asked after each epoch, with the fitted attributes up to date."""


class ScoreCurve:
    """Adds a score to a model's `validation_scores_` after each epoch, held to any `tol`."""

    checkpointed: tuple[str, ...] = "scores", "patience"

    def __init__(self, model: Any, score: Callable[[], float]) -> None:
        self.scores, self.score = model.validation_scores_, score
        self.patience = None if model.tol is None else Patience(model.n_iter_no_change, model.tol)

    def should_stop(self) -> bool:
        self.scores.append(float(self.score()))
        return bool(self.patience and self.patience.is_over(-self.scores[-1]))


@dataclass
class StoppingRules:
    """Everything that has a say after an epoch."""

    judge: Judge | None = None
    patience: Patience | None = None
    callback: Callable[[], Any] | None = None

    checkpointed = "judge", "patience"

    @classmethod
    def of(cls, model: Any, judge: Judge | None) -> StoppingRules:
        """A `judge` replaces the test of `tol`."""
        is_patient = model.tol is not None and not judge
        patience = Patience(model.n_iter_no_change, model.tol) if is_patient else None
        return cls(judge, patience, model.callback and partial(model.callback, model))

    @property
    def reads_weights(self) -> bool:
        return bool(self.judge or self.callback)

    @property
    def needs_epochs(self) -> bool:
        return bool(self.reads_weights or self.patience)

    def says_stop(self, loss: float) -> bool:
        verdicts = [  # each must hear every epoch
            self.judge and self.judge.should_stop(),
            self.patience and self.patience.is_over(loss),
            self.callback and _is_true(self.callback()),
        ]
        return any(verdicts)


def _is_true(result: Any) -> bool:
    """Only a boolean of some library counts. A callback may return a score, or what it logged."""
    return (result.item() if getattr(result, "ndim", None) == 0 else result) is True
