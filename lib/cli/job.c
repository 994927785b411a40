#include "lib/cli/job.h"

#include <assert.h>
#include <inttypes.h>

#include "lib/batch.h"
#include "lib/cli/replicas.h"
#include "lib/cli/run.h"
#include "lib/format.h"
#include "lib/io/checkpoint.h"
#include "lib/numbers.h"
#include "lib/profile.h"
#include "lib/ranks.h"

// ---- The data and the context -----------------------------------------------------------------------------

static bool open_data(Job *job, Error *error) {
    const Options *options = &job->options;
    if (options->command == COMMAND_TRAIN && !options->train && !options->dry_run)
        return BAD_INPUT(
            error, "there is nothing to train on. Give --train a text file or token shards, or see --help.");
    if (options->command == COMMAND_EVAL && !options->val && !options->hellaswag && !options->dry_run)
        return BAD_INPUT(error,
                         "eval needs data. Give --val a text file or token shards, or --hellaswag its file.");
    bool holds_out = options->train && options->val_fraction > 0;
    if (options->command == COMMAND_INSPECT && !options->val && !holds_out && !options->dry_run)
        return BAD_INPUT(error, "inspect needs data. Give --val a text file or token shards, or --train to "
                                "use the part that training holds out.");
    return (!options->train || corpus_open(&job->train_corpus, options->train, error)) &&
           (!options->val || corpus_open(&job->val_corpus, options->val, error)) &&
           (!options->hellaswag || bytes_open(&job->hellaswag_file, options->hellaswag, error));
}

static bool read_hellaswag(Job *job, Error *error) {
    const Options *options = &job->options;
    if (!options->hellaswag) return true;
    if (!hellaswag_is_tokenized(&job->hellaswag_file) && !job->tokenizer.vocab)
        return BAD_INPUT(error,
                         "%s: text needs a tokenizer, and this model has none. Give --tokenizer a folder "
                         "such as `data/get tokenizer` makes.",
                         options->hellaswag);
    return hellaswag_parse(&job->hellaswag, &job->hellaswag_file, &job->tokenizer, options->model.vocab,
                           error) ||
           FAILED_IN(error, options->hellaswag);
}

static bool tokenize_data(Job *job, Error *error) {
    const Options *options = &job->options;
    bool has_text = job->train_corpus.has_text || job->val_corpus.has_text ||
                    options->command == COMMAND_SAMPLE ||
                    (options->init && options->hellaswag && !hellaswag_is_tokenized(&job->hellaswag_file));
    int threads = host_threads(options);
    return settle_vocabulary(job, has_text, error) && read_hellaswag(job, error) &&
           corpus_tokenize(&job->train_corpus, &job->tokenizer, threads, error) &&
           corpus_tokenize(&job->val_corpus, &job->tokenizer, threads, error);
}

static bool settle_context(Options *options, Error *error) {
    ModelConfig *model = &options->model;
    bool learned = model->position == POSITION_LEARNED;
    if (learned && options->init)
        return options->context <= model->positions ||
               BAD_INPUT(error,
                         "--context is %d, but %s has learned only %d positions. Use that many or fewer.",
                         options->context, options->init, model->positions);
    // A preset keeps GPT-2's 1,024 learned positions under a shorter context, as llm.c does.
    model->positions =
        learned && options->preset ? (int)max64(model->positions, options->context) : options->context;
    return true;
}

// ---- Windows and steps ------------------------------------------------------------------------------------

static Loader loader_over(const Options *options, const Corpus *corpus, int64_t first, int64_t end) {
    return (Loader){.corpus = corpus,
                    .first = first,
                    .count = end - first,
                    .length = options->context,
                    .vocab = options->model.vocab,
                    .eos_token = options->model.eos_token,
                    .seed = options->seed};
}

static bool split_data(Job *job, Error *error) {
    Options *options = &job->options;
    int64_t tokens = job->train_corpus.tokens;
    int64_t split = options->val ? tokens : (int64_t)((double)tokens * (1 - options->val_fraction));
    job->train = loader_over(options, &job->train_corpus, 0, split);
    job->train.shuffled = !options->overfit;
    job->val = options->val ? loader_over(options, &job->val_corpus, 0, job->val_corpus.tokens)
                            : loader_over(options, &job->train_corpus, split, tokens);
    if (options->command == COMMAND_TRAIN && options->train && loader_windows(&job->train) < options->batch)
        return BAD_INPUT(error,
                         "%s: it gives %s tokens to train on, but one batch needs %s. Use more data, or a "
                         "smaller --batch or --context.",
                         options->train, with_commas(split).text,
                         with_commas((int64_t)options->batch * options->context + 1).text);
    bool validating = options->val || (options->train && options->val_fraction > 0);
    if (validating && loader_windows(&job->val) == 0)
        return BAD_INPUT(error,
                         "%s: it gives %s tokens to validate on, but one window needs %d. Use more data%s, "
                         "or a smaller --context.",
                         options->val ? options->val : options->train, with_commas(job->val.count).text,
                         options->context + 1, options->val ? "" : ", a larger --val-fraction");
    return true;
}

