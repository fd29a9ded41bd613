"""Reading and writing arrays whose dtype is known only at run time, as its place in a list."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastnn._kernels.cuda.arrays import READABLE
from fastnn._kernels.cuda.kernels.registers import fourfold
from fastnn._kernels.cuda.language import device, pointer
from fastnn._kernels.records import TABLE_DTYPES
from fastnn._kernels.scalar import switch


def numbered(cases: Iterable[Callable[..., Any]], start: int = 0) -> Any:
    """A function of (number, arguments) that calls the case of that number."""
    by_number = dict(enumerate(cases, start))
    return switch(by_number, by_number, device)


def _reader(name: str) -> Any:
    stored = np.uint16 if name == "bfloat16" else np.dtype(name).type
    widen = device(_from_bfloat16 if name == "bfloat16" else lambda value: value)

    @fourfold
    def convert(zero: Any, value: Any) -> Any:
        return type(zero)(widen(value))

    @device
    def read(address: int, places: Any, zero: Any) -> Any:
        data = pointer(address, stored)
        return convert(zero, (data[places[0]], data[places[1]], data[places[2]], data[places[3]]))

    return read


def _from_bfloat16(bits: Any) -> Any:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


def _writer(name: str) -> Any:
    stored = np.dtype(name).type

    @device
    def write(address: int, place: int, value: Any) -> None:
        pointer(address, stored)[place] = stored(value)

    return write


_READERS = [*map(_reader, READABLE)]

# A reader takes (dtype, (address, four places, zero)), and gives four values of the type of `zero`.
read_any = numbered(_READERS)
read_table = numbered(_READERS[: len(TABLE_DTYPES)])
write_table = numbered(map(_writer, READABLE[: len(TABLE_DTYPES)]))
