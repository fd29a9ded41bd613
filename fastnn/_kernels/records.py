"""A program as the CPU back ends see it: records of 8-byte fields that point at each other.

An operation's record is its opcode followed by its dataclass's fields, in order. The native back
end reads it as a struct (native/src/records.hpp) and the Numba back end by these dtypes.
"""

from __future__ import annotations

import dataclasses
from typing import Any, get_args

import numpy as np

from fastnn._kernels.ops import Operation, Term

OPERATIONS: tuple[type, ...] = get_args(Operation)
TABLE_DTYPES = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))


def _integers(names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names.split()])


def _fields(kind: type) -> list[tuple[str, type]]:
    fields = dataclasses.fields(kind)
    return [(field.name, np.float64 if field.type == "float" else np.int64) for field in fields]


MATRIX = _integers("data rows columns stride panel_stride batched sparse masks")
SOURCE = _integers("data dtype rows row_stride column_stride indptr indices shift scale clip")
JOB = _integers(
    "operations matrices indices row_losses "
    "n_rows per_epoch seed shuffle first_step rows start n_steps rates losses "
    "bf16 cancel stop_at"
)
RECORDS: dict[type, np.dtype[Any]] = {
    Term: np.dtype(_fields(Term)),
    **{kind: np.dtype([("opcode", np.int64), *_fields(kind)]) for kind in OPERATIONS},
}
