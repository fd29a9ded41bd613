// Matrix products, a tile of the result at a time.
//
// Tiles depend on the number of threads, but results do not: the method is chosen for a whole
// product, and no tiling changes the order in which a method adds.
#pragma once

#include "dots.hpp"
#include "few_rows.hpp"
#include "row_sums.hpp"

namespace fastnn {
namespace {

// Where a tile of a product goes: `gain` times it is added to `sums`, or replaces them.
struct Delivery {
    Window sums;
    Real gain;
    bool replaces;
    Ahead upcoming;  // what the caller will need next
};

class Product {
  public:
    Product() = default;
    FASTNN_INLINE Product(Factor left, Factor right, const Context& context, bool is_exact = false)
        : left_(left),
          right_(right),
          depth_(left.transposed ? context.rows(*left.matrix) : left.matrix->columns),
          indices_(context.indices),
          method_(choose(context.rows(*left.matrix), context.job.rounds && !is_exact,
                         context.job.predicts)) {
        if (method_ != Method::paired) return;
        reinterpret_cast<ProductScratch*>(context.worker.scratch)->pairs().clear();
        meets_left_again_ = n_columns() > TILE_COLUMNS * context.worker.size;
        n_rows_ = left.transposed ? left.matrix->columns : context.rows(*left.matrix);
    }

    // Sets the tile's own sums to its part of the product.
    void multiply(const Tile& tile) const {
        const Matrix &left = *left_.matrix, &right = *right_.matrix;
        ProductScratch& scratch = tile.scratch;
        if (method_ == Method::dots)
            return take_dots(left, right, tile.rows, tile.columns, scratch.sums);
        if (method_ == Method::row_sums) return multiply_by_rows(tile);
        deliver(tile, {tile.sums(), 1, true, right_ahead(0, tile.columns.begin + TILE_COLUMNS)});
    }

    // For any product that does not go by columns.
    void deliver(const Tile& tile, const Delivery& delivery) const {
        for (Index k = 0; k < depth_; k += SLAB_DEPTH) {
            const Range depths{k, min(depth_, k + SLAB_DEPTH)};
            if (SINGLE && method_ == Method::paired) {
                deliver_paired(tile, depths, delivery);
                continue;
            }
            Slab slab = cut(tile, depths, delivery);
            place_factors(slab, tile, depths);
            pass(slab, tile, k);
        }
    }

    bool has_few_rows() const { return method_ == Method::few_rows; }

    FewRows as_few_rows(const Context& context) const {
        return {*left_.matrix, *right_.matrix->home, right_.transposed, context};
    }

    // Whether its work goes a column at a time, so that narrow tiles cost no more than wide ones.
    bool goes_by_columns() const { return method_ == Method::dots; }

  private:
    // Those after `paired` read the left factor's masks.
    enum class Method {
        dense,
        few_rows,
        row_sums,
        binary_right,
        paired,
        sparse,
        sparse_blocks,
        binary,
        dots
    };

    FASTNN_INLINE Method choose(Index left_rows, bool may_round, bool is_prediction) {
        const Matrix& left = *left_.matrix;
        const Index columns = n_columns();
        const Index fewer = min(left_rows, columns);
        if (left.table) return left_.transposed ? Method::sparse : Method::row_sums;
        // Predictions keep to the methods that give a row the same bits in any company.
        const bool is_in_place = !right_.matrix->data;
        if (is_in_place && suits_few_rows(left_rows)) return Method::few_rows;
        if (left_.transposed && left.columns == 1 && is_binary(*right_.matrix, left_rows))
            return Method::binary_right;
        if (right_.transposed && !is_prediction && !is_in_place && fewer <= 24 &&
            depth_ >= 8 * max<Index>(fewer, 4))
            return Method::dots;
        // Rounding a factor pays only if it is then used many times.
        const bool rounds = may_round && pairs_are_faster() && !is_in_place &&
                            min(min(left_rows, left.columns), columns) >= FEWEST_PAIRED;
        const Method dense = rounds ? Method::paired : Method::dense;
        if (!left.masks) return dense;
        const Index entries = left_rows * left.columns, nonzeros = count_masks(left, left_rows);
        if (columns > 2 * LANES && !is_prediction && is_binary(left, left_rows))
            return Method::binary;
        const Index width = min<Index>(TILE_WIDTH, ceil_div(columns, LANES));
        const Index words = entries / min<Index>(depth_, MASK_BITS);
        // Neighbouring features are often zero together, as neighbouring rows are not.
        if (left_.transposed && width == TILE_WIDTH && depth_ >= MASK_BITS && loads_are_scarce() &&
            !rounds && 4 * nonzeros > entries && 5 * nonzeros < 3 * entries)
            return Method::sparse_blocks;
        // In tenths of a cycle: a word of masks pays for a mispredicted branch, and a non-zero for
        // its loads or for the latency of one addition.
        const auto skipping_pays = [&](Index vectors) {
            return 200 * words + nonzeros * max<Index>(40, 11 * vectors) <
                   (rounds ? 7 : 12) * entries * vectors / 2;
        };
        if (!skipping_pays(width)) return dense;
        is_crowded_ = 4 * nonzeros > entries;
        while (!skipping_pays(narrowest_sparse_)) ++narrowest_sparse_;
        return Method::sparse;
    }

