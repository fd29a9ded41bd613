// Bit masks that let a product skip a matrix's zeros, and add rather than multiply at its ones.
//
// Each 64 columns have two planes of one word per row: the entries that are not 0, then those that
// are neither 0 nor 1. Whoever writes to a matrix that has marks renews them.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

using Marks = std::uint64_t;
constexpr int MARK_BITS = 64;

FASTNN_INLINE Marks* nonzero_marks(const Matrix& matrix, Index column) {
    return matrix.marks + std::uint64_t(column) / MARK_BITS * 2 * matrix.rows;
}
FASTNN_INLINE Marks* grey_marks(const Matrix& matrix, Index column) {
    return nonzero_marks(matrix, column) + matrix.rows;
}

// Writes a strip's worth at a time, so that threads can share a word. `columns` begins on a strip.
void renew_marks(const Matrix& target, Range rows, Range columns) {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    if (!target.marks) return;
    const Matrix matrix = target;  // a copy, which the stores below cannot alias
    for (Index column = columns.begin; column < columns.end; column += STRIP) {
        const auto write = [&](Marks* word, std::uint16_t bits) {
            std::memcpy(reinterpret_cast<char*>(word) + column % MARK_BITS / 8, &bits, sizeof bits);
        };
        for (Index row = rows.begin; row < rows.end; ++row) {
            unsigned nonzero = 0, not_one = 0;
            for (int i = 0; i < STRIP; i += LANES) {
                nonzero |= unequal(matrix.at(row, column + i), Vec{}) << i;
                not_one |= unequal(matrix.at(row, column + i), splat(1)) << i;
            }
            write(nonzero_marks(matrix, column) + row, nonzero);
            write(grey_marks(matrix, column) + row, nonzero & not_one);
        }
    }
}

void renew_marks(const Matrix& matrix, Range rows) { renew_marks(matrix, rows, {0, matrix.columns}); }

// Transposes 64 × 64 bits by swapping ever smaller blocks.
template <int Size = MARK_BITS / 2>
FASTNN_INLINE void transpose_bits(Marks* square) {
    constexpr Marks low_blocks = ~Marks(0) / ((Marks(1) << Size) + 1);
    for (int block = 0; block < MARK_BITS; block += 2 * Size)
        for (int i = block; i < block + Size; ++i) {
            const Marks swapped = (square[i] >> Size ^ square[i + Size]) & low_blocks;
            square[i] ^= swapped << Size;
            square[i + Size] ^= swapped;
        }
    if constexpr (Size > 1) transpose_bits<Size / 2>(square);
}

}  // namespace
}  // namespace fastnn
