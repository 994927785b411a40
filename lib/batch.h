// A Batch's memory, and where its documents start.
#pragma once

#include "lib/backend.h"

// Makes room for `rows` rows of `length` tokens. Either may be lowered afterwards.
bool batch_create(Batch *batch, int rows, int length, Error *error);
void batch_free(Batch *batch);

// Sets document_starts from the inputs: a document starts at each `eos_token`, and with each row.
void batch_find_documents(Batch *batch, int32_t eos_token);
