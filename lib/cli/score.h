// Scoring a model on HellaSwag. Its answer is the ending whose tokens have the lowest mean loss after the
// context.
#pragma once

#include "lib/cli/job.h"

typedef struct {
    int64_t examples;  // 0 without --hellaswag
    int64_t right;
    double loss;  // of the right endings, summed over the examples
} Score;

bool score_hellaswag(Job *job, Score *score, Error *error);
static inline double score_accuracy(const Score *score) {
    return (double)score->right / (double)score->examples;
}

// Writes members of the open object, if there were examples.
void score_write_json(const Score *score, JsonWriter *json);
