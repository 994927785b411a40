// What a user should know about a job that goes ahead: options that cannot do what they ask, and a validation
// that would flatter the model. None of it changes the job.
#pragma once

#include "lib/cli/job.h"

// For a job whose data has been read. Only the first rank speaks.
bool job_advise(const Job *job, Error *error);

// Names each option that a later one overrides.
void note_overridden_options(const Options *options);

// ---- advice_data.c

bool advise_on_data(const Job *job, Error *error);
