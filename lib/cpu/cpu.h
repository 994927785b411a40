// What the CPU backend's files share. lib/backend.h says what each operation does.
//
// No result may depend on the number of threads. So threads either write separate outputs, or sum into a
// fixed number of partial sums that are then added in order.
#pragma once

#include <stddef.h>

#include "lib/backend.h"
#include "lib/cpu/team.h"
#include "lib/numbers.h"

typedef struct Allocation Allocation;

typedef struct {
    Backend backend;  // first, so that a Backend * is also a CpuBackend *
    Team team;
    double loss;
    Allocation *allocations;
    double marks[MOST_MARKS];
} CpuBackend;

enum { PARTIAL_SUMS = 64 };

// The most threads, for which memory is planned; and how many the next loop should use.
static inline int cpu_threads(const Backend *on) { return ((const CpuBackend *)on)->team.most; }
static inline int cpu_team(Backend *on) { return team_size(&((CpuBackend *)on)->team); }

static inline float *floats(Tensor tensor) { return tensor.data; }
static inline float *values_of(const Parameter *parameter) {
    return parameter ? parameter->value.data : NULL;
}
static inline float *grads_of(const Parameter *parameter) { return parameter ? parameter->grad.data : NULL; }

typedef struct {
    int64_t begin, end;
} Range;

// One of `parts` nearly equal shares of 0 .. total, cut at multiples of `unit`.
static inline Range share_of(int64_t total, int64_t unit, int64_t part, int64_t parts) {
    int64_t units = ceil_div(total, unit);
    return (Range){min64(total, units * part / parts * unit),
                   min64(total, units * (part + 1) / parts * unit)};
}

// machine.c
int usable_cores(void);
int thread_number(void);
int64_t cpu_free_bytes(Backend *on);
void *cpu_allocate(Backend *on, int64_t bytes);
void cpu_free_all(Backend *on);
void processor_name(char *out, size_t size);

// embed.c
void cpu_embed_forward(Backend *on, Tensor out, const Parameter *wte, const Parameter *wpe);
void cpu_embed_backward(Backend *on, Parameter *wte, Parameter *wpe, Tensor d_out);

// dropout.c
// out (C) = in through the mask of token n at a site of the stream. It may be in place.
void drop_token(const Backend *on, float *out, const float *in, int64_t C, int site, int64_t n);
void cpu_drop(Backend *on, Tensor tensor, int site);

// norm.c
int64_t norm_workspace_floats(const Workload *workload);
void cpu_norm_forward(Backend *on, Norm *norm, Tensor stream, Tensor branch);
void cpu_norm_backward(Backend *on, Tensor d_stream, Tensor d_branch, Norm *norm, Tensor d_out);
void subln_forward(Backend *on, Attention *attention, const Difference *difference);
void subln_backward(Backend *on, Tensor d_out, const Attention *attention, Difference *difference);

// gelu.c
void gelu_row(float *out, const float *before, int64_t count);
// From the gradient of the GELU's output to that of its input, in place.
void gelu_row_backward(float *gradient, const float *before, int64_t count);

// linear.c
void cpu_linear_forward(Backend *on, Tensor out, Tensor in, const Parameter *weight, const Parameter *bias);
void cpu_linear_backward(Backend *on, Tensor d_in, Parameter *weight, Parameter *bias, Tensor d_out,
                         Tensor in);
void cpu_side_linear_backward(Backend *on, Tensor d_in, Parameter *weight, Tensor d_out, Tensor in);
void cpu_linear_gelu_forward(Backend *on, Gelu *gelu, Tensor in, const Parameter *weight);
void cpu_gelu_recompute(Backend *on, Gelu *gelu);
void cpu_gelu_linear_backward(Backend *on, Tensor d_before, Gelu *gelu, Parameter *weight, Tensor d_out);

// rope.c
void cpu_prepare_forward(Backend *on, Attention *attention);
void cpu_prepare_backward(Backend *on, Tensor d_qkv, const Attention *attention);

// attention.c: out = W V, for any Mix. The backward pass returns lambda's gradient.
typedef struct {
    float lambda;
    const Gate *gate;  // if not NULL, each query has a lambda of its own
} Subtraction;

int64_t attention_workspace_floats(const Backend *on, const Workload *workload);
void mix_values_forward(Backend *on, Tensor out, const Attention *attention, Subtraction subtraction);
double mix_values_backward(Backend *on, Tensor d_qkv, const Attention *attention, Subtraction subtraction,
                           Tensor d_out);
void cpu_attend_forward(Backend *on, Attention *attention);
void cpu_attend_backward(Backend *on, Tensor d_qkv, const Attention *attention, Tensor d_out);
void cpu_gated_forward(Backend *on, Attention *attention, Gate *gate);
void cpu_gated_backward(Backend *on, Tensor d_qkv, const Attention *attention, Gate *gate, Tensor d_out);

// diff.c
float lambda_of(const Difference *difference);
void lambda_backward(Difference *difference, float d_lambda);
void cpu_diff_forward(Backend *on, Attention *attention, Difference *difference);
void cpu_diff_backward(Backend *on, Tensor d_qkv, const Attention *attention, Difference *difference,
                       Tensor d_out);

// classifier.c
int64_t classifier_workspace_floats(const Backend *on, const Workload *workload);
void cpu_classify(Backend *on, Tensor d_in, Parameter *wte, Tensor in, float loss_scale);
// The same, with the logits and their gradient passed through `round` if that is not NULL.
void classify_with_rounding(Backend *on, Tensor d_in, Parameter *wte, Tensor in, float loss_scale,
                            void (*round)(float *values, int64_t count));
void cpu_logits(Backend *on, float *out, const Parameter *wte, Tensor in, int64_t first, int64_t count);

// adamw.c
double cpu_squared_norm(Backend *on, Tensor tensor);
void cpu_adamw(Backend *on, Parameter *parameters, int count, const AdamW *step);
