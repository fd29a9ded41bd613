// Dense passes on pairs of 16-bit integers, which one instruction multiplies and adds.
#pragma once

#include "paired_slabs.hpp"

namespace fastnn {
namespace {

constexpr Index FEWEST_PAIRED = 64;  // on every side of a product, to repay the rounding

// Elsewhere the pairs take as many instructions as float32.
FASTNN_INLINE bool pairs_are_faster() {
#if defined(__AVX512F__)
    return SINGLE && __builtin_cpu_supports("avx512vnni");
#elif defined(__SSE2__)
    return SINGLE;
#else
    return false;
#endif
}

struct PairProducts {
    using Sum = Ints;
    static constexpr int DEPTHS = 2;

    FASTNN_INLINE static void add(Ints& sum, Vec a, Vec b) {
        Ints own = sum;
#if defined(__AVX512F__)
        asm("vpdpwssd %2, %1, %0" : "+v"(own) : "v"(a), "v"(b));
#elif defined(__AVX2__)
        own += Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
        asm("" : "+x"(own));
#elif defined(__SSE2__)
        own += Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
        asm("" : "+x"(own));
#endif
        sum = own;
    }

    FASTNN_INLINE static Vec total(Ints sum, const Slab& slab, Index row, int vector) {
        return __builtin_convertvector(sum, Vec) * slab.column_units[vector] * slab.row_units[row];
    }
};

// Both factors of one slab of a tile.
class Pairing {
  public:
    // The store keeps a factor whose lines will meet other tiles.
    FASTNN_APART Pairing(const SlabPart& left, const SlabPart& right, bool keeps_left,
                         bool keeps_right, PairScratch& scratch)
        : left_(left) {
        SlabPart whole = left;
        whole.lines = {};
        const Profiles& profiles = scratch.profiles.get(
            whole, right.matrix, true, [&](Profiles& own) { own.measure(left, right); });
        if (!profiles.suit_pairs) return;
        if (scratch.rights.holds_other_lines(right.lines)) scratch.rights.clear();
        rights_ = &scratch.rights.get(right, left.matrix, keeps_right, [&](PairedSlab& slab) {
            slab.fill(right, profiles.left, true);
        });
        for (Index c = 0; c < right.lines.size(); c += LANES)
            if (rights_->has_unfit(c, min<Index>(LANES, right.lines.size() - c))) return;
        lefts_ = &scratch.lefts.get(left, right.matrix, keeps_left, [&](PairedSlab& slab) {
            slab.fill(left, profiles.right, left.runs_down);
        });
    }

    // For the DRAW_ROWS rows from this one on, which every tiling keeps together.
    bool suits(Index row) const {
        return lefts_ &&
               !lefts_->has_unfit(place_of(row), min<Index>(DRAW_ROWS, left_.lines.end - row));
    }

    // Points a slab that begins at this row at the pairs.
    void place_factors(Slab& slab, Index row) const {
        slab.left_stride = LANES * (left_.runs_down ? PairedSlab::DOWN : PairedSlab::ALONG);
        slab.left = reinterpret_cast<const Real*>(lefts_->words) +
                    place_of(row) * (left_.runs_down ? 1 : slab.left_stride);
        slab.row_units = reinterpret_cast<const Real*>(lefts_->units) + place_of(row);
        slab.right = {const_cast<Vec*>(rights_->words), PairedSlab::DOWN};
        slab.column_units = rights_->units;
        slab.depth = PairedSlab::half_of(left_.depths);
    }

  private:
    Index place_of(Index row) const { return row - left_.lines.begin / LANES * LANES; }

    const SlabPart left_;
    const PairedSlab *lefts_ = nullptr, *rights_;
};

}  // namespace
}  // namespace fastnn
