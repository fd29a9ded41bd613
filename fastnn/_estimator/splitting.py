"""Holding rows out, with each class in proportion."""

from __future__ import annotations

import numpy as np

from fastnn._base.types import Array


def has_spare_rows(strata: Array) -> bool:
    """Whether any row could be held out, and leave its stratum one to train on."""
    return len(np.unique(strata)) < len(strata)


def deal_folds(strata: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Each row's fold, dealt out at random, stratum by stratum."""
    folds = np.empty(len(strata), np.intp)
    folds[np.lexsort((rng.random(len(strata)), strata))] = np.arange(len(strata)) % n_folds
    return folds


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
