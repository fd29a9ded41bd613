// Matrix products, a tile of the result at a time.
//
// Every entry of a result is one chain of multiply-adds in order of depth. Skipping a zero or
// adding at a one gives the same bits as multiplying, so neither the choice of kernel nor the way
// that tiles fall to threads can change a result.
#pragma once

#include "marks.hpp"

namespace fastnn {
namespace {

constexpr int PANEL = 8;         // vectors across a tile: enough independent sums to hide latency
constexpr int TILE_ROWS = 128;   // rows that share one slab of the right factor
constexpr int DEPTH = MARK_BITS; // rows of that slab, which stays in L1

struct Factor {
    const Matrix& matrix;
    bool transposed;
};

struct ProductScratch {
    Vec sums[TILE_ROWS][PANEL];
    Vec packed[DEPTH][PANEL];
    Marks marks[TILE_ROWS + MARK_BITS];
};

struct Tile {
    Range rows, columns;
    ProductScratch& scratch;

    int width() const { return ceil_div(columns.size(), LANES); }
    Vec& at(Index row, int vector) const { return scratch.sums[row - rows.begin][vector]; }
    Index column(int vector) const { return columns.begin + vector * LANES; }
};

// The part of both factors that one pass over a tile multiplies.
struct Slab {
    const Real* left;
    Index left_row_stride, left_depth_stride;
    const Vec* right;
    Index right_stride, depth;
    bool first;  // the sums hold nothing yet
};

template <int Rows, int Width>
FASTNN_INLINE void dense_block(const Slab& slab, Index row, int vector, Vec (*sums)[PANEL]) {
    Vec block[Rows][Width];
    FASTNN_UNROLL
    for (int r = 0; r < Rows; ++r)
        FASTNN_UNROLL
        for (int v = 0; v < Width; ++v) block[r][v] = slab.first ? Vec{} : sums[row + r][vector + v];
    const Real* left = slab.left + row * slab.left_row_stride;
    const Vec* right = slab.right + vector;
    for (Index k = slab.depth; k > 0; --k) {
        FASTNN_UNROLL
        for (int r = 0; r < Rows; ++r) {
            const Vec factor = splat(left[r * slab.left_row_stride]);
            FASTNN_UNROLL
            for (int v = 0; v < Width; ++v) block[r][v] += factor * right[v];
        }
        left += slab.left_depth_stride;
        right += slab.right_stride;
    }
    FASTNN_UNROLL
    for (int r = 0; r < Rows; ++r)
        FASTNN_UNROLL
        for (int v = 0; v < Width; ++v) sums[row + r][vector + v] = block[r][v];
}

// Blocks of `Rows` rows for as long as they fit, then of fewer.
template <int Rows, int Width>
void dense_rows(const Slab slab, Range rows, int vector, Vec (*sums)[PANEL]) {
    for (; rows.size() >= Rows; rows.begin += Rows)
        dense_block<Rows, Width>(slab, rows.begin, vector, sums);
    if constexpr (Rows > 1)
        if (rows.size()) dense_rows<(Rows > 4 ? 4 : Rows / 2), Width>(slab, rows, vector, sums);
}

void dense_pass(const Slab& slab, const Tile& tile) {
    constexpr int widest = REGISTERS / 8;
    for (int vector = 0, left = tile.width(); left > 0;) {
        const int width = left > widest && left < 2 * widest ? (left + 1) / 2 : min(left, widest);
        with_constant<widest>(width, [&](auto w) {
            dense_rows<(w == widest ? 6 : 8), w>(slab, {0, tile.rows.size()}, vector,
                                                 tile.scratch.sums);
        });
        vector += width;
        left -= width;
    }
}

// Each row of sums takes just the rows of the right factor that its marks name.
template <int Width, bool Binary>
void sparse_rows(const Slab slab, const Marks* marks, Index rows, Vec (*sums)[PANEL]) {
    for (Index row = 0; row < rows; ++row) {
        if (!marks[row] && !slab.first) continue;
        Vec sum[Width];
        FASTNN_UNROLL
        for (int v = 0; v < Width; ++v) sum[v] = slab.first ? Vec{} : sums[row][v];
        const Real* left = slab.left + row * slab.left_row_stride;
        for (Marks rest = marks[row]; rest; rest &= rest - 1) {
            const Index k = __builtin_ctzll(rest);
            const Vec* right = slab.right + k * slab.right_stride;
            const Vec factor = Binary ? Vec{} : splat(left[k * slab.left_depth_stride]);
            FASTNN_UNROLL
            for (int v = 0; v < Width; ++v) sum[v] += Binary ? right[v] : factor * right[v];
        }
        FASTNN_UNROLL
        for (int v = 0; v < Width; ++v) sums[row][v] = sum[v];
    }
}

// For each row of a tile, which of the slab's depths hold a non-zero in the left factor.
struct Pattern {
    const Marks* marks;
    Index nonzeros = 0;
    Marks grey = 0;

