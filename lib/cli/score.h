// Scores that do not depend on the tokenizer: bits per byte, and HellaSwag.
#pragma once

#include "lib/cli/job.h"

// Sets job->val_bytes, which the ranks count together.
bool count_validation_bytes(Job *job, Error *error);
// Writes the members val_loss and, if the tokens' bytes are known, val_bpb.
void write_validation_loss(JsonWriter *json, const Job *job, double loss);

// A model's answer is the ending whose tokens have the lowest mean loss after the context.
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
