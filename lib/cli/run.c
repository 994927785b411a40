#include "lib/cli/run.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/cli/commands.h"
#include "lib/cli/replicas.h"
#include "lib/io/checkpoint.h"
#include "lib/io/checksum.h"
#include "lib/ranks.h"

static Path within(const Run *run, const char *name) { return path_join(run->folder.path.text, name); }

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
    json_write_string(json, "data_fingerprint", as_fingerprint(run->job->train_fingerprint).text);
    json_write_string(json, "val_fingerprint", as_fingerprint(run->job->val_fingerprint).text);
    return true;
}

static bool write_status(const Run *run, const char *status, Error *error) {
    const Job *job = run->job;
    Output output;
    JsonWriter json;
    if (!begin_record(&output, &json, run, within(run, "run.json").text, error)) return false;
    json_write_string(&json, "commit", build_commit);
    json_write_string(&json, "device", job->on->device);
    json_write_int(&json, "ranks", ranks()->count);
    write_model_costs(&json, job);
    self_check_write_json(&job->self_check, &json);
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
    if (run->owes_validation) json_write_bool(&json, "owes_validation", true);
    json_end_object(&json);
    return output_commit(&output, error);
}

bool run_save(Run *run, Error *error) {
    if (!is_first_rank()) return true;
    const Model *model = &run->job->model;
    Path staging;
    bool ok = run_folder_stage(&run->folder, &staging, error) &&
              checkpoint_write_config(&model->config, staging.text, error) &&
              checkpoint_write(&model->parameters, model->on, staging.text, WEIGHTS, error) &&
              checkpoint_write(&model->parameters, model->on, staging.text, MOMENTS, error) &&
              tokenizer_write(&run->job->tokenizer, staging.text, error) &&
              write_state(run, staging.text, error) && checkpoint_seal(staging.text, error) &&
              run_folder_publish(&run->folder, run->step, error);
    if (!ok) {
        checkpoint_remove(staging.text);
        return false;
    }
    run->saved_step = run->step;
    return run_folder_move_on_to(&run->folder, run->step, run->job->options.keep, error);
}

// ---- Resuming ---------------------------------------------------------------------------------------------

static bool check_same_data(const Json *state, const char *key, uint64_t fingerprint, const char *option,
                            const char *data, Error *error) {
    const char *stored = json_string(state, key);
    if (stored && strcmp(stored, as_fingerprint(fingerprint).text) == 0) return true;
    const char *began_with = json_string(json_member(state, "settings"), option + strlen("--"));
    if (began_with && data && strcmp(began_with, data) == 0) began_with = NULL;
    return BAD_INPUT(error,
                     "%s %s is not the data that the run began with%s%s. Resume with that, or start a new "
                     "run with --init.",
                     option, data ? data : "(none)", began_with ? ", which was " : "",
                     began_with ? began_with : "");
}

static bool read_state(Run *run, int64_t *metrics_bytes, const Json *state, const ModelConfig *model,
                       Error *error) {
    const Options *options = &run->job->options;
    const Json *settings = json_member(state, "settings"), *seconds = json_member(state, "seconds");
    int64_t planned_steps = 0;
    if (!check_stored_format(json_member(state, "format"), error)) return false;
    if (!seconds || !json_count(json_member(state, "step"), &run->step) ||
        !json_count(json_member(state, "metrics_bytes"), metrics_bytes) ||
        !json_count(json_member(settings, "steps"), &planned_steps))
        return BAD_INPUT(
            error, "its state.json is incomplete. Remove this checkpoint to resume from the one before.");
    if (!options_check_resume(options, settings, model, error) ||
        !check_same_data(state, "data_fingerprint", run->job->train_fingerprint, "--train", options->train,
                         error) ||
        !check_same_data(state, "val_fingerprint", run->job->val_fingerprint, "--val", options->val, error))
        return false;
    if (options->steps < planned_steps)
        return BAD_INPUT(error,
                         "--steps is %" PRId64 ", but the run was planned for %" PRId64 ". It may only grow.",
                         options->steps, planned_steps);
    if (options->steps > planned_steps)
        printf("note: --steps grew from %" PRId64 " to %" PRId64 ", so the learning rate's schedule moves\n",
               planned_steps, options->steps);
    run->owes_validation = json_member(state, "owes_validation");
    run->seconds = strtod(seconds->text, NULL);
    return true;
}

// A newer build's checkpoints must not be taken for damaged ones.
static bool check_run_format(const Run *run, Error *error) {
    Path path = within(run, "run.json");
    Json json;
    Error unused;  // run.json is only a record, so a run can do without it
    if (!json_read_file(&json, path.text, &unused)) return true;
    bool ok = check_stored_format(json_member(&json, "format"), error) || FAILED_IN(error, path.text);
    json_free(&json);
    return ok;
}

