// Preparing queries and keys on the GPU: QK norm, then rotation (RoPE or xPos), then the key offset.
#pragma once

#include "lib/cuda/packs.cuh"

// ---- QK norm and rotation ---------------------------------------------------------------------------------
// A team takes one head of one token, in place, and holds it in registers, a pack to a thread. A token's
// first heads are its queries, and the next H its keys.

struct PackToPrepare {
    bool active;  // the pack exists, and something is to be done to it
    bool is_query;
    int64_t head_number;  // among all query and key heads of the batch
    int64_t offset;       // in qkv
    int column, left;     // how many of the head's numbers come before the pack, and how many from there on
    int position;

    DEVICE PackToPrepare(const Attention &attention, int64_t tokens, int length) {
        int queries = query_heads(&attention), heads = queries + attention.heads;
        head_number = (int64_t)attention.first_new_token * heads + team_number();
        int64_t token = head_number / heads;
        int head = (int)(head_number - token * heads);
        column = threadIdx.x * PACK, left = attention.head_size - column;
        active = token < tokens && column < (attention.qk_norm ? attention.head_size : attention.rotary_size);
        is_query = head < queries;
        offset = token * attention.qkv.cols + (int64_t)head * attention.head_size + column;
        position = rotary_position(&attention, (uint32_t)token % length, is_query ? head : head - queries);
    }

    // In qkv or in its gradient. A thread with no pack gets zeros, since a team's sums need all its lanes.
    template <class P>
    DEVICE Pack load(const Tensor &from) const {
        return active ? P::load(P::at(from, 0, 0) + offset, left) : Pack::of(0);
    }
    template <class P>
    DEVICE void store(const Tensor &to, const Pack &pack) const {
        P::store(P::at(to, 0, 0) + offset, pack, left);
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
__global__ void __launch_bounds__(LARGEST_TEAM)
    prepare_kernel(const Attention attention, int64_t tokens, int length) {
    const PackToPrepare mine(attention, tokens, length);
    Pack x = mine.load<P>(attention.qkv);
    if (attention.qk_norm) {
        float inverse_rms = rsqrtf(team_sum(dot(x, x)) / (float)attention.head_size + QK_NORM_EPSILON);
        EACH_OF_PACK(i) x[i] *= inverse_rms;
        if (mine.active && threadIdx.x == 0)
            static_cast<float *>(attention.inverse_rms.data)[mine.head_number] = inverse_rms;
    }
    if (!mine.active) return;
    const Tensor table = mine.is_query ? attention.query_rotations : attention.key_rotations;
    mine.store<P>(attention.qkv, rotate<P>(x, table, mine.position, mine.column, FORWARDS));
}

// With y the normalised head and g its gradient, d_x = (g - y * mean(g * y)) / rms. Only the rotated head was
// kept. It gives the same g . y with the gradient not yet rotated back, and the other table's conjugate turns
// it into y.
template <class P>
__global__ void __launch_bounds__(LARGEST_TEAM)
    prepare_backward_kernel(Tensor d_qkv, const Attention attention, int64_t tokens, int length) {
    const PackToPrepare mine(attention, tokens, length);
    const Pack d_rotated = mine.load<P>(d_qkv);
    const Pack rotated = attention.qk_norm ? mine.load<P>(attention.qkv) : Pack::of(0);
    float mean_gy = attention.qk_norm ? team_sum(dot(d_rotated, rotated)) / (float)attention.head_size : 0;
    if (!mine.active) return;
    const Tensor table = mine.is_query ? attention.query_rotations : attention.key_rotations;
    Pack g = rotate<P>(d_rotated, table, mine.position, mine.column, BACKWARDS);
    if (attention.qk_norm) {
        const Tensor other_table = mine.is_query ? attention.key_rotations : attention.query_rotations;
        Pack y = rotate<P>(rotated, other_table, mine.position, mine.column, BACKWARDS);
        float inverse_rms = static_cast<const float *>(attention.inverse_rms.data)[mine.head_number];
        EACH_OF_PACK(i) g[i] = (g[i] - y[i] * mean_gy) * inverse_rms;
    }
    mine.store<P>(d_qkv, g);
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
