#include "test/support/check.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static int passes, failures, skips;
Error setup_error;

static void report(const char *word, const char *format, va_list arguments) {
    printf("%s ", word);
    vprintf(format, arguments);
    printf("\n");
    fflush(stdout);
}

bool check(bool passed, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(passed ? "PASS" : "FAIL", format, arguments);
    va_end(arguments);
    ++*(passed ? &passes : &failures);
    return passed;
}

void skip(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report("SKIP", format, arguments);
    va_end(arguments);
    skips++;
}

int checks_finish(void) {
    printf("%d passed, %d failed, %d skipped\n", passes, failures, skips);
    return failures == 0 ? STATUS_DONE : STATUS_FAILED;
}

void fail_setup(void) {
    fprintf(stderr, "error: %s\n", setup_error.message);
    fflush(stdout);
    _Exit(setup_error.status ? setup_error.status : STATUS_FAILED);
}

float *new_floats(int64_t count) {
    float *values = calloc(count > 0 ? count : 1, sizeof(float));
    MUST(values || OUT_OF_MEMORY(&setup_error));
    return values;
}

double norm_of(const float *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (double)values[i] * values[i];
    return sqrt(sum);
}

double relative_error(const float *got, const float *expected, int64_t count, double floor) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += pow((double)got[i] - expected[i], 2);
    if (isnan(sum)) return INFINITY;
    return sum == 0 ? 0 : sqrt(sum) / fmax(norm_of(expected, count), floor);
}

bool same_bits(const float *a, const float *b, int64_t count) {
    return memcmp((const void *)a, (const void *)b, count * sizeof(float)) == 0;
}
