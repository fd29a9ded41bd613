// A right factor in 16-bit fixed point, laid out for sums of its rows.
#pragma once

#include "views.hpp"

namespace fastnn {
namespace {

// A band is the columns whose 16-bit numbers fill a line of the cache. Word i of each vector holds
// its columns i and LANES + i, so that the halves widen to two vectors of sums with no shuffle.
constexpr int BAND = 32, BAND_WIDTH = 64 / VECTOR_BYTES, BLOCK_DEPTH = MASK_BITS;
constexpr int MOST_SHORT = 32767;
using BandRow = Shorts[BAND_WIDTH];

// The rows whose subset sums make one table. The last table of a block has one fewer.
constexpr int KEY_BITS = 5, N_TABLES = ceil_div(BLOCK_DEPTH, KEY_BITS), WHOLE_SPAN = 16;

// So many rows of one band. rounding.py mirrors its size.
struct Block {
    BandRow rows[BLOCK_DEPTH];
    BandRow zeros;
    int largest;  // no magnitude is greater
    int span;     // the rows of so many tables, from a multiple of it on, cannot overflow 16 bits
};

// Rounds up with the chance of the fraction, by a fixed pattern that is evenly spread along any row
// or column (Roberts's R2 sequence). To the nearest, equal values would all err the same way.
class Dither {
  public:
    static constexpr Real ONE = 65536;  // a quantum, in what `round` takes

    FASTNN_INLINE Dither(Index row, Index column) {
        for (int i = 0; i < LANES; ++i) phases_[i] = i * ALONG;
        phases_ += RealBits(row * DOWN + column * ALONG);
    }

    // Two vectors of this row, from a column of the band on.
    FASTNN_INLINE Shorts round(Vec low, Vec high, int column) const {
        return Shorts(fixed(low, column) >> 16 | (fixed(high, column + LANES) & 0xFFFF0000));
    }
    FASTNN_INLINE void next_row() { phases_ += DOWN; }

  private:
    static constexpr RealBits DOWN = 0xC13FA9A9, ALONG = 0x91E10DA5;

    FASTNN_INLINE Bits fixed(Vec x, int column) const {
        return Bits(__builtin_convertvector(x, Ints)) + ((phases_ + column * ALONG) >> 16);
    }

    Bits phases_ = {};
};

// The sums of some rows' positive values, and of the magnitudes of their negative ones.
struct Reach {
    Shorts up, down;

    // Adds its bits to `seen`, where a top bit then tells that some subset overflows.
    FASTNN_INLINE Reach plus(Reach other, Shorts& seen) const {
        const Reach both{up + other.up, down + other.down};
        seen |= both.up | both.down;
        return both;
    }
};

// Of 2^Level tables from the first on.
template <int Level, int First>
FASTNN_INLINE Reach reach_of(const Block& block, int v, Shorts* seen) {
    if constexpr (Level == 0) {
        Reach reach = {};
        constexpr int size = min(KEY_BITS, BLOCK_DEPTH - First * KEY_BITS);
        FOR_UNROLLED (i, size) {
            const Shorts values = block.rows[First * KEY_BITS + i][v];
            const Shorts up = Shorts(max(SignedShorts(values), SignedShorts{}));
            reach = reach.plus({up, up - values}, *seen);
        }
        return reach;
    } else {
        const Reach first = reach_of<Level - 1, First>(block, v, seen);
        return first.plus(reach_of<Level - 1, First + (1 << (Level - 1))>(block, v, seen),
                          seen[Level]);
    }
}

FASTNN_APART void set_limits(Block& block, int largest) {
    constexpr int top = __builtin_ctz(WHOLE_SPAN);
    block.largest = largest, block.span = WHOLE_SPAN;
    if (largest * BLOCK_DEPTH <= MOST_SHORT) return;
    Shorts seen[top + 1] = {};
    for (int v = 0; v < BAND_WIDTH; ++v) reach_of<top, 0>(block, v, seen);
    FOR_UNROLLED (i, top + 1)
        if (bits_of(Bits(seen[top - i] >> 15) != 0)) block.span = WHOLE_SPAN / 2 >> i;
}

// Fills a block from read(row, column), in units of `Dither::ONE`.
template <class Read>
FASTNN_INLINE void fill_block(Block& block, Index rows, Dither dither, Read read) {
    for (Index r = 0; r < rows; ++r, dither.next_row())
        FOR_UNROLLED (v, BAND_WIDTH) {
            const int column = 2 * v * LANES;
            block.rows[r][v] = dither.round(read(r, column), read(r, column + LANES), column);
        }
    for (Index r = rows; r < BLOCK_DEPTH; ++r)
        FOR_UNROLLED (v, BAND_WIDTH) block.rows[r][v] = Shorts{};
}

// Transposes BAND rows of a band.
FASTNN_APART void transpose_band(const BandRow* from, BandRow* to) {
    for (int i = 0; i < BAND_WIDTH; ++i)
        for (int j = 0; j < BAND_WIDTH; ++j)
            FOR_UNROLLED (half, 2) {
                Vec square[LANES];
                FOR_UNROLLED (r, LANES) {
                    const Bits upper = Bits(from[2 * i * LANES + r][j]),
                               lower = Bits(from[(2 * i + 1) * LANES + r][j]);
                    square[r] = Vec(half ? upper >> 16 | (lower & 0xFFFF0000)
                                         : (upper & 0xFFFF) | lower << 16);
                }
                transpose(square);
                FOR_UNROLLED (r, LANES) to[(2 * j + half) * LANES + r][i] = Shorts(square[r]);
            }
}

}  // namespace
}  // namespace fastnn
