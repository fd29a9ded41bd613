// A table's columns as a network's inputs, a vector of outputs at a time down the rows.
#pragma once

#include "views.hpp"

namespace fastnn {
namespace {

// The formulas of one vector of outputs, as in scalar.py. Those of the padding give zeros.
class Formulas {
  public:
    FASTNN_INLINE Formulas(const Matrix& recipe, Index column) {
        Vec* const parts[] = {&sources, &shape_, &slope_, &offset_, &gain_, &bias_, &low_, &high_, &fill_};
        FOR_UNROLLED (row, 9) *parts[row] = recipe.at(row, column);
    }

    bool bends() const { return unequal(is(Curve::soft) | is(Curve::cycle) ? splat(1) : Vec{}, Vec{}); }

    template <bool Bends>
    FASTNN_INLINE Vec of(Vec x) const {
        Vec t = fused(x, slope_, offset_);
        if constexpr (Bends) {
            const Vec near = clamp(t, -1e6, 1e6);
            t = is(Curve::soft)    ? near / sqrt(fused(near, near, splat(1)))
                : is(Curve::cycle) ? abs(near - ((near + ROUNDER) - ROUNDER))
                                   : t;
        }
        const Vec y = fused(is(Curve::distance) ? abs(t) : t, gain_, bias_);
        return y == y ? min(high_, max(low_, y)) : fill_;
    }

    Vec sources;

  private:
    FASTNN_INLINE Mask is(Curve curve) const { return shape_ == Real(curve); }

    Vec shape_, slope_, offset_, gain_, bias_, low_, high_, fill_;
};

template <bool Bends>
FASTNN_APART void encode(const Encode& op, const Formulas formulas, Index column, Range rows) {
    const Matrix input = *op.input, output = *op.output;
    const auto down = [&](auto read) FASTNN_ALWAYS {
        Vec* to = &output.at(rows.begin, column);
        for (Index row = rows.begin; row < rows.end; ++row, to += output.stride / LANES)
            *to = formulas.of<Bends>(read(row * input.stride));
    };
    // The leading lanes may read their own columns. The rest come in runs from one column each.
    const Index count = min<Index>(LANES, output.columns - column);
    Index lane = 0, n_runs = 0;
    while (lane < count && formulas.sources[lane] == column + lane) ++lane;
    const Real* own = lane ? input.entry(0, column) : nullptr;
    const Real* tops[LANES];
    Mask from_here[LANES];
    for (; lane < count; ++lane)
        if (!n_runs || formulas.sources[lane] != formulas.sources[lane - 1]) {
            tops[n_runs] = input.entry(0, Index(formulas.sources[lane]));
            from_here[n_runs++] = LANE_NUMBERS >= Real(lane);
        }
    if (!own && n_runs <= 2) {
        const Real *first = tops[0], *second = tops[n_runs - 1];
        const Mask is_second = from_here[n_runs - 1];
        return down([=](Index at) { return is_second ? splat(second[at]) : splat(first[at]); });
    }
    down([&](Index at) FASTNN_ALWAYS {
        Vec x = own ? load_unaligned(own + at) : Vec{};
        for (Index i = 0; i < n_runs; ++i) x = from_here[i] ? splat(tops[i][at]) : x;
        return x;
    });
}

FASTNN_APART void run(const Encode& op, const Context& context) {
    const Range rows = context.my_rows(*op.output);
    for (Index column = 0; column < op.output->columns; column += LANES) {
        const Formulas formulas(*op.recipe, column);
        (formulas.bends() ? encode<true> : encode<false>)(op, formulas, column, rows);
        if ((column + LANES) % MASK_BITS == 0 || column + LANES >= op.output->columns)
            renew_masks(*op.output, rows, {column / MASK_BITS * MASK_BITS, column + LANES});
    }
}

}  // namespace
}  // namespace fastnn
