"""Memory-mapped arrays, which may be larger than memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from fastnn._base.tables import row_blocks
from fastnn._base.types import Array

BLOCK_BYTES = 2**20


def blocks(X: Array) -> Iterator[Array]:
    """A few rows at a time."""
    return (X[rows] for rows in row_blocks(len(X), max(X[:1].nbytes, 1), BLOCK_BYTES))


def map_behind(X: Any) -> Any:
    """The `np.memmap` that X is, or is a view of, or else None."""
    found = None
    while isinstance(X, np.ndarray):
        found, X = X if isinstance(X, np.memmap) else found, X.base
    return found if X is not None else None  # a copy of a map keeps its class, and has no base


def can_be_reopened(X: Array) -> bool:
    """Whether joblib, which sends a map by its file's name, would find these values there."""
    whole = map_behind(X)
    is_in_order = whole.flags.c_contiguous and X.strides[0] >= X.strides[-1] > 0
    return is_in_order and whole.mode != "c" and os.path.exists(whole.filename or "")


def copy_to(file: IO[bytes], X: Array, dtype: Any) -> Array:
    for block in blocks(X):
        file.write(np.ascontiguousarray(block, dtype).data)
    file.flush()
    return np.memmap(file, dtype, "r", shape=X.shape)
