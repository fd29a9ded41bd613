"""An RBM's log partition function: exactly, or from annealing in either direction."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from fastnn._base.checks import COUNT, check, integer, one_of
from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed
from fastnn._rules.boltzmann.annealing import (
    Route,
    anneal,
    log_z_at_start,
    require_room,
    schedule,
    travel,
)
from fastnn._rules.boltzmann.machine import Machine, Model
from fastnn._rules.boltzmann.mixture import draw_states

STATES_AT_A_TIME, ENTRIES_AT_A_TIME = 2**16, 2**24
# Enumeration's work is its states times all the units. The first is about that of the default AIS.
EXACT_BY_DEFAULT, EXACT_AT_MOST = 2**30, 2**36
METHODS = one_of("auto", "exact", "ais", "reverse_ais")


class LogPartition(NamedTuple):
    """log Z, and its standard error, which is zero if it is exact."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value


class Enumeration:
    """The sum over every state of whichever discrete layer has fewer."""

    def __init__(self, model: Model) -> None:
        n_hidden, n_visible = model.n_hidden, len(model.b)
        self._n_units = n_hidden + n_visible
        self._model, self._n_binary, self._groups = model, n_visible, np.zeros(0, int)
        if model.edges is not None:
            self._n_binary, self._groups = int(model.edges[0]), np.diff(model.edges)
        self._bits = self._n_binary + np.log2(self._groups).sum()
        if model.log_variance is not None:
            self._bits = math.inf
        self._is_of_hidden = (
            model.hidden == "binary" and not model.windows and n_hidden <= self._bits
        )
        if self._is_of_hidden:
            self._bits, self._n_binary, self._groups = n_hidden, n_hidden, self._groups[:0]

    def is_within(self, work: float) -> bool:
        return bool(self._bits <= math.log2(work / self._n_units))

    def __call__(self, engine: Engine) -> LogPartition:
        if not self.is_within(EXACT_AT_MOST):
            raise ValueError(f'{self._obstacle} Use method="ais".')
        choices = [np.arange(2)[:, None]] * self._n_binary + [*map(np.eye, self._groups)]
        width = sum(own.shape[1] for own in choices)
        n_low, most = 1, min(STATES_AT_A_TIME, ENTRIES_AT_A_TIME // width)
        while n_low < len(choices) and math.prod(map(len, choices[: n_low + 1])) <= most:
            n_low += 1
        digits = np.indices([*map(len, choices[:n_low])], np.int32).reshape(n_low, -1)
        low = np.hstack([own.astype(np.uint8)[d] for own, d in zip(choices, digits, strict=False)])
        states = np.pad(low, ((0, 0), (0, width - low.shape[1])))
        layer = Machine.log_hidden_marginal if self._is_of_hidden else Machine.log_marginal
        feed = Feed.of(states).through(lambda step, x: layer(Machine(step, self._model), x), 1)
        engine, total = replace(engine, dtype=np.dtype(np.float64)), -np.inf
        for high in itertools.product(*choices[n_low:]):
            states[:, low.shape[1] :] = np.concatenate([np.zeros(0), *high])
            total = np.logaddexp(total, logsumexp(engine.evaluate(feed)))
        return LogPartition(float(total), 0.0)

    @property
    def _obstacle(self) -> str:
        if math.isinf(self._bits):
            return "The exact partition function is a sum over a discrete layer, and there is none."
        most = int(math.log2(EXACT_AT_MOST / self._n_units))
        return (
            f"The exact partition function is a sum over 2**{self._bits:.0f} states, and at this "
            f"size the limit is 2**{most}."
        )


def estimate(
    engine: Engine,
    model: Model,
    find_route: Callable[[], Route],
    method: str,
    starts: Feed | None,
    n_chains: int,
    n_steps: int,
    rng: np.random.Generator,
) -> LogPartition:
    """Reverse annealing needs the rows that it `starts` from."""
    check("method", method, METHODS)
    check("n_chains", n_chains, integer(2))
    check("n_steps", n_steps, COUNT)
    enumeration, n_chains, n_steps = Enumeration(model), int(n_chains), int(n_steps)
    if method == "exact" or (method == "auto" and enumeration.is_within(EXACT_BY_DEFAULT)):
        return enumeration(engine)
    require_room(model, n_chains, n_steps)
    route = find_route()
    if method != "reverse_ais":
        return forward(anneal(engine, model, route, n_chains, n_steps, rng).log_weights)
    # Each chain bounds its own row's likelihood (Burda, Grosse and Salakhutdinov, 2015).
    assert starts
    states = engine.evaluate(starts.only(np.resize(rng.permutation(starts.n_rows), n_chains)))
    if model.log_variance is None:
        states[...] = draw_states(states, model.edges, rng)
    gains = travel(engine, model, route, states, schedule(n_steps)[::-1], rng)
    value = log_z_at_start(engine, model, route.mixture) - float(gains.mean())
    return LogPartition(value, _standard_error(gains))


def forward(log_weights: Array) -> LogPartition:
    """The weights are unbiased for Z, so the log of their mean is low on average."""
    log_mean = float(logsumexp(log_weights)) - math.log(len(log_weights))
    return LogPartition(log_mean, _standard_error(np.exp(log_weights - log_mean)))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))
