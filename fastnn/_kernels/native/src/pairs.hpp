// Dense passes on pairs of 16-bit integers, which one instruction multiplies and adds.
#pragma once

#include "paired_slabs.hpp"

namespace fastnn {
namespace {

constexpr Index FEWEST_PAIRED = 48;  // on every side of a product, to repay the rounding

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

// Points a slab at the pairs of its factors, whose lines may meet other tiles later.
FASTNN_INLINE void pair_factors(Slab& slab, const SlabPart& left, const SlabPart& right, bool keeps_left,
                                bool keeps_right, PairScratch& scratch) {
    if (scratch.rights.holds_other_lines(right.lines)) scratch.rights.clear();
    const PairedSlab &lefts = scratch.lefts.get(left, left.runs_down, keeps_left),
                     &rights = scratch.rights.get(right, true, keeps_right);
    const Index skipped = left.lines.begin % LANES;
    slab.left_stride = LANES * (left.runs_down ? PairedSlab::DOWN : PairedSlab::ALONG);
    slab.left = reinterpret_cast<const Real*>(lefts.words) + skipped * (left.runs_down ? 1 : slab.left_stride);
    slab.row_units = reinterpret_cast<const Real*>(lefts.units) + skipped;
    slab.right = {const_cast<Vec*>(rights.words), PairedSlab::DOWN};
    slab.column_units = rights.units;
    slab.depth = PairedSlab::half_of(left.depths);
}

// A factor's energy at each of a vector of depths, in a sample from the middle of its `lines`.
FASTNN_INLINE Vec sampled_energy(const Matrix& matrix, bool runs_down, Index lines, Index k) {
    const Index first = lines / 2 / LANES * LANES;
    Vec square[LANES];
    FOR_UNROLLED (i, LANES) square[i] = runs_down ? matrix.at(k + i, first) : matrix.at(first + i, k);
    FOR_UNROLLED (i, LANES) square[i] *= square[i];
    if (runs_down) return sums_of(square);
    FOR_UNROLLED (i, LANES - 1) square[0] += square[i + 1];
    return square[0];
}

// Whether pairs would add no more error than TF32 does, as estimated from a sample that is the same
// for every thread. They would where one factor is large at the depths at which the other is small,
// as when features differ in scale and their weights make up for it.
FASTNN_APART bool pairs_are_accurate(Factor left, Factor right, Index rows, Index columns, Index depth) {
    constexpr Real ours = 1 / (6 * PAIRED_LENGTH * PAIRED_LENGTH), tf32 = 2.9e-4 * 2.9e-4;
    Real by_lengths = 0;
    Vec by_entries = {};
    for (Index slab = 0; slab < depth; slab += SLAB_DEPTH) {
        Vec lefts = {}, rights = {};
        for (Index k = slab; k < min(depth, slab + SLAB_DEPTH); k += LANES) {
            const Vec a = first_lanes(sampled_energy(*left.matrix, left.transposed, rows, k), depth - k),
                      b = first_lanes(sampled_energy(*right.matrix, !right.transposed, columns, k), depth - k);
            lefts += a, rights += b, by_entries += a * b;
        }
        by_lengths += sum_of(lefts) * sum_of(rights);
    }
    return ours * by_lengths < tf32 * sum_of(by_entries);
}

}  // namespace
}  // namespace fastnn
