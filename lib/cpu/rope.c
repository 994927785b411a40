// Preparing queries and keys: QK norm, then the rotary positions.
#include "lib/attention/slots.h"
#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"

// Multiplies each pair, as a complex number, by cos + i * direction * sin. The inverse has direction -1.
ALWAYS_INLINE void rotate(float *restrict head, const Attention *attention, int t, int index,
                          float direction) {
    int64_t size = attention->rotary_size;
    if (size == 0) return;
    const float *restrict turn =
        floats(attention->query_rotations) + rotary_position(attention, t, index) * size;
    for (int64_t i = 0; i < size; i += 2) {
        float x = head[i], y = head[i + 1], cosine = turn[i], sine = direction * turn[i + 1];
        head[i] = x * cosine - y * sine;
        head[i + 1] = x * sine + y * cosine;
    }
}

// A token's first 2H heads are its queries and keys.
void cpu_prepare_forward(Backend *on, Attention *attention) {
    int64_t N = batch_tokens(&on->batch), d = attention->head_size;
    int H = attention->heads;
#pragma omp parallel for num_threads(cpu_threads(on))
    for (int64_t n = 0; n < N; n++) {
        int t = (int)(n % on->batch.length);
        for (int h = 0; h < 2 * H; h++) {
            float *head = floats(attention->qkv) + n * attention->qkv.cols + h * d;
            if (attention->qk_norm) {
                float inverse_rms = 1 / sqrtf(dot(head, head, d) / (float)d + QK_NORM_EPSILON);
                floats(attention->inverse_rms)[n * 2 * H + h] = inverse_rms;
                copy_scaled(head, head, inverse_rms, d);
            }
            rotate(head, attention, t, h < H ? h : h - H, 1);
        }
    }
}

// A rotation keeps lengths and angles, so the norm's backward pass works as well on the rotated head, which
// is the only one that was kept.
void cpu_prepare_backward(Backend *on, Tensor d_qkv, const Attention *attention) {
    int64_t N = batch_tokens(&on->batch), d = attention->head_size;
    int H = attention->heads;
#pragma omp parallel for num_threads(cpu_threads(on))
    for (int64_t n = 0; n < N; n++) {
        int t = (int)(n % on->batch.length);
        for (int h = 0; h < 2 * H; h++) {
            float *d_head = floats(d_qkv) + n * d_qkv.cols + h * d;
            if (attention->qk_norm) {
                const float *head = floats(attention->qkv) + n * d_qkv.cols + h * d;
                add_scaled(d_head, head, -dot(d_head, head, d) / (float)d, d);
                copy_scaled(d_head, d_head, floats(attention->inverse_rms)[n * 2 * H + h], d);
            }
            rotate(d_head, attention, t, h < H ? h : h - H, -1);
        }
    }
}
