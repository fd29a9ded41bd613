"""Two unbounded layers have a density only if the energy rises in every direction."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array
from fastnn._rules.boltzmann.machine import Model

STRONGEST, MARGIN = 0.999, 0.999  # the second saves finding the same direction again
SEARCH_STEPS, MOST_STARTS, MOST_REPAIRS = 60, 64, 100


def weaken_couplings(model: Model) -> None:
    """Shrink the weights, in place, along any direction of h in which they outweigh its potential.

    With v summed out, h has the energy |h / width|² / 2 - |Wᵀh / σ|² / 2 and terms of lower order.
    """
    assert model.log_variance is not None
    sigma, n_hidden = np.exp(model.log_variance.astype(np.float64) / 2), len(model.c)
    skews = (
        model.hidden_shape[1].astype(np.float64) if model.hidden == "drelu" else np.zeros(n_hidden)
    )
    widths = np.exp(skews), np.exp(-skews) * (model.hidden != "relu")
    for _ in range(MOST_REPAIRS):
        coupling, h = _strongest(model.W / sigma, *widths)
        if coupling <= STRONGEST:
            return
        model.W[...] -= (1 - MARGIN * STRONGEST / coupling) * np.outer(h, h @ model.W) / (h @ h)
    model.W[...] *= min(STRONGEST / _strongest(model.W / sigma, *widths)[0], 1)


def _strongest(weights: Array, above: Array, below: Array) -> tuple[float, Array]:
    """By the power method from both ends of the longest units, with a width for each side of 0."""
    longest = weights[np.argsort(-np.square(weights).sum(axis=1))[:MOST_STARTS]]
    v = np.r_[longest, -longest, np.linalg.svd(weights, full_matrices=False)[2][:1] * [[1], [-1]]]
    for _ in range(SEARCH_STEPS):
        inputs = v @ weights.T
        widths = np.where(inputs > 0, above, below)
        standard = inputs * widths
        h = widths * standard / (np.linalg.norm(standard, axis=1, keepdims=True) + 1e-300)
        v = h @ weights
    couplings = np.linalg.norm(v, axis=1)
    return float(couplings.max()), h[couplings.argmax()]
