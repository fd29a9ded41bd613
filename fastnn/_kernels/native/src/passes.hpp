// The inner loops of a product: one pass adds a slab's share to every row of a tile's sums.
#pragma once

#include "masks.hpp"

namespace fastnn {
namespace {

constexpr int TILE_WIDTH = 8;  // vectors: enough independent sums to hide their latency
using SumRow = Vec[TILE_WIDTH];

constexpr int LINE = 64 / sizeof(Real);  // the numbers in a line of the cache
constexpr int NEAR_BYTES = 36 << 10;  // of a right factor, that stay in the nearest cache
constexpr int SLAB_WORDS = 2, SLAB_DEPTH = SLAB_WORDS * MASK_BITS;

struct Factor {
    const Matrix* matrix;
    bool transposed;
};

// Some vectors of each of some rows.
struct Window {
    Vec* corner;
    Index stride;

    Vec* operator[](Index row) const { return corner + row * stride; }
    Vec operator()(Index row, int vector) const { return (*this)[row][vector]; }
};

FASTNN_INLINE Window window(const Matrix& matrix, Index row, Index column) {
    return {&matrix.at(row, column), matrix.stride / LANES};
}

// Rows that will soon be read. Unlike a window's, they may begin anywhere.
struct Ahead {
    const char* corner;
    Index stride;  // in bytes

    Ahead() = default;
    Ahead(const char* corner, Index stride) : corner(corner), stride(stride) {}
    Ahead(Window window)
        : Ahead(reinterpret_cast<const char*>(window.corner), window.stride * VECTOR_BYTES) {}
};

// Some of a slab's depths.
struct SlabMasks {
    MaskWord low, high;

    SlabMasks operator&(SlabMasks other) const { return {low & other.low, high & other.high}; }
    SlabMasks operator|(SlabMasks other) const { return {low | other.low, high | other.high}; }
    SlabMasks operator~() const { return {~low, ~high}; }
    bool any() const { return low | high; }
};

// Some rows of the right factor, which stay near at hand, and the left's columns that meet them.
struct Slab {
    const Real* left;
    Index left_stride;
    bool left_transposed;
    Window right;
    Index rows, depth;
    const MaskWord* masks[SLAB_WORDS];  // for each row, the depths at which the left is not zero
    Window sums;                        // they gain `gain` times the slab's share
    Real gain;
    bool is_first;          // whether they hold nothing yet
    Ahead upcoming;         // to be fetched meanwhile, since it is needed next
    const Real* row_units;  // see pairs.hpp
    const Vec* column_units;

    SlabMasks masks_of(Index row) const { return {masks[0][row], masks[1][row]}; }

    template <int Width>
    FASTNN_INLINE void deliver(const Vec (&share)[Width], Vec* results) const {
        if (is_first)
            FOR_UNROLLED (v, Width) results[v] = gain * share[v];
        else
            FOR_UNROLLED (v, Width) results[v] = fused(splat(gain), share[v], results[v]);
    }

    template <int Width>
    FASTNN_INLINE void fetch_row(Index row) const {
        constexpr int lines = ceil_div(Width * LANES, LINE);
        FOR_UNROLLED (line, lines) fetch(upcoming.corner + row * upcoming.stride + line * 64);
    }
};

struct Products {
    using Sum = Vec;
    static constexpr int DEPTHS = 1;  // in each number

