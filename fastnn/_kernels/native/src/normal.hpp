// The normal distribution's tail, as in scalar.py. normal.py has its constants.
#pragma once

#include "context.hpp"

namespace fastnn {
namespace {

constexpr Real ROOT_TAU = 2.50662827463100050242, LOG_ROOT_TAU = 0.91893853320467274178;

template <int Count>
FASTNN_INLINE Vec polynomial(const double (&terms)[Count], Vec x) {
    Vec sum = splat(terms[Count - 1]);
    FOR_UNROLLED (i, Count - 1) sum = fused(sum, x, splat(terms[Count - 2 - i]));
    return sum;
}

FASTNN_INLINE Vec mills(Vec w) {
    const Vec inverse = 1 / (w + Real(*CENTRE)), y = (w - Real(*CENTRE)) * inverse;
    return inverse * (SINGLE ? polynomial(SINGLE_TERMS, y) : polynomial(DOUBLE_TERMS, y));
}

FASTNN_INLINE Vec log_mills(Vec x) {
    const Vec ratio = mills(abs(x)), half_square = x > 0 ? Real(0.5) * x * x : Vec{};
    return half_square + log(x > 0 ? ROOT_TAU - ratio * exp(-half_square) : ratio);
}

// The t at which Φ(x - t) = u Φ(x).
FASTNN_INLINE Vec cut_normal(Vec x, Vec u) {
    const Vec share = u * mills(abs(x)), half_square = Real(0.5) * x * x;
    const Vec tail = share * exp(-half_square);
    const Vec lower = u * ROOT_TAU - tail, upper = (1 - u) * ROOT_TAU + tail;
    const Vec log_mass = log(x > 0 ? min(lower, upper) : share) - (x > 0 ? Vec{} : half_square);
    const Vec t = sqrt(2 * (LOG_ROOT_TAU - log_mass));
    Vec w = t - polynomial(QUANTILE_NUMERATOR, t) / polynomial(QUANTILE_DENOMINATOR, t);
    FOR_UNROLLED (step, SINGLE ? 1 : 2) {
        const Vec ratio = mills(w);
        w += (log(ratio) - Real(0.5) * w * w - log_mass) * ratio;
    }
    return max(Vec{}, (x > 0) & (upper < lower) ? x - w : x + w);
}

}  // namespace
}  // namespace fastnn
