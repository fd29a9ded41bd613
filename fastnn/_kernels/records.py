"""A program as the CPU back ends see it: records of 8-byte fields that point at each other.

An operation's record is its code followed by its fields, in order. The Numba back end reads it by
these dtypes, and the native back end as a struct of `cpp_header`.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from fastnn._kernels import normal, ops
from fastnn._kernels.ops import OPERATIONS, Term, Windows

TABLE_DTYPES = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))
CPP_TYPES = {
    "int": "Index",
    "bool": "Index",
    "float": "double",
    "Buffer": "const Matrix*",
    "Written": "const Matrix*",
    "Source": "const Source*",
    "Windows": "const Windows*",
    "tuple[Term, ...]": "const Term* const*",
}


def _integers(names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names.split()])


def _record(fields: dict[str, str]) -> np.dtype[Any]:
    return np.dtype([(name, "f8" if kind == "float" else "i8") for name, kind in fields.items()])


# As in native/src/records.hpp and native/src/job.hpp, which describe the fields.
MATRIX = _integers(
    "data rows columns stride panel_stride per_example sparse masks home destination table rounded"
)
SOURCE = _integers(
    "data dtype rows columns row_stride column_stride indptr indices shift scale bounds filled"
)
JOB = _integers(
    "operations waits matrices indices row_losses losses_per_example "
    "n_rows per_epoch seed shuffle first_step rows start n_steps rates losses "
    "rounds predicts cancel stop_at loads is_beyond"
)
RECORDS: dict[type, np.dtype[Any]] = {
    **{kind: _record(ops.field_types(kind)) for kind in (Term, Windows)},
    **{kind: _record({"code": "int"} | kind.fields) for kind in OPERATIONS},
}


def cpp_header() -> str:
    """What ops.py and normal.py define, which setup.py writes out as operations.hpp."""
    return "\n".join(_cpp_lines()) + "\n"


def _cpp_lines() -> Iterator[str]:
    def struct(name: str, fields: dict[str, str]) -> str:
        members = (f"{CPP_TYPES.get(kind, kind)} {field};" for field, kind in fields.items())
        return f"struct {name} {{ {' '.join(members)} }};"

    yield "// Generated from ops.py."
    for name, kind in vars(ops).items():
        if isinstance(kind, type) and IntEnum in kind.__bases__:
            names = [member.lower() for member in vars(kind)["_member_names_"]]
            yield f"enum class {name} : Index {{ {', '.join(names)}, count }};"
    for name, values in vars(normal).items():
        if name.isupper():
            yield f"constexpr double {name}[] = {{{str(np.ravel(values).tolist())[1:-1]}}};"
    yield from (struct(kind.__name__, ops.field_types(kind)) for kind in (Term, Windows))
    yield struct("Operation", {"code": "int"})
    yield from (struct(f"{kind.__name__} : Operation", kind.fields) for kind in OPERATIONS)
    yield "template <class Visitor>"
    yield "FASTNN_INLINE void visit(const Operation& op, Visitor& visitor) { switch (op.code) {"
    for kind in OPERATIONS:
        yield f"case {kind.code}: return visitor(static_cast<const {kind.__name__}&>(op));"
    yield "} }"