    Pattern(const Factor& left, const Tile& tile, Range depths) {
        const Matrix& matrix = left.matrix;
        if (left.transposed) {
            const Index first = tile.rows.begin / MARK_BITS * MARK_BITS;
            marks = tile.scratch.marks + (tile.rows.begin - first);
            for (Index column = first; column < tile.rows.end; column += MARK_BITS) {
                Marks* square = tile.scratch.marks + (column - first);
                std::memset(square, 0, MARK_BITS * sizeof(Marks));
                std::memcpy(square, nonzero_marks(matrix, column) + depths.begin,
                            depths.size() * sizeof(Marks));
                transpose_bits(square);
                note_grey(grey_marks(matrix, column), depths);
            }
        } else {
            marks = nonzero_marks(matrix, depths.begin) + tile.rows.begin;
            note_grey(grey_marks(matrix, depths.begin), tile.rows);
        }
        for (Index r = 0; r < tile.rows.size(); ++r) nonzeros += __builtin_popcountll(marks[r]);
    }

    void note_grey(const Marks* plane, Range rows) {
        Marks any = 0;
        for (Index r = rows.begin; r < rows.end; ++r) any |= plane[r];
        grey |= any;
    }

    // Both costs are in tenths of a cycle. A row pays for a mispredicted branch, and a non-zero for
    // its loads or for the latency of one addition.
    bool beats_dense(const Tile& tile, Index depth) const {
        const Index rows = tile.rows.size(), width = tile.width();
        const Index sparse = 200 * rows + nonzeros * max<Index>(40, width * (grey ? 9 : 7));
        return sparse < rows * depth * width * 6;
    }
};

void pack_transposed(const Matrix& matrix, const Tile& tile, Range depths) {
    for (int vector = 0; vector < tile.width(); ++vector)
        for (Index k = depths.begin; k < depths.end; k += LANES) {
            Vec square[LANES];
            FASTNN_UNROLL
            for (int i = 0; i < LANES; ++i) square[i] = matrix.at(tile.column(vector) + i, k);
            transpose(square);
            Vec(*packed)[PANEL] = tile.scratch.packed + (k - depths.begin);
            FASTNN_UNROLL
            for (int i = 0; i < LANES; ++i) packed[i][vector] = square[i];
        }
}

Slab cut_slab(const Factor& left, const Factor& right, const Tile& tile, Range depths, bool first) {
    Slab slab;
    slab.left_row_stride = left.transposed ? 1 : left.matrix.stride;
    slab.left_depth_stride = left.transposed ? left.matrix.stride : 1;
    slab.left = left.matrix.data + tile.rows.begin * slab.left_row_stride +
                depths.begin * slab.left_depth_stride;
    if (right.transposed) pack_transposed(right.matrix, tile, depths);
    slab.right = right.transposed ? tile.scratch.packed[0]
                                  : &right.matrix.at(depths.begin, tile.columns.begin);
    slab.right_stride = right.transposed ? PANEL : right.matrix.stride / LANES;
    slab.depth = depths.size();
    slab.first = first;
    return slab;
}

// Sets the tile's sums to its part of left @ right, or adds that to them.
void multiply(const Tile& tile, const Factor& left, const Factor& right, Index depth,
              bool add = false) {
    for (Index k = 0; k < depth; k += DEPTH) {
        const Range depths{k, min(depth, k + DEPTH)};
        const Slab slab = cut_slab(left, right, tile, depths, k == 0 && !add);
        if (left.matrix.marks) {
            const Pattern pattern(left, tile, depths);
            if (pattern.beats_dense(tile, slab.depth)) {
                with_constant<PANEL>(tile.width(), [&](auto width) {
                    const auto pass = pattern.grey ? sparse_rows<width, false> : sparse_rows<width, true>;
                    pass(slab, pattern.marks, tile.rows.size(), tile.scratch.sums);
                });
                continue;
            }
        }
        dense_pass(slab, tile);
    }
}

// Visits this thread's tiles of a result. Threads divide the columns while each gets a full panel,
// so that a thread meets the same weights at every step, and beyond that the rows.
template <class Visit>
FASTNN_INLINE void for_my_tiles(const Context& context, Index rows, Index columns, Visit visit) {
    constexpr Index panel_columns = PANEL * LANES;
    const Worker& worker = context.worker;
    int across = min<Index>(worker.size, max<Index>(1, columns / panel_columns));
    while (across > 1 && worker.size % across) --across;
    const Range my_columns = split({0, columns}, STRIP, worker.rank % across, across);
    const Range my_rows = split({0, rows}, DRAW_ROWS, worker.rank / across, worker.size / across);
    const Index panels = ceil_div(my_columns.size(), panel_columns);
    auto& scratch = *reinterpret_cast<ProductScratch*>(worker.scratch);
    for (Index panel = 0; panel < panels; ++panel)
        for (Index row = my_rows.begin; row < my_rows.end; row += TILE_ROWS)
            visit(Tile{{row, min(my_rows.end, row + TILE_ROWS)},
                       split(my_columns, STRIP, panel, panels), scratch});
}

}  // namespace
}  // namespace fastnn
