// Conversions and comparisons. The common ones have fast forms. The rest go through long double, which
// holds every value of every PTX type exactly.
#include "warp.h"

#define INTEGERS "u8|s8|u16|s16|u32|s32|u64|s64"
#define NUMBERS INTEGERS "|f16|bf16|f32|f64"
#define RELATION "eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan"

static long double value_of(u64 bits, Type type, u32 modifiers) {
    type.pair = false;
    if (type.kind == SIGNED) return (s64)extend(bits, type);
    if (type.kind < SIGNED) return extend(bits, type);
    if (type.bytes == 2) return type.kind == BFLOAT ? f32_of_bf16(bits) : f32_of_f16(bits);
    if (type.bytes == 8) return f64_of_bits(bits);
    return modifiers & FTZ ? flush_subnormal(f32_of_bits(bits)) : f32_of_bits(bits);
}

static u64 nearest_float(long double value, Type type) {
    if (type.bytes == 2)
        return type.kind == BFLOAT ? bf16_of_f32(round_to_odd(value)) : f16_of_f32(round_to_odd(value));
    return type.bytes == 4 ? bits_of_f32(value) : bits_of_f64(value);
}

// Rounds to nearest, then steps to the neighbour if that went the wrong way.
static u64 to_float(long double value, Type type, u32 modifiers) {
    if (modifiers & SAT) value = value > 1 ? 1 : value > 0 ? value : 0;
    if (modifiers & RELU && value < 0) value = 0;
    u64 bits = nearest_float(value, type);
    long double error = fabsl(value_of(bits, type, 0)) - fabsl(value);
    if (error > 0 && modifiers & (TO_ZERO | (value > 0 ? DOWN : UP))) bits--;
    if (error < 0 && modifiers & (value > 0 ? UP : DOWN)) bits++;
    return modifiers & FTZ && type.bytes == 4 ? bits_of_f32(flush_subnormal(f32_of_bits(bits))) : bits;
}

static u64 to_clamped_integer(long double value, Type type, Type from) {
    u64 top_bit = (u64)1 << (8 * type.bytes - 1);
    long double lowest = type.kind == SIGNED ? -(long double)top_bit : 0,
                highest = lowest + 2.0L * top_bit - 1;
    if (isnan(value)) return from.bytes == 8 || type.bytes == 8 ? extend(top_bit, type) : 0;
    value = value < lowest ? lowest : MIN(value, highest);
    return value < 0 ? (u64)(s64)value : (u64)value;
}

static u64 convert_one(u64 bits, Type to, Type from, u32 modifiers) {
    long double value = value_of(bits, from, modifiers);
    if (modifiers & INTEGRAL)
        value = modifiers & TO_ZERO ? truncl(value)
                : modifiers & DOWN  ? floorl(value)
                : modifiers & UP    ? ceill(value)
                                    : rintl(value);
    return to.kind >= FLOAT ? to_float(value, to, modifiers) : to_clamped_integer(value, to, from);
}

static void convert(Warp *warp, const Instruction *in) {
    EACH_LANE_IN(lane, warp->active) {
        u64 bits = convert_one(get_operand(warp, in, 1, lane), in->type[0], in->type[1], in->modifiers);
        if (in->type[0].pair)
            bits = bits << 16 | convert_one(OPERAND(2)[lane], in->type[0], in->type[1], in->modifiers);
        put_operand(warp, in, 0, lane, bits);
    }
}

static void convert_integer(Warp *warp, const Instruction *in) {
    Type to = in->type[0], from = in->type[1];
    u32 *out = OPERAND(0), *high = in->wide & 1 ? out + LANES : warp->rows[ROW_DISCARD];
    const u32 *a = OPERAND(1);
    EACH_LANE(lane) {
        u64 bits = extend(extend(get_u64(a, lane), from), to);
        out[lane] = bits, high[lane] = bits >> 32;
    }
}

static inline s32 clamp_to_s32(f32 a) {
    return a >= 0x1p31F ? INT32_MAX : a >= -0x1p31F ? (s32)a : isnan(a) ? 0 : INT32_MIN;
}

