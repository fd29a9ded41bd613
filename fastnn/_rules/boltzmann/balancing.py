"""The last step of a fit, which gives each mode the data's share.

A small change in the weights moves far modes' masses by many nats, and chains show that only some
hundred steps later. So descent leaves the masses wherever their last swing ended. This measures
them by annealing, and solves for the hidden biases that maximise the likelihood. To first order,
adding t to those multiplies a state's weight by exp(t · the hidden units' means).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from fastnn._base.types import Array
from fastnn._rules.boltzmann.annealing import effective_size

CHAINS, ENTRIES, MOST_SWEEPS, FEWEST_STEPS = 640, 2**22, 2**20, 20
DIRECTIONS, DIRECTION_ROWS = 48, 2048
TRIMMED = 0.01  # the share of the chains
NEWTON_STEPS, HALVINGS = 30, 30
RIDGE = 3e-3  # keeps t small, as the first order needs, for units that hardly vary


class Round(NamedTuple):
    n_chains: int
    n_steps: int
    trims: bool


def rounds(n_sweeps: int, n_units: int) -> list[Round]:
    """The first finds any gross error. The second then has nearly equal weights, and is precise."""
    count = min(CHAINS, max(ENTRIES // n_units, 64))
    n_steps = min(n_sweeps, MOST_SWEEPS) // (4 * count)
    plan = [Round(count, n_steps, trims=False), Round(3 * count, n_steps, trims=True)]
    return plan if n_steps >= FEWEST_STEPS else []


def tilt(
    data: Array, chains: Array, log_weights: Array, trims: bool, rng: np.random.Generator
) -> Array:
    """The t, among the principal directions of the data's hidden means, that equates the two.

    It is zero if fewer chains would carry the weight than there are directions. If it `trims` the
    heaviest weights, it is a little biased and far less noisy.
    """
    mean = data.mean(axis=0, dtype=np.float64)
    some = data[:: -(-len(data) // DIRECTION_ROWS)]
    directions = principal_directions(some - mean, DIRECTIONS, rng)
    features = (chains - mean) @ directions.T
    t = _centre(log_weights, features)
    if trims:
        tilted = log_weights + features @ t
        log_weights = log_weights - np.maximum(tilted - np.quantile(tilted, 1 - TRIMMED), 0)
        t = _centre(log_weights, features)
    return t @ directions * (effective_size(log_weights + features @ t) >= len(t))


def principal_directions(centred: Array, most: int, rng: np.random.Generator) -> Array:
    """Orthonormal rows that are about the first of them, by subspace iteration."""
    basis = rng.standard_normal((centred.shape[1], min(most, *centred.shape)))
    for _ in range(3):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    return basis.T


def _centre(log_weights: Array, features: Array) -> Array:
    """The tilt that gives the features a mean of zero, by Newton's method."""

    def cost(t: Array) -> float:
        return float(logsumexp(log_weights + features @ t) + RIDGE * t @ t / 2)

    t = np.zeros(features.shape[1])
    for _ in range(NEWTON_STEPS):
        weights = softmax(log_weights + features @ t)
        gaps = features - (slope := weights @ features)
        curvature = (gaps.T * weights) @ gaps + RIDGE * np.eye(len(t))
        moves = np.outer(0.5 ** np.arange(HALVINGS), np.linalg.solve(curvature, slope + RIDGE * t))
        before = cost(t)
        t = next((t - move for move in moves if cost(t - move) < before), t)
        if before - cost(t) < 1e-6:
            break
    return t
