// The CUDA backend: the table of operations through which train_gpt2.c drives a GPU. Linking this file makes
// a program run there.
//
//   attention_standard.cuh, attention_diff.cuh   flash attention on tensor cores, over lib/cuda/tiles.cuh
//   attention_paired.cuh                         where a head's slots lie, which is all that pairing is
//   rope.cuh                                     QK norm, rotary positions and the key offset
//   lib/cuda/                                    the device, cuBLASLt, NCCL and the other kernels
#include <algorithm>
#include <new>

#include "lib/cuda/cuda.cuh"

static int64_t cuda_workspace_bytes(const Backend *on, const Workload *workload) {
    int64_t tokens = (int64_t)workload->rows * workload->length;
    int64_t sums = sums_scratch_bytes(max64(4LL * workload->channels, workload->attention->qkv.cols));
    int64_t own = std::max({embed_scratch_bytes(tokens), attention_scratch_bytes(workload),
                            classifier_scratch_bytes(on, workload)});
    return workspace_bytes_before_scratch(tokens) + own + sums;
}

static void fill_table(Backend *on) {
    on->keeps_second_map = true;
    on->most_channels = WIDEST_NORM;
    on->open = cuda_open;
    on->destroy = cuda_destroy;
    on->workspace_bytes = cuda_workspace_bytes;
    on->free_bytes = cuda_free_bytes;
    on->allocate = cuda_allocate;
    on->attention_path = cuda_attention_path;
    on->accepts = cuda_accepts;
    on->uses_tensor_cores = cuda_uses_tensor_cores;
    on->blame = cuda_blame;
    on->mark = cuda_mark;
    on->seconds_between = cuda_seconds_between;
    on->write = cuda_write;
    on->read = cuda_read;
    on->zero = cuda_zero;
    on->load_batch = cuda_load_batch;
    on->embed_forward = cuda_embed_forward;
    on->embed_backward = cuda_embed_backward;
    on->drop = cuda_drop;
    on->norm_forward = cuda_norm_forward;
    on->norm_backward = cuda_norm_backward;
    on->linear_forward = cuda_linear_forward;
    on->linear_backward = cuda_linear_backward;
    on->side_linear_backward = cuda_side_linear_backward;
    on->linear_gelu_forward = cuda_linear_gelu_forward;
    on->gelu_recompute = cuda_gelu_recompute;
    on->gelu_linear_backward = cuda_gelu_linear_backward;
    on->prepare_forward = cuda_prepare_forward;
    on->prepare_backward = cuda_prepare_backward;
    on->attend_forward = cuda_attend_forward;
    on->attend_backward = cuda_attend_backward;
    on->diff_forward = cuda_diff_forward;
    on->diff_backward = cuda_diff_backward;
    on->gated_forward = cuda_gated_forward;
    on->gated_backward = cuda_gated_backward;
    on->classify = cuda_classify;
    on->logits = cuda_logits;
    on->sum_over_ranks = cuda_sum_over_ranks;
    on->collect = cuda_collect;
    on->adamw = cuda_adamw;
}

// With no GPU in sight the plan is for one that has bf16, and `open` reports what is wrong.
static bool choose_precision(Backend *on, int choice, Error *error) {
    Error absent;
    bool has_bf16 = !find_device(on, &absent) || gpu(on)->properties.major >= 8;
    on->precision = choice == PRECISION_FP32 || !has_bf16 ? FP32 : BF16;
    return has_bf16 || choice != PRECISION_BF16 ||
           BAD_INPUT(error,
                     "--precision is bf16, which came with the Ampere GPUs, but this is a %s. Use fp32.",
                     gpu(on)->properties.name);
}

static bool check_ranks_can_sum(Error *error) {
    return built_with_nccl || ranks()->count == 1 ||
           BAD_INPUT(
               error,
               "%d processes were started, but this program was built without NCCL, so their GPUs cannot "
               "work together. Install NCCL and run make again, or start one process.",
               ranks()->count);
}

Backend *cuda_backend_create(const BackendOptions *options, Error *error) {
    if (!check_ranks_can_sum(error)) return nullptr;
    auto *on = new (std::nothrow) CudaBackend();
    if (!on) return (void)OUT_OF_MEMORY(error), nullptr;
    on->options = *options;
    fill_table(on);
    if (choose_precision(on, options->precision, error)) return on;
    delete on;
    return nullptr;
}

const char *const program_name = "train_gpt2cu";

const char *program_backend_name(void) { return built_with_nccl ? "CUDA, with NCCL" : "CUDA, without NCCL"; }

Backend *program_backend_create(const BackendOptions *options, Error *error) {
    return cuda_backend_create(options, error);
}
