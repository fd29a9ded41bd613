"""The rounds of annealing and tilting that end a Boltzmann machine's fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.feed import Feed
from fastnn._kernels.ops import Buffer
from fastnn._rules.boltzmann.annealing import anneal
from fastnn._rules.boltzmann.balancing import Round, tilt
from fastnn._rules.boltzmann.hidden import HIDDEN_UNITS
from fastnn._rules.boltzmann.machine import Machine
from fastnn._rules.boltzmann.partition import forward

TRUSTED_GAIN, NOISE = 2.0, 1.0  # nats
PARTS = 0, 0.25, 0.5, 1  # of a tilt, which is right only to first order


class Balancer:
    """Moves a block's hidden biases. `as_states` makes visible states of the data's `rows`."""

    def __init__(
        self, block: Any, rows: Feed, as_states: Callable[[Machine, Buffer], Buffer]
    ) -> None:
        self._block, self._engine, self._biases = block, block._engine(), block.intercept_hidden_
        self._rng = np.random.default_rng([block.seed_, 0, 8])
        self._data = rows.through(
            lambda step, x: as_states(Machine(step, block._model), x), block._n_visible
        )
        self._measured: list[tuple[float, Array]] = []

    def run(self, plan: list[Round]) -> None:
        """A tilt can raise a mode that no chain was in. So a large one is measured in its turn,
        and one that did harm is undone."""
        if is_doubtful := [*map(self._tilt, plan)][-1] > TRUSTED_GAIN:
            self._tilt(plan[-1])
        best, biases = max(self._measured, key=lambda own: own[0])
        if is_doubtful or best > self._measured[-1][0] + NOISE:
            self._biases[:] = biases

    def _tilt(self, own: Round) -> float:
        """Returns the nats that it promises."""
        block, rng, start = self._block, self._rng, self._biases.copy()
        states, log_weights = anneal(
            self._engine, block._model, block._explore(), own.n_chains, own.n_steps, rng
        )
        chains, span = Feed.of(states), HIDDEN_UNITS[block.hidden_].span
        wanted, found = (self._hidden_means(rows) / span for rows in (self._data, chains))
        move = tilt(wanted, found, log_weights, own.trims, rng) / span
        log_weights, likelihoods = log_weights - self._log_marginals(chains), []
        for part in PARTS:
            self._biases[:] = start + part * move
            log_z = forward(log_weights + self._log_marginals(chains)).value
            likelihoods.append(self._log_marginals(self._data).mean() - log_z)
        self._biases[:] = start + PARTS[np.argmax(likelihoods)] * move
        self._measured.append((likelihoods[0], start))
        return float(max(likelihoods) - likelihoods[0])

    def _hidden_means(self, rows: Feed) -> Array:
        return self._engine.evaluate(rows.through(self._block._hidden_means, len(self._biases)))

    def _log_marginals(self, rows: Feed) -> Array:
        feed = rows.through(lambda step, v: Machine(step, self._block._model).log_marginal(v), 1)
        return self._engine.evaluate(feed)[:, 0].astype(np.float64)
