// Launches the kernels of rope.cuh.
#include "rope.cuh"

// Packs are whole only if both the heads and the rows of the rotations are.
template <class Body>
static void with_head_packs(const Attention *attention, Body body) {
    with_packs(attention->qkv.precision, attention->head_size | attention->rotary_size, body);
}

static Grid grid_of_heads(const Backend *on, const Attention *attention) {
    int64_t heads =
        (batch_tokens(&on->batch) - attention->first_new_token) * (query_heads(attention) + attention->heads);
    return grid_of_teams(heads, attention->head_size);
}

static void offset_keys(Backend *on, Tensor qkv, Tensor keys, const Attention *attention,
                        Direction direction) {
    if (attention->key_offset == KEY_OFFSET_NONE) return;
    with_packs(qkv.precision, keys.cols, [&](auto packs) {
        launch(on, key_offset_kernel<decltype(packs)>, grid_of_teams(batch_tokens(&on->batch), keys.cols),
               qkv, in_use(on, keys), *attention, batch_on_device(on), direction);
    });
}

void cuda_prepare_forward(Backend *on, Attention *attention) {
    with_head_packs(attention, [&](auto packs) {
        launch(on, prepare_kernel<decltype(packs)>, grid_of_heads(on, attention), *attention,
               batch_tokens(&on->batch), on->batch.length);
    });
    offset_keys(on, attention->qkv, attention->offset_keys, attention, FORWARDS);
}

void cuda_prepare_backward(Backend *on, Tensor d_qkv, const Attention *attention) {
    offset_keys(on, d_qkv, attention->d_offset_keys, attention, BACKWARDS);
    with_head_packs(attention, [&](auto packs) {
        launch(on, prepare_backward_kernel<decltype(packs)>, grid_of_heads(on, attention), d_qkv, *attention,
               batch_tokens(&on->batch), on->batch.length);
    });
}
