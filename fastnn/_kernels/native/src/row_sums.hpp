// A row of a product as a weighted sum of the right factor's rows, read where they lie.
//
// This suits a few rows, or very sparse ones. It adds in the order of the passes, so a row gets the
// same bits in any company.
#pragma once

#include "entries.hpp"
#include "tiles.hpp"
#include "views.hpp"

namespace fastnn {
namespace {

// Sets `sums` from the entries that for_each(add) gives as add(depth, value), in order.
template <int Width, class Stored, class ForEach>
FASTNN_INLINE void sum_rows(const View<Stored> right, Vec* sums, ForEach for_each) {
    Vec share[Width] = {};
    FOR_UNROLLED (v, Width) sums[v] = Vec{};
    Index slab_end = SLAB_DEPTH;
    const Index last = right.columns - (Width - 1) * LANES;
    for_each([&](Index k, Real value) FASTNN_ALWAYS {
        if (k >= slab_end) {
            FOR_UNROLLED (v, Width) sums[v] += share[v], share[v] = Vec{};
            slab_end = (k | (SLAB_DEPTH - 1)) + 1;
        }
        const Stored* row = in_register(right.data + k * right.row_stride);
        FOR_UNROLLED (v, Width)
            share[v] += value * load_some(row + v * LANES, v + 1 < Width ? LANES : last);
    });
    FOR_UNROLLED (v, Width) sums[v] += share[v];
}

// `right` is the tile's columns, which lie side by side.
template <class Stored>
FASTNN_APART void sum_rows(const Matrix left, const View<Stored> right, const Tile& tile,
                           const Index* indices) {
    with_constant<TILE_WIDTH>(tile.width(), [&](auto width) FASTNN_ALWAYS {
        for (Index row = tile.rows.begin; row < tile.rows.end; ++row) {
            Vec* sums = tile.scratch.sums[row - tile.rows.begin];
            sum_rows<width>(right, sums, [&](auto add) FASTNN_ALWAYS {
                if (left.table)
                    return for_each_entry(*left.table, indices[row], {0, left.columns}, add);
                for (Index first = 0; first < left.columns; first += MASK_BITS) {
                    const Real* values = left.entry(row, first);
                    const Index count = min<Index>(MASK_BITS, left.columns - first);
                    MaskWord marked = left.masks ? nonzero_masks(left, first)[row]
                                                 : ~MaskWord(0) >> (MASK_BITS - count);
                    for (; marked; marked &= marked - 1)
                        add(first + __builtin_ctzll(marked), values[__builtin_ctzll(marked)]);
                }
            });
        }
    });
}

// For a batch in its table, and weights whose columns lie apart.
template <class Stored>
FASTNN_APART void sum_spread_rows(const Source& table, const View<Stored> right, const Tile& tile,
                                  const Index* indices) {
    for (Index r = 0; r < tile.rows.size(); ++r)
        for (int v = 0; v < tile.width(); ++v) {
            Vec sum = {}, share = {};
            Index slab = 0;
            for_each_entry(table, indices[tile.rows.begin + r], {0, right.rows}, [&](Index k, Real x) {
                if (k / SLAB_DEPTH != slab) sum += share, share = Vec{}, slab = k / SLAB_DEPTH;
                share += x * right.at(k, v * LANES);
            });
            tile.scratch.sums[r][v] = sum + share;
        }
}

}  // namespace
}  // namespace fastnn
