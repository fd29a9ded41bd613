// A few rows times weights that lie at home. The weights are read once, in the order of memory, and
// wait in registers while the rows' sums pass by.
//
// It adds in the order of the passes, so a row gets the same bits in any company.
#pragma once

#include "tiles.hpp"
#include "views.hpp"

namespace fastnn {
namespace {

constexpr int FEW_ROWS = 32, FEW_ROWS_BY_COLUMNS = 4;
constexpr int HELD_DEPTHS = REGISTERS == 32 ? 8 : 5, HELD_WIDTH = 2;

// The depths at which some row is not zero, among the 64 from `first` on.
FASTNN_INLINE MaskWord used_depths(const Matrix& left, Index rows, Index first) {
    if (!left.masks) return ~MaskWord(0) >> max<Index>(first + MASK_BITS - left.columns, 0);
    MaskWord used = 0;
    for (Index row = 0; row < rows; ++row) used |= nonzero_masks(left, first)[row];
    return used;
}

// Some rows of the weights, and the left factor's columns that meet them.
template <class Stored>
struct Held {
    const Stored* weights[HELD_DEPTHS];
    Real factors[FEW_ROWS][HELD_DEPTHS];
};

template <bool IsLast, class Stored>
FASTNN_INLINE void add_held(const Held<Stored>& held, Index rows, Index column, Index columns,
                            Window sums) {
    Vec weights[HELD_DEPTHS][HELD_WIDTH];
    FOR_UNROLLED (k, HELD_DEPTHS)
        FOR_UNROLLED (v, HELD_WIDTH) {
            const Index c = column + v * LANES;
            weights[k][v] = load_some(held.weights[k] + c, IsLast ? max<Index>(columns - c, 0) : LANES);
        }
    for (Index row = 0; row < rows; ++row) {
        Vec sum[HELD_WIDTH], *own = sums[row] + column / LANES;
        FOR_UNROLLED (v, HELD_WIDTH) sum[v] = own[v];
        FOR_UNROLLED (k, HELD_DEPTHS) {
            const Vec factor = in_register(splat(held.factors[row][k]));
            FOR_UNROLLED (v, HELD_WIDTH) sum[v] += factor * weights[k][v];
        }
        FOR_UNROLLED (v, HELD_WIDTH) own[v] = sum[v];
    }
}

// In tenths of a cycle, for a vector of columns.
constexpr Index cost_by_rows(Index nonzeros) { return 17 * nonzeros; }
constexpr Index cost_by_depths(Index used, Index rows) { return used * (11 + 6 * rows); }

// Where the rows have few depths in common, each had better add up its own in registers.
template <int Width, class Stored>
FASTNN_APART void add_by_rows(const Matrix left, Index rows, Index slab, const View<Stored> right,
                              Window shares) {
    const Index last = right.columns - (Width - 1) * LANES;
    for (Index row = 0; row < rows; ++row) {
        Vec sum[Width] = {};
        for (Index first = slab; first < min(left.columns, slab + SLAB_DEPTH); first += MASK_BITS) {
            const Real* factors = left.entry(row, first);
            MaskWord used = left.masks ? nonzero_masks(left, first)[row] : used_depths(left, 0, first);
            for (; used; used &= used - 1) {
                const Index k = __builtin_ctzll(used);
                const Stored* weights = in_register(right.entry(first + k, 0));
                FOR_UNROLLED (v, Width)
                    sum[v] += factors[k] * load_some(weights + v * LANES, v + 1 < Width ? LANES : last);
            }
        }
        FOR_UNROLLED (v, Width) shares[row][v] = sum[v];
    }
}

// Sets `shares` to the part of left @ right from the slab at one depth. `right`'s columns lie side
// by side.
template <class Stored>
FASTNN_APART void multiply_slab(const Matrix left, Index rows, Index slab, const View<Stored> right,
                                Window shares) {
    constexpr Index step = HELD_WIDTH * LANES;
    const Index whole = right.columns / step * step;
    for (Index row = 0; row < rows; ++row)  // another core may have written them
        FOR_UNROLLED (line, PANEL / LINE) __builtin_prefetch(left.entry(row, slab) + line * LINE);
    for (Index i = 0; i < rows * shares.stride; ++i) shares.corner[i] = Vec{};
    const Index end = min(left.columns, slab + SLAB_DEPTH);
    Index n_used = 0, nonzeros = 0;
    for (Index first = slab; first < end; first += MASK_BITS) {
        n_used += __builtin_popcountll(used_depths(left, rows, first));
        for (Index row = 0; row < rows; ++row)
            nonzeros += left.masks ? __builtin_popcountll(nonzero_masks(left, first)[row])
                                   : min<Index>(MASK_BITS, end - first);
    }
    const Index set_up = 200 / shares.stride;  // of a depth, which narrow weights hardly repay
    if (cost_by_rows(nonzeros) + n_used * 8 < cost_by_depths(n_used, rows) + n_used * set_up) {
        for (Index c = 0; c < right.columns; c += TILE_COLUMNS) {
            View<Stored> part = right;
            part.data += c, part.columns = min<Index>(TILE_COLUMNS, right.columns - c);
            with_constant<TILE_WIDTH>(ceil_div(part.columns, LANES), [&](auto width) {
                add_by_rows<width>(left, rows, slab, part, {shares.corner + c / LANES, shares.stride});
            });
        }
        return;
    }
    Index depths[SLAB_DEPTH], count = 0;
    for (Index first = slab; first < end; first += MASK_BITS)
        for (MaskWord used = used_depths(left, rows, first); used; used &= used - 1)
            depths[count++] = first + __builtin_ctzll(used);
    const bool fetches = rows > 2 && !follows_many_rows();
    for (Index done = 0; done < count; done += HELD_DEPTHS) {
        Held<Stored> held;
        const Stored* ahead[HELD_DEPTHS];  // they begin too far off for the processor to guess
        FOR_UNROLLED (k, HELD_DEPTHS) {
            const Index depth = depths[min(done + k, count - 1)], next = done + HELD_DEPTHS + k;
            const Real* factors = left.entry(0, depth);
            held.weights[k] = right.entry(depth, 0);
            ahead[k] = right.entry(next < count ? depths[next] : slab + SLAB_DEPTH + k, 0);
            for (Index row = 0; row < rows; ++row)
                held.factors[row][k] = done + k < count ? factors[row * left.stride] : 0;
        }
        for (Index c = 0; c < whole; c += step) {
            if (fetches)
                FOR_UNROLLED (k, HELD_DEPTHS)
                    FOR_UNROLLED (line, int(step * sizeof(Stored) + 63) / 64)
                        fetch(ahead[k] + c + line * 64 / sizeof(Stored));
            add_held<false>(held, rows, c, right.columns, shares);
        }
        if (whole < right.columns) add_held<true>(held, rows, whole, right.columns, shares);
    }
}

// The same where `right` lies by columns. Each square is used as it is turned, and never stored.
template <int Rows, class Stored>
FASTNN_APART void multiply_slab_by_columns(const Matrix left, Index slab, const View<Stored> right,
                                           Window shares) {
    const Range depths{slab, min(left.columns, slab + SLAB_DEPTH)};
    const Real* const factors = left.entry(0, slab);
    for (Index c = 0; c < right.columns; c += LANES) {
        Vec sum[Rows] = {};
        right.down(depths, c, [&](Index k, Vec weights) FASTNN_ALWAYS {
            FOR_UNROLLED (r, Rows) sum[r] += factors[r * left.stride + k - slab] * weights;
        });
        FOR_UNROLLED (r, Rows) shares[r][c / LANES] = sum[r];
    }
}

FASTNN_INLINE bool has_whole_rows(const Source& home, bool transposed) {
    return (transposed ? home.row_stride : home.column_stride) == 1;
}

class FewRows {
  public:
    FewRows(const Matrix& left, const Source& home, bool transposed, const Context& context)
        : left_(left),
          home_(home),
          transposed_(transposed),
          context_(context),
          rows_(context.rows(left)),
          columns_(transposed ? home.rows : home.columns),
          n_slabs_(ceil_div(left.columns, SLAB_DEPTH)) {}

