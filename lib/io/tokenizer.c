// Reading a tokenizer's files. They spell each byte of a token as one printable character.
#include "lib/io/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "lib/io/json.h"
#include "lib/io/signature.h"
#include "lib/io/utf8.h"
#include "lib/numbers.h"
#include "lib/random.h"

#define END_OF_TEXT "<|endoftext|>"
#define ONLY_GPT2 "Only GPT-2's kind of byte-level BPE can be read."

const char *const tokenizer_file_names[] = {"tokenizer.json", "vocab.json", "merges.txt"};

static Span span_of(const char *text) { return (Span){text, (int64_t)strlen(text)}; }
static bool same_text(Span a, Span b) { return a.size == b.size && memcmp(a.data, b.data, a.size) == 0; }

// A hash table that is under half full stays fast, and always has a free slot.
static uint64_t last_slot_for(int64_t entries) {
    uint64_t slots = 2;
    while (slots <= 2 * (uint64_t)entries) slots *= 2;
    return slots - 1;
}

// ---- Spellings --------------------------------------------------------------------------------------------

// A byte that is printable in Latin-1 is spelled as itself, and the 68 others as U+0100 onward.
static uint32_t letter_of(int byte) {
    return byte <= 32 ? 256 + byte : byte >= 127 && byte <= 160 ? 289 + byte - 127 : byte == 173 ? 323 : byte;
}

// The inverse, or -1.
static int byte_of(uint32_t letter) {
    uint32_t byte = letter < 256    ? letter
                    : letter <= 288 ? letter - 256
                    : letter < 323  ? letter - 289 + 127
                                    : 173;
    return letter_of((int)byte) == letter ? (int)byte : -1;
}

// Writes the bytes that a spelling stands for. A character outside the alphabet stands for itself.
static Span unspell(char *out, Span spelling) {
    int64_t size = 0;
    for (int64_t at = 0; at < spelling.size;) {
        int length = utf8_length(spelling.data + at, spelling.size - at);
        int byte = length > 0 ? byte_of(utf8_decode(spelling.data + at, length)) : -1;
        out[size++] = byte >= 0 ? (char)byte : spelling.data[at];
        at += byte >= 0 ? length : 1;
    }
    return (Span){out, size};
}

// While a tokenizer is being read, a hash table finds an id from its spelling.
typedef struct {
    Span spelling;
    int32_t id;
} Entry;

typedef struct {
    Tokenizer *tokenizer;
    Entry *entries;
    uint64_t last_slot;
    char *free_text;  // the unused end of tokenizer->text_memory
    int id_limit;     // ids have no gaps, so none can reach the count of entries
    int merge_count;
    Buffer joined;
} Reader;

static Entry *entry_for(const Reader *reader, Span spelling) {
    uint64_t slot = 0;
    for (int64_t i = 0; i < spelling.size; i++) slot = random_bits(slot, (unsigned char)spelling.data[i]);
    for (;; slot++) {
        Entry *entry = &reader->entries[slot & reader->last_slot];
        if (!entry->spelling.data || same_text(entry->spelling, spelling)) return entry;
    }
}

// ---- The vocabulary ---------------------------------------------------------------------------------------

static bool set_text(Reader *reader, int32_t *id, const Json *number, Span text, const char *name,
                     Error *error) {
    int64_t value = 0;
    if (!json_count(number, &value) || value >= reader->id_limit || text.size == 0)
        return BAD_INPUT(error, "the token '%.80s' is empty, or its id is not one of 0 to %d.", name,
                         reader->id_limit - 1);
    Tokenizer *tokenizer = reader->tokenizer;
    if (tokenizer->texts[value].data && !same_text(tokenizer->texts[value], text))
        return BAD_INPUT(error, "the token '%.80s' has the id of another, %d.", name, (int)value);
    *id = (int32_t)value;
    tokenizer->texts[value] = text;
    tokenizer->vocab = (int)max64(tokenizer->vocab, value + 1);
    reader->free_text += text.size;
    return true;
}

