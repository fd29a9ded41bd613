// Bit masks that let a product skip a matrix's zeros, and add rather than multiply at its ones.
//
// Each 64 columns have two planes of one word per row: the entries that are not 0, then those that
// are neither 0 nor 1. Whoever writes to a matrix that has masks renews them.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

using MaskWord = std::uint64_t;
constexpr int MASK_BITS = 64;

FASTNN_INLINE MaskWord* nonzero_masks(const Matrix& matrix, Index column) {
    return matrix.masks + std::uint64_t(column) / MASK_BITS * 2 * matrix.rows;
}
FASTNN_INLINE MaskWord* grey_masks(const Matrix& matrix, Index column) {
    return nonzero_masks(matrix, column) + matrix.rows;
}

// One strip's part of both planes. Threads may share a word, but never a strip.
class StripMasks {
  public:
    FASTNN_INLINE StripMasks(const Matrix& matrix, std::uint64_t column)
        : nonzero_(reinterpret_cast<Part*>(nonzero_masks(matrix, column)) +
                   column % MASK_BITS / STRIP),
          grey_(nonzero_ + matrix.rows * PARTS) {}

    FASTNN_INLINE void set(Index row, unsigned nonzero, unsigned grey) const {
        nonzero_[row * PARTS] = nonzero, grey_[row * PARTS] = grey;
    }

  private:
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    typedef std::uint16_t Part __attribute__((may_alias));
    static constexpr int PARTS = MASK_BITS / STRIP;
    Part *nonzero_, *grey_;
};

// `columns` begins on a strip.
FASTNN_INLINE void renew_masks(const Matrix matrix, Range rows, Range columns) {
    if (!matrix.masks) return;
    for (Index column = columns.begin; column < columns.end; column += STRIP) {
        const StripMasks masks(matrix, column);
        for (Index row = rows.begin; row < rows.end; ++row) {
            unsigned nonzero = 0, not_one = 0;
            FOR_UNROLLED (v, STRIP / LANES) {
                const Vec values = (&matrix.at(row, column))[v];
                nonzero |= unequal(values, Vec{}) << v * LANES;
                not_one |= unequal(values, splat(1)) << v * LANES;
            }
            masks.set(row, nonzero, nonzero & not_one);
        }
    }
}

FASTNN_INLINE void renew_masks(const Matrix& matrix, Range rows) {
    renew_masks(matrix, rows, {0, matrix.columns});
}

// Marks some columns of a row as binary, with these ones. They begin on a strip, within one word.
FASTNN_INLINE void set_binary(const Matrix& matrix, Index row, Range columns, MaskWord ones) {
    if (columns.size() == MASK_BITS) {
        nonzero_masks(matrix, columns.begin)[row] = ones;
        // Left unwritten, the line stays in every core's cache.
        if (MaskWord& grey = grey_masks(matrix, columns.begin)[row]) grey = 0;
        return;
    }
    for (Index column = columns.begin; column < columns.end; column += STRIP, ones >>= STRIP)
        StripMasks(matrix, column).set(row, ones, 0);
}

// Whether the first `rows` rows are known to hold only zeros and ones.
bool is_binary(const Matrix& matrix, Index rows) {
    if (!matrix.masks) return false;
    MaskWord grey = 0;
    for (Index column = 0; column < matrix.columns && !grey; column += MASK_BITS)
        for (Index row = 0; row < rows; ++row) grey |= grey_masks(matrix, column)[row];
    return !grey;
}

Index count_masks(const Matrix& matrix, Index rows) {
    Index count = 0;
    for (Index column = 0; column < matrix.columns; column += MASK_BITS)
        for (Index row = 0; row < rows; ++row)
            count += __builtin_popcountll(nonzero_masks(matrix, column)[row]);
    return count;
}

// Transposes 64 × 64 bits by swapping ever smaller blocks.
template <int Size = MASK_BITS / 2>
FASTNN_INLINE void transpose_bits(Words* square) {
    constexpr MaskWord low_blocks = ~MaskWord(0) / ((MaskWord(1) << Size) + 1);
    Words is_upper;
    for (int lane = 0; lane < WORDS; ++lane) is_upper[lane] = !(lane & Size);
    FOR_UNROLLED (i, MASK_BITS / WORDS) {
        const Words x = square[i];
        if constexpr (Size < WORDS) {
            const Words other = swap_lanes<Size>(x, std::make_integer_sequence<int, WORDS>());
            square[i] = is_upper ? (x & low_blocks) | (other << Size & ~low_blocks)
                                 : (x & ~low_blocks) | (other >> Size & low_blocks);
        } else if (!(i & Size / WORDS)) {
            const Words swapped = (x >> Size ^ square[i + Size / WORDS]) & low_blocks;
            square[i] = x ^ swapped << Size;
            square[i + Size / WORDS] ^= swapped;
        }
    }
    if constexpr (Size > 1) transpose_bits<Size / 2>(square);
}

// For each of `columns`, which of at most 64 `rows` are not zero there. `room` holds the answer.
const MaskWord* column_masks(const Matrix& matrix, Range rows, Range columns, MaskWord* room) {
    const Index first = columns.begin / MASK_BITS * MASK_BITS;
    for (Index column = first; column < columns.end; column += MASK_BITS) {
        MaskWord* square = room + (column - first);
        const MaskWord* words = nonzero_masks(matrix, column) + rows.begin;
        for (Index i = 0; i < rows.size(); ++i) square[i] = words[i];
        for (Index i = rows.size(); i < MASK_BITS; ++i) square[i] = 0;
        transpose_bits(reinterpret_cast<Words*>(square));
    }
    return room + (columns.begin - first);
}

}  // namespace
}  // namespace fastnn
