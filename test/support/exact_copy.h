// A subject's weights in float64, for the reference to run on.
#pragma once

#include "test/reference/reference.h"
#include "test/support/subject.h"

typedef struct {
    const ModelConfig *config;
    NamedValues *tensors;
    int count;
    double *values;  // of all the tensors, one after another
} ExactCopy;

// `weights` are from subject_weights.
ExactCopy exact_copy(const Subject *subject, const float *weights);
void exact_copy_free(ExactCopy *copy);

// The summed loss of one row, and the mean loss of the batch. `logits` may be NULL.
double exact_row_loss(const ExactCopy *copy, double *logits, Choices *choices, const Batch *batch, int row);
double exact_mean_loss(const ExactCopy *copy, double *logits, Choices *choices, const Batch *batch);
