#include "lib/attention/attention.h"

#include <math.h>
#include <stdlib.h>

#include "lib/numbers.h"

bool attention_declare(AttentionLayer *layer, Parameters *parameters, const ModelConfig *config, int index,
                       Error *error) {
    int64_t C = config->channels;
    int d = config_head_size(config);
    layer->kind = attention_kind(config->attention[index]);
    layer->rope_base = config->rope_base;
    layer->problem = (Attention){
        .heads = config->heads,
        .head_size = d,
        .maps = 1,
        .window = config->window[index],
        .document_mask = config->document_mask,
        .scale = (float)(isnan(config->attention_scale) ? 1 / sqrt(d) : config->attention_scale),
        .qk_norm = config->qk_norm,
        .rotary_size = config_rotary_size(config),
        .stagger = (Stagger)config->paired_stagger,
    };
    layer->qkv_weight = declare_matrix(parameters, "attn.c_attn.weight", C, 3 * C, 0.02);
    layer->qkv_bias = config->bias ? declare_vector(parameters, "attn.c_attn.bias", 3 * C, 0, 0) : NULL;
    if (layer->kind->state_bytes) {
        layer->state = calloc(1, layer->kind->state_bytes);
        if (!layer->state) return OUT_OF_MEMORY(error);
    }
    if (layer->kind->declare) layer->kind->declare(layer, parameters, config, index);
    return true;
}

void attention_free(AttentionLayer *layer) { free(layer->state); }

static int64_t slot_count(const Attention *problem, int64_t length) {
    return problem->paired ? 2 * length : length;
}

void attention_plan(AttentionLayer *layer, Memory *memory, int rows, int length) {
    Attention *problem = &layer->problem;
    int64_t N = (int64_t)rows * length, H = problem->heads;
    problem->qkv = memory_activation(memory, N, layer->qkv_weight->cols);
    problem->out = memory_activation(memory, N, H * problem->head_size);
    problem->log_sums = memory_tensor(memory, N, H, FP32);
    problem->inverse_rms = memory_tensor(memory, problem->qk_norm ? N : 0, 2 * H, FP32);
    problem->query_rotations = memory_tensor(memory, slot_count(problem, length), problem->rotary_size, FP32);
    problem->key_rotations = problem->query_rotations;
    if (layer->kind->plan) layer->kind->plan(layer, memory);
}

// The angles are worked out in float64, since in fp32 a late position's would be wrong in the third digit.
bool attention_start(Backend *on, AttentionLayer *layer, Error *error) {
    Tensor table = layer->problem.query_rotations;  // (slots, r)
    if (!table.data) return true;
    float *rotations = malloc(table.rows * table.cols * sizeof(float));
    if (!rotations) return OUT_OF_MEMORY(error);
    for (int64_t i = 0; i < table.cols; i += 2) {
        double frequency = pow(layer->rope_base, -(double)i / (double)table.cols);
        for (int64_t position = 0; position < table.rows; position++) {
            rotations[position * table.cols + i] = (float)cos((double)position * frequency);
            rotations[position * table.cols + i + 1] = (float)sin((double)position * frequency);
        }
    }
    on->write(on, table, rotations);
    free(rotations);
    return true;
}

static bool needs_preparing(const Attention *problem) { return problem->qk_norm || problem->rotary_size > 0; }

void attention_forward(Backend *on, AttentionLayer *layer, Tensor in) {
    on->linear_forward(on, layer->problem.qkv, in, layer->qkv_weight, layer->qkv_bias);
    if (needs_preparing(&layer->problem)) on->prepare_forward(on, &layer->problem);
    layer->kind->forward(on, layer);
}

void attention_backward(Backend *on, Tensor d_in, AttentionLayer *layer, Tensor d_out, Tensor in,
                        Tensor scratch) {
    Tensor d_qkv = tensor_view(scratch, 0, layer->problem.qkv.rows, layer->problem.qkv.cols);
    layer->kind->backward(on, d_qkv, layer, d_out);
    if (needs_preparing(&layer->problem)) on->prepare_backward(on, d_qkv, &layer->problem);
    on->linear_backward(on, d_in, layer->qkv_weight, layer->qkv_bias, d_qkv, in);
}

// Six matrix products of 2 FLOPs for each channel and visible key. Without a window a query sees half of the
// slots on average, which gives llm.c's 6 * C * T.
double attention_flops_per_token(const AttentionLayer *layer, int length) {
    const Attention *problem = &layer->problem;
    double slots = (double)slot_count(problem, length);
    double reach = problem->window ? fmin(problem->window + 1, slots) : slots;
    double mean_keys = reach - reach * reach / (2 * slots);
    return 12.0 * problem->heads * problem->head_size * mean_keys;
}

double attention_lambda(Backend *on, const AttentionLayer *layer) {
    return layer->kind->lambda ? layer->kind->lambda(on, layer) : NAN;
}
