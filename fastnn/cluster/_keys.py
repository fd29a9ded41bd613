"""Coarse values with a number in their low bits, which sort and compare as one integer."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._base.types import Array
from fastnn._kernels.scalar import inlined

LOW_BITS = 2**32 - 1  # those that a coarse float64 leaves free


@inlined
def _round_bits(bits: Any) -> Any:
    return bits + 2**31 & ~LOW_BITS


@inlined
def key_of(value: float, number: int) -> Any:
    """One integer that orders by a positive value to 20 bits, and then by the lower number."""
    return _round_bits(np.float64(value).view(np.int64)) | LOW_BITS - np.int64(number)


@inlined
def value_in(key: int) -> Any:
    return np.int64(key & ~LOW_BITS).view(np.float64)


@inlined
def number_in(key: int) -> Any:
    return ~key & LOW_BITS


def all_coarse(values: Array) -> Array:
    """Positive numbers to 20 bits, so that equal ones stay equal in another unit."""
    return _round_bits(values.astype(np.float64).view(np.int64)).view(np.float64)


def coarse_order(keys: Array) -> Array:
    """A stable sort's order. Their places fit in the free bits, and a plain sort is far quicker."""
    return np.sort(keys.view(np.int64) | np.arange(len(keys))) & LOW_BITS
