// Finding validation data that is also training data. It goes by the tokens, so it does not matter whether a
// file was reached by a link, copied, saved another way or written as a shard.
#pragma once

#include "lib/io/loader.h"

typedef struct {
    int files;  // of the validation data that are trained on; the rest is about the first of them
    const char *path;
    const char *twin;  // a training file with the same tokens; or NULL, and then
    double share;      // this share of its passages is somewhere in the training data
} Overlap;

// The loaders may be two stretches of one corpus.
bool overlap_find(Overlap *overlap, const Loader *train, const Loader *val, Error *error);
