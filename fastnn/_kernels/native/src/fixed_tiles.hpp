// The tiles of a fixed-point product, and their way back to float32.
#pragma once

#include "bit_sums.hpp"
#include "rounded.hpp"

namespace fastnn {
namespace {

Arena arena_of(const Context& context) { return Arena(context.worker.scratch + ProductScratch::bytes(context.job)); }

// Visits this thread's tiles, which are a square wide and up to `most_rows` high. Before the first
// of any rows it calls prepare(rows, about how many bands they will meet).
template <class Prepare, class Visit>
FASTNN_INLINE void for_my_tall_tiles(const Context& context, Index rows, Index columns, Index most_rows,
                                     Index grain, Prepare prepare, Visit visit) {
    const Index n_bands = ceil_div(ceil_div(columns, BAND), context.worker.size);
    const Index height = round_up(ceil_div(rows, ceil_div(rows, most_rows)), grain);
    for (Index top = 0; top < rows; top += height) {
        Range prepared = {};
        const Tiling tiling{Index(1) << 62, SQUARE, grain};
        for_my_tiles(context, {top, min(rows, top + height)}, columns, tiling, [&](const Tile& tile) {
            if (tile.rows.begin != prepared.begin || tile.rows.end != prepared.end)
                prepare(prepared = tile.rows, n_bands);
            visit(tile);
        });
    }
}

// A tall tile's sums, and what 1 stands for in each of its columns.
class TallSums {
  public:
    Vec units[SQUARE / LANES];

    TallSums(Arena& arena, Index rows) {
        for (WideRow*& band : bands_) band = arena.take<WideRow>(rows);
    }

    WideRow* of_band(int band) const { return bands_[band]; }

    // Calls finish(piece) on ordinary tiles that hold the sums of some of its rows.
    template <class Finish>
    FASTNN_INLINE void in_pieces(const Tile& tile, Range rows, Finish finish) const {
        constexpr int widest = min(SQUARE, TILE_COLUMNS);
        for (Index left = tile.columns.begin; left < tile.columns.end; left += widest) {
            const Tile piece{rows, {left, min(tile.columns.end, left + widest)}, tile.scratch,
                             {tile.scratch.sums[0], widest / LANES}};
            for (Index c = 0; c < piece.columns.size(); c += BAND)
                convert((left + c - tile.columns.begin) / BAND, rows.begin - tile.rows.begin, rows.size(),
                        {piece.sums().corner + c / LANES, widest / LANES});
            finish(piece);
        }
    }

  private:
    FASTNN_INLINE void convert(int band, Index first, Index count, const Window values) const {
        constexpr int width = 2 * BAND_WIDTH;
        const WideRow* const sums = bands_[band] + first;
        Vec own[width];
        FOR_UNROLLED (v, width) own[v] = units[band * width + v];
        for (Index r = 0; r < count; ++r)
            FOR_UNROLLED (v, width) values[r][v] = own[v] * __builtin_convertvector(sums[r][v], Vec);
    }

    WideRow* bands_[SQUARE_BANDS];
};

}  // namespace
}  // namespace fastnn
