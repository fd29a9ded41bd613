"""When a fit ends before its last epoch."""

from __future__ import annotations

from collections.abc import Callable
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


class Watch:
    """Everything that has a say after a model's epoch. A `judge` replaces the test of `tol`."""

    checkpointed = "_judge", "_patience"

    def __init__(self, model: Any, judge: Judge | None) -> None:
        self._model, self._judge = model, judge
        self._callback: Callable[[Any], bool | None] | None = model.callback
        is_patient = model.tol is not None and not judge
        self._patience = Patience(model.n_iter_no_change, model.tol) if is_patient else None
        self.reads_weights = bool(judge or self._callback)
        self.is_kept = self.reads_weights or is_patient

    def says_stop(self, loss: float) -> bool:
        verdicts = [  # each must hear every epoch
            self._judge and self._judge.should_stop(),
            self._patience and self._patience.is_over(loss),
            self._callback and _is_true(self._callback(self._model)),
        ]
        return any(verdicts)


def _is_true(result: Any) -> bool:
    """Only a boolean of some library counts. A callback may return a score, or what it logged."""
    return (result.item() if getattr(result, "ndim", None) == 0 else result) is True
