// Each operation is the CPU's, with every activation and its gradient rounded as it is stored.
#include "lib/check/baseline.h"

#include <stdlib.h>

#include "lib/cpu/simd.h"

typedef struct {
    CpuBackend cpu;
    const Backend *imitated;
} Baseline;

static const Tensor none = {0};

static void store(const Backend *on, Tensor activation) {
    if (activation.data) round_to_bf16(activation.data, batch_tokens(&on->batch) * activation.cols);
}

// ---- The stream -------------------------------------------------------------------------------------------

static void embed_forward(Backend *on, Tensor out, const Parameter *wte, const Parameter *wpe) {
    cpu_embed_forward(on, out, wte, wpe);
    store(on, out);
}

static void drop(Backend *on, Tensor tensor, int site) {
    cpu_drop(on, tensor, site);
    store(on, tensor);
}

static void norm_forward(Backend *on, Norm *norm, Tensor stream, Tensor branch) {
    cpu_norm_forward(on, norm, stream, branch);
    store(on, norm->sum);
    cpu_norm_forward(on, norm, norm->sum, none);
    store(on, norm->out);
}

static void norm_backward(Backend *on, Tensor d_stream, Tensor d_branch, Norm *norm, Tensor d_out) {
    cpu_norm_backward(on, d_stream, d_branch, norm, d_out);
    store(on, d_stream), store(on, d_branch);
}

static void classify(Backend *on, Tensor d_in, Parameter *wte, Tensor in, float loss_scale) {
    classify_with_rounding(on, d_in, wte, in, loss_scale, round_to_bf16);
    store(on, d_in);
}

// ---- Linear layers ----------------------------------------------------------------------------------------

static void linear_forward(Backend *on, Tensor out, Tensor in, const Parameter *weight,
                           const Parameter *bias) {
    cpu_linear_forward(on, out, in, weight, bias);
    store(on, out);
}

static void linear_backward(Backend *on, Tensor d_in, Parameter *weight, Parameter *bias, Tensor d_out,
                            Tensor in) {
    cpu_linear_backward(on, d_in, weight, bias, d_out, in);
    store(on, d_in);
}

static void side_linear_backward(Backend *on, Tensor d_in, Parameter *weight, Tensor d_out, Tensor in) {
    cpu_side_linear_backward(on, d_in, weight, d_out, in);
    store(on, d_in);
}

static void gelu_recompute(Backend *on, Gelu *gelu) {
    cpu_gelu_recompute(on, gelu);
    store(on, gelu->out);
}

static void linear_gelu_forward(Backend *on, Gelu *gelu, Tensor in, const Parameter *weight) {
    linear_forward(on, gelu->before, in, weight, gelu->bias);
    gelu_recompute(on, gelu);
}

static void gelu_linear_backward(Backend *on, Tensor d_before, Gelu *gelu, Parameter *weight, Tensor d_out) {
    linear_backward(on, d_before, weight, NULL, d_out, gelu->out);
    for (int64_t n = 0, width = d_before.cols; n < batch_tokens(&on->batch); n++) {
        gelu_row_backward(floats(d_before) + n * width, floats(gelu->before) + n * width, width);
        if (gelu->bias) add_scaled(grads_of(gelu->bias), floats(d_before) + n * width, 1, width);
    }
    store(on, d_before);
}

// ---- Attention --------------------------------------------------------------------------------------------
// Without tensor cores a GPU's attention is fp32 throughout, as the CPU's is.

static bool imitates_tensor_cores(const Backend *on, const Attention *attention) {
    const Backend *imitated = ((const Baseline *)on)->imitated;
    return imitated->uses_tensor_cores(imitated, attention);
}

static void prepare_forward(Backend *on, Attention *attention) {
    cpu_prepare_forward(on, attention);
    store(on, attention->qkv), store(on, attention->offset_keys);
}

static void prepare_backward(Backend *on, Tensor d_qkv, const Attention *attention) {
    cpu_prepare_backward(on, d_qkv, attention);
    store(on, d_qkv);
}

