// Floating-point formats as bits, and two functions written so that loops over them vectorise.
#ifndef PTX_NUMBERS_H
#define PTX_NUMBERS_H

#include <math.h>

#include "../host/host.h"

#define REINTERPRET(name, To, From)     \
    static inline To name(From value) { \
        union {                         \
            From from;                  \
            To to;                      \
        } both = {value};               \
        return both.to;                 \
    }
REINTERPRET(f32_of_bits, f32, u32)
REINTERPRET(f64_of_bits, f64, u64)
REINTERPRET(bits_of_f32, u32, f32)
REINTERPRET(bits_of_f64, u64, f64)

static inline f32 f32_of_bf16(u32 bits) { return f32_of_bits(bits << 16); }

static inline u32 bf16_of_f32(f32 value) {
    u32 bits = bits_of_f32(value);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties go to even
}

static inline f32 f32_of_f16(u32 bits) {
    u32 shifted = (bits & 0x7fff) << 13;
    f32 size =
        (bits & 0x7c00) == 0x7c00 ? f32_of_bits(shifted | 0x7f800000) : f32_of_bits(shifted) * 0x1p112F;
    return bits & 0x8000 ? -size : size;
}

static inline u32 f16_of_f32(f32 value) {
    u32 sign = bits_of_f32(value) >> 16 & 0x8000, bits = bits_of_f32(fabsf(value));
    if (isnan(value)) return 0x7fff;
    if (fabsf(value) < 0x1p-14F) return sign | (u32)rintf(fabsf(value) * 0x1p24F);  // subnormal
    u32 rounded = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    return sign | MIN(rounded, 0x7c00);
}

// Truncates, and sets the last bit if that lost anything. Rounding the result again to a 16-bit format
// then gives what one rounding would have.
static inline f32 round_to_odd(f64 value) {
    f32 nearest = value;
    u32 truncated = bits_of_f32(nearest) - (fabs(nearest) > fabs(value));
    return nearest == value || isnan(value) ? nearest : f32_of_bits(truncated | 1);
}

static inline f32 flush_subnormal(f32 x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
static inline f32 saturate(f32 x) { return x > 1 ? 1 : x > 0 ? x : 0; }

// 2^x to within two units in the last place: a power of two times a Taylor series on [-1/2, 1/2].
static inline f32 power_of_two(f32 x) {
    f32 clamped = x < 130 ? (x > -160 ? x : -160) : 130, whole = rintf(clamped);
    f32 t = (clamped - whole) * 0.693147181F;
    f32 tail = 1.F / 24 + t * (1.F / 120 + t * (1.F / 720 + t * (1.F / 5040)));
    f32 series = 1 + t * (1 + t * (0.5F + t * (1.F / 6 + t * tail)));
    s32 half = (s32)whole / 2, rest = (s32)whole - half;  // in two steps, to reach subnormals and infinity
    return isnan(x) ? x : series * f32_of_bits((half + 127) << 23) * f32_of_bits((rest + 127) << 23);
}

static inline f32 hyperbolic_tangent(f32 x) {
    f32 square = x * x,
        near_zero = x * (1 + square * (-1.F / 3 + square * (2.F / 15 - square * (17.F / 315))));
    return fabsf(x) < 0.2F ? near_zero : copysignf(1 - 2 / (power_of_two(fabsf(x) * 2.88539008F) + 1), x);
}

#endif