    Index n_columns() const {
        return right_.transposed ? right_.matrix->rows : right_.matrix->columns;
    }

    // The passes are quicker, once they have repaid a copy of the weights.
    bool suits_few_rows(Index rows) const {
        if (rows > FEW_ROWS) return false;
        if (!has_whole_rows(*right_.matrix->home, right_.transposed))
            return rows <= FEW_ROWS_BY_COLUMNS;
        const Matrix& left = *left_.matrix;
        const Index nonzeros = left.masks ? count_masks(left, rows) : rows * depth_;
        Index used = 0;
        for (Index first = 0; first < depth_; first += MASK_BITS)
            used += __builtin_popcountll(used_depths(left, rows, first));
        return min(cost_by_rows(nonzeros), cost_by_depths(used, rows)) <
               30 * depth_ + min(10 * nonzeros, 5 * rows * depth_);
    }

    FASTNN_APART void multiply_by_rows(const Tile& tile) const {
        const Matrix &left = *left_.matrix, &right = *right_.matrix;
        const Index first = tile.columns.begin, width = tile.columns.size();
        if (right.data) {
            const View<Real> panel{right.entry(0, first), depth_, width, right.stride, 1};
            return sum_rows(*left.table, indices_, panel, tile);
        }
        with_view(*right.home, right_.transposed, [&](auto view) {
            view.data = view.entry(0, first), view.columns = width;
            sum_rows(*left.table, indices_, view, tile);
        });
    }

    FASTNN_INLINE void pass(const Slab& slab, const Tile& tile, Index k) const {
        const int width = tile.width();
        if (method_ == Method::dense || width < narrowest_sparse_) return dense_pass(slab, width);
        with_constant<TILE_WIDTH>(width, [&](auto w) {
            if (method_ == Method::binary_right)
                return binary_right_pass<w>(slab, *right_.matrix, k, tile.columns.begin);
            if (method_ == Method::binary) return binary_pass<w>(slab);
            const bool in_halves = is_crowded_ && slab.depth * w * VECTOR_BYTES > NEAR_BYTES;
            if constexpr (VECTOR_BYTES == 64 && w == TILE_WIDTH)
                if (method_ == Method::sparse_blocks) return sparse_pass<3, w, true>(slab, false);
            left_.transposed ? sparse_pass<1, w, true>(slab, in_halves)
                             : sparse_pass<1, w, false>(slab, in_halves);
        });
    }

    // Rows that pairs do not suit take the dense pass.
    FASTNN_APART void deliver_paired(const Tile& tile, Range depths,
                                     const Delivery& delivery) const {
        const Pairing pairing(
            {left_.matrix, left_.transposed, tile.rows, depths, n_rows_},
            {right_.matrix, !right_.transposed, tile.columns, depths, n_columns()},
            meets_left_again_, n_rows_ > tile.rows.size(), tile.scratch.pairs());
        for (Index top = tile.rows.begin, bottom; top < tile.rows.end; top = bottom) {
            const bool is_paired = pairing.suits(top);
            for (bottom = top; bottom < tile.rows.end && pairing.suits(bottom) == is_paired;)
                bottom = min(tile.rows.end, bottom + DRAW_ROWS);
            const Tile part{{top, bottom}, tile.columns, tile.scratch};
            Slab slab = cut(part, depths, delivery);
            slab.sums.corner = delivery.sums[top - tile.rows.begin];
            is_paired ? pairing.place_factors(slab, top) : place_factors(slab, part, depths);
            is_paired ? dense_pass<PairProducts>(slab, tile.width())
                      : dense_pass(slab, tile.width());
        }
    }

    // For each row of the tile, the depths at which the left factor is not zero.
    const MaskWord* masks(const Tile& tile, Range depths, int word) const {
        static constexpr MaskWord none[TILE_ROWS] = {};
        if (depths.size() <= 0) return none;
        if (left_.transposed)
            return column_masks(*left_.matrix, depths, tile.rows, tile.scratch.masks[word]);
        return nonzero_masks(*left_.matrix, depths.begin) + tile.rows.begin;
    }

    // The right factor from a depth and a column of the result on, as it is stored.
    Window right_block(Index depth, Index column) const {
        return right_.transposed ? window(*right_.matrix, column, depth)
                                 : window(*right_.matrix, depth, column);
    }

    // Likewise, to be fetched.
    Ahead right_ahead(Index depth, Index column) const {
        if (right_.matrix->data) return right_block(depth, column);
        const Source& home = *right_.matrix->home;
        const Index size = home.dtype == Dtype::float32 ? 4 : 8;
        const Index down = size * home.row_stride, along = size * home.column_stride;
        const Index place =
            right_.transposed ? column * down + depth * along : depth * down + column * along;
        return {static_cast<const char*>(home.data) + place, max(down, along)};
    }

