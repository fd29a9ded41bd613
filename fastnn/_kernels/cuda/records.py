"""What the host tells the kernels: records whose every field takes one word.

In its word an `int` has 32 bits, a `Long` 64, and a `float` the program's dtype. Records nest.
"""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple, NewType, get_type_hints

import numpy as np

from fastnn._kernels import ops

WORD = 8
Long = NewType("Long", int)


class Operand(NamedTuple):
    """A buffer's place in its machine's memory, in elements. With `start` 0 there is none."""

    start: Long
    stride: int
    """From row to row; 0 where one row serves for all."""
    columns: int = 0
    per_example: int = 0


class Table(NamedTuple):
    """A dense or CSR table in global memory. Strides are in elements."""

    address: Long
    dtype: int
    rows: Long
    row_stride: Long
    column_stride: Long
    staged: int = 0
    """Whether it holds only the rows of the steps in hand, in their order."""
    indptr: Long = Long(0)
    indices: Long = Long(0)
    background: Long = Long(0)
    """What the zeros of each column of a CSR table have been scaled to."""


class FactorRecord(NamedTuple):
    start: Long
    stride: int
    along_depth: int
    """Whether its rows run along the dimension that is summed over."""


class ProductRecord(NamedTuple):
    """weight * left @ right. With a `depth` of 0, `left` holds the result from cuBLAS."""

    left: FactorRecord
    right: FactorRecord
    depth: int
    weight: float
    per_row: int
    """Whether the weight is still to be divided by the number of rows in the batch."""


class TaskRecord(NamedTuple):
    """Some products, then operations on their sum. It has the warps of its stage below `end`."""

    end: int
    n_warps: int
    rows: int
    columns: int
    per_example: int
    lanes_per_row: int
    """For an operation on whole rows; otherwise 0."""
    tile: int
    """Which shape of tile its products use, from 1; with 0 each thread makes its own sums."""
    products: int
    n_products: int
    operations: int
    n_operations: int
    first_loss: int
    """Where its warps leave their losses, or -1."""


class Stage(NamedTuple):
    """Tasks that may run at the same time."""

    tasks: int
    n_warps: int


class Header(NamedTuple):
    """The start of a machine's memory."""

    job: Long
    """The address of the job in hand. A graph's arguments are frozen, so it is found here."""
    n_elements: Long
    stages: int
    n_stages: int


class DeviceJobRecord(NamedTuple):
    """Consecutive steps of a machine. From `memory` on, the fields are addresses."""

    made: Long
    n_steps: Long
    start: Long
    first_batch: Long
    seed: Long
    shuffle: int
    n_rows: Long
    per_epoch: Long
    smaller: Long
    n_larger: Long
    """How many of an epoch's batches have one row more than `smaller`."""
    batch_rows: int
    n_losses: int
    memory: Long
    subset: Long
    rates: Long
    indices: Long
    """The rows of each step, filled out to `batch_rows` with -1."""
    partial_losses: Long
    losses: Long


Windows: Any = NamedTuple("Windows", [(name, Long) for name in ops.field_types(ops.Windows)])  # type: ignore[misc]


def _record_for(kind: type[ops.Operation]) -> Any:
    """An operation's code, fields and properties. Its terms are the task's products instead."""
    kinds = {"Buffer": Operand, "Written": Operand, "Source": Table, "float": float, "int": Long}
    kinds["Windows"] = Windows
    fields = [(name, kinds.get(own, int)) for name, own in kind.fields.items() if name != "terms"]
    derived = [(name, float) for name, value in vars(kind).items() if isinstance(value, property)]
    return NamedTuple(kind.__name__, [("code", int), *fields, *derived])


RECORDS: dict[type, Any] = {kind: _record_for(kind) for kind in ops.OPERATIONS}


class Opcode(NamedTuple):
    value: int


@functools.cache
def field_kinds(kind: Any) -> tuple[Any, ...]:
    return tuple(get_type_hints(kind).values())


@functools.cache
def _codes(kind: Any, real: str) -> str:
    if hasattr(kind, "_fields"):
        return "".join(_codes(field, real) for field in field_kinds(kind))
    return {int: "i4x", Long: "q", float: "f4x" if real == "f" else "d"}[kind]


@functools.cache
def n_words(kind: Any) -> int:
    return struct.calcsize("<" + _codes(kind, "d")) // WORD


OPERATION_WORDS = max(map(n_words, RECORDS.values()))


def pack(record: Any, dtype: np.dtype[Any]) -> bytes:
    kind: Any = type(record)
    return struct.pack("=" + _codes(kind, dtype.char), *_flatten(record, dtype.type, []))


def _flatten(record: tuple[Any, ...], real: type, values: list[Any]) -> list[Any]:
    for value in record:
        if isinstance(value, tuple):
            _flatten(value, real, values)
        else:  # NumPy rounds a float that is too large to infinity, where `struct` would raise
            values.append(real(value) if isinstance(value, float) else value)
    return values
