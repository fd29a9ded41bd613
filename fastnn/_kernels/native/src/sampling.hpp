// Binary states, drawn from a layer's sums.
#pragma once

#include "tiles.hpp"

namespace fastnn {
namespace {

// Draws the states of a vector of columns, from a row that is a multiple of DRAW_ROWS on.
template <int Rows>
FASTNN_INLINE void draw_states(const Vec (&means)[Rows], const Stream& stream, Index row,
                               Index column, Window states) {
    constexpr int height = Rows < DRAW_ROWS ? Rows : DRAW_ROWS;
    FOR_UNROLLED (group, Rows / height) {
        const int top = group * height;
        Vec draws[1][DRAW_ROWS];
        stream.coarse<1>(row + top, column, draws);
        stream.settle<height>(row + top, column, means + top, *draws);
        FOR_UNROLLED (r, height) *states[top + r] = draws[0][r] < means[top + r] ? splat(1) : Vec{};
    }
}

// Likewise of `Width` vectors in DRAW_ROWS rows, whose bits go to `bits`.
template <int Width>
FASTNN_INLINE void draw_block(const Window means, const Stream& stream, Index row, Index column,
                              const Window states, MaskWord (&bits)[DRAW_ROWS], int shift) {
    Vec draws[Width][DRAW_ROWS];
    stream.coarse<Width>(row, column, draws);
    FOR_UNROLLED (v, Width) {
        Vec mean[DRAW_ROWS];
        FOR_UNROLLED (r, DRAW_ROWS) mean[r] = means[r][v];
        stream.settle<DRAW_ROWS>(row, column + v * LANES, mean, draws[v]);
        FOR_UNROLLED (r, DRAW_ROWS) {
            states[r][v] = draws[v][r] < mean[r] ? splat(1) : Vec{};
            bits[r] |= MaskWord(below(draws[v][r], mean[r])) << (shift + v * LANES);
        }
    }
}

// Draws a tile of states from its `means`, which are zero in the padding. Rows past the end fall in
// the padding or beyond the batch, where nobody reads them.
FASTNN_APART void sample_tile(const Tile tile, const Window means, const Stream& stream,
                              const Matrix sample) {
    constexpr int most = REGISTERS / 8;
    const Window states = tile.in(sample);
    for_each_word(tile.columns, [&](Range part) FASTNN_ALWAYS {
        const Index left = part.begin;
        const int first = (left - tile.columns.begin) / LANES, width = ceil_div(part.size(), LANES);
        for (Index r = 0; r < tile.rows.size(); r += DRAW_ROWS) {
            const Index row = tile.rows.begin + r;
            MaskWord bits[DRAW_ROWS] = {};
            for (int v = 0; v < width; v += most)
                with_constant<most>(width - v, [&](auto count) FASTNN_ALWAYS {
                    draw_block<count>({means[r] + first + v, means.stride}, stream, row,
                                      left + v * LANES, {states[r] + first + v, states.stride},
                                      bits, v * LANES);
                });
            FOR_UNROLLED (i, DRAW_ROWS)
                if (sample.masks && row + i < tile.rows.end)
                    set_masks(sample, row + i, part, bits[i], 0);
        }
    });
}

}  // namespace
}  // namespace fastnn
