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

// Sets the masks of some columns of a row. They begin on a strip, and lie within one word.
FASTNN_INLINE void set_masks(const Matrix& matrix, Index row, Range columns, MaskWord nonzero,
                             MaskWord grey) {
    MaskWord* const nonzeros = nonzero_masks(matrix, columns.begin) + row;
    MaskWord* const greys = nonzeros + matrix.rows;
    if (columns.size() == MASK_BITS) {
        *nonzeros = nonzero;
        // For binary rows this line is then never written, and stays in every core's cache.
        if (grey || *greys) *greys = grey;
        return;
    }
    // Threads may share a word, but never a strip.
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    typedef std::uint16_t Part __attribute__((may_alias));
    for (Index c = columns.begin; c < columns.end; c += STRIP, nonzero >>= STRIP, grey >>= STRIP) {
        const int part = std::uint64_t(c) % MASK_BITS / STRIP;
        reinterpret_cast<Part*>(nonzeros)[part] = nonzero;
        if (Part& old = reinterpret_cast<Part*>(greys)[part]; grey || old) old = grey;
    }
}

// Calls visit(part) on the parts of some columns that each lie within one word.
template <class Visit>
FASTNN_INLINE void for_each_word(Range columns, Visit visit) {
    for (Index left = columns.begin, right; left < columns.end; left = right)
        visit(Range{left, right = min(columns.end, round_up(left + 1, MASK_BITS))});
}

// `columns` begins on a strip.
FASTNN_APART void find_masks(const Matrix matrix, Range rows, Range columns) {
    for_each_word(columns, [&](Range part) FASTNN_ALWAYS {
        with_constant<MASK_BITS / STRIP>(
            ceil_div(part.size(), STRIP), [&](auto strips) FASTNN_ALWAYS {
                constexpr int count = strips * STRIP;
                for (Index row = rows.begin; row < rows.end; ++row) {
                    const Vec* const values = &matrix.at(row, part.begin);
                    MaskWord nonzero = 0, not_one = 0;
                    FOR_UNROLLED (v, count / LANES) {
                        nonzero |= MaskWord(unequal(values[v], Vec{})) << v * LANES;
                        not_one |= MaskWord(unequal(values[v], splat(1))) << v * LANES;
                    }
                    set_masks(matrix, row, {part.begin, part.begin + count}, nonzero,
                              nonzero & not_one);
                }
            });
    });
}

FASTNN_INLINE void renew_masks(const Matrix& matrix, Range rows, Range columns) {
    if (matrix.masks) find_masks(matrix, rows, columns);
}

FASTNN_INLINE void renew_masks(const Matrix& matrix, Range rows) {
    renew_masks(matrix, rows, {0, matrix.columns});
}

// Before they are renewed.
FASTNN_INLINE void claim_masks(const Matrix& matrix, Range rows, Range columns) {
    for (Index column = columns.begin; matrix.masks && column < columns.end; column += MASK_BITS)
        claim(nonzero_masks(matrix, column) + rows.begin, rows.size() * sizeof(MaskWord));
}

// Before they are read. Other cores have written some, which would come one line at a time.
FASTNN_INLINE void fetch_masks(const Matrix& matrix, Index rows) {
    for (Index column = 0; matrix.masks && column < matrix.columns; column += MASK_BITS)
        for (Index row = 0; row < rows; row += 64 / sizeof(MaskWord))
            fetch(nonzero_masks(matrix, column) + row);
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
