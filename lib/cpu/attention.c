// Attention with one softmax map or the difference of two: out = (A1 - lambda * A2) V.
//
// A thread takes one output head of one row, and goes through it a block of queries at a time. It holds the
// block's scores against all the keys that it can see, so memory is linear in T, and both maps are complete
// before they meet V: the difference then costs one product, as a single map does.
//
// Scores are kept as (keys, queries). A vector then holds one key against several queries, so a softmax runs
// down the rows and never has to combine the lanes of a vector.
#include "lib/attention/slots.h"
#include "lib/cpu/cpu.h"
#include "lib/cpu/tile.h"

enum {
    MAX_MAPS = 2,
    MAX_QUERIES = 64,  // in a block
    KEY_TILE = 64,     // keys whose scores, keys and values fit the L1 cache together
};

// One head's work, with its operands copied out of the (N, 3C) matrices into dense ones.
// `width` is maps * d. The dense rows are `stride` long, with room to read a whole vector past either map.
typedef struct {
    const Attention *attention;
    int maps, d, width, slots, block;  // `block` queries at a time
    int64_t stride;
    float map_weights[MAX_MAPS];  // 1 and -lambda

    int64_t first_token, column;     // where the head lies in the (N, C) matrices
    const int32_t *document_starts;  // (T)
    float *log_sums;                 // (maps, slots)

    int first_query, queries;  // the block in hand
    int first_key, keys;       // what any of its queries can see
    float first_visible[MAX_QUERIES];

    float *k, *v, *d_k, *d_v;  // (slots, width)
    float *q, *out, *d_q;      // (block, width); q is scaled, and in the backward pass `out` holds d_out
    float *q_t, *d_out_t;      // (width, block)
    float *scores[MAX_MAPS];   // (keys, block)
    float *d_weights;          // (keys, block): the gradient of A1 - lambda * A2
} Head;

// ---- Laying out a head ------------------------------------------------------------------------------------

// Points the head's buffers into `memory`, if there is any, and returns how many floats they take.
static int64_t head_lay_out(Head *head, const Attention *attention, int length, float *memory) {
    *head = (Head){.attention = attention, .maps = attention->maps, .d = attention->head_size};
    head->width = head->maps * head->d;
    head->slots = length << slot_shift(attention);
    // Small blocks waste less above the diagonal; large ones read the keys less often.
    head->block = head->slots <= 256 ? MAX_QUERIES / 2 : MAX_QUERIES;
    head->stride = round_up(head->width - head->d + round_up(head->d, LANES), LANES);
    int64_t visible =
        attention->window ? min64(head->slots, (int64_t)attention->window + head->block) : head->slots;
    int64_t per_key = head->slots * head->stride, per_query = head->block * head->stride;
    int64_t per_pair = visible * head->block;
    const struct {
        float **buffer;
        int64_t floats;
    } buffers[] = {{&head->k, per_key},          {&head->v, per_key},
                   {&head->d_k, per_key},        {&head->d_v, per_key},
                   {&head->q, per_query},        {&head->out, per_query},
                   {&head->d_q, per_query},      {&head->q_t, per_query},
                   {&head->d_out_t, per_query},  {&head->scores[0], per_pair},
                   {&head->d_weights, per_pair}, {&head->scores[1], (head->maps - 1) * per_pair}};
    int64_t used = 0;
    for (int i = 0; i < COUNT_OF(buffers); i++) {
        if (memory) *buffers[i].buffer = memory + used;
        used += round_up(buffers[i].floats, 16);
    }
    return used;
}

static int64_t head_count(const Attention *attention, int rows) {
    return (int64_t)rows * heads_in_slot(attention);
}

// The workspace holds each head's share of lambda's gradient, as a double, and then each thread's buffers.
static int64_t lambda_floats(const Attention *attention, int rows) {
    return round_up(2 * head_count(attention, rows), 16);
}

int64_t attention_workspace_floats(const Backend *on, const Workload *workload) {
    Head head;
    return lambda_floats(workload->attention, workload->rows) +
           cpu_threads(on) * head_lay_out(&head, workload->attention, workload->length, NULL);
}

// Copies `count` slots of the head, from `first` on, out of a matrix in which the head starts at `column`.
static void gather(const Head *head, float *dense, Tensor from, int64_t column, int first, int count,
                   float scale) {
    const float *row = floats(from) + head->first_token * from.cols + column;
    for (int i = 0; i < count; i++, dense += head->stride) {
        const float *slot = row + slot_offset(head->attention, first + i, from.cols);
        for (int c = 0; c < head->stride; c += LANES) {
            Vec x = c < head->width ? vec_load_up_to(slot + c, head->width - c) : vec_set(0);
            vec_store(dense + c, x * vec_set(scale));
        }
    }
}

