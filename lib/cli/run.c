#include "lib/cli/run.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/cli/commands.h"
#include "lib/io/checkpoint.h"

static Path within(const Run *run, const char *name) { return path_join(run->folder.path.text, name); }

static Text fingerprint_text(const Job *job) {
    Text text;
    snprintf(text.text, sizeof text.text, "%016" PRIx64, job->fingerprint);
    return text;
}

// ---- run.json and state.json ------------------------------------------------------------------------------

// Opens one of the two files, and writes what both begin with.
static bool begin_record(Output *output, JsonWriter *json, const Run *run, const char *path, Error *error) {
    if (!output_open(output, path, error)) return false;
    *json = (JsonWriter){.file = output->file, .indented = true};
    json_begin_object(json, NULL);
    json_write_int(json, "format", STORED_FORMAT);
    json_begin_object(json, "settings");
    options_write_json(&run->job->options, json);
    json_end_object(json);
    json_write_string(json, "data_fingerprint", fingerprint_text(run->job).text);
    return true;
}

static bool write_status(const Run *run, const char *status, Error *error) {
    const Job *job = run->job;
    Output output;
    JsonWriter json;
    if (!begin_record(&output, &json, run, within(run, "run.json").text, error)) return false;
    json_write_string(&json, "commit", build_commit);
    json_write_string(&json, "device", job->on->device);
    write_model_costs(&json, job);
    json_write_string(&json, "status", status);
    json_end_object(&json);
    return output_commit(&output, error);
}

// The length of metrics.jsonl lets a resumed run cut off the steps that it is about to do again.
static bool write_state(const Run *run, const char *folder, Error *error) {
    if (fsync(fileno(run->metrics)) != 0) return write_failed(within(run, "metrics.jsonl").text, error);
    Output output;
    JsonWriter json;
    if (!begin_record(&output, &json, run, path_join(folder, "state.json").text, error)) return false;
    json_write_int(&json, "step", run->step);
    json_write_double(&json, "seconds", run->seconds);
    json_write_int(&json, "metrics_bytes", ftello(run->metrics));
    json_end_object(&json);
    return output_commit(&output, error);
}

bool run_save(Run *run, Error *error) {
    const Model *model = &run->job->model;
    Path staging;
    bool ok = run_folder_stage(&run->folder, &staging, error) &&
              checkpoint_write_config(&model->config, staging.text, error) &&
              checkpoint_write(&model->parameters, model->on, staging.text, WEIGHTS, error) &&
              checkpoint_write(&model->parameters, model->on, staging.text, MOMENTS, error) &&
              write_state(run, staging.text, error) &&
              run_folder_publish(&run->folder, run->step, run->job->options.keep, error);
    if (ok)
        run->saved_step = run->step;
    else
        checkpoint_remove(staging.text);
    return ok;
}

// ---- Resuming ---------------------------------------------------------------------------------------------

static bool read_state(Run *run, int64_t *metrics_bytes, const Json *state, const ModelConfig *model,
                       Error *error) {
    const Options *options = &run->job->options;
    const Json *settings = json_member(state, "settings"), *seconds = json_member(state, "seconds");
    const Json *fingerprint = json_member(state, "data_fingerprint");
    int64_t planned_steps = 0;
    if (!check_stored_format(json_member(state, "format"), error)) return false;
    if (!seconds || !fingerprint || !json_count(json_member(state, "step"), &run->step) ||
        !json_count(json_member(state, "metrics_bytes"), metrics_bytes) ||
        !json_count(json_member(settings, "steps"), &planned_steps))
        return BAD_INPUT(
            error, "its state.json is incomplete. Remove this checkpoint to resume from the one before.");
    if (!options_check_resume(options, settings, model, error)) return false;
    if (strcmp(fingerprint->text, fingerprint_text(run->job).text) != 0)
        return BAD_INPUT(error,
                         "--train %s is not the data that the run began with. Resume with that, or start a "
                         "new run with --init.",
                         options->train);
    if (options->steps < planned_steps)
        return BAD_INPUT(error,
                         "--steps is %" PRId64 ", but the run was planned for %" PRId64 ". It may only grow.",
                         options->steps, planned_steps);
    if (options->steps > planned_steps)
        printf("note: --steps grew from %" PRId64 " to %" PRId64 ", so the learning rate's schedule moves\n",
               planned_steps, options->steps);
    run->seconds = strtod(seconds->text, NULL);
    return true;
}

static bool resume(Run *run, int64_t *metrics_bytes, Error *error) {
    Model *model = &run->job->model;
    Path checkpoint = run_folder_checkpoint(&run->folder, run->saved_step);
    ModelConfig config;
    Json state;
    if (!checkpoint_read_config(&config, checkpoint.text, error) ||
        !json_read_file(&state, path_join(checkpoint.text, "state.json").text, error))
        return false;
    bool ok = read_state(run, metrics_bytes, &state, &config, error) || FAILED_IN(error, checkpoint.text);
    json_free(&state);
    return ok && checkpoint_read(&model->parameters, model->on, checkpoint.text, WEIGHTS, error) &&
           checkpoint_read(&model->parameters, model->on, checkpoint.text, MOMENTS, error) &&
           run_folder_link_latest(&run->folder, run->saved_step, error);
}

// ---- Signals ----------------------------------------------------------------------------------------------

static volatile sig_atomic_t stop_signal;

static void note_signal(int number) { stop_signal = number; }

