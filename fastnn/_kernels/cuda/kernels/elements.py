"""Reading and writing arrays whose dtype is known only at run time, as its place in a list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn._kernels.cuda.arrays import READABLE
from fastnn._kernels.cuda.kernels.registers import fourfold
from fastnn._kernels.cuda.language import device, pointer
from fastnn._kernels.records import TABLE_DTYPES


def switch(cases: dict[int, Callable[..., Any]]) -> Any:
    """A function of (number, arguments) that calls the case of that number."""
    (first, case), *rest = cases.items()
    if not rest:
        return device(lambda number, arguments: case(*arguments))
    others = switch(dict(rest))

    @device
    def choose(number: int, arguments: Any) -> Any:
        return case(*arguments) if number == first else others(number, arguments)

    return choose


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


_READERS = dict(enumerate(map(_reader, READABLE)))

# A reader takes (dtype, (address, four places, zero)), and gives four values of the type of `zero`.
read_any = switch(_READERS)
read_table = switch({code: _READERS[code] for code in range(len(TABLE_DTYPES))})
write_table = switch({code: _writer(READABLE[code]) for code in range(len(TABLE_DTYPES))})
