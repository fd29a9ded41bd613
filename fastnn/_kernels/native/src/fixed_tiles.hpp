// The tiles of a fixed-point product, and their way back to float32.
#pragma once

#include "bit_sums.hpp"
#include "rounded.hpp"

namespace fastnn {
namespace {

Arena arena_of(const Context& context) {
    return Arena(context.worker.scratch + ProductScratch::bytes(context.job));
}

// Visits this thread's tiles, which are a square wide and up to `most_rows` high. Before the first
// of any rows it calls prepare(rows, about how many bands they will meet).
template <class Prepare, class Visit>
FASTNN_INLINE void for_my_tall_tiles(const Context& context, Index rows, Index columns,
                                     Index most_rows, Index grain, Prepare prepare, Visit visit) {
    const Index n_bands = ceil_div(ceil_div(columns, BAND), context.worker.size);
    const Index height = round_up(ceil_div(rows, ceil_div(rows, most_rows)), grain);
    for (Index top = 0; top < rows; top += height) {
        Range prepared = {};
        const Tiling tiling{Index(1) << 62, SQUARE, grain};
        for_my_tiles(context, {top, min(rows, top + height)}, columns, tiling,
                     [&](const Tile& tile) {
                         if (tile.rows.begin != prepared.begin || tile.rows.end != prepared.end)
                             prepare(prepared = tile.rows, n_bands);
                         visit(tile);
                     });
    }
}

// Some rows of a tall tile's sums, from a column on, as numbers.
struct FixedSums {
    const WideRow* first;
    Index band_stride;
    const Vec* units;

    FASTNN_INLINE Vec operator()(Index r, unsigned v) const {
        constexpr unsigned width = 2 * BAND_WIDTH;
        return units[v] *
               __builtin_convertvector(first[v / width * band_stride + r][v % width], Vec);
    }
};

// A tall tile's sums, and what 1 stands for in each of its columns.
class TallSums {
  public:
    Vec units[SQUARE / LANES];

    TallSums(Arena& arena, Index rows)
        : rows_(rows), sums_(arena.take<WideRow>(SQUARE_BANDS * rows)) {}

    WideRow* of_band(int band) const { return sums_ + band * rows_; }

    // Calls finish(piece, its sums) on tiles of an ordinary size that cover some of its rows.
    template <class Finish>
    FASTNN_INLINE void in_pieces(const Tile& tile, Range rows, Finish finish) const {
        constexpr int widest = min(SQUARE, TILE_COLUMNS);
        for (Index c = 0; c < tile.columns.size(); c += widest) {
            const Range columns{tile.columns.begin + c,
                                min(tile.columns.end, tile.columns.begin + c + widest)};
            finish(Tile{rows, columns, tile.scratch, {tile.scratch.sums[0], widest / LANES}},
                   FixedSums{of_band(c / BAND) + (rows.begin - tile.rows.begin), rows_,
                             units + c / LANES});
        }
    }

  private:
    Index rows_;
    WideRow* sums_;
};

}  // namespace
}  // namespace fastnn