// Moves saved_step back to the newest checkpoint that is as it was written.
static bool skip_damaged_checkpoints(Run *run, Error *error) {
    while (!checksums_verify(run_folder_checkpoint(&run->folder, run->saved_step).text, NULL, error)) {
        run->saved_step = run_folder_before(&run->folder, run->saved_step);
        if (run->saved_step < 0) {
            error_append(error, "There is no older checkpoint to fall back to. Restore this one, or start "
                                "again with --overwrite.");
            return false;
        }
        warn("%s That checkpoint is damaged; falling back to step %" PRId64 ".", error->message,
             run->saved_step);
    }
    return true;
}

// Nothing in the folder changes until the checkpoint has been accepted and read.
static bool resume(Run *run, int64_t *metrics_bytes, Error *error) {
    Model *model = &run->job->model;
    if (!check_run_format(run, error) || !skip_damaged_checkpoints(run, error)) return false;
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
           run_folder_set_aside_after(&run->folder, run->saved_step, error) &&
           run_folder_move_on_to(&run->folder, run->saved_step, run->job->options.keep, error);
}

static int64_t stored_tokens_per_step(const Options *options) {
    Json record;
    Error unused;  // resuming says what is wrong with the folder
    if (!path_exists(path_join(options->out, "latest").text) ||
        !json_read_file(&record, path_join(options->out, "run.json").text, &unused))
        return AUTOMATIC;
    const Json *settings = json_member(&record, "settings");
    int64_t context = 0, tokens = 0;
    bool known = json_count(json_member(settings, "context"), &context) && context == options->context &&
                 json_count(json_member(settings, "tokens_per_step"), &tokens);
    json_free(&record);
    return known ? tokens : AUTOMATIC;
}

bool run_recall_tokens_per_step(Options *options, Error *error) {
    int64_t tokens = options->tokens_per_step;
    if (is_first_rank() && options->resume && tokens == AUTOMATIC) tokens = stored_tokens_per_step(options);
    if (!ranks_copy_first(&tokens, sizeof tokens, error)) return false;
    if (options->tokens_per_step == AUTOMATIC) options->tokens_per_step = tokens;
    return true;
}

// ---- Signals ----------------------------------------------------------------------------------------------

static volatile sig_atomic_t stop_signal;

// The first signal asks for a clean stop, and a later Ctrl-C ends the process at once. One that comes right
// after the first does not count: `timeout` and job schedulers signal both a process and its group.
static void note_signal(int number) {
    static volatile double first_came;
    if (!stop_signal) {
        first_came = seconds_now();
        stop_signal = number;
    } else if (number == SIGINT && seconds_now() - first_came > 0.5) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
}

static void catch_signals(void) {
    struct sigaction stop = {.sa_handler = note_signal, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGUSR1, &stop, NULL);  // mpirun passes this one on, and does not follow it with SIGKILL
    // Under nohup the terminal's going is no reason to stop.
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &stop, NULL);
    signal(SIGXFSZ, SIG_IGN);  // a file size limit is then an error of the write, like a full disk
}

bool run_should_stop(void) { return stop_signal != 0; }

