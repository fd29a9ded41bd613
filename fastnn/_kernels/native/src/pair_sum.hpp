// The sum of a Gaussian kernel over pairs of points, in the two forms of cpu.py's `PointSets`.
#pragma once

#include "math.hpp"

namespace fastnn {
namespace {

constexpr int PAIR_ROWS = 6, PAIR_WIDTH = REGISTERS / 8;
constexpr Index PAIR_PANEL = 16, PARTNER_BYTES = 192 * 1024;  // so many stay in L2

// Adds the kernel between PAIR_ROWS points from i on and PAIR_WIDTH vectors of points from j on.
template <bool ByDots, bool NearDiagonal>
FASTNN_INLINE void add_pairs(const Pairs& task, Index i, Index j, Vec& total) {
    const auto point = [&](std::uint64_t p) {
        return static_cast<const Real*>(task.panels) + p % PAIR_PANEL +
               p / PAIR_PANEL * PAIR_PANEL * task.features;
    };
    const auto vector = [](const Real* at) { return *reinterpret_cast<const Vec*>(at); };
    const Real* halves = static_cast<const Real*>(task.half_squares);
    const Real *own[PAIR_ROWS / 2], *partners[PAIR_WIDTH];  // i is even, so two share a panel
    Vec sums[PAIR_ROWS][PAIR_WIDTH];
    FOR_UNROLLED (v, PAIR_WIDTH) partners[v] = point(j + v * LANES);
    FOR_UNROLLED (r, PAIR_ROWS / 2) own[r] = point(i + 2 * r);
    FOR_UNROLLED (r, PAIR_ROWS)
        FOR_UNROLLED (v, PAIR_WIDTH)
            sums[r][v] = ByDots ? -vector(halves + j + v * LANES) - halves[i + r] : Vec{};
    for (Index f = 0; f < task.features * PAIR_PANEL; f += PAIR_PANEL)
        FOR_UNROLLED (r, PAIR_ROWS)
            FOR_UNROLLED (v, PAIR_WIDTH) {
                const Vec x = vector(partners[v] + f), y = splat(own[r / 2][f + r % 2]);
                sums[r][v] += ByDots ? x * y : (x - y) * (x - y);
            }
    Vec tile[PAIR_WIDTH] = {};
    FOR_UNROLLED (r, PAIR_ROWS)
        FOR_UNROLLED (v, PAIR_WIDTH) {
            const Vec kernel = ByDots ? exp2<(SINGLE ? 4 : 6)>(sums[r][v])
                                      : exp(Real(-task.precision) * sums[r][v]);
            const Index below = i + r < task.end ? i + r - j - v * LANES : 0;
            tile[v] += NearDiagonal ? first_lanes(kernel, below) : kernel;
        }
    FOR_UNROLLED (v, PAIR_WIDTH) total += tile[v];
}

template <bool ByDots>
double sum_pairs(const Pairs task) {
    constexpr Index step = PAIR_WIDTH * LANES;
    // No more partners than that, nor than a sum can take without losing digits.
    const Index fitting = PARTNER_BYTES / (task.features * step * sizeof(Real));
    const Index span = round_up(step * min<Index>(fitting + 1, 16), PAIR_PANEL);
    double total = 0;
    for (Index first = 0; first < task.end; first += span)
        for (Index i = max(task.begin, first); i < task.end; i += PAIR_ROWS) {
            Vec sum = {};
            const Index end = min(min(i + PAIR_ROWS, task.end), first + span);
            for (Index j = first; j < end; j += step)
                if (j + step <= i && i + PAIR_ROWS <= task.end)
                    add_pairs<ByDots, false>(task, i, j, sum);
                else
                    add_pairs<ByDots, true>(task, i, j, sum);
            total += sum_of(sum);
        }
    return total;
}

double pair_sum(const Pairs& task) {
    const FlushSubnormals flush;
    return task.half_squares ? sum_pairs<true>(task) : sum_pairs<false>(task);
}

}  // namespace
}  // namespace fastnn
