#include "lib/io/shard.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/format.h"
#include "lib/io/signature.h"
#include "lib/numbers.h"

enum { VERSION_16_BIT = 1, VERSION_32_BIT = 7 };

// ---- Reading ----------------------------------------------------------------------------------------------

static bool has_shard_header(const Bytes *file) {
    return bytes_int32(file, 0) == LLMC_SHARD_16_BIT || bytes_int32(file, 0) == LLMC_SHARD_32_BIT;
}

bool is_token_file(const Bytes *file, const char *path) {
    return has_shard_header(file) || path_ends_with(path, ".bin");
}

static bool read_header(ShardLayout *layout, const Bytes *file, Error *error) {
    bool narrow = bytes_int32(file, 0) == LLMC_SHARD_16_BIT;
    int version = narrow ? VERSION_16_BIT : VERSION_32_BIT;
    *layout = (ShardLayout){LLMC_HEADER_BYTES, bytes_int32(file, 2), narrow ? 2 : 4};
    if (file->size < LLMC_HEADER_BYTES)
        return BAD_INPUT(error, "this shard ends within its header. Download it again.");
    if (bytes_int32(file, 1) != version)
        return BAD_INPUT(error, "this shard is of version %d, but only version %d is known.",
                         bytes_int32(file, 1), version);
    int64_t body = file->size - LLMC_HEADER_BYTES;
    if (body != layout->count * layout->width)
        return BAD_INPUT(error, "the header promises %s tokens but the file holds %s%s. Download it again.",
                         with_commas(layout->count).text, with_commas(body / layout->width).text,
                         body % layout->width ? " and a part of one" : "");
    return layout->count > 0 ||
           BAD_INPUT(error, "this shard holds no tokens. Remove it, or download it again.");
}

// A few numbers and then hundreds of zeros are a header, whatever its magic number, and not tokens.
static bool has_unknown_header(const Bytes *file) {
    for (int i = 16; i < LLMC_HEADER_BYTES / 4; i++)
        if (bytes_int32(file, i) != 0) return false;
    return file->size >= LLMC_HEADER_BYTES && bytes_int32(file, 2) != 0;
}

bool shard_read_layout(ShardLayout *layout, const Bytes *file, Error *error) {
    if (has_shard_header(file)) return read_header(layout, file, error);
    if (file->size == 0) return BAD_INPUT(error, "this file is empty. Remove it, or download it again.");
    if (!refuse_foreign(file, "text or tokens", error)) return false;
    if (has_unknown_header(file))
        return BAD_INPUT(error,
                         "its header's magic number is %d, but a shard's is %d or %d. Download it again.",
                         bytes_int32(file, 0), LLMC_SHARD_16_BIT, LLMC_SHARD_32_BIT);
    *layout = (ShardLayout){0, file->size / 2, 2};
    return file->size % 2 == 0 || BAD_INPUT(error,
                                            "it has no shard header, and its %s bytes are no whole number of "
                                            "16-bit tokens. Is it cut short?",
                                            with_commas(file->size).text);
}

// ---- Writing ----------------------------------------------------------------------------------------------

bool append_tokens(Buffer *buffer, const int32_t *tokens, int64_t count, int width, Error *error) {
    if (width == 4) return buffer_append(buffer, tokens, 4 * count, error);
    if (!buffer_reserve(buffer, 2 * count, error)) return false;
    uint16_t *narrow = (uint16_t *)(buffer->data + buffer->size);
    for (int64_t i = 0; i < count; i++) narrow[i] = (uint16_t)tokens[i];
    buffer->size += 2 * count;
    return true;
}

Path shard_path(const char *prefix, int index) {
    char suffix[32];
    snprintf(suffix, sizeof suffix, "_%06d.bin", index);
    return path_of(prefix, suffix, "");
}

// It is hidden, so that no folder or glob takes in what a killed command left.
static Path partial_path(const char *prefix, int index) {
    Path folder = path_folder(prefix);
    return path_of(folder.text, ".", shard_path(prefix + strlen(folder.text), index).text);
}

static bool last_shard_failed(const ShardWriter *writer, Error *error) {
    return write_failed(shard_path(writer->prefix, writer->shards - 1).text, error);
}

static bool begin_shard(ShardWriter *writer, Error *error) {
    writer->file = fopen(partial_path(writer->prefix, writer->shards++).text, "wb");
    return (writer->file && fseek(writer->file, LLMC_HEADER_BYTES, SEEK_SET) == 0) ||
           last_shard_failed(writer, error);
}

// The header comes last, when the count is known.
static bool end_shard(ShardWriter *writer, Error *error) {
    bool narrow = writer->width == 2;
    int32_t header[LLMC_HEADER_BYTES / 4] = {
        narrow ? LLMC_SHARD_16_BIT : LLMC_SHARD_32_BIT, narrow ? VERSION_16_BIT : VERSION_32_BIT,
        (int32_t)(writer->tokens - (writer->shards - 1) * writer->tokens_each)};
    bool ok = (fseek(writer->file, 0, SEEK_SET) == 0 && fwrite(header, sizeof header, 1, writer->file) == 1 &&
               fflush(writer->file) == 0 && fsync(fileno(writer->file)) == 0) ||
              last_shard_failed(writer, error);
    fclose(writer->file);
    writer->file = NULL;
    return ok;
}

bool shards_write(void *shard_writer, const int32_t *tokens, int64_t count, Error *error) {
    ShardWriter *writer = shard_writer;
    while (count > 0) {
        if (!writer->file && !begin_shard(writer, error)) return false;
        int64_t room = writer->shards * writer->tokens_each - writer->tokens, taken = min64(count, room);
        writer->packed.size = 0;
        if (!append_tokens(&writer->packed, tokens, taken, writer->width, error)) return false;
        if (fwrite(writer->packed.data, writer->packed.size, 1, writer->file) != 1)
            return last_shard_failed(writer, error);
        writer->tokens += taken;
        tokens += taken;
        count -= taken;
        if (taken == room && !end_shard(writer, error)) return false;
    }
    return true;
}

bool shards_finish(ShardWriter *writer, bool ok, Error *error) {
    if (ok && writer->file) ok = end_shard(writer, error);
    if (writer->file) fclose(writer->file);
    free(writer->packed.data);
    for (int i = 0; i < writer->shards; i++) {
        Path partial = partial_path(writer->prefix, i), path = shard_path(writer->prefix, i);
        ok = ok && (rename(partial.text, path.text) == 0 || write_failed(path.text, error));
        if (!ok) unlink(partial.text);
    }
    // A glob would otherwise take in the end of a longer corpus that had this prefix.
    for (int i = writer->shards; ok && unlink(shard_path(writer->prefix, i).text) == 0;) i++;
    return ok;
}
