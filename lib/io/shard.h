// Files of token ids: llm.c's shards, which have a header, and nanoGPT's bare .bin of uint16.
#pragma once

#include "lib/io/files.h"

enum { MAX_SHARD_TOKENS = INT32_MAX };

typedef struct {
    int64_t offset;  // of the first token in the file
    int64_t count;
    int width;  // bytes a token: 2 or 4
} ShardLayout;

// Whether the file is meant as tokens, by its header or its name.
bool is_token_file(const Bytes *file, const char *path);
bool shard_read_layout(ShardLayout *layout, const Bytes *file, Error *error);

static inline int token_width(int vocab) { return vocab <= 1 << 16 ? 2 : 4; }
bool append_tokens(Buffer *buffer, const int32_t *tokens, int64_t count, int width, Error *error);

// Writes PREFIX_000000.bin onward. They get those names only when all are written, so a failure leaves the
// shards that were there.
typedef struct {
    const char *prefix;
    int width;
    int64_t tokens_each;

    // The rest starts as zero.
    FILE *file;  // of the last shard, while it has room
    int shards;
    int64_t tokens;
    Buffer packed;
} ShardWriter;

// A TokenSink for a ShardWriter.
bool shards_write(void *shard_writer, const int32_t *tokens, int64_t count, Error *error);
// If all is `ok`, names the shards and removes any later ones of that prefix. Otherwise it discards them.
bool shards_finish(ShardWriter *writer, bool ok, Error *error);
Path shard_path(const char *prefix, int index);
