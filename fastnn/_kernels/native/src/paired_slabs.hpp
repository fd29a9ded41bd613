// Slabs of a factor as pairs of 16-bit integers, and a thread's store of those that it will need again.
//
// A word holds the numbers of two depths, half a slab apart. Each line of a slab, which is a row of
// the left factor or a column of the right, is scaled to one length. Then no entry overflows 16 bits
// and, by Cauchy and Schwarz, no sum overflows 32.
#pragma once

#include "passes.hpp"

namespace fastnn {
namespace {

constexpr Real PAIRED_LENGTH = 32700;
constexpr int PAIRED_DEPTH = SLAB_DEPTH / 2;

// A factor's lines, at some depths.
struct SlabPart {
    const Matrix* matrix;
    bool runs_down;  // whether depth goes down the matrix's rows
    Range lines, depths;

    bool operator==(const SlabPart& other) const {
        return matrix == other.matrix && runs_down == other.runs_down && lines.begin == other.lines.begin &&
               lines.end == other.lines.end && depths.begin == other.depths.begin;
    }
};

// Sets `units` to what 1 stands for in some lines. `add_squares(sums, scaled)` measures them.
template <int Width, class AddSquares>
FASTNN_INLINE void find_units(Vec* units, AddSquares add_squares) {
    constexpr Real underflowed = SLAB_DEPTH * 0x1p-126, overflowed = 1e38, shrink = 0x1p-70;
    Vec sums[Width] = {}, shrunk[Width] = {};
    add_squares(sums, [](Vec x) { return x; });
    unsigned any_overflowed = 0;
    FOR_UNROLLED (v, Width) any_overflowed |= below(splat(overflowed), sums[v]);
    if (any_overflowed) add_squares(shrunk, [](Vec x) { return x * shrink; });
    FOR_UNROLLED (v, Width) {
        const Mask is_huge = sums[v] > overflowed;
        units[v] = sqrt(is_huge ? shrunk[v] : sums[v] + underflowed) *
                   (is_huge ? splat(1 / (PAIRED_LENGTH * shrink)) : splat(1 / PAIRED_LENGTH));
    }
}

FASTNN_INLINE Vec pair_up(Vec low, Vec high, Vec scale) {
    const Vec rounder = splat(ROUNDER);
    return Vec((Bits(fused(low, scale, rounder)) & 0xFFFF) | Bits(fused(high, scale, rounder)) << 16);
}

// For lines that are columns.
template <int Width>
FASTNN_APART void pair_down(const Window from, Index depth, Index half, const Window to, Vec* units) {
    find_units<Width>(units, [&](Vec(&sums)[Width], auto scaled) FASTNN_ALWAYS {
        for (Index k = 0; k < depth; ++k)
            FOR_UNROLLED (v, Width) sums[v] = fused(scaled(from[k][v]), scaled(from[k][v]), sums[v]);
    });
    Vec scales[Width];
    FOR_UNROLLED (v, Width) scales[v] = 1 / units[v];
    Index k = 0;
    for (; k + half < depth; ++k)
        FOR_UNROLLED (v, Width) to[k][v] = pair_up(from[k][v], from[k + half][v], scales[v]);
    for (; k < half; ++k)
        FOR_UNROLLED (v, Width) to[k][v] = pair_up(k < depth ? from[k][v] : Vec{}, Vec{}, scales[v]);
}

// For LANES lines that are rows, each so many strips long.
template <int Strips>
FASTNN_APART void pair_along(const Window from, const Window to, Vec* units) {
    constexpr int width = Strips * STRIP / LANES, half = ceil_div(Strips, 2) * STRIP / LANES;
    find_units<1>(units, [&](Vec(&sums)[1], auto scaled) FASTNN_ALWAYS {
        Vec rows[LANES] = {};
        FOR_UNROLLED (r, LANES)
            FOR_UNROLLED (v, width) rows[r] = fused(scaled(from[r][v]), scaled(from[r][v]), rows[r]);
        *sums = sums_of(rows);
    });
    const Vec scales = 1 / *units;
    for (int r = 0; r < LANES; ++r)
        FOR_UNROLLED (v, half)
            to[r][v] = pair_up(from[r][v], v + half < width ? from[r][v + half] : Vec{}, splat(scales[r]));
}

// It begins at the last multiple of LANES before its first line.
struct PairedSlab {
    static constexpr int ALONG = PAIRED_DEPTH / LANES, DOWN = (PANEL + STRIP) / LANES;  // strides

    Vec words[PAIRED_DEPTH * DOWN];
    Vec units[PANEL / LANES];

    // The pairs in each line.
    static Index half_of(Range depths) { return round_up(depths.size(), 2 * STRIP) / 2; }

    // With depth down the rows of `words`, or else along them.
    FASTNN_APART void fill(const SlabPart& part, bool runs_down) {
        const Index first = part.lines.begin / LANES * LANES, width = ceil_div(part.lines.end - first, LANES);
        const Index depth = part.depths.size(), half = half_of(part.depths);
        if (part.runs_down) {
            const Window from = window(*part.matrix, part.depths.begin, first);
            for (Index v = 0; v < width; v += TILE_WIDTH)
                with_constant<TILE_WIDTH>(width - v, [&](auto w) {
                    pair_down<w>({from.corner + v, from.stride}, depth, half, {words + v, DOWN}, units + v);
                });
            return;
        }
        for (Index v = 0; v < width; ++v) {
            Vec rows[LANES * ALONG];
            const Window to{runs_down ? rows : words + v * LANES * ALONG, ALONG};
            with_constant<SLAB_DEPTH / STRIP>(ceil_div(depth, STRIP), [&](auto strips) {
                pair_along<strips>(window(*part.matrix, first + v * LANES, part.depths.begin), to, units + v);
            });
            for (Index k = 0; runs_down && k < half; k += LANES) {
                Vec square[LANES];
                FOR_UNROLLED (i, LANES) square[i] = to[i][k / LANES];
                transpose(square);
                FOR_UNROLLED (i, LANES) words[(k + i) * DOWN + v] = square[i];
            }
        }
    }
};

// Keeps the first slabs that it is asked to, since tiles come back to them in the same order.
template <int Size>
class SlabStore {
  public:
    void clear() { count_ = 0; }
    bool holds_other_lines(Range lines) const { return count_ && parts_[0].lines.begin != lines.begin; }

    const PairedSlab& get(const SlabPart& part, bool runs_down, bool keeps) {
        for (int i = 0; i < count_; ++i)
            if (parts_[i] == part) return slabs_[i];
        PairedSlab& slab = slabs_[count_];
        if (keeps && count_ < Size) parts_[count_++] = part;
        slab.fill(part, runs_down);
        return slab;
    }

  private:
    int count_;
    SlabPart parts_[Size];
    PairedSlab slabs_[Size + 1];
};

// It follows the rest of a product's scratch, in a job that rounds.
struct PairScratch {
    SlabStore<16> lefts, rights;
};

}  // namespace
}  // namespace fastnn
