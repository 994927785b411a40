// A job is what the options ask for, made ready: the data, the backend and the model.
#pragma once

#include "lib/check/self_check.h"
#include "lib/cli/options.h"
#include "lib/io/hellaswag.h"
#include "lib/io/prefetch.h"

struct Job {
    Options options;
    Tokenizer tokenizer;  // with no ids if the model has none
    Corpus train_corpus, val_corpus;
    Bytes hellaswag_file;
    HellaSwag hellaswag;
    Loader train, val;
    Prefetcher batches;   // of `train`
    int64_t val_windows;  // how many one validation takes; 0 if there is no validation data
    double val_bytes;     // of the text that their targets stand for; 0 or NaN if that is not known
    uint64_t train_fingerprint, val_fingerprint;
    Backend *on;
    Model model;
    double memory_bytes;
    Batch batch;
    SelfCheck self_check;
};

// Refuses several ranks for a command that cannot divide its work.
bool job_check_ranks(const Job *job, Error *error);

// Opens the data, settles every option that depends on it, and plans the model. It touches no device.
bool job_plan(Job *job, Error *error);

// Opens and checks the device, allocates the model and gives it its starting weights.
bool job_start(Job *job, Error *error);

// Frees whatever was made, starting from a zeroed Job.
void job_free(Job *job);

// ---- vocabulary.c

// Opens the job's tokenizer, and fits a new model's vocabulary to it or checks a stored one's against it.
bool settle_vocabulary(Job *job, bool has_text, Error *error);
// `name` is bytes, none or a folder.
bool open_named_tokenizer(Tokenizer *tokenizer, const char *name, Error *error);
// For work outside the backend, such as tokenizing.
int host_threads(const Options *options);
