// Matrix products, a tile of the result at a time.
//
// Tiles depend on the number of threads, but results do not. The dense and sparse passes make the
// same chain of multiply-adds, so a tile may take either. The binary and lookup passes add in
// other orders, which no tiling changes, so they are chosen for a whole product.
#pragma once

#include "lookup.hpp"
#include "passes.hpp"

namespace fastnn {
namespace {

// A tile lies within one panel of the result, and its rows within one of a transposed left factor.
constexpr int TILE_ROWS = PANEL, TILE_COLUMNS = TILE_WIDTH * LANES;

struct ProductScratch {
    SumRow sums[TILE_ROWS];
    SumRow packed[MARK_BITS];
    Marks marks[TILE_ROWS];
};

struct Tile {
    Range rows, columns;
    ProductScratch& scratch;

    int width() const { return ceil_div(columns.size(), LANES); }
    Index column(int vector) const { return columns.begin + vector * LANES; }

    // Its columns of a matrix of one row, or zeros if there is none.
    const Vec* part_of(const Matrix* row) const {
        static constexpr SumRow zeros = {};
        return row ? &row->at(0, columns.begin) : zeros;
    }
};

// A tile's place in a matrix, or in its own sums.
struct Window {
    Vec* corner;
    Index stride;

    Window(const Tile& tile, const Matrix* matrix)
        : corner(matrix ? &matrix->at(tile.rows.begin, tile.columns.begin) : tile.scratch.sums[0]),
          stride(matrix ? matrix->stride / LANES : TILE_WIDTH) {}

    Vec* operator[](Index row) const { return corner + row * stride; }
};

struct Factor {
    const Matrix& matrix;
    bool transposed;
};

class Product {
  public:
    FASTNN_INLINE Product(Factor left, Factor right, const Context& context)
        : left_(left),
          right_(right),
          depth_(left.transposed ? context.rows(left.matrix) : left.matrix.columns) {
        const Index columns = right.transposed ? right.matrix.rows : right.matrix.columns;
        const Index rows = context.rows(left.matrix);
        binary_ = columns > 2 * LANES && is_binary(left.matrix, rows);
        lookup_ = HAS_LOOKUP && binary_ && right.transposed &&
                  4 * count_marks(left.matrix, rows) > rows * depth_;
    }

    // Sets the tile's sums to `carry` times themselves plus its part of the product. Only a sum of
    // outer products carries, and it never transposes its right factor.
    void multiply(const Tile& tile, Real carry = 0) const {
        if (HAS_LOOKUP && lookup_)
            return look_up(left_.matrix, right_.matrix, tile.rows, tile.columns, tile.scratch.sums,
                           tile.scratch.packed);
        if (!binary_ && carry != 0 && carry != 1)
            for (Index r = 0; r < tile.rows.size(); ++r)
                for (int v = 0; v < tile.width(); ++v) tile.scratch.sums[r][v] *= carry;
        for (Index k = 0; k < depth_; k += MARK_BITS) {
            const Range depths{k, min(depth_, k + MARK_BITS)};
            const Slab slab = cut(tile, depths, k == 0 ? carry : 1);
            pass(slab, left_.matrix.marks ? marks(tile, depths) : nullptr, tile.width());
        }
    }

  private:
    FASTNN_INLINE void pass(const Slab& slab, const Marks* marks, int width) const {
        if (binary_)
            with_constant<TILE_WIDTH>(width, [&](auto w) { binary_pass<w>(slab, marks); });
        else if (marks && skipping_pays(slab, marks, width))
            with_constant<TILE_WIDTH>(width, [&](auto w) { sparse_pass<w>(slab, marks); });
        else
            dense_pass(slab, width);
    }

    // In tenths of a cycle: a row pays for a mispredicted branch, and a non-zero for its loads or
    // for the latency of one addition.
    static bool skipping_pays(const Slab& slab, const Marks* marks, int width) {
        Index nonzeros = 0;
        for (Index r = 0; r < slab.rows; ++r) nonzeros += __builtin_popcountll(marks[r]);
        return 200 * slab.rows + nonzeros * max(40, 12 * width) <
               6 * slab.rows * slab.depth * width;
    }

    // For each row of the tile, the depths at which the left factor is not zero.
    const Marks* marks(const Tile& tile, Range depths) const {
        if (left_.transposed)
            return column_marks(left_.matrix, depths, tile.rows, tile.scratch.marks);
        return nonzero_marks(left_.matrix, depths.begin) + tile.rows.begin;
    }

    FASTNN_INLINE Slab cut(const Tile& tile, Range depths, Real carry) const {
        Slab slab;
        slab.carry = carry;
        slab.left = left_.transposed ? left_.matrix.entry(depths.begin, tile.rows.begin)
                                     : left_.matrix.entry(tile.rows.begin, depths.begin);
        slab.left_stride = left_.matrix.stride;
        slab.left_transposed = left_.transposed;
        slab.right = right_.transposed ? pack_transposed(right_.matrix, tile, depths)
                                       : &right_.matrix.at(depths.begin, tile.columns.begin);
        slab.right_stride = right_.transposed ? TILE_WIDTH : right_.matrix.stride / LANES;
        slab.rows = tile.rows.size();
        slab.depth = depths.size();
        slab.sums = tile.scratch.sums;
        return slab;
    }

    FASTNN_APART static const Vec* pack_transposed(const Matrix matrix, const Tile tile,
                                                   Range depths) {
        for (int vector = 0; vector < tile.width(); ++vector)
            for (Index k = depths.begin; k < depths.end; k += LANES) {
                Vec square[LANES];
                const Vec* row = &matrix.at(tile.column(vector), k);
                FOR_UNROLLED (i, LANES)
                    square[i] = *row, row = in_register(row + matrix.stride / LANES);
                transpose(square);
                SumRow* packed = tile.scratch.packed + (k - depths.begin);
                FOR_UNROLLED (i, LANES) packed[i][vector] = square[i];
            }
        return tile.scratch.packed[0];
    }

    const Factor left_, right_;
    const Index depth_;
    bool binary_, lookup_;
};

// Visits this thread's tiles of a result. Laid end to end, the columns of tiles are cut into equal
// shares, so a thread meets the same weights at every step.
template <class Visit>
FASTNN_INLINE void for_my_tiles(const Context& context, Index rows, Index columns, Visit visit) {
    const Worker& worker = context.worker;
    auto& scratch = *reinterpret_cast<ProductScratch*>(worker.scratch);
    // A narrow tile costs less than a full one, though not in proportion.
    constexpr Index overhead = 2 * LANES;
    const Index total = columns + overhead * ceil_div(columns, TILE_COLUMNS);
    for (Index column = 0, before = 0; column < columns; column += TILE_COLUMNS) {
        const Range tile_columns{column, min(columns, column + TILE_COLUMNS)};
        const Index cost = tile_columns.size() + overhead;
        const auto first_row = [&](Index rank) {
            const Index reach = total * rank - before * worker.size, whole = cost * worker.size;
            if (reach <= 0 || reach >= whole) return reach <= 0 ? 0 : rows;
            return min(rows, round_up(rows * reach / whole, DRAW_ROWS));
        };
        for (Index row = first_row(worker.rank), end = first_row(worker.rank + 1); row < end;) {
            const Range tile_rows{row, min(end, round_up(row + 1, TILE_ROWS))};
            visit(Tile{tile_rows, tile_columns, scratch});
            row = tile_rows.end;
        }
        before += cost;
    }
}

}  // namespace
}  // namespace fastnn
