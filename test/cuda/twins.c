// One case on both backends.
#include <math.h>
#include <string.h>

#include "test/cuda/checks.h"
#include "test/support/check.h"

void round_to_bf16(float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits = (bits + 0x8000) & 0xffff0000;
        memcpy(&values[i], &bits, sizeof bits);
    }
}

static void round_weights(Subject *subject) {
    float *weights = subject_weights(subject), *at = weights;
    round_to_bf16(weights, subject->size);
    Parameters *parameters = &subject->model.parameters;
    for (Parameter *p = parameters->table; p < parameters->table + parameters->count;
         at += parameter_size(p++))
        parameter_write(subject->on, p, at);
    free(weights);
}

void twins_create(Twins *twins, const Case *on_gpu, const Case *on_cpu) {
    Case in_fp32 = *on_cpu;
    in_fp32.machine.precision = PRECISION_FP32;
    subject_create(&twins->cpu, &in_fp32, cpu_backend_create);
    subject_create(&twins->gpu, on_gpu, cuda_backend_create);
    if (twins->gpu.on->precision == BF16) round_weights(&twins->cpu), round_weights(&twins->gpu);
}

void twins_free(Twins *twins) { subject_free(&twins->gpu), subject_free(&twins->cpu); }

double note_error(double worst, const char *what, double error, bool report) {
    if (report) printf("    %-26s %.1e\n", what, error);
    return isnan(error) ? INFINITY : fmax(worst, error);
}
