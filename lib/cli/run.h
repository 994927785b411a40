// The record of a training run: its metrics, checkpoints and status, on disk and on the screen.
#pragma once

#include "lib/cli/progress.h"
#include "lib/cli/score.h"
#include "lib/io/run_folder.h"

typedef struct {
    Job *job;
    RunFolder folder;
    FILE *metrics;
    Progress progress;
    int64_t step;        // updates done
    int64_t saved_step;  // of the newest checkpoint, or -1
    double seconds;      // spent in steps
    double val_loss;     // the latest, or NaN
    bool resumed;
} Run;

// Takes the folder and, with --resume, loads its newest sound checkpoint into the job's model. Always close
// the run.
bool run_open(Run *run, Job *job, Error *error);
// Records how the run ended: well, or as `error` says. Returns whether all is still well.
bool run_close(Run *run, bool ok, Error *error);

// Counts one more step.
bool run_record_step(Run *run, const StepResult *result, Error *error);
bool run_record_validation(Run *run, double loss, const Score *score, Error *error);
bool run_save(Run *run, Error *error);

// Whether SIGINT, SIGTERM or SIGHUP has come. run_stop then saves, and fails with the signal's exit status.
bool run_should_stop(void);
bool run_stop(Run *run, Error *error);
