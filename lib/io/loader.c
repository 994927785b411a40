#include "lib/io/loader.h"

#include <assert.h>

#include "lib/batch.h"
#include "lib/random.h"

int64_t loader_window_of(const Loader *loader, int64_t draw) {
    int64_t windows = loader_windows(loader);
    assert(windows > 0);
    if (!loader->shuffled) return draw % windows;
    uint64_t epoch_stream = random_bits(random_stream(loader->seed, "order of windows"), draw / windows);
    return random_shuffle(epoch_stream, draw % windows, windows);
}

bool loader_fill(const Loader *loader, Batch *batch, int64_t first_draw, int rows, Error *error) {
    int64_t T = loader->length;
    batch->rows = rows;
    batch->length = loader->length;
    for (int row = 0; row < rows; row++) {
        int64_t start = loader->first + loader_window_of(loader, first_draw + row) * T;
        if (!corpus_read(loader->corpus, batch->inputs + row * T, start, T, loader->vocab, error) ||
            !corpus_read(loader->corpus, batch->targets + row * T, start + 1, T, loader->vocab, error))
            return false;
    }
    batch_find_documents(batch, loader->eos_token);
    return true;
}
