// The whole model on the GPU against the same on the CPU.
#include <math.h>
#include <string.h>

#include "lib/attention/slots.h"
#include "test/cuda/checks.h"
#include "test/support/check.h"
#include "test/support/suites.h"

// Rounding can flip a hard choice, and the result then differs by far more than the rounding. In fp32 the
// tokens are kept away from ties, which holds only until the weights move. In bf16 some choices always flip.
static bool makes_hard_choices(const Model *model) {
    for (int layer = 0; layer < model->config.layers; layer++)
        if (!mix_is_linear(model->blocks[layer].attention.problem.mix)) return true;
    return false;
}

static void avoid_ties(Twins *twins) {
    subject_avoid_ties(&twins->cpu);
    const Batch *from = &twins->cpu.batch;
    memcpy(twins->gpu.batch.inputs, from->inputs, batch_tokens(from) * sizeof(int32_t));
    memcpy(twins->gpu.batch.document_starts, from->document_starts, batch_tokens(from) * sizeof(int32_t));
}

static double logits_error(Twins *twins) {
    float *got = subject_logits(&twins->gpu), *expected = subject_logits(&twins->cpu);
    double error =
        relative_error(got, expected, batch_tokens(&twins->cpu.batch) * twins->cpu.model.config.vocab, 0);
    free(got), free(expected);
    return error;
}

// A tensor's error is measured against at least this share of the whole gradient. In bf16 that is a tenth: a
// small gradient is the difference of large terms, and keeps their rounding.
static double gradients_error(Twins *twins, const float *got, const float *expected, bool report) {
    const Parameters *parameters = &twins->cpu.model.parameters;
    double floor = (twins->gpu.on->precision == BF16 ? 0.1 : 1e-3) * norm_of(expected, twins->cpu.size),
           worst = 0;
    for (const Parameter *p = parameters->table; p < parameters->table + parameters->count; p++) {
        worst = note_error(worst, p->name, relative_error(got, expected, parameter_size(p), floor), report);
        got += parameter_size(p), expected += parameter_size(p);
    }
    return worst;
}

// The GPU takes the rows in two micro-batches, so that it must also add to gradients that are already there.
static float *gradients_in_two_parts(Subject *subject, double *loss) {
    Batch part = subject->batch;
    double tokens = (double)batch_tokens(&part);
    for (int half = 0; half < 2; half++) {
        part.rows = (subject->batch.rows + 1 - half) / 2;
        if (part.rows > 0) model_accumulate(&subject->model, &part, (float)(1 / tokens));
        int64_t done = batch_tokens(&part);
        part.inputs += done, part.targets += done, part.document_starts += done;
        part.dropout.first_row += part.rows;
    }
    Totals totals;
    MUST(subject->on->collect(subject->on, &totals, (Tensor){0}, &setup_error));
    *loss = totals.loss / tokens;
    return subject_take_gradients(subject);
}

static double one_pass_error(Twins *twins, bool report) {
    bool hard = makes_hard_choices(&twins->cpu.model), in_bf16 = twins->gpu.on->precision == BF16;
    if (hard && !in_bf16) avoid_ties(twins);
    double loss = 0, expected_loss = 0;
    float *got = gradients_in_two_parts(&twins->gpu, &loss),
          *expected = subject_gradients(&twins->cpu, &expected_loss);
    double worst = note_error(0, "loss", fabs(loss - expected_loss) / expected_loss, report);
    if (!hard || !in_bf16) {
        worst = note_error(worst, "logits", logits_error(twins), report);
        worst = fmax(worst, gradients_error(twins, got, expected, report));
    }
    free(got), free(expected);
    return worst;
}

static double ten_steps_error(Twins *twins) {
    enum { STEPS = 10 };
    float got[STEPS], expected[STEPS];
    for (int step = 0; step < STEPS; step++) {
        got[step] = (float)subject_step(&twins->gpu, step, 1e-3);
        expected[step] = (float)subject_step(&twins->cpu, step, 1e-3);
    }
    return relative_error(got, expected, STEPS, 0);
}

double model_error(const Case *on_gpu, const Case *on_cpu, bool report) {
    Twins twins;
    twins_create(&twins, on_gpu, on_cpu);
    double worst = one_pass_error(&twins, report);
    twins_free(&twins);
    return worst;
}

void check_model(const char *name, const Case *test_case) {
    Twins twins;
    twins_create(&twins, test_case, test_case);
    bool in_bf16 = twins.gpu.on->precision == BF16;
    printf("relative errors with %s\n", name);
    double worst = one_pass_error(&twins, true);
    if (!makes_hard_choices(&twins.cpu.model))
        worst = note_error(worst, "losses of ten steps", ten_steps_error(&twins), true);
    check(worst <= (in_bf16 ? BF16_MODEL_TOLERANCE : FP32_TOLERANCE), "the model in %s (worst %.1e): %s",
          in_bf16 ? "bf16" : "fp32", worst, name);
    twins_free(&twins);
}

static bool later_token_moves_nothing(Subject *subject) {
    int64_t changed = subject->batch.length * 2 / 3, V = subject->model.config.vocab;
    float *before = subject_logits(subject);
    subject->batch.inputs[changed] = subject->batch.inputs[changed] == 0;
    float *after = subject_logits(subject);
    bool ok =
        same_bits(before, after, changed * V) && !same_bits(before + changed * V, after + changed * V, V);
    free(before), free(after);
    return ok;
}

void check_bits(const char *name, const Case *test_case) {
    Subject runs[2];
    float *gradients[2];
    for (int run = 0; run < 2; run++) {
        subject_create(&runs[run], test_case, cuda_backend_create);
        subject_step(&runs[run], 0, 1e-3);
        gradients[run] = subject_gradients(&runs[run], NULL);
    }
    check(
        isfinite(norm_of(gradients[0], runs[0].size)) && same_bits(gradients[0], gradients[1], runs[0].size),
        "two runs give the same bits: %s", name);
    check(later_token_moves_nothing(&runs[0]), "a token moves no earlier logit: %s", name);
    for (int run = 0; run < 2; run++) free(gradients[run]), subject_free(&runs[run]);
}
