// Which tokenizer a job uses, and whether it fits the model.
#include <string.h>

#include "lib/cli/job.h"
#include "lib/cpu/cpu.h"
#include "lib/format.h"
#include "lib/numbers.h"

// A vocabulary is often rounded up, as GPT-2's 50,257 is to 50,304, but not by this much.
enum { MOST_PADDING = 1024 };

bool open_named_tokenizer(Tokenizer *tokenizer, const char *name, Error *error) {
    if (strcmp(name, "none") == 0) return true;
    return strcmp(name, "bytes") == 0 ? tokenizer_create_bytes(tokenizer, error)
                                      : tokenizer_read(tokenizer, name, error);
}

int host_threads(const Options *options) {
    return options->machine.threads ? options->machine.threads : usable_cores();
}

// ---- A new model ------------------------------------------------------------------------------------------

// It takes its tokenizer's ids. Token files and presets that come with no tokenizer are taken as GPT-2's.
static bool choose_new_vocabulary(Job *job, bool has_text, Error *error) {
    Options *options = &job->options;
    ModelConfig *model = &options->model;
    const Tokenizer *tokenizer = &job->tokenizer;
    bool unspecified = !options->train && !options->preset && !options->vocab_given;
    if (!options->tokenizer) options->tokenizer = has_text || unspecified ? "bytes" : "none";
    if (!open_named_tokenizer(&job->tokenizer, options->tokenizer, error)) return false;
    if (tokenizer->vocab && !options->vocab_given) model->vocab = tokenizer->vocab;
    if (!options->eos_token_given)
        model->eos_token =
            tokenizer->vocab ? tokenizer->eos_token : (int)min64(GPT2_EOS_TOKEN, model->vocab - 1);
    return true;
}

// ---- A stored model ---------------------------------------------------------------------------------------

// The tokenizer that came with the model, or NULL.
static const char *stored_tokenizer(const Options *options) {
    if (options->model.tokenizer == TOKENIZER_BYTES) return "bytes";
    return folder_holds_tokenizer(options->init) ? options->init : NULL;
}

static bool check_same_as_stored(const Job *job, const char *stored_name, Error *error) {
    Tokenizer stored = {0};
    bool ok = open_named_tokenizer(&stored, stored_name, error) &&
              (tokenizer_same_ids(&job->tokenizer, &stored) ||
               BAD_INPUT(error,
                         "--tokenizer %s does not fit %s, which came with a tokenizer whose ids mean other "
                         "things. Leave --tokenizer out.",
                         job->options.tokenizer, job->options.init));
    tokenizer_free(&stored);
    return ok;
}

static bool choose_stored_vocabulary(Job *job, bool has_text, Error *error) {
    Options *options = &job->options;
    ModelConfig *model = &options->model;
    const char *given = options->tokenizer, *stored = stored_tokenizer(options);
    // A model that names no tokenizer, but has exactly the bytes tokenizer's ids, can only mean that one.
    bool implies_bytes = has_text && model->vocab == BYTES_VOCAB && model->eos_token == BYTES_EOS_TOKEN;
    options->tokenizer = given ? given : stored ? stored : implies_bytes ? "bytes" : "none";
    if (!open_named_tokenizer(&job->tokenizer, options->tokenizer, error)) return false;
    if (!given || !job->tokenizer.vocab) return true;
    if (stored) return check_same_as_stored(job, stored, error);
    if (!options->eos_token_given) model->eos_token = job->tokenizer.eos_token;
    return model->vocab - job->tokenizer.vocab < MOST_PADDING ||
           BAD_INPUT(error,
                     "--tokenizer %s does not fit %s: it has %s ids, and the model %s. Give the one that the "
                     "model was trained with.",
                     given, options->init, with_commas(job->tokenizer.vocab).text,
                     with_commas(model->vocab).text);
}

// ---- Either -----------------------------------------------------------------------------------------------

bool settle_vocabulary(Job *job, bool has_text, Error *error) {
    const Options *options = &job->options;
    ModelConfig *model = &job->options.model;
    const Tokenizer *tokenizer = &job->tokenizer;
    if (!(options->init ? choose_stored_vocabulary : choose_new_vocabulary)(job, has_text, error))
        return false;
    model->tokenizer = tokenizer->merges  ? TOKENIZER_BPE
                       : tokenizer->vocab ? TOKENIZER_BYTES
                                          : TOKENIZER_NONE;
    if (has_text && model->tokenizer == TOKENIZER_NONE)
        return BAD_INPUT(error,
                         "text needs a tokenizer, and %s has none. Give --tokenizer the one for its ids: "
                         "bytes, or a folder such as `data/get tokenizer` makes.",
                         options->init ? options->init : "this model");
    if (tokenizer->vocab > model->vocab)
        return BAD_INPUT(error,
                         "the tokenizer %s does not fit the model: it has %s ids, and the model %s. Use "
                         "another --tokenizer%s.",
                         options->tokenizer, with_commas(tokenizer->vocab).text,
                         with_commas(model->vocab).text, options->init ? "" : " or a larger --vocab");
    if (options->eos_token_given && model->eos_token >= model->vocab)
        return BAD_INPUT(error, "--eos-token is %d, but the vocabulary's ids are 0 to %d.", model->eos_token,
                         model->vocab - 1);
    return true;
}
