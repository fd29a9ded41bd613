"""Other libraries' arrays in host memory, seen as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np


def plain(value: Any, name: str, is_written: bool) -> Any:
    """Without what a framework has wrapped around its memory, on the host or on a GPU."""
    if getattr(value, "requires_grad", False):
        if is_written:
            raise ValueError(
                f"{name} requires grad, and autograd would not see it being written in place. "
                "Pass tensor.detach(), which shares its memory."
            )
        value = value.detach()
    if getattr(value, "is_neg", bool)():  # its memory would be exported without the sign
        if is_written:
            raise ValueError(f"{name} is a lazily negated view, and cannot be written in place.")
        return value.resolve_neg()
    if hasattr(value, "_trace") and any(kind.__name__ == "Tracer" for kind in type(value).__mro__):
        raise TypeError(
            f"{name} is being traced by JAX, and has no values yet. Under jax.jit, call the kernel "
            "through jax.pure_callback, as docs/kernels.md shows."
        )
    return value


def borrow(value: Any, name: str, is_written: bool) -> Any:
    """A view of whatever offers a buffer or DLPack, and anything else as it is."""
    try:
        # The buffer comes first, because only there can JAX say that its arrays are immutable.
        return np.asarray(memoryview(value))
    except (TypeError, BufferError):
        return _by_dlpack(value, name, is_written) if hasattr(value, "__dlpack__") else value


def _by_dlpack(value: Any, name: str, is_written: bool) -> Any:
    try:
        return np.from_dlpack(value, copy=False) if is_written else np.from_dlpack(value)
    except (TypeError, BufferError, RuntimeError) as error:
        if is_written and isinstance(error, TypeError):
            raise ValueError(
                f"{name} is written in place, which takes DLPack 1.0 and NumPy 2.2.5 ({error})."
            ) from error
        dtype = f", of dtype {value.dtype}," if hasattr(value, "dtype") else ""
        raise ValueError(f"{name}{dtype} cannot be shared with NumPy: {error}") from error


def whereabouts(value: Any) -> tuple[Any, ...] | None:
    """While this stays the same, so does a view of the value. None where that cannot be told."""
    if type(value) is np.ndarray:
        return id(value), value.shape, value.strides, value.dtype, value.flags.num
    if getattr(value, "is_cpu", False) and not (value.is_neg() or value.is_sparse):
        return value.data_ptr(), value.shape, value.stride(), value.dtype, value.requires_grad
    return None


def is_view_of(array: Any, value: Any) -> bool:
    """For a value that has `whereabouts`."""
    return array is value or (
        type(value) is not np.ndarray and array.ctypes.data == value.data_ptr()
    )
