// Preparing queries and keys on the GPU: QK norm, then rotation (RoPE or xPos), then the key offset.
#pragma once

#include "lib/cuda/packs.cuh"

// ---- QK norm and rotation ---------------------------------------------------------------------------------
// A team takes one head of one token, in place. A token's first heads are its queries, and the next H its
// keys.

struct HeadToPrepare {
    bool exists, is_query;
    int64_t number;  // among all query and key heads of the batch
    int64_t offset;  // in qkv
    int position;

    DEVICE HeadToPrepare(const Attention &attention, int64_t tokens, int length) {
        int queries = query_heads(&attention), heads = queries + attention.heads;
        number = (int64_t)attention.first_new_token * heads + team_number();
        int64_t token = number / heads;
        int head = (int)(number - token * heads);
        exists = token < tokens;
        is_query = head < queries;
        offset = token * attention.qkv.cols + (int64_t)head * attention.head_size;
        position = rotary_position(&attention, (uint32_t)token % length, is_query ? head : head - queries);
    }

    // Calls body(column, left) for each of this thread's packs.
    template <class Body>
    DEVICE void each_pack(int size, Body body) const {
#pragma unroll 1
        for (int column = threadIdx.x * PACK; exists && column < size; column += blockDim.x * PACK)
            body(column, size - column);
    }
};

enum Direction { FORWARDS = 1, BACKWARDS = -1 };

// Multiplies each pair of the first r dimensions, as a complex number, by the table's or by its conjugate.
template <class P>
DEVICE Pack rotate(Pack pack, const Tensor &table, int position, int column, Direction direction) {
    if (column >= table.cols) return pack;
    Pack turn = P::Floats::load(table, position, column);
    UNROLLED for (int i = 0; i < PACK; i += 2) {
        float x = pack[i], y = pack[i + 1], cosine = turn[i], sine = (float)direction * turn[i + 1];
        if (column + i < table.cols) pack[i] = x * cosine - y * sine, pack[i + 1] = x * sine + y * cosine;
    }
    return pack;
}

template <class P>
__global__ void prepare_kernel(const Attention attention, int64_t tokens, int length) {
    HeadToPrepare head(attention, tokens, length);
    auto *x = P::at(attention.qkv, 0, 0) + head.offset;
    int d = attention.head_size;
    float inverse_rms = 1;
    if (attention.qk_norm) {
        float squares = 0;
        head.each_pack(d, [&](int column, int left) {
            squares += dot(P::load(x + column, left), P::load(x + column, left));
        });
        inverse_rms = rsqrtf(team_sum(squares) / (float)d + QK_NORM_EPSILON);
        if (head.exists && threadIdx.x == 0)
            static_cast<float *>(attention.inverse_rms.data)[head.number] = inverse_rms;
    }
    const Tensor table = head.is_query ? attention.query_rotations : attention.key_rotations;
    head.each_pack(attention.qk_norm ? d : attention.rotary_size, [&](int column, int) {
        Pack pack = P::load(x + column, d - column);
        EACH_OF_PACK(i) pack[i] *= inverse_rms;
        P::store(x + column, rotate<P>(pack, table, head.position, column, FORWARDS), d - column);
    });
}

// With y the normalised head and g its gradient, d_x = (g - y * mean(g * y)) / rms. Only the rotated head was
// kept. It gives the same g . y with the gradient not yet rotated back, and the other table's conjugate turns
// it into y.
template <class P>
__global__ void prepare_backward_kernel(Tensor d_qkv, const Attention attention, int64_t tokens, int length) {
    HeadToPrepare head(attention, tokens, length);
    auto *x = P::at(attention.qkv, 0, 0) + head.offset, *d_x = P::at(d_qkv, 0, 0) + head.offset;
    int d = attention.head_size;
    float mean_gy = 0;
    if (attention.qk_norm) {
        head.each_pack(d, [&](int column, int left) {
            mean_gy += dot(P::load(d_x + column, left), P::load(x + column, left));
        });
        mean_gy = team_sum(mean_gy) / (float)d;
    }
    const Tensor table = head.is_query ? attention.query_rotations : attention.key_rotations;
    const Tensor other_table = head.is_query ? attention.key_rotations : attention.query_rotations;
    head.each_pack(attention.qk_norm ? d : attention.rotary_size, [&](int column, int) {
        Pack g = rotate<P>(P::load(d_x + column, d - column), table, head.position, column, BACKWARDS);
        if (attention.qk_norm) {
            Pack y =
                rotate<P>(P::load(x + column, d - column), other_table, head.position, column, BACKWARDS);
            float inverse_rms = static_cast<const float *>(attention.inverse_rms.data)[head.number];
            EACH_OF_PACK(i) g[i] = (g[i] - y[i] * mean_gy) * inverse_rms;
        }
        P::store(d_x + column, g, d - column);
    });
}

// ---- The key offset ---------------------------------------------------------------------------------------
// A team takes one token's keys. Forwards, the offset dimensions come from the token before. Backwards, they
// get the gradient of the token after, and their own only if they kept their own value.

template <class P>
__global__ void key_offset_kernel(Tensor qkv, Tensor offset_keys, const Attention attention, Batch batch,
                                  Direction direction) {
    int64_t n = team_number();
    if (n >= offset_keys.rows) return;
    int t = (uint32_t)n % batch.length, first_key = query_heads(&attention) * attention.head_size;
    const int32_t *document_starts = batch.document_starts + (n - t);
    bool keeps_own = keeps_own_key(&attention, document_starts, t);
    bool lends = t + 1 < batch.length && !keeps_own_key(&attention, document_starts, t + 1);
    for (int column = threadIdx.x * PACK; column < offset_keys.cols; column += blockDim.x * PACK) {
        auto *in_qkv = P::at(qkv, n, first_key + column);
        int left = (int)offset_keys.cols - column;
        auto is_offset = [&](int i) { return key_is_offset(&attention, (column + i) % attention.head_size); };
        if (direction == FORWARDS) {
            Pack key = P::load(in_qkv, left), before = keeps_own ? key : P::load(in_qkv - qkv.cols, left);
            EACH_OF_PACK(i) if (is_offset(i)) key[i] = before[i];
            P::store(offset_keys, n, column, key);
        } else {
            Pack d_key = P::load(offset_keys, n, column),
                 after = lends ? P::load(offset_keys, n + 1, column) : Pack::of(0);
            EACH_OF_PACK(i) if (is_offset(i)) d_key[i] = (keeps_own ? d_key[i] : 0) + after[i];
            P::store(in_qkv, d_key, left);
        }
    }
}
