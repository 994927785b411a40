// A model's folder: config.json and model.safetensors, and for resuming optimizer.safetensors.
#pragma once

#include "lib/config.h"
#include "lib/io/safetensors.h"
#include "lib/parameters.h"

// Raised whenever a stored file changes in a way that an older build would misread.
enum { STORED_FORMAT = 1 };

// Refuses a `format` number that is newer than this build; NULL counts as the first.
bool check_stored_format(const Json *format, Error *error);

bool checkpoint_read_config(ModelConfig *config, const char *folder, Error *error);
bool checkpoint_write_config(const ModelConfig *config, const char *folder, Error *error);

typedef enum { WEIGHTS, MOMENTS } CheckpointPart;

// The file must hold exactly the tensors of `parameters`.
bool checkpoint_read(Parameters *parameters, Backend *on, const char *folder, CheckpointPart part,
                     Error *error);
bool checkpoint_write(const Parameters *parameters, Backend *on, const char *folder, CheckpointPart part,
                      Error *error);

// Removes the files that a checkpoint has, and then the folder if nothing else is in it.
void checkpoint_remove(const char *folder);

Shape parameter_shape(const Parameter *parameter);
