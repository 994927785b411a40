// GELU is x * gate, where gate = (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u))
// and u = sqrt(2 / pi) (x + 0.044715 x^3).
//
// That is one long chain in which each instruction waits for the last, and a processor cannot look far enough
// ahead to overlap many of them. Three short loops over a piece of the row keep it busier than one.
#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"

#define LINEAR 1.59576912f  // 2 sqrt(2 / pi)
#define CUBIC (LINEAR * 0.044715f)

enum { PIECE = 256 };

// odds = exp(-2u), up to a whole number of vectors.
ALWAYS_INLINE void find_odds(float odds[PIECE], const float *before, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        Vec x = vec_load_up_to(before + i, count - i);
        vec_store(odds + i, -vec_max(vec_set(-40), x * vec_fma(x * x, vec_set(CUBIC), vec_set(LINEAR))));
    }
    for (int64_t i = 0; i < count; i += LANES) vec_store(odds + i, vec_exp(vec_load(odds + i)));
}

ALWAYS_INLINE Vec load_gate(const float *odds) { return vec_set(1) / (vec_set(1) + vec_load(odds)); }

void gelu_row(float *out, const float *before, int64_t count) {
    for (; count > 0; out += PIECE, before += PIECE, count -= PIECE) {
        float odds[PIECE];
        int64_t size = min64(count, PIECE);
        find_odds(odds, before, size);
        for (int64_t i = 0; i < size; i += LANES)
            vec_store_up_to(out + i, vec_load_up_to(before + i, size - i) * load_gate(odds + i), size - i);
    }
}

void gelu_row_backward(float *gradient, const float *before, int64_t count) {
    for (; count > 0; gradient += PIECE, before += PIECE, count -= PIECE) {
        float odds[PIECE];
        int64_t size = min64(count, PIECE);
        find_odds(odds, before, size);
        for (int64_t i = 0; i < size; i += LANES) {
            Vec x = vec_load_up_to(before + i, size - i), gate = load_gate(odds + i);
            Vec twice_u_slope = vec_fma(x * x, vec_set(3 * CUBIC), vec_set(LINEAR));
            Vec slope = vec_fma(x * twice_u_slope, gate * (vec_set(1) - gate), gate);
            vec_store_up_to(gradient + i, slope * vec_load_up_to(gradient + i, size - i), size - i);
        }
    }
}
