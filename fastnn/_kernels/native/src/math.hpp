// Elementary functions on vectors: range reduction, then as much Taylor series as the dtype holds.
#pragma once

#include "simd.hpp"

namespace fastnn {
namespace {

constexpr int MANTISSA_BITS = SINGLE ? 23 : 52;
constexpr RealBits EXPONENT_BIAS = SINGLE ? 127 : 1023;
constexpr Real EPSILON = 1.0 / (RealBits(1) << MANTISSA_BITS);
// Adding this rounds to a whole number, and leaves that number in the low bits.
constexpr Real ROUNDER = 1.5 * (RealBits(1) << MANTISSA_BITS);
constexpr double LN2 = 0.693147180559945309417, PI = 3.14159265358979323846;
constexpr Real LOG2_E = 1 / LN2;

constexpr double factorial(int n) { return n > 1 ? n * factorial(n - 1) : 1; }
constexpr double exp_term(int i) { return 1 / factorial(i + 1); }
constexpr double atanh_term(int i) { return 1.0 / (2 * i + 1); }
constexpr double sine_term(int i) { return (i % 2 ? -1 : 1) / factorial(2 * i + 1); }

// The sum of Term(i) x^i over i < Count.
template <double (*Term)(int), int Count, int I = 0>
FASTNN_INLINE Vec series(Vec x) {
    constexpr Real term = Term(I);
    if constexpr (I + 1 < Count) return series<Term, Count, I + 1>(x) * x + term;
    return splat(term);
}

// exp(x) = power * (1 + excess). The power is zero at the low end of the range.
struct Exponential {
    Vec power, excess;

