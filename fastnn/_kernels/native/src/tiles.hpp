// The tiles of a result, and how threads share them.
#pragma once

#include "pairs.hpp"

namespace fastnn {
namespace {

// A tile lies within one panel of the result, and its rows within one of a transposed left factor.
constexpr int TILE_ROWS = PANEL, TILE_COLUMNS = TILE_WIDTH * LANES;

struct ProductScratch {
    SumRow sums[TILE_ROWS];
    SumRow packed[SLAB_DEPTH];
    MaskWord masks[SLAB_WORDS][TILE_ROWS];
    alignas(VECTOR_BYTES)
        Real entries[SLAB_DEPTH][TILE_ROWS];  // of a left factor that stays in its table

    PairScratch& pairs() { return *reinterpret_cast<PairScratch*>(this + 1); }
    static Index bytes(const Job& job) {
        return sizeof(ProductScratch) + (job.rounds ? sizeof(PairScratch) : 0);
    }
};

struct Tile {
    Range rows, columns;
    ProductScratch& scratch;
    Window own_sums = {scratch.sums[0], TILE_WIDTH};

    int width() const { return ceil_div(columns.size(), LANES); }
    Index column(int vector) const { return columns.begin + vector * LANES; }

    // Its place in a matrix, or in its own sums.
    Window in(const Matrix& matrix) const { return window(matrix, rows.begin, columns.begin); }
    Window sums() const { return own_sums; }

    // Its place in a matrix that other threads have read.
    void claim_in(const Matrix* matrix) const {
        if (!matrix) return;
        claim_masks(*matrix, rows, columns);
        for (Index r = 0; r < rows.size(); ++r)
            claim(in(*matrix)[r], columns.size() * sizeof(Real));
    }

    // Likewise in a matrix that may be one row for all, or absent and so zero.
    Window part_of(const Matrix* matrix) const {
        static SumRow zeros = {};
        if (!matrix) return {zeros, 0};
        return matrix->rows == 1 ? Window{&matrix->at(0, columns.begin), 0} : in(*matrix);
    }
};

FASTNN_INLINE Range my_columns(const Context& context, Index columns) {
    const auto first_column = [&](Index rank) {
        const Index strips = ceil_div(columns, STRIP), all = EVEN_SHARE * context.worker.size;
        return min(columns, (strips * context.cut(rank) + all / 2) / all * STRIP);
    };
    return {first_column(context.worker.rank), first_column(context.worker.rank + 1)};
}

// Visits this thread's tiles of a result, each with as many rows as can be.
template <class Visit>
FASTNN_INLINE void for_my_columns(const Context& context, Index rows, Index columns, Visit visit) {
    auto& scratch = *reinterpret_cast<ProductScratch*>(context.worker.scratch);
    const Range mine = my_columns(context, columns);
    for (Index column = mine.begin; column < mine.end;) {
        const Range tile_columns{column, min(mine.end, round_up(column + 1, TILE_COLUMNS))};
        for (Index row = 0; row < rows; row += TILE_ROWS)
            visit(Tile{{row, min(rows, row + TILE_ROWS)}, tile_columns, scratch});
        column = tile_columns.end;
    }
}

// Tiles end on multiples of `height`, a power of two. A thread's rows begin on one of `grain`.
struct Tiling {
    Index height, width = TILE_COLUMNS, grain = DRAW_ROWS;
};

// Visits this thread's tiles of some rows of a result. Laid end to end, the columns of tiles are
// cut into shares, so a thread meets the same weights at every step.
template <class Visit>
FASTNN_INLINE void for_my_tiles(const Context& context, Range rows, Index columns, Tiling tiling,
                                Visit visit) {
    const Worker& worker = context.worker;
    auto& scratch = *reinterpret_cast<ProductScratch*>(worker.scratch);
    // A narrow tile costs less than a full one, though not in proportion.
    const Index overhead = tiling.width / 4;
    const Index total = columns + overhead * ceil_div(columns, tiling.width);
    for (Index column = 0, before = 0; column < columns; column += tiling.width) {
        const Range tile_columns{column, min(columns, column + tiling.width)};
        const Index cost = tile_columns.size() + overhead;
        const auto first_row = [&](Index rank) {
            const Index all = EVEN_SHARE * worker.size;
            const Index reach = total * context.cut(rank) - before * all, whole = cost * all;
            if (reach <= 0 || reach >= whole) return reach <= 0 ? rows.begin : rows.end;
            const Index count = rows.size() * reach / whole + tiling.grain / 2;
            return min(rows.end, rows.begin + count / tiling.grain * tiling.grain);
        };
        for (Index row = first_row(worker.rank), end = first_row(worker.rank + 1); row < end;) {
            const Range tile_rows{row, min(end, (row | (tiling.height - 1)) + 1)};
            visit(Tile{tile_rows, tile_columns, scratch});
            row = tile_rows.end;
        }
        before += cost;
    }
}

}  // namespace
}  // namespace fastnn
