"""Validation rows, and early stopping on them."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._estimator.stopping import Patience
from fastnn._rules.network import Network, Targets

VALIDATION_BATCH = 256


class LossMeter:
    """Gives the mean loss on some rows of whatever weights the network holds when it is called."""

    def __init__(self, engine: Engine, feed: Feed, targets: Targets, network: Network) -> None:
        self._engine = engine
        self._batches = feed.batches(VALIDATION_BATCH, shuffle=targets.compares_rows)
        program = engine.record(
            feed,
            lambda step, x: targets.error(step, network(step, x), gradient=False),
            self._batches.largest,
        )
        self._machine = engine.backend.assemble(program)

    def __call__(self) -> float:
        self._machine.load()
        return self._engine.run_once(self._machine, self._batches)


class Holdout:
    """Measures a network's loss on validation rows, and remembers the weights that did best."""

    checkpointed = "losses", "_best", "_patience"

    def __init__(
        self,
        engine: Engine,
        feed: Feed,
        targets: Targets,
        network: Network,
        patience: Patience | None,
    ) -> None:
        self.losses: list[float] = []
        self._meter, self._patience = LossMeter(engine, feed, targets, network), patience
        self._arrays = [*network.coefs, *network.intercepts]
        self._best: list[Array] = []

    def should_stop(self) -> bool:
        self.losses.append(self._measure())
        return self._is_over(self.losses[-1])

    def count_present_weights(self) -> None:
        """Let the weights from before any new epoch compete for the best."""
        self._is_over(self._measure())

    def _measure(self) -> float:
        loss = self._meter()
        if not np.isfinite(loss):
            raise ValueError(
                "The validation loss is not finite: its rows are too large, or learning_rate is."
            )
        return loss

    def _is_over(self, loss: float) -> bool:
        if self._patience is None:
            return False
        if loss < self._patience.best:
            self._best = [array.copy() for array in self._arrays]
        return self._patience.is_over(loss)

    def restore_best(self) -> None:
        for array, best in zip(self._arrays, self._best, strict=False):
            array[...] = best
