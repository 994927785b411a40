// The checks that test_gpt2cu is made of. Each builds one case on the GPU and on the CPU, which is the judge.
#pragma once

#include "test/support/subject.h"

// bf16 keeps 8 bits, so one rounding is wrong by up to 0.4%. An attention kernel rounds a few times, and a
// whole model a few dozen.
#define BF16_KERNEL_TOLERANCE 1e-2
#define BF16_MODEL_TOLERANCE 3e-2

// ---- whole_model.c

// Loss, logits, every gradient and ten steps of the optimiser, in the case's precision.
void check_model(const char *name, const Case *test_case);
// The largest error of the loss, the logits and the gradients, when the GPU runs `on_gpu` and the CPU
// `on_cpu`.
double model_error(const Case *on_gpu, const Case *on_cpu, bool report);
// Two runs give the same bits, and a token moves no bit of an earlier logit.
void check_bits(const char *name, const Case *test_case);

// ---- update.c

// AdamW alone, from given gradients and with a decay so strong that no tensor can get the wrong one unseen.
void check_update(const Case *test_case);

// ---- attention_kernels.c

// The first layer's attention alone, in bf16: its output, dq, dk and dv, from the same rounded inputs.
void check_attention(const char *name, const Case *test_case);
double attention_error(const Case *on_gpu, const Case *on_cpu, bool report);

// ---- Both

typedef struct {
    Subject gpu, cpu;
} Twins;

// The two get the same weights, which bf16 holds exactly if the GPU uses that, and the same tokens.
void twins_create(Twins *twins, const Case *on_gpu, const Case *on_cpu);
void twins_free(Twins *twins);
void round_to_bf16(float *values, int64_t count);
// Returns the larger of `worst` and `error`, and may print the error.
double note_error(double worst, const char *what, double error, bool report);