static void mix_forward(Backend *on, Tensor out, Tensor second, const Attention *attention,
                        Subtraction subtraction) {
    if (imitates_tensor_cores(on, attention))
        baseline_mix_forward(on, out, second, attention, subtraction);
    else
        mix_values_forward(on, out, attention, subtraction);
}

static double mix_backward(Backend *on, Tensor d_qkv, const Attention *attention, Subtraction subtraction,
                           Tensor d_out, Tensor out, Tensor second) {
    double d_lambda = imitates_tensor_cores(on, attention)
                          ? baseline_mix_backward(on, d_qkv, attention, subtraction, d_out, out, second)
                          : mix_values_backward(on, d_qkv, attention, subtraction, d_out);
    store(on, d_qkv), store(on, attention->d_offset_keys);
    return d_lambda;
}

static void attend_forward(Backend *on, Attention *attention) {
    mix_forward(on, attention->out, none, attention, (Subtraction){0});
    store(on, attention->out);
}

static void attend_backward(Backend *on, Tensor d_qkv, const Attention *attention, Tensor d_out) {
    mix_backward(on, d_qkv, attention, (Subtraction){0}, d_out, attention->out, none);
}

// A flash kernel does subln before it stores anything.
static void diff_forward(Backend *on, Attention *attention, Difference *difference) {
    mix_forward(on, difference->mixed, difference->second, attention,
                (Subtraction){.lambda = lambda_of(difference)});
    if (!imitates_tensor_cores(on, attention)) store(on, difference->mixed);
    subln_forward(on, attention, difference);
    store(on, difference->mixed), store(on, attention->out);
}

static void diff_backward(Backend *on, Tensor d_qkv, const Attention *attention, Difference *difference,
                          Tensor d_out) {
    subln_backward(on, d_out, attention, difference);
    store(on, d_out);
    Subtraction subtraction = {.lambda = lambda_of(difference)};
    lambda_backward(difference, (float)mix_backward(on, d_qkv, attention, subtraction, d_out,
                                                    difference->mixed, difference->second));
}

static void gated_forward(Backend *on, Attention *attention, Gate *gate) {
    mix_forward(on, attention->out, gate->second, attention, (Subtraction){.gate = gate});
    store(on, attention->out);
}

static void gated_backward(Backend *on, Tensor d_qkv, const Attention *attention, Gate *gate, Tensor d_out) {
    mix_backward(on, d_qkv, attention, (Subtraction){.gate = gate}, d_out, attention->out, gate->second);
    store(on, gate->d_logits);
}

// ---- The table --------------------------------------------------------------------------------------------

Backend *baseline_backend_create(const Backend *imitated, int threads, Error *error) {
    Backend *cpu = cpu_backend_create(&(BackendOptions){.threads = threads}, error);
    if (!cpu) return NULL;
    Baseline *baseline = realloc(cpu, sizeof *baseline);
    if (!baseline) return cpu->destroy(cpu), (void)OUT_OF_MEMORY(error), NULL;
    baseline->imitated = imitated;
    Backend *on = &baseline->cpu.backend;
    on->keeps_second_map = true;
    on->embed_forward = embed_forward;
    on->drop = drop;
    on->norm_forward = norm_forward;
    on->norm_backward = norm_backward;
    on->classify = classify;
    on->linear_forward = linear_forward;
    on->linear_backward = linear_backward;
    on->side_linear_backward = side_linear_backward;
    on->linear_gelu_forward = linear_gelu_forward;
    on->gelu_recompute = gelu_recompute;
    on->gelu_linear_backward = gelu_linear_backward;
    on->prepare_forward = prepare_forward;
    on->prepare_backward = prepare_backward;
    on->attend_forward = attend_forward;
    on->attend_backward = attend_backward;
    on->diff_forward = diff_forward;
    on->diff_backward = diff_backward;
    on->gated_forward = gated_forward;
    on->gated_backward = gated_backward;
    return on;
}
