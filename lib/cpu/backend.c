// The CPU backend's table of operations.
#include <stdio.h>
#include <stdlib.h>

#include "lib/clock.h"
#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "lib/ranks.h"

static bool cpu_open(Backend *on, Error *error) {
    (void)error;
    char name[128];
    processor_name(name, sizeof name);
    snprintf(on->device, sizeof on->device, "%s, %d thread%s, " SIMD_NAME, name, cpu_threads(on),
             cpu_threads(on) == 1 ? "" : "s");
    return true;
}

static void cpu_destroy(Backend *on) {
    cpu_free_all(on);
    free(on);
}

static int64_t cpu_workspace_bytes(const Backend *on, const Workload *workload) {
    int64_t most = max64(attention_workspace_floats(on, workload), classifier_workspace_floats(on, workload));
    return max64(most, norm_workspace_floats(workload)) * (int64_t)sizeof(float);
}

static int64_t own_free_bytes(Backend *on) { return cpu_free_bytes(on) / ranks()->on_node; }

static const char *cpu_attention_path(const Backend *on, const Attention *attention) {
    (void)on, (void)attention;
    return "blocks of queries";
}

static void cpu_mark(Backend *on, int number) { ((CpuBackend *)on)->marks[number] = seconds_now(); }

static double cpu_seconds_between(Backend *on, int earlier, int later) {
    const double *marks = ((CpuBackend *)on)->marks;
    return marks[later] - marks[earlier];
}

static size_t tensor_bytes(Tensor tensor) { return tensor.rows * tensor.cols * sizeof(float); }

static void cpu_write(Backend *on, Tensor to, const float *from) {
    (void)on;
    memcpy(to.data, from, tensor_bytes(to));
}

static void cpu_read(Backend *on, float *to, Tensor from) {
    (void)on;
    memcpy(to, from.data, tensor_bytes(from));
}

static void cpu_zero(Backend *on, Tensor tensor) {
    (void)on;
    memset(tensor.data, 0, tensor_bytes(tensor));
}

static void cpu_load_batch(Backend *on, const Batch *batch) { on->batch = *batch; }

static void cpu_sum_over_ranks(Backend *on, Tensor gradients) {
    (void)on;
    ranks_sum_floats(gradients.data, gradients.rows * gradients.cols);
}

static bool cpu_collect(Backend *on, Totals *totals, Tensor gradients, Error *error) {
    (void)error;
    CpuBackend *cpu = (CpuBackend *)on;
    *totals = (Totals){cpu->loss, gradients.data ? cpu_squared_norm(on, gradients) : 0};
    cpu->loss = 0;
    return true;
}

static const Backend operations = {
    .precision = FP32,
    .open = cpu_open,
    .destroy = cpu_destroy,
    .workspace_bytes = cpu_workspace_bytes,
    .free_bytes = own_free_bytes,
    .allocate = cpu_allocate,
    .attention_path = cpu_attention_path,
    .mark = cpu_mark,
    .seconds_between = cpu_seconds_between,
    .write = cpu_write,
    .read = cpu_read,
    .zero = cpu_zero,
    .load_batch = cpu_load_batch,
    .embed_forward = cpu_embed_forward,
    .embed_backward = cpu_embed_backward,
    .drop = cpu_drop,
    .norm_forward = cpu_norm_forward,
    .norm_backward = cpu_norm_backward,
    .linear_forward = cpu_linear_forward,
    .linear_backward = cpu_linear_backward,
    .side_linear_backward = cpu_side_linear_backward,
    .linear_gelu_forward = cpu_linear_gelu_forward,
    .gelu_recompute = cpu_gelu_recompute,
    .gelu_linear_backward = cpu_gelu_linear_backward,
    .prepare_forward = cpu_prepare_forward,
    .prepare_backward = cpu_prepare_backward,
    .attend_forward = cpu_attend_forward,
    .attend_backward = cpu_attend_backward,
    .diff_forward = cpu_diff_forward,
    .diff_backward = cpu_diff_backward,
    .gated_forward = cpu_gated_forward,
    .gated_backward = cpu_gated_backward,
    .classify = cpu_classify,
    .logits = cpu_logits,
    .sum_over_ranks = cpu_sum_over_ranks,
    .collect = cpu_collect,
    .adamw = cpu_adamw,
};

// Ranks divide the cores that they have in common, unless the user has said how many threads each gets.
static int own_cores(void) {
    return (int)max64(1, usable_cores() / (getenv("OMP_NUM_THREADS") ? 1 : ranks()->on_same_cores));
}

static bool check_options(const BackendOptions *options, Error *error) {
    if (options->precision == PRECISION_BF16)
        return BAD_INPUT(error, "--precision is bf16, but the CPU computes in fp32. Leave it out.");
    if (options->attention_kernels == KERNELS_AUTO && options->epilogues == EPILOGUES_FORWARD) return true;
    return BAD_INPUT(error, "--%s chooses among a GPU's kernels. Leave it out, or use train_gpt2cu.",
                     options->attention_kernels != KERNELS_AUTO ? "attention-kernels" : "epilogues");
}

Backend *cpu_backend_create(const BackendOptions *options, Error *error) {
    if (!check_options(options, error)) return NULL;
    CpuBackend *cpu = malloc(sizeof *cpu);
    if (!cpu) return (void)OUT_OF_MEMORY(error), NULL;
    *cpu = (CpuBackend){.backend = operations,
                        .team = team_create(options->threads ? options->threads : own_cores())};
    return &cpu->backend;
}
