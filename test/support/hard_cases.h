// Weights and tokens chosen to break a careless softmax.
#pragma once

#include "test/support/subject.h"

typedef struct {
    const char *name, *options;
    void (*arrange)(Subject *subject);  // edits a subject of one layer, made with those options
} HardCase;

// Each suits every kind. The last has no name.
extern const HardCase hard_cases[];
