"""Validation rows, and early stopping on them."""

from __future__ import annotations

import numpy as np

from fastnn._estimator.stopping import Patience
from fastnn._kernels.ops import Array
from fastnn._steps.engine import Engine
from fastnn._steps.feed import Feed
from fastnn._steps.network import Network, Targets

VALIDATION_BATCH = 256


def split_rows(
    rows: Array, strata: Array | None, fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Training and validation rows, in proportion in each stratum. Each keeps a row to train on."""
    rows = rng.permutation(rows)
    groups = np.zeros(len(rows)) if strata is None else strata[rows]
    order = np.argsort(groups, kind="stable")
    rows, groups = rows[order], groups[order]
    spare = np.flatnonzero(groups[1:] == groups[:-1]) + 1
    if len(spare) == 0:
        raise ValueError(
            f"early_stopping needs rows to hold out, and n_samples={len(rows)} leaves none. "
            "Pass X_val and y_val, or turn it off."
        )
    count = min(max(round(fraction * len(rows)), 1), len(spare))
    held = spare[(2 * np.arange(count) + 1) * len(spare) // (2 * count)]
    return np.sort(np.delete(rows, held)), np.sort(rows[held])


class LossMeter:
    """Gives the mean loss on some rows of whatever weights the network holds when it is called."""

    def __init__(self, engine: Engine, feed: Feed, targets: Targets, network: Network) -> None:
        self._engine = engine
        self._batches = feed.batches(VALIDATION_BATCH)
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
