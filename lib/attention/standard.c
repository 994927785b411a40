// Standard attention: softmax(scale * Q K^T) V for each head.
#include "lib/attention/attention.h"

void standard_forward(Backend *on, AttentionLayer *layer) { on->attend_forward(on, &layer->problem); }

void standard_backward(Backend *on, Tensor d_qkv, AttentionLayer *layer, Tensor d_out) {
    on->attend_backward(on, d_qkv, &layer->problem, d_out);
}

const AttentionKind standard_attention = {
    .name = "standard",
    .forward = standard_forward,
    .backward = standard_backward,
};
