"""Which columns and rows each member sees, and which rows are kept from it."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._estimator.frames import find_columns
from fastnn._estimator.splitting import deal_folds, has_spare_rows, split_rows


def read_views(views: Sequence[Any], model: Any) -> list[Array]:
    found = find_columns(views, model, "diversity")
    for view, columns in zip(views, found, strict=True):
        if columns.ndim != 1 or len(columns) == 0:
            raise ValueError(f"Each view in diversity must list some columns, not {view!r}.")
    return found


def subspace(max_features: float, n_features: int, rng: np.random.Generator) -> Array:
    is_count = isinstance(max_features, Integral)
    count = int(max_features) if is_count else max(round(max_features * n_features), 1)
    if count > n_features:
        raise ValueError(f"max_features is {count}, but X has {n_features} feature(s).")
    return np.sort(rng.choice(n_features, count, replace=False))


def row_share(max_samples: float | None, n_rows: int) -> float:
    if not isinstance(max_samples, Integral):
        return float(max_samples or 1)
    if int(max_samples) > n_rows:
        raise ValueError(f"max_samples is {max_samples}, but X has {n_rows} rows with any weight.")
    return int(max_samples) / n_rows


def draw_rows(
    rows: Array, strata: Array, share: float, repeats: bool, rng: np.random.Generator
) -> Array:
    """That share of each stratum, and at least one row, so that no member loses a rare class."""
    if share == 1 and not repeats:
        return rows
    rows = rows if repeats else rng.permutation(rows)
    rows = rows[np.argsort(strata[rows], kind="stable")]
    _, starts, sizes = np.unique(strata[rows], return_index=True, return_counts=True)
    counts = np.diff(np.round(share * sizes.cumsum()), prepend=0).astype(np.intp).clip(1)
    if repeats:
        places = rng.integers(np.repeat(sizes, counts))
    else:
        places = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.sort(rows[np.repeat(starts, counts) + places])


def own_splits(cv: Real, strata: Array, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Stratified rows to train on and to hold out, for a number of folds or a share to hold."""
    n = len(strata)
    if n < 2 or not (isinstance(cv, Integral) or has_spare_rows(strata)):
        raise ValueError(f"A learned combiner needs rows for cv to hold out, but n_samples={n}.")
    if not isinstance(cv, Integral):
        return [split_rows(np.arange(n), strata, float(cv), rng)]
    folds = deal_folds(strata, int(cv), rng)
    return [(np.flatnonzero(folds != i), np.flatnonzero(folds == i)) for i in np.unique(folds)]


def given_splits(cv: Any, X: Any, y: Any, is_kept: Array) -> list[tuple[Array, Array]]:
    """A splitter's or a list's splits of all the rows, renumbered among those that are kept."""
    places, splits = np.cumsum(is_kept) - 1, []
    try:
        given = list(cv.split(X, y)) if hasattr(cv, "split") else cv
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"cv={cv!r} cannot split X and y: {error} If it needs groups, pass its list of splits."
        ) from None
    for split in given:
        try:
            train, held = (places[rows][is_kept[rows]] for rows in map(np.asarray, split))
        except (IndexError, ValueError) as error:
            raise ValueError(f"cv must give pairs of row numbers of X: {error}") from None
        if len(np.intersect1d(train, held)):
            raise ValueError("cv has a split that trains on rows that it holds out.")
        if len(train) and len(held):
            splits.append((train, held))
    if not splits:
        raise ValueError("cv has no split with rows of positive weight on both sides.")
    return splits
