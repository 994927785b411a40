#include "lib/cli/inheritance.h"

// A tokenizer that the job has read holds its own files.
static bool gather_files(KeptFiles *kept, const Job *job, const char *model, Error *error) {
    for (int i = 0; !job->tokenizer.merges && i < TOKENIZER_FILES; i++)
        if (!kept_files_add(kept, model, tokenizer_file_names[i], error)) return false;
    return kept_files_add(kept, model, GENERATION_CONFIG, error) &&
           kept_files_add_templates(kept, model, error);
}

static bool read_config(Json *config, const char *model, Error *error) {
    json_free(config);
    return json_read_file(config, path_join(model, "config.json").text, error);
}

static bool gather_trained(TrainedFiles *trained, const Job *job, Error *error) {
    return (job->options.steps == 0 || trained_files_add(trained, &job->train, error)) &&
           trained_files_read_json(trained, &job->resumed_run.state, error) &&
           trained_files_read_json(trained, &job->init_run.state, error);
}

bool inheritance_gather(Inheritance *inheritance, const Job *job, const char *checkpoint, Error *error) {
    const Options *options = &job->options;
    Json *config = &inheritance->config;
    KeptFiles *files = &inheritance->files;
    if (!gather_trained(&inheritance->trained, job, error)) return false;
    if (checkpoint &&
        !(read_config(config, checkpoint, error) && gather_files(files, job, checkpoint, error)))
        return false;
    if (job->tokenizer.merges && !kept_files_add_templates(files, options->tokenizer, error)) return false;
    if (!options->init || !path_is_folder(options->init)) return true;
    return (json_member(config, INHERITED_KEYS) || read_config(config, options->init, error)) &&
           gather_files(files, job, options->init, error);
}

void inheritance_free(Inheritance *inheritance) {
    json_free(&inheritance->config);
    kept_files_free(&inheritance->files);
    trained_files_free(&inheritance->trained);
}
