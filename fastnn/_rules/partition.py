"""An RBM's log partition function: exactly, or from annealing in either direction."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastnn._base.types import Array
from fastnn._engine.engine import Engine
from fastnn._engine.feed import Feed, Stage

UNITS_AT_A_TIME = 16


class LogPartition(NamedTuple):
    """log Z, and its standard error, which is zero if it is exact."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value


def enumerated(engine: Engine, log_marginal: Stage, n_units: int) -> LogPartition:
    """The sum over every state of one layer."""
    n_low = min(n_units, UNITS_AT_A_TIME)
    states = _bits(np.arange(2**n_low), n_units)
    feed, total = Feed.of(states).through(log_marginal, 1), -np.inf
    for high in _bits(np.arange(2 ** (n_units - n_low)), n_units - n_low):
        states[:, n_low:] = high
        total = np.logaddexp(total, _log_mean_exp(engine.evaluate(feed)) + n_low * math.log(2))
    return LogPartition(float(total), 0.0)


def from_forward(log_weights: Array, n_hidden: int) -> LogPartition:
    """The weights are unbiased for Z, so the log of their mean is low on average."""
    log_mean = _log_mean_exp(log_weights)
    error = _standard_error(np.exp(log_weights - log_mean))
    return LogPartition(n_hidden * math.log(2) + log_mean, error)


def from_reverse(log_weights: Array, n_hidden: int) -> LogPartition:
    """Each chain bounds its own row's likelihood (Burda, Grosse and Salakhutdinov, 2015)."""
    mean = float(log_weights.mean())
    return LogPartition(n_hidden * math.log(2) - mean, _standard_error(log_weights))


def _bits(numbers: Array, count: int) -> Array:
    return (numbers[:, None] >> np.arange(count) & 1).astype(np.uint8)


def _log_mean_exp(values: Array) -> float:
    return float(values.max() + np.log(np.exp(values - values.max()).mean()))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))
