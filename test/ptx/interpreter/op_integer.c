// Moves, integer arithmetic and bit manipulation. Inactive lanes compute too, so nothing here may trap.
#include "warp.h"

typedef unsigned __int128 u128;
typedef __int128 s128;

// Forms where the sign does not matter. A 16-bit value may have anything in the upper half of its lane.
#define EITHER_SIGN(words, expression)                           \
    SAME_TYPE(words " b16|u16|s16|b32|u32|s32", u32, expression) \
    SAME_TYPE(words " b64|u64|s64", u64, expression)
#define EACH_INTEGER(FORMS) FORMS(u16) FORMS(s16) FORMS(u32) FORMS(s32) FORMS(u64) FORMS(s64)
#define WIDTH(value) (8 * (u32)sizeof(value))

// ---- Moves ----

// Besides copying, mov packs {a, b} into a register and unpacks one.
static void move(Warp *warp, const Instruction *in) {
    u32 *out = OPERAND(0);
    const u32 *a = OPERAND(1), *b = OPERAND(2);
    int parts = in->operands - 1, bits = 8 * in->type[0].bytes / parts;
    if (parts == 1) {
        EACH_LANE(lane) out[lane] = a[lane];
        if (bits == 64) EACH_LANE(lane) out[LANES + lane] = a[LANES + lane];
    } else if (in->outputs > 1) {
        for (int k = 0; k < parts; k++) {
            const u32 *whole = warp->rows[in->row[parts] + k * bits / 32];
            u32 *part = OPERAND(k), shift = k * bits % 32;
            EACH_LANE(lane) part[lane] = whole[lane] >> shift;
        }
    } else if (bits == 32) {
        EACH_LANE(lane) out[lane] = a[lane], out[LANES + lane] = b[lane];
    } else if (bits == 16) {
        EACH_LANE(lane) out[lane] = (a[lane] & 0xffff) | b[lane] << 16;
        if (parts == 4)
            EACH_LANE(lane) out[LANES + lane] = (OPERAND(3)[lane] & 0xffff) | OPERAND(4)[lane] << 16;
    } else {
        run_unsupported(warp, in);
    }
}
FORM("mov b16|b32|b64", PURE, move)
SAME_TYPE("mov u16|s16|u32|s32|f32", u32, a)
SAME_TYPE("mov u64|s64|f64", u64, a)

SAME_TYPE("selp b16|u16|s16|b32|u32|s32|f32", u32, c ? a : b)
LANEWISE("selp b64|u64|s64|f64", u64, u64, u64, u32, c ? a : b)
LANEWISE("slct b16|u16|s16|b32|u32|s32|f32 s32", u32, u32, u32, s32, c >= 0 ? a : b)
LANEWISE("slct b16|u16|s16|b32|u32|s32|f32 f32", u32, u32, u32, f32, c >= 0 ? a : b)
LANEWISE("slct b64|u64|s64|f64 s32", u64, u64, u64, s32, c >= 0 ? a : b)
LANEWISE("slct b64|u64|s64|f64 f32", u64, u64, u64, f32, c >= 0 ? a : b)

// ---- Arithmetic ----

EITHER_SIGN("add", a + b)
EITHER_SIGN("sub", a - b)
EITHER_SIGN("neg", -a)
EITHER_SIGN("mul lo", (a * b))
EITHER_SIGN("mad lo", (a * b + c))
SAME_TYPE("abs s16", s16, a < 0 ? -a : a)
SAME_TYPE("abs s32", s32, a < 0 ? -a : a)
SAME_TYPE("abs s64", s64, a < 0 ? -a : a)

