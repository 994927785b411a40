// Linking this file makes a program run on the CPU.
#include "lib/backend.h"

const char *const program_name = "train_gpt2";

const char *program_backend_name(void) { return "CPU"; }

Backend *program_backend_create(const BackendOptions *options, Error *error) {
    return cpu_backend_create(options, error);
}
