// Going on from a run's newest sound checkpoint.
#pragma once

#include "lib/cli/run.h"

// The newest checkpoint in `out` whose checksums hold for this file of it, or for all if `file` is NULL.
bool find_sound_checkpoint(Path *checkpoint, const char *out, const char *file);
// What the newest sound state.json says, if there is one.
void resume_read_past(PastRun *past, const char *out);

// A checkpoint has all that its run took from --init. So if that model has gone, --resume reads the
// checkpoint in its place. Call it before the arguments are applied.
void resume_replace_lost_init(Arguments *arguments);

// Loads the model and the step, and gives the length that metrics.jsonl had. It changes nothing in the
// folder, but moves run->saved_step back past damaged checkpoints.
bool resume_load(Run *run, int64_t *metrics_bytes, Error *error);

// Refuses to start afresh over a run that has lost its checkpoints.
bool resume_check_fresh_start(const RunFolder *folder, Error *error);
