// Each row's log-normaliser.
#pragma once

#include "groups.hpp"

namespace fastnn {
namespace {

// A product of so many factors of at most 2 cannot overflow, and shares one logarithm.
constexpr Index MOST_FACTORS = 64;

template <bool HasLess>
FASTNN_INLINE Vec binary_cumulant(const Vec* values, Index count, Vec gain, Vec less) {
    const Vec slope = -LOG2_E * abs(gain), less_slope = -LOG2_E * abs(less);
    Vec sum = {}, product = splat(1), divisor = splat(1);
    for (Index c = 0; c < count; ++c) {
        const Vec x = values[c];
        Vec linear = max(Vec{}, gain * x);
        product = fused(product, exp2(slope * abs(x)), product);
        if constexpr (HasLess) {
            linear -= max(Vec{}, less * x);
            divisor = fused(divisor, exp2(less_slope * abs(x)), divisor);
        }
        sum += linear;
    }
    return sum + log(product / divisor);
}

Index scratch_bytes(const Cumulant& op) { return (op.input->columns + LANES) * sizeof(Vec); }

FASTNN_APART void run(const Cumulant& op, const Context& context) {
    static_assert(int(Family::count) == 2, "a family has no case here");
    const Matrix input = *op.input, output = *op.output;
    Vec* const values = reinterpret_cast<Vec*>(context.worker.scratch);
    for_examples(context.my_rows(output), [&](const Examples rows) {
        const Vec gain = rows.of_column(op.gain), less = rows.of_column(op.less);
        rows.to_lanes(input, 1, {0, input.columns}, values);
        Vec total = {};
        if (op.family == Family::binary) {
            for (Index c = 0; c < input.columns; c += MOST_FACTORS) {
                const Index count = min(MOST_FACTORS, input.columns - c);
                total += op.less ? binary_cumulant<true>(values + c, count, gain, less)
                                 : binary_cumulant<false>(values + c, count, gain, less);
            }
        } else {
            const auto at = [&](Vec factor) FASTNN_ALWAYS {
                const auto value = [&](Index i) { return factor * values[i]; };
                return reduce<Reduction::log_sum_exp>(input.columns, value, nullptr);
            };
            total = op.less ? at(gain) - at(less) : at(gain);
        }
        total += rows.of_column(op.addend);
        for (Index i = 0; i < rows.count; ++i) *output.entry(rows.first + i, 0) = total[i];
    });
}

}  // namespace
}  // namespace fastnn
