// Our side of dev/bench.py. It takes train_gpt2's options; then, for each line on standard input, it trains
// one step and prints the step's seconds and loss. So the benchmark can let the two trainers take turns.
#include "lib/cli/job.h"

static bool serve(Job *job, Error *error) {
    printf("%s\n", job->on->device);
    char line[16];
    for (int64_t step = 0; fflush(stdout) == 0 && fgets(line, sizeof line, stdin); step++) {
        StepResult result;
        if (!train_step(job, &result, step, error)) return false;
        printf("%.9f %.9f\n", result.seconds, result.loss);
    }
    return true;
}

int main(int argc, char **argv) {
    static Job job;
    Error error = {0};
    bool ok = options_parse(&job.options, argc, argv, &error) && job_plan(&job, &error) &&
              job_start(&job, &error) && serve(&job, &error);
    job_free(&job);
    if (!ok) fprintf(stderr, "bench_step: %s\n", error.message);
    return ok ? STATUS_DONE : error.status;
}