static void scatter(const Head *head, Tensor to, int64_t column, const float *dense, int first, int count,
                    float scale) {
    float *row = floats(to) + head->first_token * to.cols + column;
    for (int i = 0; i < count; i++)
        copy_scaled(row + slot_offset(head->attention, first + i, to.cols), dense + i * head->stride, scale,
                    head->width);
}

// Sets up head number `index` of the batch in this thread's buffers, with its keys and values.
static void head_begin(Head *head, Backend *on, const Attention *attention, int64_t index, float lambda) {
    int64_t floats_a_thread = head_lay_out(head, attention, on->batch.length, NULL);
    float *buffers = floats(on->workspace) + lambda_floats(attention, on->batch.rows);
    head_lay_out(head, attention, on->batch.length, buffers + thread_number() * floats_a_thread);
    head->map_weights[0] = 1;
    head->map_weights[1] = -lambda;
    head->first_token = index / heads_in_slot(attention) * on->batch.length;
    head->column = index % heads_in_slot(attention) * head->width;
    head->document_starts = on->batch.document_starts + head->first_token;
    head->log_sums = floats(attention->log_sums) + index * head->maps * head->slots;
    int64_t C = attention->out.cols;
    gather(head, head->k, attention->qkv, C + head->column, 0, head->slots, 1);
    gather(head, head->v, attention->qkv, 2 * C + head->column, 0, head->slots, 1);
}

// Takes up the block of queries from `first_query` on.
static void block_begin(Head *head, int first_query) {
    head->first_query = first_query;
    head->queries = (int)min64(head->block, head->slots - first_query);
    for (int i = 0; i < head->block; i++) {
        int slot = first_query + (int)min64(i, head->queries - 1);
        head->first_visible[i] = (float)first_visible_slot(head->attention, head->document_starts, slot);
    }
    head->first_key = (int)head->first_visible[0];
    head->keys = first_query + head->queries - head->first_key;
    gather(head, head->q, head->attention->qkv, head->column, first_query, head->queries,
           head->attention->scale);
    transpose(head->q_t, head->block, head->q, head->stride, head->queries, head->width);
}

// ---- The three shapes of product, each for a tile of the block's keys -------------------------------------

static Range key_tile(const Head *head, int first) {
    return (Range){first, min64(head->keys, first + KEY_TILE)};
}

// pairs (keys, queries) = per_key (keys, depth) * per_query_t (depth, queries)
static void pair_up(const Head *head, float *pairs, const float *per_key, const float *per_query_t, int depth,
                    Range tile) {
    multiply(&(Product){.out = pairs + tile.begin * head->block,
                        .out_stride = head->block,
                        .a = per_key + (head->first_key + tile.begin) * head->stride,
                        .a_row_stride = head->stride,
                        .a_depth_stride = 1,
                        .b = per_query_t,
                        .b_stride = head->block,
                        .rows = (int)(tile.end - tile.begin),
                        .cols = (int)round_up(head->queries, LANES),
                        .depth = depth});
}

// per_query (queries, cols) = pairs^T * per_key (keys, cols), summed over the block's tiles
static void sum_over_keys(const Head *head, float *per_query, const float *pairs, const float *per_key,
                          int cols, Range tile) {
    multiply(&(Product){.out = per_query,
                        .out_stride = head->stride,
                        .a = pairs + tile.begin * head->block,
                        .a_row_stride = 1,
                        .a_depth_stride = head->block,
                        .b = per_key + (head->first_key + tile.begin) * head->stride,
                        .b_stride = head->stride,
                        .addend = tile.begin > 0 ? per_query : NULL,
                        .addend_stride = head->stride,
                        .rows = head->queries,
                        .cols = cols,
                        .depth = (int)(tile.end - tile.begin)});
}

// per_key (keys, cols) += pairs * per_query (queries, cols)
static void sum_over_queries(const Head *head, float *per_key, const float *pairs, const float *per_query,
                             int cols, Range tile) {
    float *out = per_key + (head->first_key + tile.begin) * head->stride;
    multiply(&(Product){.out = out,
                        .out_stride = head->stride,
                        .a = pairs + tile.begin * head->block,
                        .a_row_stride = head->block,
                        .a_depth_stride = 1,
                        .b = per_query,
                        .b_stride = head->stride,
                        .addend = out,
                        .addend_stride = head->stride,
                        .rows = (int)(tile.end - tile.begin),
                        .cols = cols,
                        .depth = head->queries});
}

