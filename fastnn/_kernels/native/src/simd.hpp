// The vector type, and the few helpers that need to know the instruction set.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "kernels.hpp"

#define FASTNN_ALWAYS __attribute__((always_inline))
#define FASTNN_INLINE inline FASTNN_ALWAYS
#define FASTNN_APART __attribute__((noinline))  // a hot loop keeps its registers to itself
// A loop that is always unrolled, so that the arrays it indexes can live in registers.
#define FOR_UNROLLED(i, count) \
    _Pragma("GCC unroll 16")   \
    for (int i = 0; i < (count); ++i)

namespace fastnn {
namespace {

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64, REGISTERS = 32;
#elif defined(__AVX2__)
constexpr int VECTOR_BYTES = 32, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int VECTOR_BYTES = 16, REGISTERS = 32;
#else
constexpr int VECTOR_BYTES = 16, REGISTERS = 16;
#endif

using Real = FASTNN_REAL;
constexpr bool SINGLE = sizeof(Real) == 4;
constexpr int LANES = VECTOR_BYTES / sizeof(Real);
constexpr Real INFINITE = __builtin_inf();

using RealBits = std::conditional_t<SINGLE, std::uint32_t, std::uint64_t>;
typedef Real Vec __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef RealBits Bits __attribute__((vector_size(VECTOR_BYTES)));
typedef std::uint64_t Words __attribute__((vector_size(VECTOR_BYTES), may_alias));
constexpr int WORDS = VECTOR_BYTES / 8;
using Mask = decltype(Vec{} < Vec{});
// For fixed point, which only float32 uses.
typedef std::make_signed_t<RealBits> Ints __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef std::int16_t SignedShorts __attribute__((vector_size(VECTOR_BYTES)));
// In two's complement. Unsigned, so that the garbage of a NaN may wrap.
typedef std::uint16_t Shorts __attribute__((vector_size(VECTOR_BYTES), may_alias));

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// For scalars and vectors alike. A NaN in `b` comes through.
template <class T>
FASTNN_INLINE constexpr T min(T a, T b) {
    return a < b ? a : b;
}
template <class T>
FASTNN_INLINE constexpr T max(T a, T b) {
    return a > b ? a : b;
}

FASTNN_INLINE Vec splat(Real x) { return x - Vec{}; }
FASTNN_INLINE Vec abs(Vec x) { return Vec(Bits(x) << 1 >> 1); }
FASTNN_INLINE Vec clamp(Vec x, Real low, Real high) { return min(splat(high), max(splat(low), x)); }

FASTNN_INLINE Vec load_unaligned(const Real* from) {
    Vec x;
    std::memcpy(&x, from, sizeof x);
    return x;
}

// a * b + c, rounded once if the instruction set can. Where a * b has another use, a compiler would
// fuse it in some copies of a loop and not in others, and bits would depend on the tiling.
FASTNN_INLINE Vec fused(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
    return SINGLE ? Vec(_mm512_fmadd_ps(__m512(a), __m512(b), __m512(c)))
                  : Vec(_mm512_fmadd_pd(__m512d(a), __m512d(b), __m512d(c)));
#elif defined(__AVX2__)
    return SINGLE ? Vec(_mm256_fmadd_ps(__m256(a), __m256(b), __m256(c)))
                  : Vec(_mm256_fmadd_pd(__m256d(a), __m256d(b), __m256d(c)));
#elif defined(__aarch64__)
    for (int i = 0; i < LANES; ++i)
        c[i] = SINGLE ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

// Both are good to a unit or two in the last place, for positive normal x. AVX-512's estimates with
// Newton's steps take a third of the time of its exact instructions.
FASTNN_INLINE Vec sqrt(Vec x) {
#ifdef __AVX512F__
    if constexpr (SINGLE) {
        const Vec inverse = Vec(_mm512_maskz_rsqrt14_ps(0xFFFF, __m512(max(splat(1e-37), x))));
        const Vec root = x * inverse;
        return root + (x - root * root) * (Real(0.5) * inverse);
    }
#endif
    for (int i = 0; i < LANES; ++i) x[i] = SINGLE ? __builtin_sqrtf(x[i]) : __builtin_sqrt(x[i]);
    return x;
}

FASTNN_INLINE Vec reciprocal(Vec x) {
#ifdef __AVX512F__
    if constexpr (!SINGLE) {
        Vec inverse = Vec(_mm512_maskz_rcp14_pd(0xFF, __m512d(x)));
        for (int step = 0; step < 2; ++step) inverse += inverse * (1 - x * inverse);
        return inverse;
    }
#endif
    return 1 / x;
}

// Hides how an address was made, so that it stays in one register. As base plus index, it would
// cost an operation at each use.
template <class T>
FASTNN_INLINE T in_register(T address) {
    asm("" : "+r"(address));
    return address;
}

// Likewise a vector that has several uses, each of which would otherwise load it again.
FASTNN_INLINE Vec in_register(Vec x) {
#ifdef __SSE2__
    asm("" : "+v"(x));
#endif
    return x;
}

FASTNN_INLINE Shorts in_register(Shorts x) { return Shorts(in_register(Vec(x))); }

// The low half of each 32-bit word, with its sign.
FASTNN_INLINE Ints low_shorts(Shorts x) {
#if defined(__AVX512F__)
    return Ints(_mm512_madd_epi16(__m512i(x), _mm512_set1_epi32(1)));
#elif defined(__AVX2__)
    return Ints(_mm256_madd_epi16(__m256i(x), _mm256_set1_epi32(1)));
#else
    return Ints(Bits(x) << 16) >> 16;
#endif
}

// Asks for a line to be brought to L2. Any address will do.
FASTNN_INLINE void fetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// Asks for lines that will be written. Stores finish in order, so each line that another core holds
// would otherwise stop them all while it comes.
FASTNN_INLINE void claim(const void* first, Index bytes) {
    for (Index done = 0; done < bytes; done += 64)
        __builtin_prefetch(static_cast<const char*>(first) + done, 1);
}

template <int... I>
constexpr Vec numbered(std::integer_sequence<int, I...>) {
    return Vec{Real(I)...};
}
constexpr auto EACH_LANE = std::make_integer_sequence<int, LANES>();
constexpr Vec LANE_NUMBERS = numbered(EACH_LANE);

// The first `count` lanes of x, and `fill` in the rest.
FASTNN_INLINE Vec first_lanes(Vec x, Index count, Real fill = 0) {
    return count >= LANES ? x : LANE_NUMBERS < Real(count) ? x : splat(fill);
}

// Lane i of the result is lane I[i] of a followed by b.
template <int... I, class Vector>
FASTNN_INLINE Vector shuffle(Vector a, Vector b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, I...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){I...});
#endif
}

template <int Distance, class Vector, int... I>
FASTNN_INLINE Vector swap_lanes(Vector x, std::integer_sequence<int, I...>) {
    return shuffle<(I ^ Distance)...>(x, x);
}

// Combines all lanes, and leaves the result in each.
template <int Distance = LANES / 2, class Combine>
FASTNN_INLINE Vec across(Vec x, Combine combine) {
    x = combine(x, swap_lanes<Distance>(x, EACH_LANE));
    if constexpr (Distance > 1) return across<Distance / 2>(x, combine);
    return x;
}
FASTNN_INLINE Real sum_of(Vec x) {
    return across(x, [](Vec a, Vec b) { return a + b; })[0];
}
FASTNN_INLINE Real max_of(Vec x) {
    return across(x, [](Vec a, Vec b) { return max(a, b); })[0];
}

template <int Size, int... I>
FASTNN_INLINE void swap_blocks(Vec& a, Vec& b, std::integer_sequence<int, I...>) {
    const Vec upper = shuffle<(I & Size ? LANES + I - Size : I)...>(a, b);
    b = shuffle<(I & Size ? LANES + I : I + Size)...>(a, b);
    a = upper;
}

template <int Size = LANES / 2>
FASTNN_INLINE void transpose(Vec (&square)[LANES]) {
    FOR_UNROLLED (i, LANES)
        if (!(i & Size)) swap_blocks<Size>(square[i], square[i + Size], EACH_LANE);
    if constexpr (Size > 1) transpose<Size / 2>(square);
}

// Lane i of the result is the sum of the lanes of square[i], which is used up.
template <int Size = LANES / 2>
FASTNN_INLINE Vec sums_of(Vec (&square)[LANES]) {
    FOR_UNROLLED (i, Size) {
        swap_blocks<Size>(square[i], square[i + Size], EACH_LANE);
        square[i] += square[i + Size];
    }
    if constexpr (Size > 1) return sums_of<Size / 2>(square);
    return square[0];
}

// Bit i is set where lane i is.
FASTNN_INLINE unsigned bits_of(Mask lanes) {
#if defined(__AVX512F__)
    return SINGLE ? _mm512_movepi32_mask(__m512i(lanes)) : _mm512_movepi64_mask(__m512i(lanes));
#elif defined(__AVX2__)
    return SINGLE ? _mm256_movemask_ps(__m256(lanes)) : _mm256_movemask_pd(__m256d(lanes));
#elif defined(__SSE2__)
    return SINGLE ? _mm_movemask_ps(__m128(lanes)) : _mm_movemask_pd(__m128d(lanes));
#else
    unsigned bits = 0;
    for (int i = 0; i < LANES; ++i) bits |= unsigned(lanes[i] < 0) << i;
    return bits;
#endif
}

#ifdef __AVX512F__
// Where GCC 12 merges this with a comparison, it may spill a byte or two and read back four.
template <class Mask>
FASTNN_INLINE unsigned widened(Mask mask) {
    asm("" : "+k"(mask));
    return mask;
}
#endif

// The bits of a != b and of a < b, which AVX-512 has with no vector in between.
FASTNN_INLINE unsigned unequal(Vec a, Vec b) {
#ifdef __AVX512F__
    return SINGLE ? widened<__mmask16>(_mm512_cmp_ps_mask(__m512(a), __m512(b), _CMP_NEQ_UQ))
                  : widened<__mmask8>(_mm512_cmp_pd_mask(__m512d(a), __m512d(b), _CMP_NEQ_UQ));
#endif
    return bits_of(a != b);
}
FASTNN_INLINE unsigned below(Vec a, Vec b) {
#ifdef __AVX512F__
    return SINGLE ? widened<__mmask16>(_mm512_cmp_ps_mask(__m512(a), __m512(b), _CMP_LT_OS))
                  : widened<__mmask8>(_mm512_cmp_pd_mask(__m512d(a), __m512d(b), _CMP_LT_OS));
#endif
    return bits_of(a < b);
}
FASTNN_INLINE unsigned below(Bits a, Bits b) {
#ifdef __AVX512F__
    return SINGLE ? widened<__mmask16>(_mm512_cmplt_epu32_mask(__m512i(a), __m512i(b)))
                  : widened<__mmask8>(_mm512_cmplt_epu64_mask(__m512i(a), __m512i(b)));
#endif
    return bits_of(a < b);
}

// Lane i is set where bit i is.
FASTNN_INLINE Mask lanes_of(RealBits bits) {
    Bits each;
    for (int i = 0; i < LANES; ++i) each[i] = 1 << i;
    return (each & bits) != 0;
}

// The 64-bit product of each word's low half with `factor`.
FASTNN_INLINE std::uint64_t widening_multiply(std::uint64_t a, std::uint32_t factor) {
    return (a & 0xFFFFFFFF) * factor;
}
FASTNN_INLINE Words widening_multiply(Words a, std::uint32_t factor) {
    const Words b = Words{} + factor;
#if defined(__AVX512F__)
    return Words(_mm512_maskz_mul_epu32(0xFF, __m512i(a), __m512i(b)));
#elif defined(__AVX2__)
    return Words(_mm256_mul_epu32(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
    return Words(_mm_mul_epu32(__m128i(a), __m128i(b)));
#else
    return (a & 0xFFFFFFFF) * b;
#endif
}

// Whether the processor makes two multiply-adds in the time that it loads one vector.
FASTNN_INLINE bool loads_are_scarce() {
#ifdef __AVX512F__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}

// Whether the processor fetches ahead in eight rows at once so well that hints only get in its way.
FASTNN_INLINE bool follows_many_rows() {
#ifdef __AVX512F__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

// x86 takes a hundred cycles over a subnormal number. While this lives, they count as zero.
struct FlushSubnormals {
#ifdef __SSE2__
    const unsigned saved = _mm_getcsr();
    FlushSubnormals() { _mm_setcsr(saved | 0x8040); }
    ~FlushSubnormals() { _mm_setcsr(saved); }
#else
    FlushSubnormals() {}
#endif
};

// Calls body(std::integral_constant<int, n>()) for a run-time n from 1 to Most.
template <int Most, class Body>
FASTNN_INLINE void with_constant(int n, Body body) {
    if constexpr (Most > 1)
        if (n < Most) return with_constant<Most - 1>(n, body);
    body(std::integral_constant<int, Most>());
}

}  // namespace
}  // namespace fastnn