    FASTNN_INLINE static void add(Vec& sum, Vec a, Vec b) { sum += a * b; }
    FASTNN_INLINE static Vec total(Vec sum, const Slab&, Index, int) { return sum; }
};

// Makes blocks of `Rows` rows from `row` on while they fit before `end`, and returns the next row.
template <class Adder, int Rows, int Width, bool Transposed>
FASTNN_APART Index dense_blocks(const Slab& shared, Index row, Index end, int vector) {
    const Slab slab = shared;  // which no store can then be thought to change
    const Index left_stride = slab.left_stride;
    for (; row + Rows <= end; row += Rows) {
        typename Adder::Sum block[Rows][Width] = {};
        const Real* left[Rows];
        FOR_UNROLLED (r, Rows) {
            left[r] = slab.left + (row + r) * (Transposed ? 1 : left_stride);
            if (!Transposed) left[r] = in_register(left[r]);
        }
        const Vec* right = slab.right[0] + vector;
        const Real* column = left[0];
        // The first blocks each fetch a column of what is coming, and all the left's next part.
        const bool fetches = row < Rows * Width * Adder::DEPTHS;
        const char* ahead = fetches ? slab.upcoming.corner +
                                          (vector + row / Rows % Width) * VECTOR_BYTES +
                                          row / Rows / Width * slab.depth * slab.upcoming.stride
                                    : reinterpret_cast<const char*>(right);
        const Index ahead_stride = fetches ? slab.upcoming.stride : 0;
        _Pragma("GCC unroll 2")
        for (Index k = 0; k < slab.depth; ++k) {
            if (Width > 1) fetch(ahead), ahead += ahead_stride;
            if (Width > 1 && Adder::DEPTHS == 1)
                fetch(Transposed ? column + SLAB_DEPTH * left_stride
                                 : left[0] + Rows * left_stride + k * (Rows + 1));
            FOR_UNROLLED (r, Rows) {
                const Vec factor = splat(Transposed ? column[r] : left[r][k]);
                FOR_UNROLLED (v, Width) Adder::add(block[r][v], factor, right[v]);
            }
            right += slab.right.stride, column += Transposed ? left_stride : 0;
        }
        FOR_UNROLLED (r, Rows) {
            Vec totals[Width];
            FOR_UNROLLED (v, Width)
                totals[v] = Adder::total(block[r][v], slab, row + r, vector + v);
            slab.deliver(totals, slab.sums[row + r] + vector);
        }
    }
    return row;
}

// Blocks of `Rows` rows for as long as they fit, then of fewer.
template <class Adder, int Rows, int Width, bool Transposed>
FASTNN_INLINE void dense_rows(const Slab& slab, Index row, int vector) {
    // Running on into the padding is quicker than two more blocks, whose few sums wait on latency.
    const Index end = slab.rows % 4 == 3 ? slab.rows + 1 : slab.rows;
    if (row + Rows <= end)
        row = dense_blocks<Adder, Rows, Width, Transposed>(slab, row, end, vector);
    constexpr int fewer = Rows == 6 ? 4 : Rows / 2;
    if constexpr (Rows > 1)
        if (row < slab.rows) dense_rows<Adder, fewer, Width, Transposed>(slab, row, vector);
}

template <class Adder = Products>
FASTNN_INLINE void dense_pass(const Slab& slab, int width) {
    constexpr int widest = REGISTERS / 8, tall = REGISTERS / 2;
    if (width == 1 && slab.left_transposed) return dense_rows<Adder, tall, 1, true>(slab, 0, 0);
    for (int vector = 0, left = width; left > 0;) {
        const int part = left > widest && left < 2 * widest ? (left + 1) / 2 : min(left, widest);
        with_constant<widest>(part, [&](auto w) FASTNN_ALWAYS {
            constexpr int rows = w == widest ? 6 : 8;
            if (slab.left_transposed) return dense_rows<Adder, rows, w, true>(slab, 0, vector);
            dense_rows<Adder, rows, w, false>(slab, 0, vector);
        });
        vector += part;
        left -= part;
    }
}

// Calls add(k, row k of the right factor) for each marked k, in order.
template <class Add>
FASTNN_INLINE void for_each_marked(const Slab& slab, SlabMasks masks, Add add) {
    const Index step = slab.right.stride * VECTOR_BYTES;
    FOR_UNROLLED (word, SLAB_WORDS) {
        const char* top = in_register(reinterpret_cast<const char*>(slab.right[word * MASK_BITS]));
        for (MaskWord left = word ? masks.high : masks.low; left; left &= left - 1) {
            const Index k = __builtin_ctzll(left);
            add(word * MASK_BITS + k, in_register(reinterpret_cast<const Vec*>(top + k * step)));
        }
    }
}

// The dense pass, less the depths at which a whole block of rows is zero. It gives the same bits.
//
// A slab of the right factor is too large for the nearest cache, but half of one is not. So where
// each of its rows is used often, a band of rows goes through the first half before the second.
template <int Rows, int Width, bool Transposed>
FASTNN_APART void sparse_pass(const Slab slab, bool in_halves, Index first = 0) {
    constexpr int band = 64 / Rows * Rows;
    const Index last = slab.rows - (slab.rows - first) % Rows;
    const auto add = [&](Vec(&block)[Rows][Width], Index row, SlabMasks masks) FASTNN_ALWAYS {
        const Real* left = slab.left + row * (Transposed ? 1 : slab.left_stride);
        for_each_marked(slab, masks, [&](Index k, const Vec* right) FASTNN_ALWAYS {
            Vec factors[Rows];
            FOR_UNROLLED (r, Rows)
                factors[r] =
                    splat(left[Transposed ? k * slab.left_stride + r : r * slab.left_stride + k]);
            FOR_UNROLLED (v, Width) {
                const Vec weights = Rows > 1 ? in_register(right[v]) : right[v];
                FOR_UNROLLED (r, Rows) block[r][v] += factors[r] * weights;
            }
        });
    };
    const auto masks_from = [&](Index row) FASTNN_ALWAYS {
        SlabMasks masks = {};
        FOR_UNROLLED (r, Rows) masks = masks | slab.masks_of(row + r);
        return masks;
    };
    for (Index top = first; top < last; top += band) {
        const Index bottom = min(last, top + band);
        Vec begun[band][Width];
        for (Index row = top; in_halves && row < bottom; row += Rows) {
            Vec block[Rows][Width] = {};
            add(block, row, {masks_from(row).low, 0});
            FOR_UNROLLED (r, Rows)
                FOR_UNROLLED (v, Width) begun[row - top + r][v] = block[r][v];
        }
        for (Index row = top; row < bottom; row += Rows) {
            FOR_UNROLLED (r, Rows) slab.fetch_row<Width>(row + r);
            // A row of the left factor that lies a little further on, or in the next slab.
            for (int r = 0; r < Rows && slab.depth > MASK_BITS; ++r)
                FOR_UNROLLED (line, PANEL / LINE)
                    fetch(slab.left + (row + r + (Transposed ? SLAB_DEPTH : 4)) * slab.left_stride +
                          line * LINE);
            SlabMasks masks = masks_from(row);
            if (!masks.any() && !slab.is_first) continue;
            Vec block[Rows][Width] = {};
            if (in_halves) {
                masks.low = 0;
                FOR_UNROLLED (r, Rows)
                    FOR_UNROLLED (v, Width) block[r][v] = begun[row - top + r][v];
            }
            add(block, row, masks);
            // Adding zero would turn -0 to 0, in some rows or others as the tiles fall.
            FOR_UNROLLED (r, Rows)
                if (slab.is_first || slab.masks_of(row + r).any())
                    slab.deliver(block[r], slab.sums[row + r]);
        }
    }
    if constexpr (Rows > 1)
        if (last < slab.rows) sparse_pass<1, Width, Transposed>(slab, false, last);
}

// Sums of rows. Loads are what limits this, so two rows go together and share what both need.
template <int Width>
FASTNN_APART void binary_pass(const Slab slab) {
    const auto add_marked = [&](Vec(&sum)[Width], SlabMasks which) FASTNN_ALWAYS {
        for_each_marked(slab, which, [&](Index, const Vec* right) {
            FOR_UNROLLED (v, Width) sum[v] += right[v];
        });
    };
    for (Index row = 0; row < slab.rows; row += 2) {
        FOR_UNROLLED (r, 2) slab.fetch_row<Width>(row + r);
        const SlabMasks pair[] = {slab.masks_of(row),
                                  row + 1 < slab.rows ? slab.masks_of(row + 1) : SlabMasks{}};
        Vec shared[Width] = {};
        add_marked(shared, pair[0] & pair[1]);
        FOR_UNROLLED (r, 2) {
            if (!pair[r].any() && !slab.is_first) continue;
            Vec sum[Width];
            FOR_UNROLLED (v, Width) sum[v] = shared[v];
            add_marked(sum, pair[r] & ~pair[1 - r]);
            slab.deliver(sum, slab.sums[row + r]);
        }
    }
}

// The dense pass for one column times a binary matrix, whose masks are far less to read than it is.
// The slab begins at row `top` and at `column` of that matrix.
template <int Width>
FASTNN_APART void binary_right_pass(const Slab slab, const Matrix& right, Index top, Index column) {
    Vec sum[Width] = {};
    const MaskWord* words[Width];
    FOR_UNROLLED (v, Width) words[v] = nonzero_masks(right, column + v * LANES) + top;
    for (Index k = 0; k < slab.depth; ++k) {
        const Vec factor = splat(slab.left[k * slab.left_stride]);
        FOR_UNROLLED (v, Width)
            sum[v] = lanes_of(words[v][k] >> (column + v * LANES) % MASK_BITS) ? sum[v] + factor
                                                                               : sum[v];
    }
    slab.deliver(sum, slab.sums[0]);
}

}  // namespace
}  // namespace fastnn
