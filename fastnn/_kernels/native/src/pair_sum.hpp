// The sum of a Gaussian kernel over pairs of points. cpu.py's `Points` describes their two forms.
#pragma once

#include "math.hpp"

namespace fastnn {
namespace {

constexpr int PAIR_ROWS = REGISTERS == 32 ? 6 : 2, PAIR_WIDTH = 4;

// Adds the kernel between PAIR_ROWS points from i on and PAIR_WIDTH vectors of points from j on.
// By dot products, it leaves out the first point's own factor.
template <bool ByDots, bool NearDiagonal>
FASTNN_INLINE void add_pairs(const Pairs& task, Index i, Index j, Vec (&totals)[PAIR_ROWS]) {
    const Real* x = static_cast<const Real*>(task.columns);
    const Real* halves = static_cast<const Real*>(task.half_squares);
    const auto partners = [&](const Real* row) { return reinterpret_cast<const Vec*>(row + j); };
    Vec sums[PAIR_ROWS][PAIR_WIDTH];
    FOR_UNROLLED (r, PAIR_ROWS)
        FOR_UNROLLED (v, PAIR_WIDTH) sums[r][v] = ByDots ? -partners(halves)[v] : Vec{};
    for (Index f = task.features; f > 0; --f, x += task.stride)
        FOR_UNROLLED (r, PAIR_ROWS)
            FOR_UNROLLED (v, PAIR_WIDTH) {
                const Vec difference = partners(x)[v] - x[i + r];
                sums[r][v] += ByDots ? partners(x)[v] * x[i + r] : difference * difference;
            }
    FOR_UNROLLED (r, PAIR_ROWS)
        FOR_UNROLLED (v, PAIR_WIDTH) {
            const Vec kernel = ByDots ? exp2<(SINGLE ? 4 : 6)>(sums[r][v])
                                      : exp(Real(-task.precision) * sums[r][v]);
            const Index below = i + r < task.end ? i + r - j - v * LANES : 0;
            totals[r] += NearDiagonal ? first_lanes(kernel, below) : kernel;
        }
}

template <bool ByDots>
double sum_pairs(const Pairs task) {
    constexpr Index step = PAIR_WIDTH * LANES;
    constexpr Index span = 16 * step;  // partners that stay in L1, and whose sum loses few digits
    double total = 0;
    for (Index first = 0; first < task.end; first += span)
        for (Index i = max(task.begin, first); i < task.end; i += PAIR_ROWS) {
            Vec sums[PAIR_ROWS] = {};
            const Index end = min(min(i + PAIR_ROWS, task.end), first + span);
            for (Index j = first; j < end; j += step)
                if (j + step <= i && i + PAIR_ROWS <= task.end)
                    add_pairs<ByDots, false>(task, i, j, sums);
                else
                    add_pairs<ByDots, true>(task, i, j, sums);
            const Real* halves = static_cast<const Real*>(task.half_squares);
            Vec block = {};
            FOR_UNROLLED (r, PAIR_ROWS)
                block += ByDots ? sums[r] * exp2(splat(-halves[i + r])) : sums[r];
            total += sum_of(block);
        }
    return total;
}

double pair_sum(const Pairs& task) {
    const FlushSubnormals flush;
    return task.half_squares ? sum_pairs<true>(task) : sum_pairs<false>(task);
}

}  // namespace
}  // namespace fastnn
