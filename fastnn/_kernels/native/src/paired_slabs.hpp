// Slabs of a factor as pairs of 16-bit integers, and a thread's store of those that it will need
// again.
//
// A word holds the numbers of two depths, half a slab apart. Each line of a slab, which is a row of
// the left factor or a column of the right, is scaled to one length. Then no entry overflows 16
// bits and, by Cauchy and Schwarz, no sum overflows 32.
#pragma once

#include "pair_errors.hpp"

namespace fastnn {
namespace {

constexpr int PAIRED_DEPTH = SLAB_DEPTH / 2;

// What 1 stands for in each of a vector of lines.
FASTNN_INLINE Vec units_of(const LineSums& sums) {
    constexpr Real underflowed = SLAB_DEPTH * 0x1p-126;
    return sqrt(sums.squares + underflowed) * (1 / PAIRED_LENGTH);
}

FASTNN_INLINE Vec pair_up(Vec low, Vec high, Vec scale) {
    const Vec rounder = splat(ROUNDER);
    return Vec((Bits(fused(low, scale, rounder)) & 0xFFFF) | Bits(fused(high, scale, rounder))
                                                                 << 16);
}

// For lines that are columns. `other` is the profile of the factor that they meet.
template <int Width>
FASTNN_APART void pair_down(const Window from, Index depth, Index half, const Profile& other,
                            const Window to, Vec* units, unsigned* unfit) {
    LineSums sums[Width] = {};
    for (Index k = 0; k < depth; ++k)
        FOR_UNROLLED (v, Width) sums[v].add(from[k][v], splat(other.at(k)));
    Vec scales[Width];
    FOR_UNROLLED (v, Width)
        scales[v] = 1 / (units[v] = units_of(sums[v])), unfit[v] = sums[v].unfit();
    Index k = 0;
    for (; k + half < depth; ++k)
        FOR_UNROLLED (v, Width) to[k][v] = pair_up(from[k][v], from[k + half][v], scales[v]);
    for (; k < half; ++k)
        FOR_UNROLLED (v, Width)
            to[k][v] = pair_up(k < depth ? from[k][v] : Vec{}, Vec{}, scales[v]);
}

// For LANES lines that are rows, each so many strips long.
template <int Strips>
FASTNN_APART void pair_along(const Window from, const Profile& other, const Window to, Vec& units,
                             unsigned& unfit) {
    constexpr int width = Strips * STRIP / LANES, half = ceil_div(Strips, 2) * STRIP / LANES;
    Vec squares[LANES], met[LANES];
    for (int r = 0; r < LANES; ++r) {
        LineSums sums = {};
        FOR_UNROLLED (v, width) sums.add(from[r][v], other.shares[v]);
        squares[r] = sums.squares, met[r] = sums.met;
    }
    const LineSums sums{sums_of(squares), sums_of(met)};
    const Vec scales = 1 / (units = units_of(sums));
    unfit = sums.unfit();
    for (int r = 0; r < LANES; ++r)
        FOR_UNROLLED (v, half)
            to[r][v] =
                pair_up(from[r][v], v + half < width ? from[r][v + half] : Vec{}, splat(scales[r]));
}

// It begins at the last multiple of LANES before its first line.
struct PairedSlab {
    static constexpr int ALONG = PAIRED_DEPTH / LANES, DOWN = (PANEL + STRIP) / LANES;  // strides

    Vec words[PAIRED_DEPTH * DOWN];
    Vec units[PANEL / LANES];
    unsigned unfit[PANEL / LANES];  // a bit for each line that would lose too many digits

    // The pairs in each line.
    static Index half_of(Range depths) { return round_up(depths.size(), 2 * STRIP) / 2; }

    // Of some lines that lie within one vector.
    bool has_unfit(Index first, Index count) const {
        return unfit[first / LANES] >> first % LANES & ((1u << count) - 1);
    }

    // With depth down the rows of `words`, or else along them.
    FASTNN_APART void fill(const SlabPart& part, const Profile& other, bool runs_down) {
        const Index first = part.lines.begin / LANES * LANES,
                    width = ceil_div(part.lines.end - first, LANES);
        const Index depth = part.depths.size(), half = half_of(part.depths);
        if (part.runs_down) {
            const Window from = window(*part.matrix, part.depths.begin, first);
            for (Index v = 0; v < width; v += TILE_WIDTH)
                with_constant<TILE_WIDTH>(width - v, [&](auto w) {
                    pair_down<w>({from.corner + v, from.stride}, depth, half, other,
                                 {words + v, DOWN}, units + v, unfit + v);
                });
            return;
        }
        for (Index v = 0; v < width; ++v) {
            Vec rows[LANES * ALONG];
            const Window to{runs_down ? rows : words + v * LANES * ALONG, ALONG};
            with_constant<SLAB_DEPTH / STRIP>(ceil_div(depth, STRIP), [&](auto strips) {
                pair_along<strips>(window(*part.matrix, first + v * LANES, part.depths.begin),
                                   other, to, units[v], unfit[v]);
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

// Keeps the first items that it is asked to, since tiles come back to them in the same order.
template <class Item, int Size>
class Store {
  public:
    void clear() { count_ = 0; }
    bool holds_other_lines(Range lines) const {
        return count_ && parts_[0].lines.begin != lines.begin;
    }

    // Calls fill(item) if it has none for that part, as it meets that partner.
    template <class Fill>
    const Item& get(const SlabPart& part, const Matrix* partner, bool keeps, Fill fill) {
        for (int i = 0; i < count_; ++i)
            if (parts_[i] == part && partners_[i] == partner) return items_[i];
        Item& item = items_[count_];
        if (keeps && count_ < Size) parts_[count_] = part, partners_[count_++] = partner;
        fill(item);
        return item;
    }

  private:
    int count_;
    SlabPart parts_[Size];
    const Matrix* partners_[Size];
    Item items_[Size + 1];
};

// It follows the rest of a product's scratch, in a job that rounds.
struct PairScratch {
    Store<PairedSlab, 16> lefts, rights;
    Store<Profiles, 32> profiles;

    void clear() { lefts.clear(), rights.clear(), profiles.clear(); }
};

}  // namespace
}  // namespace fastnn
