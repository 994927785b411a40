// Our side of the benchmarks, for either backend. It takes train_gpt2's options, and then answers each line
// on standard input, so that a benchmark can let two trainers take turns:
//
//   (an empty line)   trains one step, and prints its seconds and its loss
//   attention N       after a step, runs the first layer's attention N times each way, and prints the mean
//   seconds
//                     of the forward and of the backward pass
#include <stdlib.h>
#include <string.h>

#include "lib/cli/job.h"
#include "lib/cli/progress.h"

static bool time_attention(double *seconds, Model *model, bool backward, long repeats, Error *error) {
    Backend *on = model->on;
    AttentionLayer *layer = &model->blocks[0].attention;
    Tensor d_qkv = tensor_view(model->d_wide, 0, layer->problem.qkv.rows, layer->problem.qkv.cols);
    Totals unused;
    if (!on->collect(on, &unused, (Tensor){0}, error)) return false;  // waits for earlier work
    double began = seconds_now();
    for (long i = 0; i < repeats; i++) {
        if (backward)
            layer->kind->backward(on, d_qkv, layer, model->branch);
        else
            layer->kind->forward(on, layer);
    }
    bool ok = on->collect(on, &unused, (Tensor){0}, error);
    *seconds = (seconds_now() - began) / (double)repeats;
    return ok;
}

static bool serve(Job *job, Error *error) {
    static const char attention[] = "attention ";
    printf("%s\n", job->on->device);
    char line[32];
    for (int64_t step = 0; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        if (step > 0 && strncmp(line, attention, strlen(attention)) == 0) {
            long repeats = strtol(line + strlen(attention), NULL, 10);
            double forward = 0, backward = 0;
            if (!time_attention(&forward, &job->model, false, repeats, error) ||
                !time_attention(&backward, &job->model, true, repeats, error))
                return false;
            printf("%.9f %.9f\n", forward, backward);
        } else {
            StepResult result;
            if (!train_step(job, &result, step++, error)) return false;
            printf("%.9f %.9f\n", result.seconds, result.loss);
        }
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
