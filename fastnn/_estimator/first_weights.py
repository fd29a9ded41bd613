"""Where a network's training starts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn._base.tables import require_memory, row_blocks
from fastnn._base.types import Array
from fastnn._estimator.weights import first_biases
from fastnn._kernels.ops import Cost
from fastnn._rules.network import Targets

DRAWN_AT_ONCE = 2**15
FEW_INPUTS = 32


def require_room_to_train(n_weights: int, dtype: Any) -> None:
    # Each weight has up to two moments, and all three have a copy in the back end.
    require_memory(8 * np.dtype(dtype).itemsize * n_weights, f"Training {n_weights:,} weights")


def glorot_uniform(rng: np.random.Generator, rows: int, columns: int, dtype: Any = float) -> Array:
    bound, weights = math.sqrt(6 / (int(rows) + columns)), np.empty((rows, columns), dtype)
    for block in row_blocks(rows, columns, DRAWN_AT_ONCE):
        weights[block] = rng.uniform(-bound, bound, weights[block].shape)
    return weights


def he_normal(rng: np.random.Generator, rows: int, columns: int, dtype: Any = float) -> Array:
    """For filters, whose outputs feed many more sums than their number says."""
    return rng.normal(0, math.sqrt(2 / rows), (rows, columns)).astype(dtype)


def first_layers(
    rng: np.random.Generator,
    shapes: Sequence[tuple[int, int]],
    dtype: Any,
    cost: Cost,
    n_filtering: int = 0,
) -> tuple[list[Array], list[Array]]:
    """The weights and biases of layers, so many of which have filters. The caller sets the last."""
    draws = [he_normal] * n_filtering + [glorot_uniform] * len(shapes)
    coefs = [draw(rng, *shape, dtype) for draw, shape in zip(draws, shapes, strict=False)]
    intercepts = [np.zeros(outputs, dtype) for _, outputs in shapes]
    # With few inputs, every unit would otherwise bend at the origin.
    if len(shapes) > 1 and shapes[0][0] <= FEW_INPUTS and not n_filtering:
        intercepts[0][:] = rng.permutation(coefs[0][0])
    if not cost.is_for_classes:
        coefs[-1][:] = 0  # start from the mean, which for a constant target is the answer
    return coefs, intercepts


def best_constant(targets: Targets, rows: Array | None, n_outputs: int) -> Array:
    """The outputs that suit these rows best, which a brief fit would be slow to reach."""
    chosen = slice(None) if rows is None else rows
    values = targets.values.scaled(targets.values.table[chosen])
    weights = targets.weights.table[chosen, 0] if targets.weights else None
    if targets.cost == Cost.SQUARED_ERROR:
        return np.average(values, axis=0, weights=weights)
    biases = first_biases(targets.cost, values, weights, n_outputs)
    if targets.cost == Cost.SOFTMAX:
        logs = np.log(np.bincount(values[:, 0].astype(np.intp), minlength=n_outputs) + 0.5)
        return biases + logs - logs.mean()
    if targets.cost == Cost.CROSS_ENTROPY:
        on = values.sum(axis=0, dtype=np.float64)
        return biases + np.log((on + 0.5) / (len(values) - on + 0.5))
    return biases  # the targets of the other costs are scaled to make it zero
