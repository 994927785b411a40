// Where attention's slots lie and what they may see. Both backends use these rules, on the host and the GPU.
#pragma once

#include "lib/backend.h"

#ifdef __CUDACC__
#define SLOT_RULE static inline __host__ __device__
#else
#define SLOT_RULE static inline
#endif

// A token holds 1 << slot_shift slots.
SLOT_RULE int slot_shift(const Attention *attention) { return attention->paired ? 1 : 0; }

// The output heads that share a slot. Each is maps * d channels wide.
SLOT_RULE int heads_in_slot(const Attention *attention) {
    return (attention->heads >> slot_shift(attention)) / attention->maps;
}

// Where a slot begins in a matrix that has one token every `stride` elements. Pairing is only this: an odd
// slot is the second half of its token's channels.
SLOT_RULE int64_t slot_offset(const Attention *attention, int slot, int64_t stride) {
    int shift = slot_shift(attention);
    return (slot >> shift) * stride + (int64_t)(slot & shift) * (attention->heads * attention->head_size / 2);
}

// Windows and documents both come down to this: the first slot that a query may see. It never falls as the
// query moves on. `document_starts` (T) belongs to the query's row.
SLOT_RULE int first_visible_slot(const Attention *attention, const int32_t *document_starts, int slot) {
    int shift = slot_shift(attention);
    int first = attention->document_mask ? document_starts[slot >> shift] << shift : 0;
    return attention->window && slot - attention->window > first ? slot - attention->window : first;
}

// The position by which one head of token t rotates.
SLOT_RULE int rotary_position(const Attention *attention, int t, int head) {
    if (!attention->paired) return t;
    if (attention->stagger == STAGGER_SLOT) return 2 * t + (head >= attention->heads / 2);
    if (attention->stagger == STAGGER_HEAD_PARITY) return 2 * t + head % 2;
    return 2 * t;
}