bool run_heed_signals(Run *run, Error *error) {
    int number = stop_signal;
    if (!ranks_largest(&number, error)) return false;
    if (number == 0) return true;
    if (run->saved_step != run->step && !run_save(run, error)) return false;
    error_set(error, STATUS_SIGNAL + number,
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
    if (ok && ftello(run->metrics) < bytes)
        warn("%s is shorter than at the checkpoint, so some steps stay missing from it.", path.text);
    return ok || write_failed(path.text, error);
}

bool run_check_out(const Options *options, Error *error) {
    if (!is_first_rank() || !options->out || options->resume || options->overwrite) return true;
    return !run_folder_holds_run(&(RunFolder){.path = path_of(options->out, "", "")}) ||
           BAD_INPUT(error,
                     "%s already holds a run. Add --resume to go on with it or --overwrite to replace "
                     "it, or choose another --out.",
                     options->out);
}

static bool take_folder(Run *run, Error *error) {
    Job *job = run->job;
    Options *options = &job->options;
    if (!run_folder_open(&run->folder, options->out, error)) return false;
    options->out = run->folder.path.text;
    if (!run_check_out(options, error)) return false;
    if (options->overwrite) run_folder_clear(&run->folder);

    int64_t metrics_bytes = 0;
    run->saved_step = run_folder_newest(&run->folder);
    run->resumed = run->saved_step >= 0;
    if (!run->resumed && path_exists(within(run, "latest/config.json").text))
        return BAD_INPUT(error,
                         "%s has `latest` but no checkpoints/ to resume from. Copy the run's whole folder, "
                         "or start a new run with --init.",
                         options->out);
    if (run->resumed && !resume(run, &metrics_bytes, error)) return false;
    catch_signals();
    if (!open_metrics(run, metrics_bytes, error) || !write_status(run, "running", error)) return false;
    print_banner(job, options->out);
    if (run->resumed) printf("resuming from step %" PRId64 "\n", run->step);
    if (options->resume && !run->resumed)
        printf("there is no checkpoint to resume from, so the run starts afresh\n");
    return true;
}

static bool start_where_first_does(Run *run, Error *error) {
    Model *model = &run->job->model;
    if (!ranks_copy_first(&run->resumed, sizeof run->resumed, error)) return false;
    return !run->resumed ||
           (ranks_copy_first(&run->step, sizeof run->step, error) &&
            ranks_copy_first(&run->owes_validation, sizeof run->owes_validation, error) &&
            replicas_copy_first(model, WEIGHTS, error) && replicas_copy_first(model, MOMENTS, error));
}

bool run_open(Run *run, Job *job, Error *error) {
    *run = (Run){.job = job, .saved_step = -1, .val_loss = NAN};
    if (!is_first_rank()) catch_signals();
    if ((is_first_rank() && !take_folder(run, error)) || !start_where_first_does(run, error)) return false;
    run->progress = progress_start(run->step);
    return true;
}

static void print_summary(const Run *run) {
    printf("\ndone: %s steps in %s", with_commas(run->step).text, as_duration(run->seconds).text);
    if (!isnan(run->val_loss)) printf(", validation loss %.4f", run->val_loss);
    printf(". The model is in %s\n", within(run, "latest").text);
}

// After a failure of the machine or the data, such as a full disk.
static void say_what_is_safe(const Run *run, Error *error) {
    if (run->saved_step < 0)
        error_append(error, "No checkpoint had been saved yet.");
    else
        error_append(error,
                     "The checkpoint of step %" PRId64
                     " is intact: to go on from it, repeat the command with --out %s --resume.",
                     run->saved_step, run->folder.path.text);
}

bool run_close(Run *run, bool ok, Error *error) {
    if (!is_first_rank()) return ok;
    progress_clear(&run->progress);
    if (run->metrics) {
        Error later;  // the first error is the one to report
        // Data that fails in the middle of a run leaves the weights sound, so the steps taken are kept.
        if (!ok && error->status == STATUS_BAD_INPUT && run->step > 0 && run->step > run->saved_step)
            run_save(run, &later);
        const char *status = ok ? "done" : error->status == STATUS_DIVERGED ? "diverged" : "interrupted";
        ok = write_status(run, status, ok ? error : &later) && ok;
        fclose(run->metrics);
        if (!ok && (error->status == STATUS_FAILED || error->status == STATUS_BAD_INPUT))
            say_what_is_safe(run, error);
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
    if (!is_first_rank()) return true;
    run->seconds += result->seconds;
    progress_step(&run->progress, run->job, run->step, result);
    JsonWriter json = begin_line(run);
    json_write_double(&json, "train_loss", result->loss);
    json_write_double(&json, "lr", result->learning_rate);
    json_write_double(&json, "grad_norm", result->gradient_norm);
    json_write_double(&json, "step_ms", 1000 * result->seconds);
    return end_line(run, &json, error);
}

static void print_validation(Run *run, const Score *score) {
    progress_clear(&run->progress);
    printf("step %" PRId64 "/%" PRId64, run->step, run->job->options.steps);
    if (run->job->val_windows) printf("  validation loss %.4f", run->val_loss);
    if (score->examples) printf("  HellaSwag %.4f", score_accuracy(score));
    printf("\n");
    fflush(stdout);
}

bool run_record_validation(Run *run, double loss, const Score *score, Error *error) {
    const Model *model = &run->job->model;
    if (!isfinite(loss + score->loss)) {
        error_set(error, STATUS_DIVERGED,
                  "step %" PRId64
                  " diverged: the validation loss is %g. Try a lower --lr or a longer --warmup.",
                  run->step, loss + score->loss);
        return false;
    }
    if (!is_first_rank()) return true;
    if (run->job->val_windows) run->val_loss = loss;
    print_validation(run, score);
    JsonWriter json = begin_line(run);
    if (run->job->val_windows) write_validation_loss(&json, run->job, loss);
    score_write_json(score, &json);
    json_begin_array(&json, "lambda");
    for (int layer = 0; layer < model->config.layers; layer++)
        json_write_double(&json, NULL, attention_lambda(model->on, &model->blocks[layer].attention));
    json_end_array(&json);
    return end_line(run, &json, error);
}
