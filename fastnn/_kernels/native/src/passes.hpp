// The inner loops of a product: one pass adds a slab's share to every row of a tile's sums.
#pragma once

#include "marks.hpp"

namespace fastnn {
namespace {

constexpr int TILE_WIDTH = 8;  // vectors: enough independent sums to hide their latency
using SumRow = Vec[TILE_WIDTH];

// At most 64 rows of the right factor, which stay in L1, and the left's columns that meet them.
struct Slab {
    const Real* left;
    Index left_stride;
    bool left_transposed;
    const Vec* right;
    Index right_stride;
    Index rows, depth;
    SumRow* sums;
    Real carry;  // 0 if the sums hold nothing yet; only the binary pass multiplies them by it
};

// Makes blocks of `Rows` rows from `row` on while they fit before `end`, and returns the next row.
// A `Narrow` left factor is one strip wide, which makes all its offsets constants.
template <int Rows, int Width, bool Transposed, bool Narrow>
FASTNN_APART Index dense_blocks(const Slab& slab, Index row, Index end, int vector) {
    const Index left_stride = Narrow ? STRIP : slab.left_stride;
    const Index right_stride = slab.right_stride, depth = slab.depth;
    for (; row + Rows <= end; row += Rows) {
        Vec* sums = slab.sums[row] + vector;
        Vec block[Rows][Width];
        const Real* left[Rows];
        FOR_UNROLLED (r, Rows) {
            left[r] = slab.left + (row + r) * (Transposed ? 1 : left_stride);
            if (!Transposed && !Narrow) left[r] = in_register(left[r]);
            FOR_UNROLLED (v, Width)
                block[r][v] = slab.carry == 0 ? Vec{} : sums[r * TILE_WIDTH + v];
        }
        const Vec* right = slab.right + vector;
        const Real* column = left[0];
        for (Index k = 0; k < depth;
             ++k, right += right_stride, column += Transposed ? left_stride : 1) {
            FOR_UNROLLED (r, Rows) {
                const Vec factor = splat(Transposed ? column[r]
                                         : Narrow   ? column[r * STRIP]
                                                    : left[r][k]);
                FOR_UNROLLED (v, Width) block[r][v] += factor * right[v];
            }
        }
        FOR_UNROLLED (r, Rows)
            FOR_UNROLLED (v, Width) sums[r * TILE_WIDTH + v] = block[r][v];
    }
    return row;
}

// Blocks of `Rows` rows for as long as they fit, then of fewer.
template <int Rows, int Width, bool Transposed, bool Narrow = false>
FASTNN_INLINE void dense_rows(const Slab& slab, Index row, int vector) {
    // Running on into the padding is quicker than two more blocks, whose few sums wait on latency.
    const Index end = slab.rows % 4 == 3 ? slab.rows + 1 : slab.rows;
    if (row + Rows <= end)
        row = dense_blocks<Rows, Width, Transposed, Narrow>(slab, row, end, vector);
    constexpr int fewer = Rows == 6 ? 4 : Rows / 2;
    if constexpr (Rows > 1)
        if (row < slab.rows) dense_rows<fewer, Width, Transposed, Narrow>(slab, row, vector);
}

FASTNN_INLINE void dense_pass(const Slab& slab, int width) {
    constexpr int widest = REGISTERS / 8, tall = REGISTERS / 2;
    if (width == 1 && slab.left_transposed) return dense_rows<tall, 1, true>(slab, 0, 0);
    if (width == 1 && slab.left_stride == STRIP)
        return dense_rows<tall, 1, false, true>(slab, 0, 0);
    for (int vector = 0, left = width; left > 0;) {
        const int part = left > widest && left < 2 * widest ? (left + 1) / 2 : min(left, widest);
        with_constant<widest>(part, [&](auto w) FASTNN_ALWAYS {
            constexpr int rows = w == widest ? 6 : 8;
            if (slab.left_transposed) return dense_rows<rows, w, true>(slab, 0, vector);
            dense_rows<rows, w, false>(slab, 0, vector);
        });
        vector += part;
        left -= part;
    }
}

// Calls add(k, row k of the right factor) for each marked k, in order.
template <class Add>
FASTNN_INLINE void for_each_marked(const Slab& slab, Marks marks, Add add) {
    for (; marks; marks &= marks - 1) {
        const Index k = __builtin_ctzll(marks);
        add(k, in_register(slab.right + k * slab.right_stride));
    }
}

// The dense pass, less its multiplications by zero.
template <int Width>
FASTNN_APART void sparse_pass(Slab slab, const Marks* marks) {
    const Index row_stride = slab.left_transposed ? 1 : slab.left_stride;
    const Index depth_stride = slab.left_transposed ? slab.left_stride : 1;
    for (Index row = 0; row < slab.rows; ++row) {
        if (!marks[row] && slab.carry != 0) continue;
        Vec sum[Width];
        FOR_UNROLLED (v, Width) sum[v] = slab.carry == 0 ? Vec{} : slab.sums[row][v];
        const Real* left = slab.left + row * row_stride;
        for_each_marked(slab, marks[row], [&](Index k, const Vec* right) {
            const Vec factor = splat(left[k * depth_stride]);
            FOR_UNROLLED (v, Width) sum[v] += factor * right[v];
        });
        FOR_UNROLLED (v, Width) slab.sums[row][v] = sum[v];
    }
}

// Sums of rows. Loads are what limits this, so two rows go together and share what both need.
template <int Width>
FASTNN_APART void binary_pass(Slab slab, const Marks* marks) {
    const auto add_marked = [&](Vec(&sum)[Width], Marks which) {
        for_each_marked(slab, which, [&](Index, const Vec* right) {
            FOR_UNROLLED (v, Width) sum[v] += right[v];
        });
    };
    for (Index row = 0; row < slab.rows; row += 2) {
        const Marks pair[] = {marks[row], row + 1 < slab.rows ? marks[row + 1] : 0};
        Vec shared[Width] = {};
        add_marked(shared, pair[0] & pair[1]);
        FOR_UNROLLED (r, 2) {
            if (!pair[r] && slab.carry == 1) continue;
            Vec sum[Width];
            FOR_UNROLLED (v, Width)
                sum[v] =
                    slab.carry == 0 ? shared[v] : shared[v] + slab.carry * slab.sums[row + r][v];
            add_marked(sum, pair[r] & ~pair[1 - r]);
            FOR_UNROLLED (v, Width) slab.sums[row + r][v] = sum[v];
        }
    }
}

}  // namespace
}  // namespace fastnn
