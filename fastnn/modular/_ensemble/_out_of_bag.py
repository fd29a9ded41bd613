"""Predictions for the training rows, each from the members that were not trained on it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from fastnn._base.types import Array


def says(samples: list[Array], n_rows: int, member_weights: Array) -> Array:
    """The (rows, members) weight of each member on each row, which is 0 in its own sample."""
    table = np.tile(member_weights, (n_rows, 1))
    for member, sample in enumerate(samples):
        table[sample, member] = 0
    if np.count_nonzero(table.any(axis=1)) < 2:
        raise ValueError(
            'oob_score needs rows that some member is not trained on. Set diversity="bootstrap" '
            "or a smaller max_samples."
        )
    return table


def means(outputs: Iterable[Array], table: Array) -> Array:
    """From blocks of (rows, members, columns). A row that every member saw gets NaN."""
    blocks, start = [], 0
    for block in outputs:
        own = table[start : (start := start + len(block))]
        with np.errstate(invalid="ignore"):
            blocks.append(np.einsum("nm,nmc->nc", own, block) / own.sum(axis=1, keepdims=True))
    return np.concatenate(blocks)


def score(found: Array, y: Array, classes: Array | None) -> float:
    """Accuracy or R², unweighted as scikit-learn's is, over the rows that have a prediction."""
    known = ~np.isnan(found[:, 0])
    if classes is None:
        return float(r2_score(y[known], found[known]))
    labels = classes[found[known].argmax(axis=1)]
    return float(accuracy_score(y[known], labels))