    // Calls finish(tile) on each of this thread's tiles.
    template <class Finish>
    FASTNN_INLINE void run(Finish finish) const {
        ProductScratch& scratch = scratch_of(context_.worker.rank);
        const bool by_depth = splits_by_depth();
        if (by_depth) multiply_my_slabs();
        const Range mine = my_columns(context_, columns_);
        const Index width = TILE_ROWS / 2 / rows_ * TILE_COLUMNS;
        for (Index first = mine.begin; first < mine.end; first += width) {
            const Range some{first, min(mine.end, first + width)};
            const Window sums{scratch.sums[0], stride_for(some.size())};
            by_depth ? collect(some, sums) : multiply(some, sums, scratch);
            for (Index c = first, stop; c < some.end; c = stop) {
                stop = min(some.end, round_up(c + 1, TILE_COLUMNS));
                const Window own{sums.corner + (c - first) / LANES, sums.stride};
                finish(Tile{{0, rows_}, {c, stop}, scratch, own});
            }
        }
    }

  private:
    // Rows a power of two apart would crowd into a few of the cache's sets.
    static Index stride_for(Index columns) {
        const Index vectors = round_up(ceil_div(columns, LANES), HELD_WIDTH);
        return vectors % 16 ? vectors : vectors + HELD_WIDTH;
    }

