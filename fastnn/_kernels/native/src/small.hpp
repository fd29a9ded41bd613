// Products of matrices that are each one strip wide.
//
// They take less time than it would to cut tiles and choose a method, so their sums go straight
// from registers to whoever finishes them. Such a matrix has no masks, and its stride is STRIP.
#pragma once

#include "passes.hpp"

namespace fastnn {
namespace {

constexpr int STRIP_VECTORS = STRIP / LANES;

FASTNN_INLINE bool are_small(const Matrix& a, const Matrix& b) {
    return max(a.columns, b.columns) <= STRIP;
}

// Some of a small matrix's columns, from a row on.
FASTNN_INLINE Window small_window(const Matrix& matrix, Index row, Index column) {
    return {reinterpret_cast<Vec*>(matrix.data + row * STRIP + column), STRIP_VECTORS};
}

template <int Rows>
FASTNN_INLINE void write_block(const Vec (&block)[Rows], const Matrix& matrix, Index row,
                               Index column) {
    const Window results = small_window(matrix, row, column);
    FOR_UNROLLED (r, Rows) *results[r] = block[r];
}

// Calls visit(row, height) for blocks that cover `rows`. Each begins on a multiple of DRAW_ROWS,
// and the last may run on to one.
template <class Visit>
FASTNN_INLINE void in_blocks(Range rows, Visit visit) {
    Index row = rows.begin;
    for (; rows.end - row >= 7; row += 8) visit(row, std::integral_constant<int, 8>());
    if (rows.end - row >= 3) visit(row, std::integral_constant<int, 4>()), row += 4;
    if (rows.end - row == 2) visit(row, std::integral_constant<int, 2>());
    if (rows.end - row == 1) visit(row, std::integral_constant<int, 1>());
}

// Adds in the order of the dense pass over one slab.
template <bool Transposed, int Rows>
FASTNN_INLINE void add_small_product(const Real* left, Window right, Index depth,
                                     Vec (&sums)[Rows]) {
    for (Index k = 0; k < depth; ++k, left += Transposed ? STRIP : 1)
        FOR_UNROLLED (r, Rows) sums[r] += left[Transposed ? r : r * STRIP] * *right[k];
}

// Calls finish(row, column, sums, height) for blocks of this thread's rows of left @ weights.
template <class Finish>
FASTNN_INLINE void multiply_small(const Matrix& left, const Matrix& weights, bool transposed,
                                  const Context& context, Finish finish) {
    const Index depth = left.columns, columns = transposed ? weights.rows : weights.columns;
    const Range rows = context.my_rows(left);
    for (Index column = 0; column < columns; column += LANES) {
        Vec packed[STRIP][STRIP_VECTORS];
        for (Index k = 0; transposed && k < depth; k += LANES) {
            Vec square[LANES];
            FOR_UNROLLED (i, LANES) square[i] = *small_window(weights, column, k)[i];
            transpose(square);
            FOR_UNROLLED (i, LANES) *packed[k + i] = square[i];
        }
        const Window right =
            transposed ? Window{*packed, STRIP_VECTORS} : small_window(weights, 0, column);
        in_blocks(rows, [&](Index row, auto height) FASTNN_ALWAYS {
            Vec sums[height] = {};
            add_small_product<false>(left.data + row * STRIP, right, depth, sums);
            finish(row, column, sums, height);
        });
    }
}

// Likewise for a weighted sum of products, which has the target's shape. One thread takes it all.
template <class Finish>
FASTNN_INLINE void sum_small_terms(const Term* const* terms, const Matrix& target,
                                   const Context& context, Finish finish) {
    for (Index column = 0; context.worker.rank == 0 && column < target.columns; column += LANES)
        in_blocks({0, target.rows}, [&](Index row, auto constant) FASTNN_ALWAYS {
            constexpr int height = constant;
            Vec sums[height] = {};
            for (auto* next = terms; *next; ++next) {
                const Term& term = **next;
                const Index depth = context.rows(*term.right);
                Vec share[height] = {};
                add_small_product<true>(term.left->data + row, small_window(*term.right, 0, column),
                                        depth, share);
                FOR_UNROLLED (r, height) sums[r] += Real(term.weight / depth) * share[r];
            }
            finish(row, column, sums, constant);
        });
}

}  // namespace
}  // namespace fastnn
