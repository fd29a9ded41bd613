"""What is noted between the epochs of a Boltzmann machine's fit."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._estimator.stopping import Judge, ScoreCurve
from fastnn._rules.boltzmann import partition
from fastnn._rules.boltzmann.annealing import anneal

CHAINS, FEWEST_STEPS, MOST_STEPS = 32, 100, 2000
EXACT_WORK = 2**22
EXPLORATIONS = 10  # in a fit, beside those of its first epochs


class HeldOutLikelihood(ScoreCurve):
    """log Z comes from a brief annealing, with about as many sweeps as the epoch had rows.

    Exploring takes longer, so a route serves for several epochs.
    """

    checkpointed = *ScoreCurve.checkpointed, "explored"

    def __init__(self, block: Any, rows: Feed, n_rows: int, n_epochs: int) -> None:
        super().__init__(block, self._measure)
        self._block, self._rows = block, block._as_scored(rows).through(block._row_scores, 1)
        self._n_steps = min(max(n_rows // CHAINS, FEWEST_STEPS), MOST_STEPS)
        self._gap = max(n_epochs // EXPLORATIONS, 1)
        self.explored: list[Array] = []
        """The weights for which the route was found, so that a resumed fit finds the same."""
        self._route: Any = None

    def settle(self) -> None:
        """Once the last epoch's weights have been balanced."""
        self.scores[-1] = self._measure()

    def _measure(self) -> float:
        block, epoch = self._block, len(self.scores)
        engine, enumeration = block._fitted_engine(), partition.Enumeration(block._model)
        mean = block._engine(np.float64).evaluate(self._rows).mean() + block._log_jacobian
        if enumeration.is_within(EXACT_WORK):
            return float(mean - enumeration(engine).value)
        if epoch % self._gap == 0 or epoch.bit_count() == 1:
            self.explored[:], self._route = _copies(block), None
        self._route = self._route or with_parameters(block, self.explored)._explore()
        rng = np.random.default_rng([block.seed_, epoch, 6])
        chains = anneal(engine, block._model, self._route, CHAINS, self._n_steps, rng)
        return float(mean - partition.forward(chains.log_weights).value)


class Snapshots:
    """Copies of the weights, after epochs that are evenly spaced on a logarithmic scale."""

    checkpointed = "judge", "epoch", "taken"

    def __init__(self, block: Any, n_epochs: int, judge: Judge | None) -> None:
        self._block, self.judge, self.epoch = block, judge, 0
        count = min(int(block.n_snapshots), n_epochs)
        spaced = np.geomspace(n_epochs, 1, count)[::-1].round().astype(int)
        self._due = np.maximum(spaced, np.arange(1, count + 1)).tolist()
        self._history = block.n_iter_, block.n_steps_
        self.taken: list[list[Array]] = []

    def should_stop(self) -> bool:
        self.epoch += 1
        if self.epoch in self._due:
            self.taken.append(_copies(self._block))
        return bool(self.judge and self.judge.should_stop())

    def models(self) -> list[Any]:
        """Without what only further training needs."""
        block, (first_epoch, first_step), models = self._block, self._history, []
        per_epoch = (block.n_steps_ - first_step) // max(block.n_iter_ - first_epoch, 1)
        for epoch, arrays in zip(self._due, self.taken, strict=False):
            model = with_parameters(block, arrays)
            model.n_iter_, model.n_steps_ = first_epoch + epoch, first_step + epoch * per_epoch
            model.loss_curve_, model.snapshots_ = block.loss_curve_[: model.n_iter_], []
            model.chains_ = model.ladders_ = model.swap_rates_ = model.validation_scores_ = None
            model.optimizer_state_, model.offset_hidden_ = {}, block.offset_hidden_.copy()
            models.append(model)
        return models


def _copies(block: Any) -> list[Array]:
    return [array.copy("K") for array in block._parameters()]


def with_parameters(block: Any, arrays: Sequence[Array]) -> Any:
    other = copy.copy(block)
    other._set_parameters(arrays)
    other._keep_normalizable()
    return other
