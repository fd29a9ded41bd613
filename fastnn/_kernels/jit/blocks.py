"""The inner loops of a product, as LLVM vectors: Numba itself keeps no row of sums in registers."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ROW_LENGTH = 64
DENSE_ROWS = 6
SQUARE = 8
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _block_bytes(context: Any, rows: int) -> int:
    """How much of each row's sums the registers can hold."""
    features = context.codegen().magic_tuple()[2]
    return (256 if "+avx512f" in features else 64) * (4 if rows == 1 else 1)


def _add_rows(rows: int) -> Any:
    @intrinsic
    def add(_: Any, sums: Any, slab: Any, factors: Any, masks: Any, width: Any) -> Any:
        """sums[r] += factors[r, k] * slab[k] for r < `rows` and each set bit k of `masks`.

        `sums` and `slab` have contiguous rows of ROW_LENGTH, of which the first `width` matter.
        """
        return types.void(sums, slab, factors, types.uint64, types.int64), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (masks, width) = signature.args, arguments[3:]
        sums, slab, factors = (
            context.make_array(kinds[i])(context, builder, arguments[i]) for i in range(3)
        )
        lanes = min(ROW_LENGTH, _block_bytes(context, rows) * 8 // kinds[0].dtype.bitwidth)
        vector = ir.VectorType(context.get_value_type(kinds[0].dtype), lanes)

        def at(array: Any, row: Any, column: Any) -> Any:
            offset = builder.add(builder.mul(row, _INT64(ROW_LENGTH)), column)
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        def broadcast(row: int, k: Any) -> Any:
            address = cgutils.get_item_pointer(
                context, builder, kinds[2], factors, [_INT64(row), k]
            )
            first = builder.insert_element(vector(None), builder.load(address), _INT32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))

        with cgutils.for_range_slice(builder, _INT64(0), width, _INT64(lanes)) as (column, _):
            homes = [at(sums, _INT64(row), column) for row in range(rows)]
            totals = [
                cgutils.alloca_once_value(builder, builder.load(home, align=4)) for home in homes
            ]
            rest = cgutils.alloca_once_value(builder, masks)
            with cgutils.for_range(builder, builder.ctpop(masks)) as loop:
                bits = builder.load(rest)
                builder.store(builder.and_(bits, builder.sub(bits, _INT64(1))), rest)
                k = builder.cttz(bits, cgutils.true_bit) if rows == 1 else loop.index
                values = builder.load(at(slab, k, column), align=4)
                for row, total in enumerate(totals):
                    term = builder.fmul(broadcast(row, k), values, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
            for home, total in zip(homes, totals, strict=True):
                builder.store(builder.load(total), home, align=4)

    return add


add_marked_rows = _add_rows(1)
add_dense_rows = _add_rows(DENSE_ROWS)  # its masks must be the low bits, with no gaps


@intrinsic
def transpose_square(_: Any, to: Any, source: Any, stride: Any) -> Any:
    """Transpose SQUARE rows, `stride` apart from `source` on, into rows of ROW_LENGTH."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, source = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 1)
        )
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), SQUARE)

        def at(array: Any, row: int, stride: Any) -> Any:
            return builder.bitcast(
                builder.gep(array.data, [builder.mul(_INT64(row), stride)]), vector.as_pointer()
            )

        def shuffle(a: Any, b: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(_INT32, SQUARE)(order))

        rows = [builder.load(at(source, row, arguments[2]), align=4) for row in range(SQUARE)]
        for size in 4, 2, 1:  # swap ever smaller blocks
            upper = [SQUARE + i - size if i & size else i for i in range(SQUARE)]
            lower = [SQUARE + i if i & size else i + size for i in range(SQUARE)]
            rows = [
                shuffle(rows[r & ~size], rows[r | size], lower if r & size else upper)
                for r in range(SQUARE)
            ]
        for row, values in enumerate(rows):
            builder.store(values, at(to, row, _INT64(ROW_LENGTH)), align=4)

    return types.void(to, source, types.int64), generate
