// A batch that stays in its CSR table, times weights: each row is a weighted sum of some of theirs.
//
// It adds in the order of the passes, so it gives the bits that a dense batch would.
#pragma once

#include "entries.hpp"
#include "tiles.hpp"
#include "views.hpp"

namespace fastnn {
namespace {

constexpr Index FETCH_DISTANCE = 24;  // entries

// `right` begins at the first of `Width` vectors of columns.
template <int Width, bool IsSideBySide, class Stored>
FASTNN_APART void sum_rows(const Source table, Index row, const View<Stored> right, Vec* sums) {
    Vec share[Width] = {}, total[Width] = {};
    const Index last = right.columns - (Width - 1) * LANES;
    // The weights' rows lie far apart, so each is asked for well before its turn.
    Columns ahead = table.indices + table.indptr[row] + FETCH_DISTANCE;
    const Columns end = table.indices + table.indptr[table.rows];
    Mask slab_end = {};
    for_each_entry(table, row, {0, right.rows}, [&](Index k, Real value) FASTNN_ALWAYS {
        if (IsSideBySide && ahead < end) {
            const Index later = *ahead++;
            FOR_UNROLLED (line, int(Width * LANES * sizeof(Stored) + 127) / 64)
                fetch(right.entry(later, 0) + line * 64 / sizeof(Stored));
        }
        // A branch here could not be predicted.
        const Mask ends_slab = Mask{} + int(k) >= slab_end;
        slab_end = ((Mask{} + int(k)) | (SLAB_DEPTH - 1)) + 1;
        const Stored* weights = in_register(right.entry(k, 0));
        FOR_UNROLLED (v, Width) {
            const Vec x = IsSideBySide ? load_some(weights + v * LANES, v + 1 < Width ? LANES : last)
                                       : right.at(k, v * LANES);
            total[v] = ends_slab ? total[v] + share[v] : total[v];
            share[v] = fused(splat(value), x, ends_slab ? Vec{} : share[v]);
        }
    });
    FOR_UNROLLED (v, Width) sums[v] = total[v] + share[v];
}

// `right` is the tile's columns.
template <class Stored>
void sum_rows(const Source& table, const Index* indices, const View<Stored> right,
              const Tile& tile) {
    for (Index r = 0; r < tile.rows.size(); ++r) {
        const Index row = indices[tile.rows.begin + r];
        if (right.column_stride == 1) {
            with_constant<TILE_WIDTH>(tile.width(), [&](auto width) FASTNN_ALWAYS {
                sum_rows<width, true>(table, row, right, tile.sums()[r]);
            });
            continue;
        }
        for (int v = 0; v < tile.width(); ++v) {
            View<Stored> part = right;
            part.data = right.entry(0, v * LANES), part.columns -= v * LANES;
            sum_rows<1, false>(table, row, part, tile.sums()[r] + v);
        }
    }
}

}  // namespace
}  // namespace fastnn