// Dividing by zero gives an unspecified value. Dividing the lowest integer by -1 would trap on the host.
#define IS_MINUS_ONE(T, value) ((T)-1 < 1 && (value) == (T)-1)
#define SIGN_MATTERS(T)                                                               \
    SAME_TYPE("min " #T, T, MIN(a, b))                                                \
    SAME_TYPE("max " #T, T, MAX(a, b))                                                \
    SAME_TYPE("div " #T, T, b == 0 ? (T)-1 : IS_MINUS_ONE(T, b) ? (T)-a : (T)(a / b)) \
    SAME_TYPE("rem " #T, T, b == 0 ? (T)-1 : IS_MINUS_ONE(T, b) ? (T)0 : (T)(a % b))
EACH_INTEGER(SIGN_MATTERS)

#define HIGH_PRODUCTS(T, Double)                            \
    SAME_TYPE("mul hi " #T, T, ((Double)a * b) >> WIDTH(a)) \
    SAME_TYPE("mad hi " #T, T, ((Double)a * b >> WIDTH(a)) + c)
#define ALL_PRODUCTS(T, Double)                                \
    HIGH_PRODUCTS(T, Double)                                   \
    LANEWISE("mul wide " #T, Double, T, T, T, ((Double)a * b)) \
    LANEWISE("mad wide " #T, Double, T, T, Double, ((Double)a * b + c))
ALL_PRODUCTS(u16, u32)
ALL_PRODUCTS(s16, s32)
ALL_PRODUCTS(u32, u64)
ALL_PRODUCTS(s32, s64)
HIGH_PRODUCTS(u64, u128)
HIGH_PRODUCTS(s64, s128)

// ---- Bits ----

EITHER_SIGN("and", (a & b))
EITHER_SIGN("or", a | b)
EITHER_SIGN("xor", a ^ b)
EITHER_SIGN("not", ~a)
SAME_TYPE("mov pred", u32, a != 0)  // a literal may spell true as -1
SAME_TYPE("and pred", u32, (a && b))
SAME_TYPE("or pred", u32, a || b)
SAME_TYPE("xor pred", u32, !a != !b)
SAME_TYPE("not pred", u32, !a)

// Unlike C's, these shifts are defined for any distance.
#define SHIFTS(bits)                                                                        \
    LANEWISE("shl b" #bits, u##bits, u##bits, u32, u32, b < (bits) ? a << b : 0)            \
    LANEWISE("shr b" #bits "|u" #bits, u##bits, u##bits, u32, u32, b < (bits) ? a >> b : 0) \
    LANEWISE("shr s" #bits, s##bits, s##bits, u32, u32, a >> MIN(b, (bits)-1))
SHIFTS(16)
SHIFTS(32)
SHIFTS(64)

static inline u64 join(u32 high, u32 low) { return (u64)high << 32 | low; }
SAME_TYPE("shf l wrap b32", u32, join(b, a) << c % 32 >> 32)
SAME_TYPE("shf r wrap b32", u32, join(b, a) >> c % 32)
SAME_TYPE("shf l clamp b32", u32, join(b, a) << MIN(c, 32) >> 32)
SAME_TYPE("shf r clamp b32", u32, join(b, a) >> MIN(c, 32))

static inline u64 low_bits(u32 count) { return count < 64 ? ((u64)1 << count) - 1 : UINT64_MAX; }
static inline u32 leading_zeros(u64 a) { return a ? __builtin_clzll(a) : 64; }

static inline u64 reverse_bits(u64 a) {
    u64 reversed = 0;
    for (int i = 0; i < 64; i++) reversed |= (a >> i & 1) << (63 - i);
    return reversed;
}

static inline u64 extract(u64 a, u8 start, u8 length) {
    return start < 64 ? a >> start & low_bits(length) : 0;
}

static inline s64 extract_signed(s64 a, u8 start, u8 length) {
    int spare = 64 - MIN(length, 64);
    return length ? (s64)((u64)(a >> MIN(start, 63)) << spare) >> spare : 0;
}

static inline u64 insert(u64 field, u64 into, u8 start, u8 length) {
    return start < 64 ? (into & ~(low_bits(length) << start)) | (field & low_bits(length)) << start : into;
}

#define BIT_FIELDS(bits)                                                                                   \
    LANEWISE("popc b" #bits, u32, u##bits, u32, u32, __builtin_popcountll(a))                              \
    LANEWISE("clz b" #bits, u32, u##bits, u32, u32, leading_zeros(a) - (64 - (bits)))                      \
    LANEWISE("bfind u" #bits, u32, u##bits, u32, u32, 63 - leading_zeros(a))                               \
    LANEWISE("bfind shiftamt u" #bits, u32, u##bits, u32, u32, a ? leading_zeros(a) - (64 - (bits)) : ~0U) \
    SAME_TYPE("brev b" #bits, u##bits, reverse_bits(a) >> (64 - (bits)))                                   \
    LANEWISE("bfe u" #bits, u##bits, u##bits, u32, u32, extract(a, b, c))                                  \
    LANEWISE("bfe s" #bits, s##bits, s##bits, u32, u32, extract_signed(a, b, c))                           \
    LANEWISE("bfi b" #bits, u##bits, u##bits, u##bits, u32, insert(a, b, c, e))
BIT_FIELDS(32)
BIT_FIELDS(64)
SAME_TYPE("bmsk clamp b32", u32, a < 32 ? low_bits(b) << a : 0)

// Bit i of the table is the result for the inputs that spell i in binary.
static inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int i = 0; i < 8; i++)
        result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}
SAME_TYPE("lop3 b32", u32, look_up_bits(a, b, c, e))

// Each nibble of the selector picks one of the eight bytes, or with its top bit that byte's sign.
static inline u32 permute_bytes(u32 a, u32 b, u32 selector) {
    u32 result = 0;
    for (int i = 0; i < 4; i++) {
        u32 nibble = selector >> 4 * i, byte = (nibble & 4 ? b : a) >> 8 * (nibble & 3) & 0xff;
        result |= (nibble & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}
SAME_TYPE("prmt b32", u32, permute_bytes(a, b, c))
