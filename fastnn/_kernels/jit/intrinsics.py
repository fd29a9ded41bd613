"""The few machine operations that Numba has no words for."""

from __future__ import annotations

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
FLUSH_SUBNORMALS = 0x8040
"""The bits of x86's floating-point mode that make subnormals, which are slow there, count as 0."""


@intrinsic
def pointer(_: Any, address: Any, element: Any) -> Any:
    """A pointer to elements of a NumPy scalar type or dtype."""
    result = types.CPointer(element.dtype)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, element), generate


@intrinsic
def atomic_add(_: Any, address: Any, amount: Any) -> Any:
    """Add to the int64 at an address, and return what it was."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        target = builder.inttoptr(arguments[0], _INT64.as_pointer())
        return builder.atomic_rmw("add", target, arguments[1], "seq_cst")

    return types.int64(types.int64, types.int64), generate


@intrinsic
def call(_: Any, address: Any) -> Any:
    """Call the C function `int64 f()` at an address."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], ir.FunctionType(_INT64, []).as_pointer())
        return builder.call(function, [])

    return types.int64(types.int64), generate


@intrinsic
def swap_float_mode(_: Any, keep: Any, add: Any) -> Any:
    """Set this thread's mode to (mode & keep) | add, and return the old one. Only x86 needs it."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, _INT32(0))
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return builder.load(slot)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        read, write = (
            cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.sse.{name}")
            for name in ("stmxcsr", "ldmxcsr")
        )
        address = builder.bitcast(slot, cgutils.voidptr_t)
        builder.call(read, [address])
        old = builder.load(slot)
        builder.store(builder.or_(builder.and_(old, arguments[0]), arguments[1]), slot)
        builder.call(write, [address])
        return old

    return types.int32(types.int32, types.int32), generate