    // All but its factors.
    FASTNN_INLINE Slab cut(const Tile& tile, Range depths, const Delivery& delivery) const {
        Slab slab;
        slab.left_transposed = left_.transposed;
        slab.rows = tile.rows.size();
        slab.sums = delivery.sums;
        slab.gain = delivery.gain;
        slab.is_first = delivery.replaces && depths.begin == 0;
        slab.upcoming =
            depths.end == depth_ ? delivery.upcoming : right_ahead(depths.end, tile.columns.begin);
        return slab;
    }

    FASTNN_INLINE void place_factors(Slab& slab, const Tile& tile, Range depths) const {
        const Matrix& left = *left_.matrix;
        slab.right = !right_.matrix->data ? pack_from_home(tile, depths)
                     : right_.transposed  ? pack_transposed(*right_.matrix, tile, depths)
                                          : right_block(depths.begin, tile.columns.begin);
        slab.depth = depths.size();
        if (left.table) return spread_entries(tile, depths, slab);
        slab.left = left_.transposed ? left.entry(depths.begin, tile.rows.begin)
                                     : left.entry(tile.rows.begin, depths.begin);
        slab.left_stride = left.stride;
        for (int word = 0; method_ > Method::paired && word < SLAB_WORDS; ++word) {
            const Index k = depths.begin + word * MASK_BITS;
            slab.masks[word] = masks(tile, {k, min(depths.end, k + MASK_BITS)}, word);
        }
    }

    // The sparse pass reads only what is marked, so the rest need not be cleared.
    FASTNN_APART void spread_entries(const Tile& tile, Range depths, Slab& slab) const {
        ProductScratch& scratch = tile.scratch;
        std::memset(scratch.masks, 0, sizeof scratch.masks);
        for (Index k = 0; k < depths.size(); ++k)
            for_each_entry(*left_.matrix->table, indices_[depths.begin + k], tile.rows,
                           [&](Index column, Real value) {
                               const Index r = column - tile.rows.begin;
                               scratch.entries[k][r] = value;
                               scratch.masks[k / MASK_BITS][r] |= MaskWord(1) << k % MASK_BITS;
                           });
        slab.left = scratch.entries[0], slab.left_stride = TILE_ROWS;
        for (int word = 0; word < SLAB_WORDS; ++word) slab.masks[word] = scratch.masks[word];
    }

    FASTNN_APART Window pack_from_home(const Tile& tile, const Range depths) const {
        SumRow* const packed = tile.scratch.packed;
        const Range columns = tile.columns;
        with_view(*right_.matrix->home, right_.transposed, [=](const auto view) {
            if (view.column_stride == 1 && columns.size() == TILE_COLUMNS)
                return pack_whole_rows(view, depths, columns.begin, packed);
            view.over(depths, columns, [=](Index k, Index c, Vec x) FASTNN_ALWAYS {
                packed[k - depths.begin][std::uint64_t(c - columns.begin) / LANES] = x;
            });
        });
        return {packed[0], TILE_WIDTH};
    }

    // A row that is not aligned reaches into one more line than was fetched for it.
    template <class Stored>
    FASTNN_INLINE static void pack_whole_rows(View<Stored> view, Range depths, Index column,
                                              SumRow* packed) {
        const Stored* row = view.entry(depths.begin, column);
        for (Index k = 0; k < depths.size(); ++k, row += view.row_stride) {
            FOR_UNROLLED (v, TILE_WIDTH + 1)
                __builtin_prefetch(row + 4 * view.row_stride + v * LANES);
            FOR_UNROLLED (v, TILE_WIDTH) packed[k][v] = load_some(row + v * LANES, LANES);
        }
    }

    FASTNN_APART static Window pack_transposed(const Matrix matrix, const Tile tile, Range depths) {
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
        return {tile.scratch.packed[0], TILE_WIDTH};
    }

    Factor left_, right_;
    Index depth_;
    const Index* indices_;
    int narrowest_sparse_ = 1;  // a narrower tile takes the dense pass, which has the same bits
    bool is_crowded_ = false;   // whether a sparse pass uses each row of the right factor often
    Method method_;
    // For pairs: the result's rows, and whether a thread has several tiles in each.
    Index n_rows_;
    bool meets_left_again_;
};

// Calls finish(tile) on each of this thread's tiles of a product, once it holds its sums.
template <class Finish>
FASTNN_INLINE void for_my_part(const Product& product, const Matrix& result, const Context& context,
                               Finish finish) {
    if (product.has_few_rows()) return product.as_few_rows(context).run(finish);
    const auto visit = [&](const Tile& tile) {
        if (context.worker.size > 1) tile.claim_in(&result);
        product.multiply(tile);
        finish(tile);
    };
    if (product.goes_by_columns() && result.columns >= 4 * STRIP * context.worker.size)
        return for_my_columns(context, context.rows(result), result.columns, visit);
    for_my_tiles(context, {0, context.rows(result)}, result.columns, {TILE_ROWS}, visit);
}

}  // namespace
}  // namespace fastnn
