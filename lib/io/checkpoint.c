#include "lib/io/checkpoint.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/numbers.h"

// ---- config.json ------------------------------------------------------------------------------------------

bool check_stored_format(const Json *format, Error *error) {
    int64_t version = 0;
    if (!format || (json_count(format, &version) && version <= STORED_FORMAT)) return true;
    return BAD_INPUT(error, "its format is '%s', but this build reads up to %d. Use a newer build.",
                     format->text, STORED_FORMAT);
}

bool checkpoint_read_config(ModelConfig *config, const char *folder, Error *error) {
    Path path = path_join(folder, "config.json");
    if (!path_exists(path.text) && path_exists(path_join(folder, "latest").text))
        return BAD_INPUT(error, "%s: this is a run's folder. Its newest checkpoint is %s.", folder,
                         path_join(folder, "latest").text);
    if (!path_exists(path.text))
        return BAD_INPUT(
            error, "%s: there is no config.json here. Give a checkpoint's folder, such as runs/001/latest.",
            folder);
    Json json;
    if (!json_read_file(&json, path.text, error)) return false;
    bool ok = check_stored_format(json_member(&json, "attnc_format"), error) &&
              config_read_json(config, &json, error);
    json_free(&json);
    return ok || FAILED_IN(error, path.text);
}

bool checkpoint_write_config(const ModelConfig *config, const char *folder, Error *error) {
    Output output;
    if (!output_open(&output, path_join(folder, "config.json").text, error)) return false;
    JsonWriter json = {.file = output.file, .indented = true};
    json_begin_object(&json, NULL);
    config_write_json(config, &json);
    json_write_int(&json, "attnc_format", STORED_FORMAT);
    json_end_object(&json);
    return output_commit(&output, error);
}

// ---- Tensors ----------------------------------------------------------------------------------------------

static const char *const file_names[] = {
    [WEIGHTS] = "model.safetensors", [MOMENTS] = "optimizer.safetensors"};

Shape parameter_shape(const Parameter *parameter) {
    return parameter->rank == 2 ? (Shape){2, {parameter->rows, parameter->cols}}
                                : (Shape){1, {parameter->cols}};
}

// The file's tensors, in order: one for each parameter, or its two moments.
typedef struct {
    int count;
    TensorEntry *entries;
    Tensor *tensors;
    float *buffer;  // room for the largest, in host memory
} Contents;

static void contents_free(Contents *contents) {
    free(contents->entries);
    free(contents->tensors);
    free(contents->buffer);
}

static bool contents_list(Contents *contents, const Parameters *parameters, CheckpointPart part,
                          Error *error) {
    int each = part == WEIGHTS ? 1 : 2;
    contents->count = each * parameters->count;
    contents->entries = calloc(contents->count, sizeof(TensorEntry));
    contents->tensors = calloc(contents->count, sizeof(Tensor));
    contents->buffer = malloc(parameters_largest(parameters) * sizeof(float));
    if (!contents->entries || !contents->tensors || !contents->buffer) return OUT_OF_MEMORY(error);
    for (int i = 0; i < contents->count; i++) {
        const Parameter *p = &parameters->table[i / each];
        const char *prefix = part == WEIGHTS ? "" : i % 2 == 0 ? "first_moment." : "second_moment.";
        snprintf(contents->entries[i].name, sizeof contents->entries[i].name, "%s%s", prefix, p->name);
        contents->entries[i].shape = parameter_shape(p);
        contents->tensors[i] = part == WEIGHTS ? p->value : i % 2 == 0 ? p->first_moment : p->second_moment;
    }
    return true;
}

// Dropping a stored tensor would quietly give another model.
static bool check_none_left_over(const Safetensors *file, const Contents *contents, Error *error) {
    for (int i = 0; i < file->header.count; i++) {
        const char *name = file->header.items[i].key;
        bool known = strcmp(name, "__metadata__") == 0;
        for (int j = 0; j < contents->count && !known; j++)
            known = strcmp(name, contents->entries[j].name) == 0;
        if (!known)
            return BAD_INPUT(error,
                             "%s: these settings have no place for its tensor %s. Keep the settings that it "
                             "was saved with.",
                             file->path.text, name);
    }
    return true;
}

bool checkpoint_read(Parameters *parameters, Backend *on, const char *folder, CheckpointPart part,
                     Error *error) {
    Safetensors file;
    if (!safetensors_open(&file, path_join(folder, file_names[part]).text, error)) return false;
    Contents contents;
    bool ok = contents_list(&contents, parameters, part, error);
    for (int i = 0; ok && i < contents.count; i++) {
        ok = safetensors_read(&file, contents.buffer, contents.entries[i].name, contents.entries[i].shape,
                              error);
        if (ok && part == WEIGHTS) parameter_write(on, &parameters->table[i], contents.buffer);
        if (ok && part == MOMENTS) on->write(on, contents.tensors[i], contents.buffer);
    }
    ok = ok && check_none_left_over(&file, &contents, error);
    contents_free(&contents);
    safetensors_close(&file);
    return ok;
}

static bool write_contents(FILE *file, Backend *on, const Contents *contents, Error *error) {
    if (!safetensors_write_header(file, contents->entries, contents->count, error)) return false;
    for (int i = 0; i < contents->count && !ferror(file); i++) {
        on->read(on, contents->buffer, contents->tensors[i]);
        fwrite(contents->buffer, sizeof(float), shape_elements(contents->entries[i].shape), file);
    }
    Totals unused;  // a device that failed while it was being read must not leave a checkpoint
    return on->collect(on, &unused, (Tensor){0}, error);
}

bool checkpoint_write(const Parameters *parameters, Backend *on, const char *folder, CheckpointPart part,
                      Error *error) {
    Output output;
    if (!output_open(&output, path_join(folder, file_names[part]).text, error)) return false;
    Contents contents;
    bool ok = contents_list(&contents, parameters, part, error) &&
              write_contents(output.file, on, &contents, error);
    if (ok)
        ok = output_commit(&output, error);
    else
        output_discard(&output);
    contents_free(&contents);
    return ok;
}

void checkpoint_remove(const char *folder) {
    const char *names[] = {"state.json", "config.json", file_names[WEIGHTS], file_names[MOMENTS]};
    for (int i = 0; i < COUNT_OF(names); i++) {
        char partial[64];
        snprintf(partial, sizeof partial, "%s.partial", names[i]);
        unlink(path_join(folder, names[i]).text);
        unlink(path_join(folder, partial).text);
    }
    rmdir(folder);
}
