"""A mask of the entries that are known."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn._base.cells import is_frame
from fastnn._base.tables import dense
from fastnn._base.types import Array


def without_hidden(X: Any, mask: Any) -> tuple[Any, Array]:
    """X with zeros where the mask is False, and the mask as a row of bytes for each of X's."""
    values, flags = np.asarray(dense(X)), np.asarray(dense(mask))
    if flags.shape not in (values.shape, values.shape[1:]) or values.ndim < 2:
        raise ValueError(
            f"mask must have the shape of X, {values.shape}, or of one row, not {flags.shape}."
        )
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise ValueError("mask must hold True for the known entries and False for the others.")
    flags = np.broadcast_to(flags.astype(bool, copy=False), values.shape)
    cleared = np.where(flags, values, 0)
    if is_frame(X):
        import narwhals.stable.v2 as narwhals

        frame = narwhals.from_native(X)
        columns = dict(zip(frame.columns, cleared.astype(float).T, strict=True))
        cleared = narwhals.from_dict(columns, backend=frame.implementation).to_native()
    return cleared, flags.reshape(len(flags), math.prod(flags.shape[1:])).view(np.uint8)