    FASTNN_INLINE explicit Exponential(Vec x) {
        constexpr Real limit = SINGLE ? 88 : 709;
        // ln 2 in two parts, the first so short that its multiples are exact.
        constexpr Real ln2_head = 0.693145751953125, ln2_tail = 1.42860682030941723212e-6;
        x = clamp(x, -limit, limit);
        const Vec shifted = x * Real(1 / LN2) + (ROUNDER + EXPONENT_BIAS);
        const Vec n = shifted - (ROUNDER + EXPONENT_BIAS);
        const Vec r = x - n * ln2_head - n * ln2_tail;
        power = Vec(Bits(shifted) << MANTISSA_BITS);
        excess = r * series<exp_term, (SINGLE ? 6 : 12)>(r);
    }
};

FASTNN_INLINE Vec exp(Vec x) {
    const Exponential e(x);
    return e.power * e.excess + e.power;
}

constexpr double exp2_term(int i) { return i ? exp2_term(i - 1) * LN2 / i : 1; }

constexpr double exp2_fraction(double x, int i = 20, double sum = 0) {
    return i < 0 ? sum : exp2_fraction(x, i - 1, sum * x + exp2_term(i));
}

// Coefficient i of the polynomial that meets 2^x at Chebyshev's nodes in [0, 1/16].
template <int Terms>
constexpr double exp2_fit(int i) {
    double nodes[Terms] = {}, fit[Terms] = {};
    for (int a = 0; a < Terms; ++a) {
        const double angle = PI * ((a + 0.5) / Terms - 0.5);
        for (int j = 12; j >= 0; --j) nodes[a] = nodes[a] * angle * angle + sine_term(j);
        nodes[a] = (1 + angle * nodes[a]) / 32;
    }
    // The remainder of the Taylor series after division by the product of (x - node).
    double product[Terms + 1] = {1};
    for (int a = 0; a < Terms; ++a)
        for (int j = a + 1; j >= 0; --j)
            product[j] = (j ? product[j - 1] : 0) - nodes[a] * product[j];
    for (int power = 16; power >= 0; --power) {
        const double carry = fit[Terms - 1];
        for (int j = Terms - 1; j >= 0; --j)
            fit[j] = (j ? fit[j - 1] : exp2_term(power)) - carry * product[j];
    }
    return fit[i];
}

template <int... I>
constexpr Vec sixteenths(int first, std::integer_sequence<int, I...>) {
    return Vec{Real(exp2_fraction((first + I) / 16.0))...};
}

// For 2^x on [-1/2, 1/2], with the least greatest relative error, which is 9e-08.
constexpr Real EXP2_FIT[] = {
    1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151265, 0.00132647271};

// 2^x. With AVX-512, a table of 2^(i/16) in registers halves the work. In float64, one term
// fewer than the default leaves an error of 5e-15.
template <int Terms = (SINGLE ? 4 : 7)>
FASTNN_INLINE Vec exp2(Vec x) {
#ifdef __AVX512F__
    constexpr Vec low = sixteenths(0, EACH_LANE), high = sixteenths(LANES, EACH_LANE);
    constexpr int down = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC,
                  below_a_sixteenth = 4 << 4 | down;
    if constexpr (SINGLE) {
        const __m512 y = __m512(x);
        const __m512i index =
            __m512i(_mm512_maskz_add_round_ps(0xFFFF, y, __m512(splat(ROUNDER / 16)), down));
        const __m512 entry = _mm512_maskz_permutexvar_ps(0xFFFF, index, __m512(low));
        return Vec(_mm512_maskz_scalef_ps(0xFFFF, entry, y)) *
               series<exp2_fit<Terms>, Terms>(Vec(_mm512_reduce_ps(y, below_a_sixteenth)));
    }
    const __m512d y = __m512d(x);
    const __m512i index =
        __m512i(_mm512_maskz_add_round_pd(0xFF, y, __m512d(splat(ROUNDER / 16)), down));
    const __m512d entry = _mm512_permutex2var_pd(__m512d(low), index, __m512d(high));
    return Vec(_mm512_maskz_scalef_pd(0xFF, entry, y)) *
           series<exp2_fit<Terms>, Terms>(Vec(_mm512_reduce_pd(y, below_a_sixteenth)));
#else
    if constexpr (!SINGLE) return exp(x * Real(LN2));
    // Estrin's scheme, since the length of this chain is what limits a layer of sigmoids.
    x = clamp(x, -127, 127);
    const Vec shifted = x + (ROUNDER + EXPONENT_BIAS),
              f = x - (shifted - (ROUNDER + EXPONENT_BIAS));
    const auto pair = [=](int i) FASTNN_ALWAYS {
        return fused(f, splat(EXP2_FIT[i + 1]), splat(EXP2_FIT[i]));
    };
    const Vec square = f * f, power = Vec(Bits(shifted) << MANTISSA_BITS);
    return power * fused(square * square, pair(4), fused(square, pair(2), pair(0)));
#endif
}

FASTNN_INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp2(-LOG2_E * x)); }

FASTNN_INLINE Vec tanh(Vec x) {
    const Exponential e(x + x);
    const Vec expm1 = e.power * e.excess + (e.power - 1);
    return expm1 / (expm1 + 2);
}

// For positive normal x = 2^n m, with m within a factor √2 of 1: log m = 2 atanh((m-1) / (m+1)).
FASTNN_INLINE Vec log(Vec x) {
    const Bits exponent = Bits(x * Real(1.41421356237309504880)) >> MANTISSA_BITS;
    const Vec m = Vec(Bits(x) - ((exponent - EXPONENT_BIAS) << MANTISSA_BITS));
    const Vec n = Vec(Bits(splat(ROUNDER)) + exponent) - (ROUNDER + EXPONENT_BIAS);
    const Vec s = (m - 1) / (m + 1);
    return n * Real(LN2) + (s + s) * series<atanh_term, (SINGLE ? 5 : 11)>(s * s);
}

FASTNN_INLINE Vec softplus(Vec x) { return max(Vec{}, x) + log(1 + exp2(-LOG2_E * abs(x))); }

// sin(2π turns) for turns in [-3/4, 3/4].
FASTNN_INLINE Vec sine_of_turns(Vec turns) {
    const Vec folded = max(Real(-0.5) - turns, min(Real(0.5) - turns, turns));
    const Vec angle = folded * Real(2 * PI);
    return angle * series<sine_term, (SINGLE ? 6 : 11)>(angle * angle);
}

}  // namespace
}  // namespace fastnn
