// The safetensors format: the length of a JSON header as 8 bytes, the header, and then the tensors' bytes.
#pragma once

#include "lib/io/files.h"
#include "lib/io/json.h"

enum { MAX_RANK = 4 };

typedef struct {
    int rank;
    int64_t sizes[MAX_RANK];
} Shape;

typedef struct {
    Path path;
    Bytes file;
    Json header;  // a member for each tensor, and perhaps "__metadata__"
    const char *data;
    int64_t data_bytes;
} Safetensors;

bool safetensors_open(Safetensors *file, const char *path, Error *error);
void safetensors_close(Safetensors *file);

// Reads one fp32 tensor, which must have this shape and only finite values.
bool safetensors_read(const Safetensors *file, float *out, const char *name, Shape shape, Error *error);

typedef struct {
    char name[96];
    Shape shape;
} TensorEntry;

// Writes the header for these fp32 tensors. The caller then writes their values in the same order.
bool safetensors_write_header(FILE *file, const TensorEntry *entries, int count, Error *error);

int64_t shape_elements(Shape shape);