#define CONVERSION(words, To, From, expression) LANEWISE("cvt " words, To, From, From, From, expression)
CONVERSION("u64|s64 u32", u64, u32, a)
CONVERSION("u64|s64 s32", s64, s32, a)
CONVERSION("rn f32 s32", f32, s32, a)
CONVERSION("rn f32 u32", f32, u32, a)
CONVERSION("rn f32 f64", f32, f64, a)
CONVERSION("f64 f32", f64, f32, a)
CONVERSION("sat f32 f32", f32, f32, saturate(a))
CONVERSION("rni f32 f32", f32, f32, rintf(a))
CONVERSION("rzi f32 f32", f32, f32, truncf(a))
CONVERSION("rni s32 f32", s32, f32, clamp_to_s32(rintf(a)))
CONVERSION("rzi s32 f32", s32, f32, clamp_to_s32(a))
CONVERSION("f32 bf16", f32, u32, f32_of_bf16(a))
CONVERSION("f32 f16", f32, u32, f32_of_f16(a))
CONVERSION("rn bf16 f32", u32, f32, bf16_of_f32(a))
CONVERSION("rn bf16x2 f32", u32, f32, bf16_of_f32(a) << 16 | bf16_of_f32(b))
FORM("cvt " INTEGERS " " INTEGERS, PURE, convert_integer)
FORM("cvt [rn|rz|rm|rp|rni|rzi|rmi|rpi] [ftz] [sat] [relu] " NUMBERS "|f16x2|bf16x2 " NUMBERS, MASKED,
     convert)

// ---- Comparisons ----

#define HOLDS(a, b, modifiers) \
    (((modifiers) & ((a) < (b) ? LESS : (a) == (b) ? EQUAL : (a) > (b) ? GREATER : UNORDERED)) != 0)

static bool combine(bool holds, bool other, u32 modifiers) {
    return modifiers & AND   ? holds && other
           : modifiers & OR  ? holds || other
           : modifiers & XOR ? holds != other
                             : holds;
}

// setp gives the result and its opposite, or one result for each half of a pair. set gives 1.0 or all ones.
static void compare(Warp *warp, const Instruction *in) {
    int first = in->outputs;
    bool is_set = in->type[1].bytes;
    Type type = in->type[is_set], result = in->type[0];
    u32 others = true_lanes(OPERAND(first + 2), in->negated >> (first + 2) & 1);
    u32 yes = result.kind >= FLOAT ? nearest_float(1, result) : type.pair ? 0xffff : UINT32_MAX;
    EACH_LANE_IN(lane, warp->active) {
        bool holds[2];
        for (int half = 0; half < 2; half++) {
            int shift = 16 * half * type.pair;
            long double a = value_of(get_operand(warp, in, first, lane) >> shift, type, in->modifiers);
            long double b = value_of(get_operand(warp, in, first + 1, lane) >> shift, type, in->modifiers);
            holds[half] = combine(HOLDS(a, b, in->modifiers) != (half && !type.pair), others >> lane & 1,
                                  in->modifiers);
        }
        OPERAND(0)[lane] = is_set ? holds[0] * yes | (type.pair && holds[1]) * yes << 16 : holds[0];
        if (first == 2) OPERAND(1)[lane] = holds[1];
    }
}

#define COMPARISON(types, T)                                                                  \
    static void compare_##T(Warp *warp, const Instruction *in) {                              \
        u32 *out = OPERAND(0), modifiers = in->modifiers;                                     \
        const u32 *a = OPERAND(1), *b = OPERAND(2);                                           \
        if (in->outputs == 2)                                                                 \
            compare(warp, in);                                                                \
        else                                                                                  \
            EACH_LANE(lane) out[lane] = HOLDS(get_##T(a, lane), get_##T(b, lane), modifiers); \
    }                                                                                         \
    FORM("setp " RELATION " " types, PURE, compare_##T)
COMPARISON("u16|b16", u16)
COMPARISON("s16", s16)
COMPARISON("u32|b32", u32)
COMPARISON("s32", s32)
COMPARISON("u64|b64", u64)
COMPARISON("s64", s64)
COMPARISON("f32", f32)
COMPARISON("f64", f64)
#define COMPARABLE NUMBERS "|b16|b32|b64|f16x2|bf16x2"
FORM("setp " RELATION " [and|or|xor] [ftz] " COMPARABLE, MASKED, compare)
FORM("set " RELATION " [and|or|xor] [ftz] " COMPARABLE " " COMPARABLE, MASKED, compare)