// The largest batch, up to the one asked for, that divides the step evenly among the ranks; or 0.
static int batch_that_divides(const Options *options) {
    int batch = options->batch;
    while (batch > 0 && options->tokens_per_step % ((int64_t)batch * options->context * ranks()->count))
        batch--;
    return options->tokens_per_step > 0 ? batch : 0;
}

static bool settle_tokens_per_step(Options *options, Error *error) {
    int64_t round_tokens = (int64_t)options->batch * options->context * ranks()->count;
    if (!run_recall_tokens_per_step(options, error)) return false;
    if (options->tokens_per_step == AUTOMATIC) options->tokens_per_step = round_tokens;
    int batch = batch_that_divides(options);
    if (batch == options->batch) return true;
    char processes[48] = "", advice[48] = "";
    if (ranks()->count > 1) snprintf(processes, sizeof processes, " times %d processes", ranks()->count);
    if (ranks()->count > 1) snprintf(advice, sizeof advice, ", or another number of processes");
    if (batch > 0) snprintf(advice, sizeof advice, ", or keep it with --batch %d", batch);
    return BAD_INPUT(error,
                     "--tokens-per-step is %" PRId64
                     ", which is no multiple of --batch %d times --context %d%s. Use %" PRId64 "%s.",
                     options->tokens_per_step, options->batch, options->context, processes,
                     round_up(max64(1, options->tokens_per_step), round_tokens), advice);
}

static bool settle_steps(Job *job, Error *error) {
    Options *options = &job->options;
    int64_t batch_tokens = (int64_t)options->batch * options->context;
    assert(batch_tokens > 0);
    if (batch_tokens > INT32_MAX)
        return BAD_INPUT(error,
                         "--batch times --context is %s tokens, and the most is 2^31 - 1. Lower --batch, and "
                         "use --tokens-per-step.",
                         with_commas(batch_tokens).text);
    if (!settle_tokens_per_step(options, error)) return false;
    if (options->steps == AUTOMATIC)
        options->steps = max64(1, loader_windows(&job->train) * options->context / options->tokens_per_step);
    int64_t step_rows = options->tokens_per_step / options->context;
    job->batches = (Prefetcher){.loader = &job->train,
                                .step_rows = step_rows,
                                .own = own_portion(step_rows),
                                .batch_rows = options->batch};
    if (options->sample_every == AUTOMATIC) options->sample_every = options->steps;
    if (options->val_batches) options->val_tokens = max64(0, options->val_batches) * batch_tokens;
    job->val_windows = loader_windows(&job->val);
    if (options->val_tokens)
        job->val_windows = min64(job->val_windows, max64(1, options->val_tokens / options->context));
    return true;
}

static bool check_combinations(const Options *options, Error *error) {
    if (options->resume && options->overwrite)
        return BAD_INPUT(error,
                         "--resume keeps the run in --out and --overwrite replaces it. Give one of them.");
    if (options->resume && !options->out)
        return BAD_INPUT(error, "--resume needs --out, the folder of the run to go on with.");
    if (options->zero_attention_proj && options->init)
        return BAD_INPUT(error, "--zero-attention-proj is a way to start a new model, but --init loads a "
                                "stored one. Give one of them.");
    return true;
}

bool job_check_ranks(const Job *job, Error *error) {
    Command command = job->options.command;
    return ranks()->count == 1 || command == COMMAND_TRAIN || command == COMMAND_EVAL ||
           BAD_INPUT(
               error,
               "%d processes were started, but only training and eval can divide their work. Start one.",
               ranks()->count);
}

