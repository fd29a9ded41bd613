"""Visible units in groups, of each of which exactly one is on."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.checks import COUNT
from fastnn._base.tables import dense_blocks
from fastnn._base.types import Array, Table


def read_groups(groups: Any) -> tuple[int, ...]:
    sizes = () if groups is None else np.ravel(groups).tolist()
    if groups is not None and not (np.ndim(groups) == 1 and all(map(COUNT.accepts, sizes))):
        raise ValueError(f"groups must be a sequence of sizes of at least 1, got {groups!r:.200}.")
    return tuple(sizes)


def edges_of(sizes: tuple[int, ...], n_visible: int) -> Array | None:
    """The groups are the last columns."""
    if (total := sum(sizes)) > n_visible:
        raise ValueError(f"groups has {total} units in all, but only {n_visible} are visible.")
    return np.cumsum([n_visible - total, *sizes]) if sizes else None


def require_one_on(table: Table, sizes: tuple[int, ...], name: str) -> None:
    if (edges := edges_of(sizes, table.shape[1])) is None:
        return
    for block in dense_blocks(table if hasattr(table, "nnz") else np.asarray(table)):
        sums = np.add.reduceat(block, edges[:-1], axis=1)
        if (is_wrong := np.abs(sums - 1) > 1e-3).any():
            row, group = np.argwhere(is_wrong)[0]
            raise ValueError(
                f"Each group must sum to 1 in every row, but columns {edges[group]} to "
                f"{edges[group + 1] - 1} of {name} sum to {sums[row, group]:g} in one."
            )
