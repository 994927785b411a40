// A corpus is the tokens of some files, end to end. A file is an llm.c shard, or one document of text.
#pragma once

#include "lib/io/files.h"

// The `bytes` tokenizer: ids 0 to 255 are bytes, and this one comes before each document.
enum { BYTES_EOS_TOKEN = 256, BYTES_VOCAB = 257 };

typedef struct {
    Bytes bytes;
    int width;      // bytes a token: 1 for text, 2 or 4 for a shard
    int64_t first;  // its first token's place in the corpus
    int64_t count;
} CorpusFile;

typedef struct {
    PathList list;
    CorpusFile *files;  // one for each path
    int64_t tokens;
    bool has_text;
} Corpus;

// Opens a file, a folder or a glob. Close it even after a failure.
bool corpus_open(Corpus *corpus, const char *pattern, Error *error);
void corpus_close(Corpus *corpus);

// Reads `count` tokens from `first` on. An id of `vocab` or more is an error.
bool corpus_read(const Corpus *corpus, int32_t *out, int64_t first, int64_t count, int vocab, Error *error);

// A hash of the token count and of the tokens: all of them up to 2^24, and past that an even sample of as
// many. Reading them also checks their ids, so most bad data is refused before training starts.
bool corpus_fingerprint(const Corpus *corpus, uint64_t *fingerprint, int vocab, Error *error);
