"""Holding rows out, with each class in proportion."""

from __future__ import annotations

import numpy as np

from fastnn._kernels.ops import Array


def has_spare_rows(strata: Array) -> bool:
    """Whether any row could be held out, and leave its stratum one to train on."""
    return len(np.unique(strata)) < len(strata)


def deal_folds(strata: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Each row's fold, dealt out at random, stratum by stratum."""
    folds = np.empty(len(strata), np.intp)
    folds[np.lexsort((rng.random(len(strata)), strata))] = np.arange(len(strata)) % n_folds
    return folds