// `file_size` bounds the length of all texts together.
static bool read_vocabulary(Reader *reader, const Json *vocab, int added_count, int64_t file_size,
                            Error *error) {
    if (!vocab || vocab->type != JSON_OBJECT)
        return BAD_INPUT(error, "it has no object of tokens and their ids. " ONLY_GPT2);
    Tokenizer *tokenizer = reader->tokenizer;
    reader->id_limit = vocab->count + added_count;
    reader->last_slot = last_slot_for(vocab->count);
    reader->entries = calloc(reader->last_slot + 1, sizeof(Entry));
    reader->free_text = tokenizer->text_memory = malloc(file_size);
    tokenizer->texts = calloc(reader->id_limit + 1, sizeof(Span));
    if (!reader->entries || !tokenizer->text_memory || !tokenizer->texts) return OUT_OF_MEMORY(error);
    for (int i = 0; i < vocab->count; i++) {
        const Json *item = &vocab->items[i];
        Entry entry = {span_of(item->key), 0};
        if (!set_text(reader, &entry.id, item, unspell(reader->free_text, entry.spelling), item->key, error))
            return false;
        *entry_for(reader, entry.spelling) = entry;
    }
    return true;
}

static bool is_set(const Json *object, const char *key) {
    const Json *value = json_member(object, key);
    return value && value->type == JSON_BOOL && strcmp(value->text, "true") == 0;
}

static bool read_added_token(Reader *reader, const Json *added, Error *error) {
    const char *content = json_string(added, "content") ? json_string(added, "content") : "";
    if (strpbrk(content, " \n") || is_set(added, "lstrip") || is_set(added, "rstrip") ||
        is_set(added, "single_word"))
        return BAD_INPUT(error,
                         "the added token '%.80s' holds white space or depends on that around it. " ONLY_GPT2,
                         content);
    Span text = {memcpy(reader->free_text, content, strlen(content)), (int64_t)strlen(content)};
    Tokenizer *tokenizer = reader->tokenizer;
    return set_text(reader, &tokenizer->added[tokenizer->added_count++], json_member(added, "id"), text,
                    content, error);
}

// Finds the tokens that every text needs: one for each byte, and the one that starts a document.
static bool finish_vocabulary(Reader *reader, Error *error) {
    Tokenizer *tokenizer = reader->tokenizer;
    tokenizer->eos_token = -1;
    for (int id = 0; id < tokenizer->vocab; id++) {
        if (!tokenizer->texts[id].data)
            return BAD_INPUT(error, "no token has the id %d, though larger ones are in use.", id);
        if (same_text(tokenizer->texts[id], span_of(END_OF_TEXT))) tokenizer->eos_token = id;
    }
    for (int byte = 0; byte < 256; byte++) {
        char letter[4];
        const Entry *entry = entry_for(reader, (Span){letter, utf8_encode(letter, letter_of(byte))});
        if (!entry->spelling.data)
            return BAD_INPUT(error, "it has no token for the byte 0x%02x. " ONLY_GPT2, byte);
        tokenizer->byte_tokens[byte] = entry->id;
    }
    return tokenizer->eos_token >= 0 ||
           BAD_INPUT(error, "it has no " END_OF_TEXT " to start a document with. Add that token.");
}

// ---- The merges -------------------------------------------------------------------------------------------

static bool reserve_merges(Tokenizer *tokenizer, int64_t count, Error *error) {
    tokenizer->last_slot = last_slot_for(count);
    tokenizer->merges = calloc(tokenizer->last_slot + 1, sizeof(Merge));
    return tokenizer->merges || OUT_OF_MEMORY(error);
}

static bool add_merge(Reader *reader, Span left, Span right, Error *error) {
    Buffer *joined = &reader->joined;
    joined->size = 0;
    if (!buffer_append(joined, left.data, left.size, error) ||
        !buffer_append(joined, right.data, right.size, error))
        return false;
    Span spellings[] = {left, right, {joined->data, joined->size}};
    int32_t ids[3], rank = ++reader->merge_count;
    for (int i = 0; i < 3; i++) {
        const Entry *entry = entry_for(reader, spellings[i]);
        if (!entry->spelling.data)
            return BAD_INPUT(
                error,
                "merge %d needs the token '%.*s', which the vocabulary lacks. Take both from one tokenizer.",
                rank, (int)min64(80, spellings[i].size), spellings[i].data);
        ids[i] = entry->id;
    }
    *tokenizer_merge_slot(reader->tokenizer, ids[0], ids[1]) = (Merge){ids[0], ids[1], ids[2], rank};
    return true;
}