// One map's scores for a tile of keys, with -infinity where a query may not see the key.
static void score(Head *head, int64_t map, Range tile) {
    float *scores = head->scores[map];
    pair_up(head, scores, head->k + map * head->d, head->q_t + map * head->d * head->block, head->d, tile);
    const Vec hidden = vec_set(-INFINITY);
    for (int64_t j = tile.begin; j < tile.end; j++) {
        float key = (float)(head->first_key + j);
        if (key <= (float)head->first_query && key >= head->first_visible[head->block - 1]) continue;
        for (int i = 0; i < head->queries; i += LANES) {
            float *at = scores + j * head->block + i;
            Vec query = vec_set((float)(head->first_query + i)) + vec_lane_numbers();
            Vec causal = vec_if_less(query, vec_set(key), hidden, vec_load(at));
            vec_store(at, vec_if_less(vec_set(key), vec_load(head->first_visible + i), hidden, causal));
        }
    }
}

// ---- Forward ----------------------------------------------------------------------------------------------

// Leaves exp(score - largest) in the map's scores, and in `factors` (block) what turns those into the map's
// share of A1 - lambda * A2.
static void softmax(Head *head, int64_t map, float *factors) {
    float *scores = head->scores[map], largest[MAX_QUERIES], sums[MAX_QUERIES] = {0};
    const int64_t block = head->block, queries = head->queries;
    for (int i = 0; i < MAX_QUERIES; i++) largest[i] = -INFINITY;
    for (int first = 0; first < head->keys; first += KEY_TILE) {
        Range tile = key_tile(head, first);
        score(head, map, tile);
        for (int i = 0; i < queries; i += LANES) {
            Vec most = vec_load(largest + i);
            for (int64_t j = tile.begin; j < tile.end; j++)
                most = vec_max(most, vec_load(scores + j * block + i));
            vec_store(largest + i, most);
        }
    }
    for (int first = 0; first < head->keys; first += KEY_TILE) {
        Range tile = key_tile(head, first);
        for (int i = 0; i < queries; i += LANES) {
            Vec most = vec_load(largest + i), sum = vec_set(0);
            for (int64_t j = tile.begin; j < tile.end; j++) {
                Vec weight = vec_exp(vec_load(scores + j * block + i) - most);
                vec_store(scores + j * block + i, weight);
                sum += weight;
            }
            vec_store(sums + i, vec_load(sums + i) + sum);
        }
    }
    for (int i = 0; i < MAX_QUERIES; i++) factors[i] = i < queries ? head->map_weights[map] / sums[i] : 0;
    for (int i = 0; i < queries; i++)
        head->log_sums[map * head->slots + head->first_query + i] = largest[i] + logf(sums[i]);
}

static void block_forward(Head *head) {
    float factors[MAX_MAPS][MAX_QUERIES] = {0};
    for (int map = 0; map < head->maps; map++) softmax(head, map, factors[map]);
    float *weights = head->scores[0];
    const float *second = head->maps == 2 ? head->scores[1] : NULL;
    const int64_t block = head->block;
    for (int first = 0; first < head->keys; first += KEY_TILE) {
        Range tile = key_tile(head, first);
        for (int i = 0; i < head->queries; i += LANES) {
            Vec factor1 = vec_load(factors[0] + i), factor2 = vec_load(factors[1] + i);
            for (int64_t at = tile.begin * block + i; at < tile.end * block; at += block) {
                Vec weight = factor1 * vec_load(weights + at);
                vec_store(weights + at, second ? vec_fma(factor2, vec_load(second + at), weight) : weight);
            }
        }
        sum_over_keys(head, head->out, weights, head->v, head->width, tile);
    }
}

void mix_values_forward(Backend *on, Tensor out, const Attention *attention, float lambda) {
#pragma omp parallel for num_threads(cpu_threads(on))
    for (int64_t index = 0; index < head_count(attention, on->batch.rows); index++) {
        Head head;
        head_begin(&head, on, attention, index, lambda);
        for (int first = 0; first < head.slots; first += head.block) {
            block_begin(&head, first);
            block_forward(&head);
            scatter(&head, out, head.column, head.out, first, head.queries, 1);
        }
    }
}

// ---- Backward ---------------------------------------------------------------------------------------------
// With W = A1 - lambda * A2 and dW = d_out V^T, each map A with its weight w (1 or -lambda) has
//     delta = the sum over keys of A * dW,    d_scores = w * A * (dW - delta).
// Lambda's gradient is minus the sum of the second map's deltas.

