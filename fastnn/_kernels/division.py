"""The division by which Numba and CUDA kernels turn a flat index into a row and a column."""

from __future__ import annotations

import numpy as np

from fastnn._kernels.scalar import inlined


@inlined
def divided(number: int, divisor: int) -> tuple[int, int]:
    """divmod below 2³², where it is several times cheaper."""
    quotient = np.int64(np.uint32(number) // np.uint32(divisor))
    return quotient, number - quotient * divisor  # type: ignore[return-value]