static bool add_spaced_merge(Reader *reader, Span line, Error *error) {
    const char *space = memchr(line.data, ' ', line.size);
    if (!space)
        return BAD_INPUT(error,
                         "merge %d is not two tokens with a space between them. Copy or download it again.",
                         reader->merge_count + 1);
    int64_t left = space - line.data;
    return add_merge(reader, (Span){line.data, left}, (Span){space + 1, line.size - left - 1}, error);
}

// Takes the first line off the text, and returns it without its LF or CRLF.
static Span take_line(Span *text) {
    const char *newline = memchr(text->data, '\n', text->size);
    Span line = {text->data, newline ? newline - text->data : text->size};
    int64_t used = min64(text->size, line.size + 1);
    *text = (Span){text->data + used, text->size - used};
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    return line;
}

static bool read_merges_txt(Reader *reader, const Bytes *file, Error *error) {
    if (!refuse_foreign(file, "a list of merges", error)) return false;
    if (file->size > MAX_MERGES_BYTES)
        return BAD_INPUT(error, "it is over %d MiB long.", MAX_MERGES_BYTES >> 20);
    Span text = {file->data, file->size};
    if (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        text = (Span){text.data + 3, text.size - 3};
    if (text.size >= 8 && memcmp(text.data, "#version", 8) == 0) take_line(&text);
    int64_t spaces = 0;
    for (int64_t i = 0; i < text.size; i++) spaces += text.data[i] == ' ';
    if (!reserve_merges(reader->tokenizer, spaces, error)) return false;
    while (text.size > 0) {
        Span line = take_line(&text);
        if (line.size > 0 && !add_spaced_merge(reader, line, error)) return false;
    }
    return true;
}

// Each is a list of two strings or, in older files, one string.
static bool read_merge_list(Reader *reader, const Json *merges, Error *error) {
    if (!merges || merges->type != JSON_ARRAY)
        return BAD_INPUT(error, "it has no list of merges. " ONLY_GPT2);
    bool ok = reserve_merges(reader->tokenizer, merges->count, error);
    for (int i = 0; ok && i < merges->count; i++) {
        const Json *merge = &merges->items[i];
        ok = merge->count == 2
                 ? add_merge(reader, span_of(merge->items[0].text), span_of(merge->items[1].text), error)
                 : add_spaced_merge(reader, span_of(merge->text), error);
    }
    return ok;
}

// ---- The files --------------------------------------------------------------------------------------------

// The settings of tokenizer.json that change the ids, with the values that mean what bpe.c does.
static bool check_pipeline(const Json *json, Error *error) {
    static const struct {
        const char *part, *key, *value;
    } settings[] = {
        {"normalizer", "type", "null"},
        {"pre_tokenizer", "type", "ByteLevel"},
        {"pre_tokenizer", "add_prefix_space", "false"},
        {"pre_tokenizer", "use_regex", "true"},
        {"model", "type", "BPE"},
        {"model", "dropout", "null"},
        {"model", "continuing_subword_prefix", ""},
        {"model", "end_of_word_suffix", ""},
        {"model", "ignore_merges", "false"},
    };
    for (int i = 0; i < COUNT_OF(settings); i++) {
        const Json *value = json_member(json_member(json, settings[i].part), settings[i].key);
        if (value && value->type != JSON_NULL && strcmp(value->text, settings[i].value) != 0)
            return BAD_INPUT(error, "%s.%s is '%.80s', not '%s'. " ONLY_GPT2, settings[i].part,
                             settings[i].key, value->text, settings[i].value);
    }
    return json_string(json_member(json, "pre_tokenizer"), "type") ||
           BAD_INPUT(error, "it has no pre_tokenizer. " ONLY_GPT2);
}

static bool read_tokenizer_json(Reader *reader, const Json *json, int64_t file_size, Error *error) {
    const Json *model = json_member(json, "model"), *added = json_member(json, "added_tokens");
    int added_count = added ? added->count : 0;
    if (added_count > MAX_ADDED_TOKENS)
        return BAD_INPUT(error, "it has over %d added tokens.", MAX_ADDED_TOKENS);
    if (!check_pipeline(json, error) ||
        !read_vocabulary(reader, json_member(model, "vocab"), added_count, file_size, error))
        return false;
    for (int i = 0; i < added_count; i++)
        if (!read_added_token(reader, &added->items[i], error)) return false;
    return finish_vocabulary(reader, error) && read_merge_list(reader, json_member(model, "merges"), error);
}

// With no list of added tokens, `transformers` takes <|endoftext|> for the only one.
static bool read_vocab_json(Reader *reader, const Json *json, int64_t file_size, Error *error) {
    if (!read_vocabulary(reader, json, 0, file_size, error) || !finish_vocabulary(reader, error))
        return false;
    reader->tokenizer->added[reader->tokenizer->added_count++] = reader->tokenizer->eos_token;
    return true;
}

bool tokenizer_parse(Tokenizer *tokenizer, const char *folder, Error *error) {
    int which = tokenizer->files[TOKENIZER_JSON].data ? TOKENIZER_JSON : VOCAB_JSON;
    const Bytes *file = &tokenizer->files[which];
    Reader reader = {.tokenizer = tokenizer};
    Json json = {0};
    bool ok =
        refuse_foreign(file, "JSON", error) && json_parse(&json, file->data, file->size, error) &&
        (which == TOKENIZER_JSON ? read_tokenizer_json : read_vocab_json)(&reader, &json, file->size, error);
    if (ok && which == VOCAB_JSON)
        ok = read_merges_txt(&reader, &tokenizer->files[which = MERGES_TXT], error);
    json_free(&json);
    free(reader.entries);
    free(reader.joined.data);
    return ok || FAILED_IN(error, path_join(folder, tokenizer_file_names[which]).text);
}

static bool holds(const char *folder, int file) {
    return path_exists(path_join(folder, tokenizer_file_names[file]).text);
}

bool folder_holds_tokenizer(const char *folder) {
    return holds(folder, TOKENIZER_JSON) || holds(folder, VOCAB_JSON) || holds(folder, MERGES_TXT);
}

bool tokenizer_read(Tokenizer *tokenizer, const char *folder, Error *error) {
    *tokenizer = (Tokenizer){0};
    if (!folder_holds_tokenizer(folder))
        return BAD_INPUT(error,
                         "%s: this is no folder with tokenizer.json, or with vocab.json and merges.txt. "
                         "`data/get tokenizer` gets GPT-2's.",
                         folder);
    bool single = holds(folder, TOKENIZER_JSON);
    for (int i = 0; i < TOKENIZER_FILES; i++)
        if (single == (i == TOKENIZER_JSON) &&
            !bytes_open(&tokenizer->files[i], path_join(folder, tokenizer_file_names[i]).text, error))
            return false;
    return tokenizer_parse(tokenizer, folder, error);
}

bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Error *error) {
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        const Bytes *file = &tokenizer->files[i];
        Output output;
        if (!file->data) continue;
        if (!output_open(&output, path_join(folder, tokenizer_file_names[i]).text, error)) return false;
        fwrite(file->data, 1, file->size, output.file);
        if (!output_commit(&output, error)) return false;
    }
    return true;
}

