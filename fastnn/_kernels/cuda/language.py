"""What kernels are written in. This is the only module that imports `numba.cuda`.

Kernels take numbers alone, and reach memory through pointers. Each primitive that Numba lacks is
defined here in LLVM.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from llvmlite import ir
from numba import cuda, from_dtype, types
from numba.cuda import cgutils
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.extending import intrinsic, lower_builtin, models, register_model

from fastnn._kernels.cuda.records import WORD, Long, field_kinds

WARP = 32
int64: Any = np.int64  # Numba's `int` keeps an unsigned number unsigned
_ALL_LANES = 0xFFFFFFFF
_SHARED_SPACE = 3
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def compile_ptx(
    function: Callable[..., None],
    parameters: Sequence[np.dtype[Any]],
    capability: tuple[int, int],
    launch_bounds: tuple[int, int],
) -> str:
    # For device functions Numba asks the driver what to compile for, whatever it has been told.
    card = SimpleNamespace(compute_capability=capability)
    told = mock.patch("numba.cuda.dispatcher.get_current_device", return_value=card)
    with global_compiler_lock, told:
        signature = tuple(map(from_dtype, parameters))
        return cuda.compile_ptx(function, signature, cc=capability, launch_bounds=launch_bounds)[0]


def device(function: Callable[..., Any]) -> Any:
    """A function for kernels to call. It is always inlined."""
    return cuda.jit(device=True, forceinline=True)(function)


# Loops


class _Span(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("span", types.int64)


@register_model(_Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        fields = [("next", types.EphemeralPointer(types.int64))]
        super().__init__(manager, kind, [*fields, ("stop", types.int64), ("step", types.int64)])


@lower_builtin("iternext", _Span)
@iternext_impl(RefType.UNTRACKED)
def _take_next(context: Any, builder: Any, _: Any, arguments: Any, result: Any) -> None:
    state = context.make_helper(builder, _Span(), arguments[0])
    value = builder.load(state.next)
    builder.store(builder.add(value, state.step, flags=["nsw"]), state.next)
    result.set_valid(builder.icmp_signed("<", value, state.stop))
    result.yield_(value)


@intrinsic
def span(_: Any, start: Any, stop: Any, step: Any) -> Any:
    """`range` with a positive step. Numba's own divides to count its turns, and does not unroll."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        state = context.make_helper(builder, _Span())
        first, state.stop, state.step = arguments
        state.next = cgutils.alloca_once_value(builder, first)
        return state._getvalue()

    return _Span()(types.int64, types.int64, types.int64), generate


# Threads, whose numbers the compiler is shown to be small and positive


@device
def thread() -> int:
    return int64(cuda.threadIdx.x) & 1023


@device
def block() -> int:
    return int64(np.uint32(cuda.blockIdx.x))


@device
def n_threads() -> int:
    return int64(np.uint32(cuda.blockDim.x))


@device
def n_blocks() -> int:
    return int64(np.uint32(cuda.gridDim.x))


@device
def sync_block() -> None:
    cuda.syncthreads()


@device
def sync_warp() -> None:
    cuda.syncwarp(_ALL_LANES)


@device
def exchange(value: Any, distance: int) -> Any:
    """The value of the lane whose number is this one's XOR `distance`. Every lane must call it."""
    return cuda.shfl_xor_sync(_ALL_LANES, value, distance)


# Memory


@intrinsic
def shared(_: Any, dtype: Any) -> Any:
    """A pointer to the block's shared memory, whose size the launch gives."""
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        if "shared_memory" not in builder.module.globals:
            unsized = ir.ArrayType(ir.IntType(8), 0)
            ir.GlobalVariable(builder.module, unsized, "shared_memory", _SHARED_SPACE).align = 16
        memory = builder.module.globals["shared_memory"]
        return builder.addrspacecast(memory, context.get_value_type(result))

    return result(dtype), generate


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """A pointer to elements of a NumPy scalar type, in global memory."""
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        # A cast from the global address space would say the same, but hangs NVVM before 13.1.
        start = builder.inttoptr(arguments[0], context.get_value_type(result))
        kind = ir.FunctionType(ir.IntType(1), [cgutils.voidptr_t])
        test = cgutils.get_or_insert_function(builder.module, kind, "llvm.nvvm.isspacep.global")
        builder.assume(builder.call(test, [builder.bitcast(start, cgutils.voidptr_t)]))
        return start

    return result(types.int64, dtype), generate


