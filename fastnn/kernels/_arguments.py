"""Checks on the arrays that kernels read and write."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from fastnn._kernels import get_backend
from fastnn._kernels.ops import Array, Table
from fastnn._settings import check_settings
from fastnn._steps.engine import Engine
from fastnn._tables import as_numbers


def make_engine(backend: str, n_threads: int | None, dtype: Any) -> Engine:
    check_settings(backend=backend, n_threads=n_threads)
    return Engine(get_backend(backend), n_threads and int(n_threads), np.dtype(dtype))


def float_dtype(table: Table) -> np.dtype[Any]:
    return np.dtype(np.float32 if table.dtype == np.float32 else np.float64)


def parameter_arrays(in_place: bool, **arrays: Any) -> dict[str, Array]:
    """Arrays of one float dtype. Those to be updated in place must already be such."""
    first = next(iter(arrays))
    if not in_place:
        dtype = float_dtype(as_numbers(arrays[first], first))
        return {name: as_numbers(a, name).astype(dtype, copy=False) for name, a in arrays.items()}
    for name, array in arrays.items():
        require_writable(array, name)
        if array.dtype not in (np.float32, np.float64):
            raise ValueError(f"{name} must have dtype float32 or float64, not {array.dtype}.")
        if array.dtype != arrays[first].dtype:
            raise ValueError(
                f"{name} has dtype {array.dtype} but {first} has {arrays[first].dtype}."
            )
    for (name, array), (other_name, other) in combinations(arrays.items(), 2):
        if np.shares_memory(array, other):
            raise ValueError(f"{name} and {other_name} share memory, and both are updated.")
    return {name: np.asarray(array) for name, array in arrays.items()}


def require_writable(array: Any, name: str) -> None:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{name} is written in place and must be a NumPy array, not {type(array)}.")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only, but it is written in place and must be writable.")


def matrix_shape(array: Array, name: str) -> tuple[int, int]:
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"{name} must be a non-empty 2-D array, but has shape {array.shape}.")
    return array.shape


def require_shape(array: Table, name: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}.")


def require_features(table: Table, n_features: int) -> None:
    if table.shape[1] != n_features:
        raise ValueError(f"X has {table.shape[1]} features, but the weights expect {n_features}.")


def require_representable(low: float, high: float, dtype: Any, name: str = "X") -> None:
    if max(-low, high) > float(np.finfo(dtype).max):
        raise ValueError(f"{name} reaches {max(-low, high):g}, which is too large for {dtype}.")


def check_out(out: Array | None, shape: tuple[int, ...], dtype: Any) -> None:
    if out is None:
        return
    require_writable(out, "out")
    require_shape(out, "out", shape)
    if out.dtype != dtype:
        raise ValueError(f"out must have dtype {np.dtype(dtype)}, not {out.dtype}.")


def deliver(result: Array, out: Array | None) -> Array:
    """Results reach `out` only once they are whole, so an error leaves it as it was."""
    if out is None:
        return result
    out[...] = result
    return out
