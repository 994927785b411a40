// What a model came with and its checkpoints hand on: Hugging Face's settings, and files such as a chat
// template.
#pragma once

#include "lib/cli/job.h"
#include "lib/io/kept_files.h"

// All zero is empty.
typedef struct {
    Json config;  // the whole config.json that it came with
    KeptFiles files;
} Inheritance;

// Takes it from the `checkpoint` that the run resumes from, if that is not NULL, and from --tokenizer and
// --init.
bool inheritance_gather(Inheritance *inheritance, const Job *job, const char *checkpoint, Error *error);
void inheritance_free(Inheritance *inheritance);