// Makes the map's softmax again for a tile of keys, and adds to its deltas (block).
static void restore_map(Head *head, int64_t map, float *deltas, Range tile) {
    score(head, map, tile);
    float *scores = head->scores[map];
    const float *log_sums = head->log_sums + map * head->slots + head->first_query,
                *d_weights = head->d_weights;
    const int64_t block = head->block;
    for (int i = 0; i < head->queries; i += LANES) {
        Vec log_sum = vec_load_up_to(log_sums + i, head->queries - i), delta = vec_set(0);
        for (int64_t at = tile.begin * block + i; at < tile.end * block; at += block) {
            Vec weight = vec_exp(vec_load(scores + at) - log_sum);
            vec_store(scores + at, weight);
            delta = vec_fma(weight, vec_load(d_weights + at), delta);
        }
        vec_store(deltas + i, vec_load(deltas + i) + delta);
    }
}

// In place, for a tile of keys: each map becomes its d_scores, and dW becomes W.
static void differentiate_maps(Head *head, float deltas[MAX_MAPS][MAX_QUERIES], Range tile) {
    float *first = head->scores[0], *second = head->maps == 2 ? head->scores[1] : NULL,
          *shared = head->d_weights;
    const int64_t block = head->block;
    const Vec minus_lambda = vec_set(head->map_weights[1]);
    for (int i = 0; i < head->queries; i += LANES) {
        Vec delta1 = vec_load(deltas[0] + i), delta2 = vec_load(deltas[1] + i);
        for (int64_t at = tile.begin * block + i; at < tile.end * block; at += block) {
            Vec d_weight = vec_load(shared + at), weight = vec_load(first + at);
            vec_store(first + at, weight * (d_weight - delta1));
            if (second) {
                Vec subtracted = minus_lambda * vec_load(second + at);
                vec_store(second + at, subtracted * (d_weight - delta2));
                weight += subtracted;
            }
            vec_store(shared + at, weight);
        }
    }
}

// Sets d_q, adds to d_k and d_v, and returns the block's share of lambda's gradient.
static double block_backward(Head *head) {
    float deltas[MAX_MAPS][MAX_QUERIES] = {0};
    transpose(head->d_out_t, head->block, head->out, head->stride, head->queries, head->width);
    for (int first = 0; first < head->keys; first += KEY_TILE) {
        Range tile = key_tile(head, first);
        pair_up(head, head->d_weights, head->v, head->d_out_t, head->width, tile);
        for (int map = 0; map < head->maps; map++) restore_map(head, map, deltas[map], tile);
    }
    for (int first = 0; first < head->keys; first += KEY_TILE) {
        Range tile = key_tile(head, first);
        differentiate_maps(head, deltas, tile);
        sum_over_queries(head, head->d_v, head->d_weights, head->out, head->width, tile);
        for (int map = 0, column = 0; map < head->maps; map++, column += head->d) {
            sum_over_queries(head, head->d_k + column, head->scores[map], head->q + column, head->d, tile);
            sum_over_keys(head, head->d_q + column, head->scores[map], head->k + column, head->d, tile);
        }
    }
    double d_lambda = 0;
    for (int i = 0; i < head->queries; i++) d_lambda -= deltas[1][i];
    return d_lambda;
}

static double head_backward(Head *head, Tensor d_qkv, Tensor d_out) {
    double d_lambda = 0;
    memset(head->d_k, 0, head->slots * head->stride * sizeof(float));
    memset(head->d_v, 0, head->slots * head->stride * sizeof(float));
    for (int first = 0; first < head->slots; first += head->block) {
        block_begin(head, first);
        gather(head, head->out, d_out, head->column, first, head->queries, 1);
        d_lambda += block_backward(head);
        scatter(head, d_qkv, head->column, head->d_q, first, head->queries, head->attention->scale);
    }
    scatter(head, d_qkv, d_out.cols + head->column, head->d_k, 0, head->slots, 1);
    scatter(head, d_qkv, 2 * d_out.cols + head->column, head->d_v, 0, head->slots, 1);
    return d_lambda;
}

double mix_values_backward(Backend *on, Tensor d_qkv, const Attention *attention, float lambda,
                           Tensor d_out) {
    int64_t heads = head_count(attention, on->batch.rows);
    double *shares = on->workspace.data, d_lambda = 0;
#pragma omp parallel for num_threads(cpu_threads(on))
    for (int64_t index = 0; index < heads; index++) {
        Head head;
        head_begin(&head, on, attention, index, lambda);
        shares[index] = head_backward(&head, d_qkv, d_out);
    }
    for (int64_t index = 0; index < heads; index++) d_lambda += shares[index];
    return d_lambda;
}

void cpu_attend_forward(Backend *on, Attention *attention) {
    mix_values_forward(on, attention->out, attention, 0);
}

void cpu_attend_backward(Backend *on, Tensor d_qkv, const Attention *attention, Tensor d_out) {
    mix_values_backward(on, d_qkv, attention, 0, d_out);
}
