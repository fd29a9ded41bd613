"""Checks on the arrays that kernels read and write."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Iterable
from itertools import combinations
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fastnn._base.tables import FLOATS, as_numbers, as_table, require_table, table_dtype
from fastnn._base.types import Array, Table
from fastnn._engine.engine import Engine
from fastnn._kernels import get_backend
from fastnn._kernels.arrays import all_finite, shares_memory, to_host
from fastnn._kernels.cuda.arrays import DeviceArray, adopt, first_card, is_on_a_gpu
from fastnn._rules.settings import check_settings
from fastnn.kernels._foreign import borrow, plain

UNIT_REMEDY = "Scale it first, for example by its maximum."

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_scalars(function: Function) -> Function:
    """Let a 0-d array of any library stand for its value."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        for name, value in options.items():
            if getattr(value, "ndim", None) == 0:
                options[name] = value.item()
        values = [own.item() if getattr(own, "ndim", None) == 0 else own for own in arguments]
        return function(*values, **options)

    return cast(Function, call)


def seed_or_random(seed: int | None) -> int:
    """From the system, so that forked workers draw apart."""
    return int.from_bytes(os.urandom(8)) if seed is None else seed


class Placement:
    """Where a call runs, and so which arrays it can take. A GPU is that of the first on one."""

    def __init__(
        self,
        backend: str,
        n_threads: int | None,
        precision: str = "full",
        arrays: Iterable[Any] = (),
    ) -> None:
        check_settings(backend=backend, n_threads=n_threads, precision=precision)
        card = first_card(arrays) if backend == "cuda" else None
        self._backend: Any = get_backend(backend, precision, card)
        self._n_threads = n_threads and int(n_threads)
        self._settings = backend, n_threads, precision
        self._key = *self._settings, self._backend.instruction_set, self._backend.card

    def __reduce__(self) -> tuple[Any, ...]:
        return Placement, self._settings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placement) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def engine(self, dtype: Any) -> Engine:
        return Engine(self._backend, self._n_threads, np.dtype(dtype))

    def take(self, value: Any, name: str, is_written: bool = False) -> Any:
        """An array as a `DeviceArray` or as NumPy's, in place, and anything else as it is."""
        if value is None or isinstance(value, np.ndarray):
            return value
        if not is_on_a_gpu(value := plain(value, name, is_written)):
            return borrow(value, name, is_written)
        if self._backend.on_host:
            raise ValueError(f'{name} is on a GPU. Pass backend="cuda", or copy it to the host.')
        return adopt(self._backend.device, value, name)

    def on_host(self, value: Any, name: str) -> Any:
        return to_host(self.take(value, name))

    def table(self, value: Any, name: str = "X") -> Table:
        value = self.take(value, name)
        if isinstance(value, DeviceArray):
            return _as_numbers(require_table(value, name), name)
        return as_table(value, name)

    def parameters(self, written: Collection[str] = (), /, **given: Any) -> dict[str, Array]:
        """Arrays of the first one's float dtype. Those to be `written` must already have it."""
        arrays = {name: self.take(array, name, name in written) for name, array in given.items()}
        first = dtype = None
        for name, array in arrays.items():
            array = _updatable(array, name) if name in written else _as_numbers(array, name)
            if first is None:
                first, dtype = name, float_dtype(array)
            if name in written and array.dtype != dtype:
                raise ValueError(f"{name} has dtype {array.dtype} but {first} has {dtype}.")
            arrays[name] = array.astype(dtype, copy=False)
        for (name, array), (other_name, other) in (
            combinations(arrays.items(), 2) if written else ()
        ):
            if (name in written or other_name in written) and shares_memory(array, other):
                raise ValueError(f"{name} and {other_name} share memory, and one is updated.")
        return arrays

    def out(self, out: Any, shape: tuple[int, ...], dtype: Any) -> Out:
        array = self.take(out, "out", is_written=True)
        if array is not None:
            require_writable(array, "out")
            require_dtype(array, "out", shape, dtype)
        return Out(out, array)


class Out(NamedTuple):
    """A caller's `out`, as given and as we write to it."""

    given: Any
    array: Any

    def deliver(self, result: Array) -> Array:
        """Results reach `out` only once they are whole, so an error leaves it as it was."""
        if self.given is None:
            return result
        self.array[...] = result
        return self.given


def float_dtype(table: Table) -> np.dtype[Any]:
    return np.dtype(np.float32 if table.dtype == np.float32 else np.float64)


def _as_numbers(values: Any, name: str) -> Any:
    if not isinstance(values, DeviceArray):
        return as_numbers(values, name)
    if values.ndim > 2:
        raise ValueError(f"{name} has too many dimensions: its shape is {values.shape}.")
    return values.astype(table_dtype(values.dtype), copy=False)


def _updatable(array: Any, name: str) -> Any:
    require_writable(array, name)
    if array.dtype not in FLOATS:
        raise ValueError(f"{name} must have dtype float32 or float64, not {array.dtype}.")
    return array if isinstance(array, DeviceArray) else np.asarray(array)


def require_writable(array: Any, name: str) -> None:
    if not isinstance(array, np.ndarray | DeviceArray):
        raise TypeError(
            f"{name} is written in place and must be a NumPy array, or offer DLPack or the buffer "
            f"protocol, but is a {type(array).__name__}."
        )
    if not (array.writeable if isinstance(array, DeviceArray) else array.flags.writeable):
        raise ValueError(
            f"{name} is read-only, but it is written in place and must be writable. JAX's "
            "arrays never are, and those shared by DLPack only from NumPy 2.2.5 on."
        )
    if _overlaps_itself(array):
        raise ValueError(f"{name} is written in place, but some of its elements share memory.")


def _overlaps_itself(array: Any) -> bool:
    """As a tensor does that was expanded or unfolded, and no slice or transpose of a whole one."""
    if isinstance(array, np.ndarray) and array.flags.forc:
        return False
    span = array.dtype.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < span:
            return 0 not in array.shape
        span += stride * (length - 1)
    return False


def matrix_shape(array: Array, name: str) -> tuple[int, int]:
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"{name} must be a non-empty 2-D array, but has shape {array.shape}.")
    return array.shape


def require_shape(array: Table, name: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}.")


def require_dtype(array: Array, name: str, shape: tuple[int, ...], dtype: Any) -> None:
    require_shape(array, name, shape)
    if array.dtype != dtype:
        raise ValueError(f"{name} must have dtype {np.dtype(dtype)}, not {array.dtype}.")


def require_features(table: Table, n_features: int) -> None:
    if table.shape[1] != n_features:
        raise ValueError(f"X has {table.shape[1]} features, but the weights expect {n_features}.")


def require_finite(arrays: dict[str, Array], n_threads: int | None) -> None:
    for name, array in arrays.items():
        if not all_finite(array, n_threads):
            raise ValueError(f"{name} contains NaN or infinity.")


def require_representable(low: float, high: float, dtype: Any, name: str = "X") -> None:
    if max(-low, high) > float(np.finfo(dtype).max):
        raise ValueError(f"{name} reaches {max(-low, high):g}, which is too large for {dtype}.")
