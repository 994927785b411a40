// A job is what the options ask for, made ready: the data, the backend and the model.
#pragma once

#include "lib/cli/options.h"

struct Job {
    Options options;
    Corpus train_corpus, val_corpus;
    Loader train, val;
    int64_t val_windows;   // how many one validation takes; 0 if there is no validation data
    uint64_t fingerprint;  // of the training data
    Backend *on;
    Model model;
    double memory_bytes;
    Batch batch;
};

// Opens the data, settles every option that depends on it, and plans the model. It touches no device.
bool job_plan(Job *job, Error *error);

// Opens the device, allocates the model and gives it its starting weights.
bool job_start(Job *job, Error *error);

// Frees whatever was made, starting from a zeroed Job.
void job_free(Job *job);
