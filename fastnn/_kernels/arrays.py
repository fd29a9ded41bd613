"""Work on an array, for callers that need not know whether it is NumPy's or on a card."""

from __future__ import annotations

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastnn._kernels.cuda.arrays import DeviceArray, empty, outline, scan, zeros_in_order


@contextmanager
def letting_go() -> Iterator[None]:
    """A notebook keeps the last traceback. After running out, that must not keep the memory."""
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)
        raise


def empty_beside(other: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """A new array, on the card if `other` is."""
    if isinstance(other, DeviceArray):
        return empty(other.device, shape, dtype)
    return np.empty(shape, dtype)


def zeros_like(other: Any, dtype: Any) -> Any:
    """Zeros in the place, shape and order of a matrix."""
    return (zeros_in_order if isinstance(other, DeviceArray) else np.zeros_like)(other, dtype)


def extremes(array: Any) -> tuple[float, float]:
    """The lowest and highest value. One NaN makes both NaN."""
    lows, highs = scan(array) if isinstance(array, DeviceArray) else (array, array)
    return float(lows.min()), float(highs.max())


def all_finite(array: Any) -> bool:
    return all(map(math.isfinite, extremes(array)))


def shares_memory(array: Any, other: Any) -> bool:
    first, second = (outline(a) if isinstance(a, DeviceArray) else a for a in (array, other))
    return np.shares_memory(first, second)
