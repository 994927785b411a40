// What the program does besides training. Each prints its result on standard output.
#pragma once

#include "lib/cli/run.h"

extern const char *const build_commit;

// commands.c
bool command_help(const Options *options);
bool command_version(void);
bool command_dry_run(const Job *job);
bool command_eval(Job *job, Error *error);
// The members that --dry-run and run.json share.
void write_model_costs(JsonWriter *json, const Job *job);

// Fails if what was printed could not be written.
bool finish_printing(Error *error);

// Fails if a stored model's loss shows that it had diverged.
bool check_finite_loss(const Job *job, double loss, Error *error);

// inspect.c
bool command_inspect(Job *job, Error *error);

// tokenize.c
bool command_tokenize(Job *job, Error *error);

// sample.c
bool command_sample(Job *job, Error *error);
// A sample in the middle of a run, if the model has a tokenizer.
bool show_sample(Job *job, Run *run, Error *error);
// Draws an id from the first `count` logits, given a uniform number in (0, 1).
bool draw_token(int32_t *token, const float *logits, int count, const Sampling *sampling, double uniform,
                Error *error);