    ProductScratch& scratch_of(Index rank) const {
        return *reinterpret_cast<ProductScratch*>(context_.worker.scratches[rank]);
    }

    // Whole rows of the weights are then a thread's own. Parts of rows would use only some of its
    // cache's sets, and the processor would fetch the other parts as well.
    bool splits_by_depth() const {
        const Index size = context_.worker.size;
        const Index room = ceil_div(n_slabs_, size) * rows_ * stride_for(columns_) * sizeof(Vec);
        return size > 1 && n_slabs_ >= size && room <= Index(sizeof ProductScratch::entries) &&
               has_whole_rows(home_, transposed_);
    }

    Range slabs_of(Index rank) const { return split({0, n_slabs_}, 1, rank, context_.worker.size); }

    Window shares_of(Index rank, Index slab) const {
        const Index stride = stride_for(columns_);
        Vec* const first = reinterpret_cast<Vec*>(scratch_of(rank).entries);
        return {first + (slab - slabs_of(rank).begin) * rows_ * stride, stride};
    }

    void multiply(Index slab, Range columns, Window shares) const {
        with_view(home_, transposed_, [&](auto view) {
            view.data = view.entry(0, columns.begin), view.columns = columns.size();
            if (view.column_stride == 1)
                return multiply_slab(left_, rows_, slab * SLAB_DEPTH, view, shares);
            with_constant<FEW_ROWS_BY_COLUMNS>(rows_, [&](auto rows) {
                multiply_slab_by_columns<rows>(left_, slab * SLAB_DEPTH, view, shares);
            });
        });
    }

    FASTNN_APART void multiply(Range columns, Window sums, ProductScratch& scratch) const {
        const Window shares{scratch.packed[0], sums.stride};
        multiply(0, columns, sums);
        for (Index slab = 1; slab < n_slabs_; ++slab) {
            multiply(slab, columns, shares);
            for (Index i = 0; i < rows_ * sums.stride; ++i) sums.corner[i] += shares.corner[i];
        }
    }

    FASTNN_APART void multiply_my_slabs() const {
        const Index rank = context_.worker.rank;
        for (Index slab = slabs_of(rank).begin; slab < slabs_of(rank).end; ++slab)
            multiply(slab, {0, columns_}, shares_of(rank, slab));
        wait_for_team(context_.worker);
    }

    FASTNN_APART void collect(Range columns, Window sums) const {
        const Index first = columns.begin / LANES, width = ceil_div(columns.size(), LANES);
        for (Index rank = 0; rank < context_.worker.size; ++rank)
            for (Index slab = slabs_of(rank).begin; slab < slabs_of(rank).end; ++slab) {
                const Window shares = shares_of(rank, slab);
                for (Index r = 0; r < rows_; ++r)
                    for (Index v = 0; v < width; ++v)
                        sums[r][v] = slab ? sums[r][v] + shares[r][first + v] : shares[r][first + v];
            }
    }

    const Matrix& left_;
    const Source& home_;
    const bool transposed_;
    const Context& context_;
    const Index rows_, columns_, n_slabs_;
};

}  // namespace
}  // namespace fastnn
