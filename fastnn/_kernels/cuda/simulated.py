"""The primitives of `language.py` in Python, for Numba's simulator. Its memory is the host's."""

from __future__ import annotations

import ctypes
import threading
from typing import Any, NamedTuple

import numpy as np

from fastnn._kernels.cuda.records import WORD, Long, field_kinds

SHARED_BYTES = 2**16


class Pointer(NamedTuple):
    address: int
    dtype: np.dtype[Any]

    def __getitem__(self, index: Any) -> Any:
        return self.elements(index, 1)[0]

    def __setitem__(self, index: int, value: Any) -> None:
        self.elements(index, 1)[0] = value

    def elements(self, index: int, count: int) -> Any:
        size = self.dtype.itemsize
        memory: Any = (ctypes.c_char * (count * size)).from_address(
            self.address + int(index) * size
        )
        return np.frombuffer(memory, self.dtype)


span = range


def pointer(address: int, dtype: Any) -> Pointer:
    return Pointer(int(address), np.dtype(dtype))


def shared(dtype: Any) -> Pointer:
    return pointer(_of_my_block("memory", np.empty(SHARED_BYTES, np.uint8)).ctypes.data, dtype)


def advanced(start: Pointer, count: int) -> Pointer:
    return Pointer(start.address + int(count) * start.dtype.itemsize, start.dtype)


def load4(start: Pointer, index: int) -> tuple[Any, ...]:
    return tuple(start.elements(index, 4))


def store4(start: Pointer, index: int, values: tuple[Any, ...]) -> None:
    start.elements(index, 4)[:] = values


def read(start: Pointer, word: int, kind: Any) -> Any:
    addresses = iter(range(start.address + WORD * int(word), 2**63, WORD))

    def load(kind: Any) -> Any:
        if hasattr(kind, "_fields"):
            return kind(*map(load, field_kinds(kind)))
        if kind is float:
            return pointer(next(addresses), start.dtype)[0]
        return np.int64(pointer(next(addresses), np.int64 if kind is Long else np.int32)[0])

    return load(kind)


def transposed(rows: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(zip(*rows, strict=True))


def sincospi(x: Any) -> tuple[Any, Any]:
    return np.sin(np.pi * float(x)), np.cos(np.pi * float(x))


def _me() -> Any:
    return threading.current_thread()


def _of_my_block(name: str, new: Any) -> Any:
    """What the first thread of this block to ask for it brought."""
    return vars(_me()._manager).setdefault(name, new)


def _my_warp() -> tuple[threading.Barrier, list[Any], int]:
    warp, lane = divmod(_me().thread_id, 32)
    return *_of_my_block(f"warp {warp}", (threading.Barrier(32), [None] * 32)), lane


def sync_warp() -> None:
    _my_warp()[0].wait()


def exchange(value: Any, distance: int) -> Any:
    barrier, values, lane = _my_warp()
    values[lane] = value
    barrier.wait()
    other = values[lane ^ distance]
    barrier.wait()
    return other
