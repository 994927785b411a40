// Paired heads, as addressing. Every attention kernel finds its queries, keys and values through this file,
// so each serves paired layers too, and nothing is ever copied into the interleaved order:
//
//     a token's channels    | head 0 .. head H/2 - 1 | head H/2 .. head H - 1 |
//     unpaired, token t     |                     slot t                      |
//     paired, token t       |        slot 2t         |      slot 2t + 1       |
#pragma once

#include "lib/cuda/attention.cuh"

// One head's part of a matrix, slot by slot. Offsets are in elements.
struct Slots {
    const Problem &problem;
    const Columns &matrix;
    int64_t origin;

    DEVICE int64_t offset(int slot) const {
        return origin + slot_offset(&problem.attention, slot, matrix.stride);
    }
    DEVICE Slots shifted(int columns) const { return {problem, matrix, origin + columns}; }
    DEVICE bool has(int slot) const { return slot < problem.slots; }
    template <class T>
    DEVICE T *at(int slot) const {
        return static_cast<T *>(matrix.first) + offset(slot);
    }
};

// One output head of one row of the batch.
struct Head {
    const Problem &problem;
    int number, row, index;  // among all of the batch; its row; and within a slot

    DEVICE Head(const Problem &problem, unsigned number)
        : problem(problem), number(number), row(number / problem.heads), index(number % problem.heads) {}

    // The head in q, k, v or out, or in a matrix that is laid out like one of them.
    DEVICE Slots queries(const Columns &matrix, int map = 0) const {
        return from(matrix, query_column(&problem.attention, index, map));
    }
    DEVICE Slots keys(const Columns &matrix, int map = 0) const {
        return from(matrix, key_column(&problem.attention, index, map));
    }
    DEVICE Slots values(const Columns &matrix, int map = 0) const {
        return from(matrix, value_column(&problem.attention, index, map));
    }
    DEVICE Slots outputs(const Columns &matrix) const {
        return from(matrix, index * output_size(&problem.attention));
    }

    // The head's line (slots) in an array with a number for each query, or for each query and map.
    DEVICE float *line(float *array) const { return array + (int64_t)number * problem.slots; }
    DEVICE float *line(float *array, int map) const {
        return array + ((int64_t)number * problem.attention.maps + map) * problem.slots;
    }

    // A query sees the keys from first_key up to itself, and a key is seen from itself up to last_query. A
    // slot past the row's end counts as the last.
    DEVICE int first_key(int query) const {
        const int32_t *document_starts = problem.document_starts + (int64_t)row * problem.length;
        return first_visible_slot(&problem.attention, document_starts, min(query, problem.slots - 1));
    }

    DEVICE int last_query(int key) const {
        int window = problem.attention.window, last = problem.slots - 1;
        if (window) last = min(last, key + window);
        for (int known = key; problem.attention.document_mask && known < last;) {  // a search by halves
            int middle = (known + last + 1) / 2;
            if (first_key(middle) <= key)
                known = middle;
            else
                last = middle - 1;
        }
        return last;
    }

    DEVICE uint32_t dropout_plane() const {
        return ::dropout_plane(&problem.dropout, problem.attention.dropout_site, row, index);
    }

private:
    DEVICE Slots from(const Columns &matrix, int column) const {
        return {problem, matrix, (int64_t)row * problem.length * matrix.stride + column};
    }
};

// The slots that one block owns, OWN of them, and those of the other side that any of them meets.
template <Side SIDE, int OWN>
struct Ownership {
    Head head;
    int first;       // the first own slot
    int begin, end;  // of the other side

    // In generating, the blocks that hold only known tokens are left out.
    static __host__ __device__ unsigned blocks_in_head(const Problem &problem) {
        return (problem.slots + OWN - 1) / OWN - first_new_slot(&problem.attention) / OWN;
    }
    static unsigned blocks(const Problem &problem) {
        return problem.rows * problem.heads * blocks_in_head(problem);
    }

    // A head's blocks are neighbours, so that they share the cache, and those with the longest sweeps start
    // first.
    DEVICE Ownership(const Problem &problem, unsigned block)
        : head(problem, block / blocks_in_head(problem)) {
        unsigned place = block % blocks_in_head(problem);
        first = OWN * (SIDE == QUERIES ? (problem.slots - 1) / OWN - place : place);
        begin = SIDE == QUERIES ? head.first_key(first) : first;
        end = SIDE == QUERIES ? min(first + OWN, problem.slots) : head.last_query(first + OWN - 1) + 1;
    }
};
