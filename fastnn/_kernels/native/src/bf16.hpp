// Dense passes on factors rounded to bfloat16, with sums in float32 (AVX512-BF16).
//
// A word holds the numbers of two depths, half a slab apart, and one instruction multiplies both.
// FASTNN_EMULATE_BF16 puts its arithmetic in its place, for tests on a processor that lacks it.
#pragma once

#include "passes.hpp"

namespace fastnn {
namespace {

struct PairScratch {
    alignas(VECTOR_BYTES) Real left[PANEL * (SLAB_DEPTH / 2 + STRIP)];
    SumRow right[SLAB_DEPTH / 2];
};

#ifdef __AVX512F__
constexpr bool MAY_HAVE_BF16 = SINGLE;

bool has_bf16() {
#ifdef FASTNN_EMULATE_BF16
    return MAY_HAVE_BF16;
#else
    return MAY_HAVE_BF16 && __builtin_cpu_supports("avx512bf16");
#endif
}

struct PairProducts {
    FASTNN_INLINE static void add(Vec& sum, Vec a, Vec b) {
#ifdef FASTNN_EMULATE_BF16
        sum += Vec(Bits(a) >> 16 << 16) * Vec(Bits(b) >> 16 << 16);
        sum += Vec(Bits(a) << 16) * Vec(Bits(b) << 16);
#else
        asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    }
};
#else
constexpr bool MAY_HAVE_BF16 = false;
bool has_bf16() { return false; }
using PairProducts = Products;
#endif

// Both rounded to the nearest, and away from zero at a tie, which takes half the work of to even.
FASTNN_INLINE Vec pair_up(Vec low, Vec high) {
    return Vec((Bits(low) + 0x8000) >> 16 | ((Bits(high) + 0x8000) & 0xFFFF0000));
}

// Pairs each of the first `half` rows with the one that many further on, or with zeros.
FASTNN_INLINE void pair_rows(const Real* from, Index stride, Index rows, Index half, Index vectors,
                             Window to) {
    for (Index k = 0; k < half; ++k)
        for (Index v = 0; v < vectors; ++v) {
            const auto at = [&](Index row) {
                return row < rows ? load_unaligned(from + row * stride + v * LANES) : Vec{};
            };
            to[k][v] = pair_up(at(k), at(k + half));
        }
}

FASTNN_APART void bf16_pass(Slab slab, int width, PairScratch& scratch) {
    // A thread's rows may begin within a vector of a transposed left factor.
    const Index skipped = reinterpret_cast<std::uintptr_t>(slab.left) % VECTOR_BYTES / sizeof(Real);
    const Index half = round_up(ceil_div(slab.depth, 2), slab.left_transposed ? 1 : LANES);
    const Index stride = (slab.left_transposed ? PANEL : SLAB_DEPTH / 2) + STRIP;
    const Window left{reinterpret_cast<Vec*>(scratch.left), stride / LANES};
    const Window right{scratch.right[0], TILE_WIDTH};
    pair_rows(reinterpret_cast<const Real*>(slab.right[0]), slab.right.stride * LANES, slab.depth,
              half, width, right);
    if (slab.left_transposed)
        pair_rows(slab.left - skipped, slab.left_stride, slab.depth, half,
                  ceil_div(skipped + slab.rows, LANES), left);
    else
        for (Index row = 0; row < round_up(slab.rows, 4); ++row) {
            const Real* from = slab.left + row * slab.left_stride;
            const auto at = [&](Index k) {
                return k < slab.depth ? load_unaligned(from + k) : Vec{};
            };
            for (Index k = 0; k < half; k += LANES)
                left[row][k / LANES] = pair_up(at(k), at(k + half));
        }

    slab.left = scratch.left + skipped;
    slab.left_stride = stride, slab.right = right, slab.depth = half;
    dense_pass<PairProducts>(slab, width);
}

}  // namespace
}  // namespace fastnn
