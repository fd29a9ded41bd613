// A binary matrix times a transposed one, by table lookup in registers (AVX-512, float32).
//
// Five weights have 32 subset sums, which fill two vectors. One permutation then looks up that sum
// for 16 rows at once, by five of each row's bits. The cost is the same at any density, and the
// weights are read as they lie, where summing rows would first have to transpose them.
#pragma once

#include "passes.hpp"

namespace fastnn {
namespace {

#ifdef __AVX512F__
constexpr bool HAS_LOOKUP = SINGLE;

constexpr int KEY_BITS = 5;

// keys[g][v] gets group g of the bits of the v-th 16 rows. Lookups ignore a key's higher bits.
void make_keys(const MaskWord* masks, Index rows, SumRow* keys) {
    for (Index row = 0; row < rows; row += LANES) {
        MaskWord words[LANES] = {};
        for (Index r = 0; r < min<Index>(LANES, rows - row); ++r) words[r] = masks[row + r];
        for (int bit = 0; bit < MASK_BITS; bit += KEY_BITS) {
            RealBits key[LANES];
            for (int r = 0; r < LANES; ++r) key[r] = words[r] >> bit;
            std::memcpy(&keys[bit / KEY_BITS][row / LANES], key, sizeof key);
        }
    }
}

// The 32 subset sums of five weights.
struct SubsetSums {
    __m512 low, high;

    FASTNN_INLINE explicit SubsetSums(const Real* w) {
        low = _mm512_maskz_mov_ps(0xAAAA, __m512(splat(w[0])));
        low = _mm512_mask_add_ps(low, 0xCCCC, low, __m512(splat(w[1])));
        low = _mm512_mask_add_ps(low, 0xF0F0, low, __m512(splat(w[2])));
        low = _mm512_mask_add_ps(low, 0xFF00, low, __m512(splat(w[3])));
        high = low + __m512(splat(w[4]));
    }

    FASTNN_INLINE Vec operator[](Vec key) const {
        return Vec(_mm512_permutex2var_ps(low, __m512i(key), high));
    }
};

// Adds a slab's share to sums[c][v], the c-th column's sums for the v-th 16 rows, and fetches the
// `upcoming` slab. The last group may read past the depth, into entries that no key names.
template <int Height>
FASTNN_APART void lookup_pass(const SumRow* keys, const Real* weights, const Real* upcoming,
                              Index stride, Index depth, Index columns, SumRow* sums, bool first) {
    for (Index c = 0; c < columns; c += 2, weights += 2 * stride, upcoming += 2 * stride) {
        Vec block[2][Height];
        FOR_UNROLLED (i, 2) {
            FOR_UNROLLED (v, Height) block[i][v] = first ? Vec{} : sums[c + i][v];
            FOR_UNROLLED (v, MASK_BITS / LANES) fetch(upcoming + i * stride + v * LANES);
        }
        const SumRow* group_keys = keys;
        // Tables take long to make, so each pair is begun while the one before is in use.
        SubsetSums next[] = {SubsetSums(weights), SubsetSums(weights + stride)};
        for (const Real *w = weights, *end = w + depth; w < end; ++group_keys) {
            const SubsetSums tables[] = {next[0], next[1]};
            if ((w += KEY_BITS) < end)
                next[0] = SubsetSums(w), next[1] = SubsetSums(in_register(w + stride));
            FOR_UNROLLED (v, Height) {
                const Vec key = in_register((*group_keys)[v]);
                FOR_UNROLLED (i, 2) block[i][v] += tables[i][key];
            }
        }
        FOR_UNROLLED (i, 2)
            FOR_UNROLLED (v, Height) sums[c + i][v] = block[i][v];
    }
}

// Transposes the first `size` × `size` squares of the sums in place.
void transpose_sums(SumRow* sums, int size) {
    for (int i = 0; i < size; ++i)
        for (int j = 0; j <= i; ++j) {
            Vec square[LANES];
            FOR_UNROLLED (r, LANES) square[r] = sums[i * LANES + r][j];
            transpose(square);
            FOR_UNROLLED (r, LANES) {
                const Vec mirror = sums[j * LANES + r][i];
                sums[j * LANES + r][i] = square[r];
                square[r] = mirror;
            }
            if (i == j) continue;
            transpose(square);
            FOR_UNROLLED (r, LANES) sums[i * LANES + r][j] = square[r];
        }
}

// Sets `sums` to these rows of left @ rightᵀ, at these columns. `keys` is scratch.
void look_up(const Matrix& left, const Matrix& right, Range rows, Range columns, SumRow* sums,
             SumRow* keys) {
    const int height = ceil_div(rows.size(), LANES);
    for (Index k = 0; k < left.columns; k += MASK_BITS) {
        const Index next = min(left.columns, k + MASK_BITS);
        const Real* upcoming =
            next < left.columns ? right.entry(columns.begin, next) : right.entry(columns.end, 0);
        make_keys(nonzero_masks(left, k) + rows.begin, rows.size(), keys);
        with_constant<TILE_WIDTH>(height, [&](auto h) {
            lookup_pass<h>(keys, right.entry(columns.begin, k), upcoming, right.stride, next - k,
                           columns.size(), sums, k == 0);
        });
    }
    transpose_sums(sums, max<int>(height, ceil_div(columns.size(), LANES)));
}
#else
constexpr bool HAS_LOOKUP = false;
void look_up(const Matrix&, const Matrix&, Range, Range, SumRow*, SumRow*) {}
#endif

}  // namespace
}  // namespace fastnn
