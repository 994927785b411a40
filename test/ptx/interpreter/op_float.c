// Floating-point arithmetic.
#include <fenv.h>

#include "warp.h"

#define ROUNDED " [rn|rz|rm|rp] [ftz] [sat]"

// Applies .rz, .rm, .rp, .ftz and .sat around any f32 or f64 instruction, which keeps the plain ones fast.
void run_with_float_modes(Warp *warp, const Instruction *in) {
    Instruction plain = *in;
    bool flush = in->modifiers & FTZ && in->type[0].bytes == 4;
    for (int k = 1; flush && k < in->operands; k++) {
        u32 *flushed = warp->rows[plain.row[k] = ROW_SCRATCH + k - 1], *input = OPERAND(k);
        EACH_LANE(lane) put_f32(flushed, lane, flush_subnormal(get_f32(input, lane)));
    }
    u32 direction = in->modifiers & (TO_ZERO | DOWN | UP), *out = OPERAND(0);
    if (direction)
        fesetround(direction == TO_ZERO ? FE_TOWARDZERO : direction == DOWN ? FE_DOWNWARD : FE_UPWARD);
    in->wrapped(warp, &plain);
    if (direction) fesetround(FE_TONEAREST);
    if (flush) EACH_LANE(lane) put_f32(out, lane, flush_subnormal(get_f32(out, lane)));
    if (in->modifiers & SAT) EACH_LANE(lane) put_f32(out, lane, saturate(get_f32(out, lane)));
}

// min and max pass over a NaN unless .NaN is given, and put -0 below +0.
#define EXTREMES(T)                                                      \
    static inline T smaller_##T(T a, T b, u32 modifiers) {               \
        if (modifiers & KEEP_NAN && (isnan(a) || isnan(b))) return NAN;  \
        if (a == b) return T##_of_bits(bits_of_##T(a) | bits_of_##T(b)); \
        return a < b || isnan(b) ? a : b;                                \
    }
EXTREMES(f32)
EXTREMES(f64)

// `f` is the suffix of the C library's functions for the type.
#define ARITHMETIC(T, f)                                                 \
    SAME_TYPE("add" ROUNDED " " #T, T, a + b)                            \
    SAME_TYPE("sub" ROUNDED " " #T, T, a - b)                            \
    SAME_TYPE("mul" ROUNDED " " #T, T, (a * b))                          \
    SAME_TYPE("fma|mad" ROUNDED " " #T, T, fma##f(a, b, c))              \
    SAME_TYPE("div [full]" ROUNDED " " #T, T, a / b)                     \
    SAME_TYPE("rcp [approx]" ROUNDED " " #T, T, 1 / a)                   \
    SAME_TYPE("sqrt [approx]" ROUNDED " " #T, T, sqrt##f(a))             \
    SAME_TYPE("rsqrt approx [ftz] " #T, T, 1 / sqrt##f(a))               \
    SAME_TYPE("neg [ftz] " #T, T, -a)                                    \
    SAME_TYPE("abs [ftz] " #T, T, fabs##f(a))                            \
    SAME_TYPE("copysign " #T, T, copysign##f(b, a))                      \
    SAME_TYPE("min [ftz] [NaN] " #T, T, smaller_##T(a, b, modifiers))    \
    SAME_TYPE("max [ftz] [NaN] " #T, T, -smaller_##T(-a, -b, modifiers)) \
    LANEWISE("testp finite " #T, u32, T, T, T, isfinite(a) != 0)         \
    LANEWISE("testp infinite " #T, u32, T, T, T, isinf(a) != 0)          \
    LANEWISE("testp number " #T, u32, T, T, T, !isnan(a))                \
    LANEWISE("testp notanumber " #T, u32, T, T, T, isnan(a) != 0)        \
    LANEWISE("testp normal " #T, u32, T, T, T, isnormal(a) || a == 0)    \
    LANEWISE("testp subnormal " #T, u32, T, T, T, fpclassify(a) == FP_SUBNORMAL)
ARITHMETIC(f32, f)
ARITHMETIC(f64, )

// tanh.approx promises only 11 bits. Giving it just one more keeps an fp32 test from passing by luck.
static inline f32 coarse_tanh(f32 x) {
    f32 rounded = f32_of_bits((bits_of_f32(hyperbolic_tangent(x)) + 0x800) & ~0xfffU);
    return fabsf(x) >= 0x1p-126F ? rounded : x;  // a subnormal or a NaN passes through
}
SAME_TYPE("tanh approx f32", f32, coarse_tanh(a))
SAME_TYPE("div approx [ftz] f32", f32, (a * flush_subnormal(1 / b)))
SAME_TYPE("ex2 approx [ftz] f32", f32, power_of_two(a))
SAME_TYPE("lg2 approx [ftz] f32", f32, log2f(a))
SAME_TYPE("sin approx [ftz] f32", f32, sinf(a))
SAME_TYPE("cos approx [ftz] f32", f32, cosf(a))

// ---- 16-bit formats ----

// Computed in f64 and rounded once. A lone value is a pair whose upper half is junk.
#define HALF_FORMAT(name, words, format, expression)                                             \
    static inline u32 name(u32 first, u32 second, u32 third, u32 modifiers) {                    \
        f64 a = f32_of_##format(first), b = f32_of_##format(second), c = f32_of_##format(third), \
            d = (expression);                                                                    \
        (void)b, (void)c;                                                                        \
        return format##_of_f32(round_to_odd(modifiers & RELU && d < 0 ? 0 : d));                 \
    }                                                                                            \
    SAME_TYPE(words " " #format "|" #format "x2", u32,                                           \
              name(a, b, c, modifiers) | name(a >> 16, b >> 16, c >> 16, modifiers) << 16)
#define HALVES(name, words, expression) \
    HALF_FORMAT(name##_bf16, words, bf16, expression) HALF_FORMAT(name##_f16, words, f16, expression)
HALVES(add, "add [rn]", a + b)
HALVES(subtract, "sub [rn]", a - b)
HALVES(multiply, "mul [rn]", (a * b))
HALVES(multiply_add, "fma rn [relu]", (a * b + c))
HALVES(minimum, "min [NaN]", smaller_f64(a, b, modifiers))
HALVES(maximum, "max [NaN]", -smaller_f64(-a, -b, modifiers))
SAME_TYPE("neg f16|f16x2|bf16|bf16x2", u32, a ^ 0x80008000)
SAME_TYPE("abs f16|f16x2|bf16|bf16x2", u32, a & 0x7fff7fff)
