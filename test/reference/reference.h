// The judge: the model's forward pass in float64, written to be obviously right rather than fast.
// It shares no arithmetic with the backends, and finds tensors by their names in a checkpoint.
#pragma once

#include "lib/config.h"

typedef struct {
    const char *name;
    double *values;
    int64_t size;
} NamedValues;

typedef struct {
    const ModelConfig *config;
    const NamedValues *tensors;
    int count;
} Reference;

// The summed loss of one row of T tokens. If `logits` (T, V) is not NULL, it is filled too.
double reference_row(const Reference *model, double *logits, const int32_t *inputs, const int32_t *targets,
                     int T);

// ---- Between reference.c and attention.c

// A layer's tensor, such as "attn.lambda_q1"; NULL if the model has none of that name.
const double *reference_tensor(const Reference *model, int layer, const char *name);
double *reference_zeros(int64_t count);
// out (T, C), from qkv (T, 3C).
void reference_attention(const Reference *model, int layer, double *out, const double *qkv,
                         const int32_t *inputs, int T);
// In place: x = gain * (x - mean) / sqrt(variance + epsilon) + bias. The mean is taken as 0 unless `centred`.
void reference_norm(double *x, int64_t size, bool centred, double epsilon, const double *gain,
                    const double *bias);
