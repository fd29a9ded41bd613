// Whether 16-bit pairs keep enough digits.
//
// Their error follows the lengths of the two lines that meet, and TF32's the entries that meet. So
// they do worse where one factor is large at the depths at which the other is small. Every decision
// here is the same for any tiling.
#pragma once

#include "passes.hpp"

namespace fastnn {
namespace {

constexpr Real PAIRED_LENGTH = 32700, TF32_ERROR = 2.9e-4;
// The sum of the products of two lines' squares, over the product of their sums, at which the
// errors are equal. Unrelated lines have 1 / 128.
constexpr Real EVEN_OVERLAP = 1 / (6 * PAIRED_LENGTH * PAIRED_LENGTH * TF32_ERROR * TF32_ERROR);
constexpr Real LEAST_LINE_OVERLAP = EVEN_OVERLAP / 100;  // for ten times TF32's error

// Some of a factor's lines, at the depths of one slab.
struct SlabPart {
    const Matrix* matrix;
    bool runs_down;  // whether depth goes down the matrix's rows
    Range lines, depths;
    Index all_lines;

    bool operator==(const SlabPart& other) const {
        return matrix == other.matrix && runs_down == other.runs_down &&
               lines.begin == other.lines.begin && lines.end == other.lines.end &&
               depths.begin == other.depths.begin;
    }
};

// Each depth's mean share of a line's squares, among LANES lines from the middle of the factor.
struct Profile {
    Vec shares[SLAB_DEPTH / LANES];

    Real at(Index k) const { return reinterpret_cast<const Real*>(shares)[k]; }

    FASTNN_APART void measure(const SlabPart& part) {
        const Index first = part.all_lines / 2 / LANES * LANES, depth = part.depths.size();
        const Index width = ceil_div(depth, LANES);
        Vec squares[SLAB_DEPTH / LANES][LANES], totals = {};  // a line in each lane
        for (Index v = 0; v < width; ++v) {
            const Index k = part.depths.begin + v * LANES;
            const Window values =
                part.runs_down ? window(*part.matrix, k, first) : window(*part.matrix, first, k);
            Vec square[LANES];
            FOR_UNROLLED (i, LANES) square[i] = *values[i] * *values[i];
            if (!part.runs_down) transpose(square);
            FOR_UNROLLED (i, LANES)
                squares[v][i] = square[i] = v * LANES + i < depth ? square[i] : Vec{};
            FOR_UNROLLED (i, LANES / 2) totals += square[2 * i] + square[2 * i + 1];
        }
        const Mask counts = totals > 0;
        const Vec weights = counts ? 1 / (totals * sum_of(counts ? splat(1) : Vec{})) : Vec{};
        for (Index v = 0; v < SLAB_DEPTH / LANES; ++v) {
            Vec square[LANES] = {};
            if (v < width)
                FOR_UNROLLED (i, LANES) square[i] = squares[v][i] * weights;
            shares[v] = sums_of(square);
        }
    }
};

// Those of both factors.
struct Profiles {
    Profile left, right;
    bool suit_pairs;

    // A typical line must be as accurate as in TF32. Nor may one depth dwarf the others, which
    // would then count for nothing.
    void measure(const SlabPart& of_left, const SlabPart& of_right) {
        left.measure(of_left), right.measure(of_right);
        Vec overlap = {}, most = {};
        for (int v = 0; v < SLAB_DEPTH / LANES; ++v)
            overlap += left.shares[v] * right.shares[v],
                most = max(most, max(left.shares[v], right.shares[v]));
        suit_pairs = sum_of(overlap) > EVEN_OVERLAP && max_of(most) < Real(0.999);
    }
};

// The squares of some lines, alone and weighted by the other factor's profile.
struct LineSums {
    Vec squares, met;

    FASTNN_INLINE void add(Vec values, Vec shares) {
        squares = fused(values, values, squares), met = fused(values * shares, values, met);
    }

    // A bit for each that an entry of no effect would rob of its digits, or whose length overflows.
    FASTNN_INLINE unsigned unfit() const {
        return bits_of(~((met >= LEAST_LINE_OVERLAP * squares) & (squares < Real(1e38))));
    }
};

}  // namespace
}  // namespace fastnn
