#include "lib/io/corpus.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/format.h"
#include "lib/numbers.h"
#include "lib/random.h"

// A shard begins with 256 int32: a magic number, a version and the count of tokens.
enum {
    HEADER_BYTES = 1024,
    MAGIC_16_BIT = 20240520,
    VERSION_16_BIT = 1,
    MAGIC_32_BIT = 20240801,
    VERSION_32_BIT = 7
};

static bool read_shard_header(CorpusFile *file, const int32_t *header, Error *error) {
    bool narrow = header[0] == MAGIC_16_BIT;
    int version = narrow ? VERSION_16_BIT : VERSION_32_BIT;
    file->width = narrow ? 2 : 4;
    file->count = header[2];
    if (file->bytes.size < HEADER_BYTES)
        return BAD_INPUT(error, "this shard ends within its header. Download it again.");
    if (header[1] != version)
        return BAD_INPUT(error, "this shard is of version %d, but only version %d is known.", header[1],
                         version);
    int64_t body = file->bytes.size - HEADER_BYTES;
    if (body != file->count * file->width)
        return BAD_INPUT(error, "the header promises %s tokens but the file holds %s%s. Download it again.",
                         with_commas(file->count).text, with_commas(body / file->width).text,
                         body % file->width ? " and a part of one" : "");
    return file->count > 0 || BAD_INPUT(error, "this shard holds no tokens.");
}

static bool recognise(CorpusFile *file, const char *path, Error *error) {
    int32_t header[3] = {0};
    memcpy(header, file->bytes.data, min64(sizeof header, file->bytes.size));
    if (header[0] == MAGIC_16_BIT || header[0] == MAGIC_32_BIT) return read_shard_header(file, header, error);
    if (path_ends_with(path, ".bin"))
        return BAD_INPUT(error, "%s. Give llm.c token shards or text.",
                         file->bytes.size ? "this file has no llm.c shard header" : "this file is empty");
    if (memchr(file->bytes.data, 0, min64(file->bytes.size, 1 << 16)))
        return BAD_INPUT(error,
                         "this file holds zero bytes, so it is not UTF-8 text, and it is no llm.c shard.");
    file->width = 1;
    file->count = 1 + file->bytes.size;
    return true;
}

bool corpus_open(Corpus *corpus, const char *pattern, Error *error) {
    *corpus = (Corpus){0};
    if (!path_list_expand(&corpus->list, pattern, error)) return false;
    corpus->files = calloc(corpus->list.count, sizeof(CorpusFile));
    if (!corpus->files) return OUT_OF_MEMORY(error);
    for (int i = 0; i < corpus->list.count; i++) {
        CorpusFile *file = &corpus->files[i];
        const char *path = corpus->list.paths[i];
        if (!bytes_open(&file->bytes, path, error)) return false;
        if (!recognise(file, path, error)) return FAILED_IN(error, path);
        file->first = corpus->tokens;
        corpus->tokens += file->count;
        corpus->has_text |= file->width == 1;
    }
    return true;
}

void corpus_close(Corpus *corpus) {
    for (int i = 0; corpus->files && i < corpus->list.count; i++) bytes_close(&corpus->files[i].bytes);
    free(corpus->files);
    path_list_free(&corpus->list);
}

static int file_holding(const Corpus *corpus, int64_t token) {
    int low = 0, high = corpus->list.count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (corpus->files[middle].first <= token)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static uint32_t token_at(const CorpusFile *file, int64_t index) {
    if (file->width == 1) return index == 0 ? BYTES_EOS_TOKEN : (unsigned char)file->bytes.data[index - 1];
    const void *body = file->bytes.data + HEADER_BYTES;
    return file->width == 2 ? ((const uint16_t *)body)[index] : ((const uint32_t *)body)[index];
}

bool corpus_read(const Corpus *corpus, int32_t *out, int64_t first, int64_t count, int vocab, Error *error) {
    int f = file_holding(corpus, first);
    for (int64_t i = 0; i < count; i++) {
        if (first + i == corpus->files[f].first + corpus->files[f].count) f++;
        int64_t index = first + i - corpus->files[f].first;
        uint32_t token = token_at(&corpus->files[f], index);
        if (token >= (uint32_t)vocab)
            return BAD_INPUT(error,
                             "%s: the token at offset %" PRId64 " is %" PRIu32
                             ", but the vocabulary has %d ids. "
                             "Use data from the model's tokenizer, or a larger --vocab.",
                             corpus->list.paths[f], index, token, vocab);
        out[i] = (int32_t)token;
    }
    return true;
}

bool corpus_fingerprint(const Corpus *corpus, uint64_t *fingerprint, int vocab, Error *error) {
    enum { STRETCH = 4096, STRETCHES = 4096 };
    int64_t spacing = max64(STRETCH, ceil_div(corpus->tokens, STRETCHES));
    *fingerprint = random_bits(0, corpus->tokens);
    for (int64_t first = 0; first < corpus->tokens; first += spacing) {
        int32_t tokens[STRETCH];
        int64_t count = min64(STRETCH, corpus->tokens - first);
        if (!corpus_read(corpus, tokens, first, count, vocab, error)) return false;
        for (int64_t i = 0; i < count; i++) *fingerprint = random_bits(*fingerprint, tokens[i]);
    }
    return true;
}
