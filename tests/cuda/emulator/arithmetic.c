// The instructions that are too long for one C expression.
#include <float.h>

#include "runtime.h"

f32 flush_f32(f32 a) { return fabsf(a) < FLT_MIN ? copysignf(0, a) : a; }
f64 flush_f64(f64 a) { return fabs(a) < DBL_MIN ? copysign(0, a) : a; }
f64 saturate(f64 a) { return a > 1 ? 1 : a > 0 ? a : 0; }

// A NaN loses to a number, and -0 is less than +0.
f64 minimum(f64 a, f64 b) { return a < b || b != b || (a == b && signbit(a)) ? a : b; }
f64 maximum(f64 a, f64 b) { return a > b || b != b || (a == b && !signbit(a)) ? a : b; }

u64 to_integer(f64 a, u32 bits, int is_signed, int nan_is_zero) {
    u64 largest = ~0ul >> (64 - bits + is_signed);
    f64 limit = 2.0 * (largest / 2 + 1);
    if (a != a) return nan_is_zero ? 0 : 1ul << (bits - 1);
    if (a >= limit) return largest;
    if (a >= 0) return a;
    return !is_signed ? 0 : a <= -limit ? ~largest : (u64)(s64)a;
}

static u64 field_mask(u32 start, u32 length, u32 bits) {
    if (start >= bits || !length) return 0;
    return ~0ul >> (64 - (length < bits - start ? length : bits - start));
}

u64 extract_field(u64 a, u32 start, u32 length, u32 bits, int is_signed) {
    u64 mask = field_mask(start, length, bits);
    u32 top = (start + length < bits ? start + length : bits) - 1;
    return (a >> (start & 63) & mask) | (is_signed && length && a >> top & 1 ? ~mask : 0);
}

u64 insert_field(u64 a, u64 b, u32 start, u32 length, u32 bits) {
    u64 mask = field_mask(start, length, bits) << (start & 63);
    return (b & ~mask) | (a << (start & 63) & mask);
}

u64 reverse_bits(u64 a, u32 bits) {
    u64 result = 0;
    for (u32 i = 0; i < bits; i++) result = result << 1 | (a >> i & 1);
    return result;
}

u32 permute_bytes(u32 a, u32 b, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = ((u64)b << 32 | a) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}
