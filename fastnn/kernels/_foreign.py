"""Other libraries' arrays in host memory, seen as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._kernels.contract import refuse_negated


def borrow(value: Any, name: str, is_written: bool) -> Any:
    """A view of whatever offers a buffer or DLPack, and anything else as it is."""
    if value is None or isinstance(value, np.ndarray):
        return value
    try:
        # The buffer comes first, because only there can JAX say that its arrays are immutable.
        return np.asarray(memoryview(value))
    except (TypeError, BufferError):
        return _by_dlpack(value, name, is_written) if hasattr(value, "__dlpack__") else value


def _by_dlpack(value: Any, name: str, is_written: bool) -> Any:
    refuse_negated(value, name)
    try:
        return np.from_dlpack(value, copy=False) if is_written else np.from_dlpack(value)
    except TypeError as error:
        raise ValueError(
            f"{name} is written in place, which takes DLPack 1.0 and NumPy 2.2.5 ({error})."
        ) from error
    except (BufferError, RuntimeError) as error:
        dtype = f", of dtype {value.dtype}," if hasattr(value, "dtype") else ""
        raise ValueError(f"{name}{dtype} cannot be shared with NumPy: {error}") from error
