// Which tokenizer a job uses, and whether it fits the model. job.h has settle_vocabulary.
#pragma once

#include "lib/cli/job.h"

// For a job with no model: opens --tokenizer, with the end token that --eos-token chooses.
bool open_tokenizer_alone(Job *job, Error *error);