// The first signal asks for a clean stop. A second Ctrl-C ends the process at once.
static void catch_signals(void) {
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART}, NULL);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART | SA_RESETHAND},
              NULL);
    signal(SIGXFSZ, SIG_IGN);  // a file size limit is then an error of the write, like a full disk
}

bool run_should_stop(void) { return stop_signal != 0; }

bool run_stop(Run *run, Error *error) {
    if (run->saved_step != run->step && !run_save(run, error)) return false;
    error_set(error, STATUS_SIGNAL + stop_signal,
              "stopped and saved at step %" PRId64 ". To go on, repeat the command with --out %s --resume.",
              run->step, run->folder.path.text);
    return false;
}

// ---- Opening and closing ----------------------------------------------------------------------------------

// Opens metrics.jsonl for appending, with at most its first `bytes` kept.
static bool open_metrics(Run *run, int64_t bytes, Error *error) {
    Path path = within(run, "metrics.jsonl");
    run->metrics = fopen(path.text, "a");
    bool ok = run->metrics && fseeko(run->metrics, 0, SEEK_END) == 0;
    if (ok && ftello(run->metrics) > bytes)
        ok = ftruncate(fileno(run->metrics), bytes) == 0 && fseeko(run->metrics, 0, SEEK_END) == 0;
    return ok || write_failed(path.text, error);
}

bool run_open(Run *run, Job *job, Error *error) {
    Options *options = &job->options;
    *run = (Run){.job = job, .saved_step = -1, .val_loss = NAN};
    if (!run_folder_open(&run->folder, options->out, error)) return false;
    options->out = run->folder.path.text;
    if (run_folder_holds_run(&run->folder) && !options->resume && !options->overwrite)
        return BAD_INPUT(error,
                         "%s already holds a run. Add --resume to go on with it or --overwrite to replace "
                         "it, or choose another --out.",
                         options->out);
    if (options->overwrite) run_folder_clear(&run->folder);

    int64_t metrics_bytes = 0;
    run->saved_step = run_folder_newest(&run->folder);
    run->resumed = run->saved_step >= 0;
    if (run->resumed && !resume(run, &metrics_bytes, error)) return false;
    catch_signals();
    if (!open_metrics(run, metrics_bytes, error) || !write_status(run, "running", error)) return false;
    print_banner(job, options->out);
    if (run->resumed) printf("resuming from step %" PRId64 "\n", run->step);
    if (options->resume && !run->resumed)
        printf("there is no checkpoint to resume from, so the run starts afresh\n");
    run->progress = progress_start(run->step);
    return true;
}

static void print_summary(const Run *run) {
    printf("\ndone: %s steps in %s", with_commas(run->step).text, as_duration(run->seconds).text);
    if (!isnan(run->val_loss)) printf(", validation loss %.4f", run->val_loss);
    printf(". The model is in %s\n", within(run, "latest").text);
}

bool run_close(Run *run, bool ok, Error *error) {
    progress_clear(&run->progress);
    if (run->metrics) {
        Error later;  // the first error is the one to report
        const char *status = ok ? "done" : error->status == STATUS_DIVERGED ? "diverged" : "interrupted";
        ok = write_status(run, status, ok ? error : &later) && ok;
        fclose(run->metrics);
    }
    if (ok) print_summary(run);
    run_folder_close(&run->folder);
    run->job->options.out = NULL;
    return ok;
}

// ---- metrics.jsonl ----------------------------------------------------------------------------------------

static JsonWriter begin_line(const Run *run) {
    JsonWriter json = {.file = run->metrics};
    json_begin_object(&json, NULL);
    json_write_int(&json, "step", run->step);
    json_write_int(&json, "tokens", run->step * run->job->options.tokens_per_step);
    json_write_double(&json, "seconds", run->seconds);
    return json;
}

static bool end_line(const Run *run, JsonWriter *json, Error *error) {
    json_end_object(json);
    return fflush(run->metrics) == 0 || write_failed(within(run, "metrics.jsonl").text, error);
}

bool run_record_step(Run *run, const StepResult *result, Error *error) {
    run->step++;
    run->seconds += result->seconds;
    progress_step(&run->progress, run->job, run->step, result);
    JsonWriter json = begin_line(run);
    json_write_double(&json, "train_loss", result->loss);
    json_write_double(&json, "lr", result->learning_rate);
    json_write_double(&json, "grad_norm", result->gradient_norm);
    json_write_double(&json, "step_ms", 1000 * result->seconds);
    return end_line(run, &json, error);
}

bool run_record_validation(Run *run, double loss, Error *error) {
    const Model *model = &run->job->model;
    if (!isfinite(loss)) {
        error_set(error, STATUS_DIVERGED,
                  "step %" PRId64
                  " diverged: the validation loss is %g. Try a lower --lr or a longer --warmup.",
                  run->step, loss);
        return false;
    }
    run->val_loss = loss;
    progress_clear(&run->progress);
    printf("step %" PRId64 "/%" PRId64 "  validation loss %.4f\n", run->step, run->job->options.steps, loss);
    fflush(stdout);
    JsonWriter json = begin_line(run);
    json_write_double(&json, "val_loss", loss);
    json_begin_array(&json, "lambda");
    for (int layer = 0; layer < model->config.layers; layer++)
        json_write_double(&json, NULL, attention_lambda(model->on, &model->blocks[layer].attention));
    json_end_array(&json);
    return end_line(run, &json, error);
}