bool job_plan(Job *job, Error *error) {
    Options *options = &job->options;
    if (!check_combinations(options, error) || !open_data(job, error) || !tokenize_data(job, error) ||
        !settle_context(options, error) || !config_check(&options->model, error) || !split_data(job, error) ||
        !settle_steps(job, error))
        return false;
    job->on = program_backend_create(&options->machine, error);
    if (!job->on) return false;
    if (job->on->most_channels && options->model.channels > job->on->most_channels)
        return BAD_INPUT(error, "--channels is %d, but %s takes at most %d.", options->model.channels,
                         program_name, job->on->most_channels);
    options->machine.precision = job->on->precision == BF16 ? PRECISION_BF16 : PRECISION_FP32;
    ModelUse use = {.rows = options->command == COMMAND_SAMPLE ? 1 : options->batch,
                    .length = options->context,
                    .training = options->command == COMMAND_TRAIN,
                    .recompute = options->recompute,
                    .dropout = options->dropout > 0,
                    .inspecting = options->command == COMMAND_INSPECT};
    if (!model_create(&job->model, &options->model, use, job->on, error)) return false;
    job->memory_bytes = model_memory_bytes(&job->model, use.rows);
    return true;
}

// ---- Starting ---------------------------------------------------------------------------------------------

static int largest_batch_within(Model *model, double bytes) {
    int fits = 0, too_many = model->use.rows;
    while (too_many - fits > 1) {
        int rows = (fits + too_many) / 2;
        *(model_memory_bytes(model, rows) <= bytes ? &fits : &too_many) = rows;
    }
    return fits;
}

static bool check_memory(Job *job, Error *error) {
    double available = (double)job->on->free_bytes(job->on);
    if (job->memory_bytes <= available) return ranks_meet(error);  // all measure before any allocates
    char advice[160] = "Even --batch 1 does not fit: use a smaller model or --context, or --recompute 2.";
    int rows = largest_batch_within(&job->model, available);
    if (rows > 0)
        snprintf(advice, sizeof advice, "The largest --batch that fits is %d%s.", rows,
                 job->model.use.training ? "; --tokens-per-step keeps a step's size" : "");
    return BAD_INPUT(error, "%s needs %s of memory, but %s is free. %s",
                     job->options.init ? job->options.init : "the model", as_bytes(job->memory_bytes).text,
                     as_bytes(available).text, advice);
}

// Another process may have taken memory since it was measured.
static bool allocate_model(Job *job, Error *error) {
    return model_allocate(&job->model, error) ||
           FAILURE(error, "%s could not give the model's %s. Lower --batch, or stop what else uses it.",
                   job->on->device, as_bytes(job->memory_bytes).text);
}

static bool give_weights(Job *job, Error *error) {
    const Options *options = &job->options;
    Model *model = &job->model;
    if (options->init)
        return checkpoint_read(&model->parameters, job->on, options->init, WEIGHTS, error) &&
               checkpoint_verify_weights(options->init, error);
    for (int layer = 0; options->zero_attention_proj && layer < model->config.layers; layer++)
        model->blocks[layer].attention_proj->deviation = 0;
    return parameters_initialise(&model->parameters, job->on, options->seed, error);
}

// The self-check comes before the model takes the memory, and before the run takes its folder.
static bool open_device(Job *job, Error *error) {
    const Options *options = &job->options;
    bool checking = options->command == COMMAND_TRAIN && options->self_check;
    return job->on->open(job->on, error) &&
           (!checking || self_check_run(&job->self_check, &job->model, &options->machine, error)) &&
           (!options->profile || profile_attach(job->on, error));
}

bool job_start(Job *job, Error *error) {
    int vocab = job->options.model.vocab;
    return corpus_fingerprint(&job->train_corpus, &job->train_fingerprint, vocab, error) &&
           corpus_fingerprint(&job->val_corpus, &job->val_fingerprint, vocab, error) &&
           replicas_check_alike(job, error) && count_validation_bytes(job, error) &&
           open_device(job, error) && check_memory(job, error) && allocate_model(job, error) &&
           batch_create(&job->batch, job->model.use.rows, job->model.use.length, error) &&
           (!is_first_rank() || give_weights(job, error)) && replicas_copy_first(&job->model, WEIGHTS, error);
}

void job_free(Job *job) {
    prefetcher_stop(&job->batches);
    batch_free(&job->batch);
    model_free(&job->model);
    if (job->on) profile_free(job->on), job->on->destroy(job->on);
    corpus_close(&job->train_corpus);
    corpus_close(&job->val_corpus);
    bytes_close(&job->hellaswag_file);
    hellaswag_free(&job->hellaswag);
    tokenizer_free(&job->tokenizer);
    arguments_free(&job->options.arguments);
}