bool tokenizer_create_bytes(Tokenizer *tokenizer, Error *error) {
    *tokenizer = (Tokenizer){.vocab = BYTES_VOCAB,
                             .eos_token = BYTES_EOS_TOKEN,
                             .texts = calloc(BYTES_VOCAB, sizeof(Span)),
                             .text_memory = malloc(256)};
    if (!tokenizer->texts || !tokenizer->text_memory) return OUT_OF_MEMORY(error);
    for (int byte = 0; byte < 256; byte++) {
        tokenizer->text_memory[byte] = (char)byte;
        tokenizer->texts[byte] = (Span){&tokenizer->text_memory[byte], 1};
        tokenizer->byte_tokens[byte] = byte;
    }
    tokenizer->texts[BYTES_EOS_TOKEN] = span_of(END_OF_TEXT);
    return true;
}

bool tokenizer_same_ids(const Tokenizer *a, const Tokenizer *b) {
    for (int id = 0; id < a->vocab && a->vocab == b->vocab; id++)
        if (!same_text(a->texts[id], b->texts[id])) return false;
    return a->vocab == b->vocab;
}

void tokenizer_free(Tokenizer *tokenizer) {
    free(tokenizer->texts);
    free(tokenizer->text_memory);
    free(tokenizer->merges);
    for (int i = 0; i < TOKENIZER_FILES; i++) bytes_close(&tokenizer->files[i]);
    *tokenizer = (Tokenizer){0};
}
