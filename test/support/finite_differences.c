// The gradient check: nudge the float64 reference's weights, and see whether its loss moves as the backend's
// hand-written gradient says it should.
#include <math.h>
#include <string.h>

#include "lib/numbers.h"
#include "lib/random.h"
#include "test/reference/reference.h"
#include "test/support/check.h"
#include "test/support/suites.h"

// A private float64 copy of the weights, so that threads can nudge different tensors at once.
typedef struct {
    Reference reference;
    NamedValues *tensors;
    double *values;
} Copy;

static Copy copy_weights(const Subject *subject, const float *weights) {
    const Parameters *parameters = &subject->model.parameters;
    Copy copy = {.tensors = calloc(parameters->count, sizeof(NamedValues)),
                 .values = reference_zeros(subject->size)};
    MUST(copy.tensors || OUT_OF_MEMORY(&setup_error));
    for (int64_t i = 0; i < subject->size; i++) copy.values[i] = weights[i];
    double *at = copy.values;
    for (int i = 0; i < parameters->count; at += copy.tensors[i++].size)
        copy.tensors[i] = (NamedValues){parameters->table[i].name, at, parameter_size(&parameters->table[i])};
    copy.reference = (Reference){&subject->model.config, copy.tensors, parameters->count};
    return copy;
}

static void copy_free(Copy *copy) { free(copy->tensors), free(copy->values); }

static double mean_loss(const Copy *copy, double *logits, const Batch *batch) {
    double sum = 0;
    for (int64_t first = 0; first < batch_tokens(batch); first += batch->length)
        sum += reference_row(&copy->reference, logits ? logits + first * copy->reference.config->vocab : NULL,
                             batch->inputs + first, batch->targets + first, batch->length);
    return sum / (double)batch_tokens(batch);
}

// Element i of one probe's direction. Directions of random signs cover every element at once, and with this
// scale the sum of their squared slopes estimates the squared norm, as that of the unit directions gives it.
static double direction(const NamedValues *tensor, int probes, int probe, int64_t i) {
    if (tensor->size <= probes) return i == probe;
    return (random_bits(random_bits(1, probe), i) & 1 ? 1 : -1) / sqrt(probes);
}

static double measured_slope(const Copy *copy, const NamedValues *tensor, const float *weights,
                             const Batch *batch, int probes, int probe) {
    const double nudge = 1e-6;
    double losses[2];
    for (int side = 0; side < 2; side++) {
        for (int64_t i = 0; i < tensor->size; i++)
            tensor->values[i] = weights[i] + (side ? nudge : -nudge) * direction(tensor, probes, probe, i);
        losses[side] = mean_loss(copy, NULL, batch);
    }
    return (losses[1] - losses[0]) / (2 * nudge);
}

typedef struct {
    double difference, expected;  // squared norms
} Comparison;

static Comparison compare_tensor(const Subject *subject, const float *weights, const float *gradients,
                                 int index, int probes) {
    Copy copy = copy_weights(subject, weights);
    const NamedValues *tensor = &copy.tensors[index];
    int64_t offset = tensor->values - copy.values;
    Comparison comparison = {0};
    for (int probe = 0; probe < min64(probes, tensor->size); probe++) {
        double expected = measured_slope(&copy, tensor, weights + offset, &subject->batch, probes, probe),
               got = 0;
        for (int64_t i = 0; i < tensor->size; i++)
            got += gradients[offset + i] * direction(tensor, probes, probe, i);
        comparison.difference += (got - expected) * (got - expected);
        comparison.expected += expected * expected;
    }
    copy_free(&copy);
    return comparison;
}

static bool report(const char *what, double error) {
    bool ok = error <= FP32_TOLERANCE;
    printf("    %-26s %.1e%s\n", what, error, ok ? "" : "  WRONG");
    return ok;
}

static bool check_forward(Subject *subject, const float *weights, double loss) {
    int64_t count = batch_tokens(&subject->batch) * subject->model.config.vocab;
    Copy copy = copy_weights(subject, weights);
    double *exact = reference_zeros(count), expected_loss = mean_loss(&copy, exact, &subject->batch);
    float *logits = subject_logits(subject), *expected = new_floats(count);
    for (int64_t i = 0; i < count; i++) expected[i] = (float)exact[i];
    bool ok = report("logits", relative_error(logits, expected, count, 0));
    ok &= report("loss", fabs(loss - expected_loss) / expected_loss);
    free(exact), free(logits), free(expected), copy_free(&copy);
    return ok;
}

void check_against_reference(const char *name, const Case *test_case, int probes) {
    Subject subject;
    subject_create(&subject, test_case, program_backend_create);
    const Parameters *parameters = &subject.model.parameters;
    double loss = 0, whole = 0, worst = 0;
    float *weights = subject_weights(&subject), *gradients = subject_gradients(&subject, &loss);
    printf("relative errors with %s\n", name);
    bool ok = check_forward(&subject, weights, loss);

    Comparison *comparisons = calloc(parameters->count, sizeof *comparisons);
    MUST(comparisons || OUT_OF_MEMORY(&setup_error));
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < parameters->count; i++)
        comparisons[i] = compare_tensor(&subject, weights, gradients, i, probes);
    for (int i = 0; i < parameters->count; i++) whole += comparisons[i].expected;
    for (int i = 0; i < parameters->count; i++) {
        double error =
            sqrt(comparisons[i].difference) / fmax(sqrt(comparisons[i].expected), 1e-3 * sqrt(whole));
        ok &= report(parameters->table[i].name, error);
        worst = fmax(worst, error);
    }
    check(ok, "gradients with %s (worst %.1e)", name, worst);
    free(comparisons), free(weights), free(gradients);
    subject_free(&subject);
}