@intrinsic
def advanced(_: Any, start: Any, count: Any) -> Any:
    """A pointer so many elements further on."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]], inbounds=True)

    return start(start, types.int64), generate


def _vector_at(builder: Any, start: Any, index: Any) -> Any:
    vector = ir.VectorType(start.type.pointee, 4)
    return builder.bitcast(builder.gep(start, [index], inbounds=True), vector.as_pointer())


@intrinsic
def load4(_: Any, start: Any, index: Any) -> Any:
    """Four elements in one access. Their address must be a multiple of 16."""
    result = types.UniTuple(start.dtype, 4)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = builder.load(_vector_at(builder, *arguments), align=16)
        values = [builder.extract_element(vector, _INT32(i)) for i in range(4)]
        return context.make_tuple(builder, result, values)

    return result(start, types.int64), generate


@intrinsic
def store4(_: Any, start: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        target = _vector_at(builder, *arguments[:2])
        vector = ir.Constant(target.type.pointee, ir.Undefined)
        for i in range(4):
            value = builder.extract_value(arguments[2], i)
            vector = builder.insert_element(vector, value, _INT32(i))
        builder.store(vector, target, align=16)
        return context.get_dummy_value()

    return types.void(start, types.int64, types.UniTuple(start.dtype, 4)), generate


@intrinsic
def read(_: Any, start: Any, word: Any, kind: Any) -> Any:
    """The record that begins so many words on. Its floats are of the pointer's type."""

    def type_of(kind: Any) -> Any:
        if not hasattr(kind, "_fields"):
            return start.dtype if kind is float else types.int64
        return types.BaseTuple.from_types([*map(type_of, field_kinds(kind))], kind)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], _INT64.as_pointer())
        words, offsets = builder.gep(words, [arguments[1]], inbounds=True), iter(range(2**16))

        def load(kind: Any) -> Any:
            if hasattr(kind, "_fields"):
                return context.make_tuple(builder, type_of(kind), [*map(load, field_kinds(kind))])
            stored = {float: arguments[0].type.pointee, int: _INT32, Long: _INT64}[kind]
            place = builder.gep(words, [_INT64(next(offsets))], inbounds=True)
            value = builder.load(builder.bitcast(place, stored.as_pointer()), align=WORD)
            return builder.sext(value, _INT64) if kind is int else value

        return load(kind.instance_class)

    return type_of(kind.instance_class)(start, types.int64, kind), generate


# Registers


@device
def circle(turns: Any) -> Any:
    """The cosine and sine of 2π `turns`. Those of `math` fall back on float64 for large angles."""
    real = type(turns)
    if isinstance(turns, np.float32):
        sine, cosine = cuda.libdevice.sincospif(turns + turns)
        return real(cosine), real(sine)
    wide_sine, wide_cosine = cuda.libdevice.sincospi(turns + turns)
    return real(wide_cosine), real(wide_sine)


@intrinsic
def transposed(_: Any, rows: Any) -> Any:
    """zip(*rows), for a tuple of tuples."""
    column = types.BaseTuple.from_types([row.dtype for row in rows])
    result = types.UniTuple(column, len(rows[0]))

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def take(j: int) -> Any:
            values = [builder.extract_value(arguments[0], [i, j]) for i in range(len(rows))]
            return context.make_tuple(builder, column, values)

        return context.make_tuple(builder, result, [*map(take, range(len(result)))])

    return result(rows), generate
