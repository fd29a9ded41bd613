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

DRAWN_AT_ONCE = 2**15


def require_room_to_train(n_weights: int, dtype: Any) -> None:
    # Each weight has up to two moments, and all three have a copy in the back end.
    require_memory(8 * np.dtype(dtype).itemsize * n_weights, f"Training {n_weights:,} weights")


def glorot_uniform(rng: np.random.Generator, rows: int, columns: int, dtype: Any = float) -> Array:
    bound, weights = math.sqrt(6 / (int(rows) + columns)), np.empty((rows, columns), dtype)
    for block in row_blocks(rows, columns, DRAWN_AT_ONCE):
        weights[block] = rng.uniform(-bound, bound, weights[block].shape)
    return weights


def first_layers(
    rng: np.random.Generator,
    shapes: Sequence[tuple[int, int]],
    dtype: Any,
    cost: Cost,
    targets: Array,
    weights: Array | None,
) -> tuple[list[Array], list[Array]]:
    """The weights and biases of layers, the last of which is to give these weighted targets."""
    coefs = [glorot_uniform(rng, *shape, dtype) for shape in shapes]
    intercepts = [np.zeros(outputs, dtype) for _, outputs in shapes]
    intercepts[-1] += first_biases(cost, targets, weights, shapes[-1][1])
    if not cost.is_for_classes:
        coefs[-1][:] = 0  # start from the mean, which for a constant target is the answer
    return coefs, intercepts
