// Each kind of attention as its formula, in the steps of docs/attention.md.
#include "lib/attention/attention.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "test/reference/reference.h"

// One row's attention. q, k, v and out are (slots, width).
typedef struct {
    const Reference *model;
    int layer;
    int64_t slots, width, d;
    double *q, *k, *v, *out;
    double *documents;  // (slots): how many documents have started
} Row;

static double inner(const double *a, const double *b, int64_t size) {
    double sum = 0;
    for (int64_t i = 0; i < size; i++) sum += a[i] * b[i];
    return sum;
}

// ---- Prepare

static int position_of(const ModelConfig *config, bool paired, int t, int head) {
    if (!paired) return t;
    int half = 2 * head >= config->heads;
    return 2 * t + (config->paired_stagger == STAGGER_SLOT          ? half
                    : config->paired_stagger == STAGGER_HEAD_PARITY ? head & 1
                                                                    : 0);
}

// x is q or k, (T, H, d).
static void prepare(const ModelConfig *config, double *x, int T, bool paired) {
    int64_t d = config->channels / config->heads;
    int64_t r = config->position == POSITION_ROPE ? llround(config->rope_fraction * (double)d) : 0;
    for (int t = 0; t < T; t++) {
        for (int h = 0; h < config->heads; h++, x += d) {
            if (config->qk_norm) reference_norm(x, d, false, 1e-6, NULL, NULL);
            for (int64_t i = 0; 2 * i < r; i++) {
                double angle =
                    position_of(config, paired, t, h) * pow(config->rope_base, -2.0 * (double)i / (double)r);
                double complex turned = (x[2 * i] + I * x[2 * i + 1]) * cexp(I * angle);
                x[2 * i] = creal(turned);
                x[2 * i + 1] = cimag(turned);
            }
        }
    }
}

// ---- Attend

// map (slots): the softmax of query i over the keys that it sees, and 0 elsewhere.
static void softmax_map(const Row *row, double *map, int64_t head, int64_t i) {
    const ModelConfig *config = row->model->config;
    double scale = isnan(config->attention_scale) ? 1 / sqrt((double)row->d) : config->attention_scale,
           sum = 0;
    int window = config->window[row->layer];
    for (int64_t j = 0; j < row->slots; j++) {
        bool visible = j <= i && (window == 0 || i - j <= window) &&
                       (!config->document_mask || row->documents[i] == row->documents[j]);
        const double *query = row->q + i * row->width + head * row->d,
                     *key = row->k + j * row->width + head * row->d;
        map[j] = visible ? exp(scale * inner(query, key, row->d)) : 0;
        sum += map[j];
    }
    for (int64_t j = 0; j < row->slots; j++) map[j] /= sum;
}

// Adds weight * map * V to `count` channels of slot i's output, from channel `first` on.
static void add_values(const Row *row, double weight, const double *map, int64_t i, int64_t first,
                       int64_t count) {
    for (int64_t j = 0; j < row->slots; j++)
        for (int64_t c = first; map[j] != 0 && c < first + count; c++)
            row->out[i * row->width + c] += weight * map[j] * row->v[j * row->width + c];
}

static void attend_standard(const Row *row, double *map) {
    for (int64_t head = 0; head < row->width / row->d; head++) {
        for (int64_t i = 0; i < row->slots; i++) {
            softmax_map(row, map, head, i);
            add_values(row, 1, map, i, head * row->d, row->d);
        }
    }
}

static double exp_inner(const Row *row, const char *a, const char *b) {
    return exp(inner(reference_tensor(row->model, row->layer, a), reference_tensor(row->model, row->layer, b),
                     row->d));
}

static void attend_differential(const Row *row, double *map) {
    const ModelConfig *config = row->model->config;
    double lambda_init =
        isnan(config->lambda_init) ? 0.8 - 0.6 * exp(-0.3 * row->layer) : config->lambda_init;
    double lambda = exp_inner(row, "attn.lambda_q1", "attn.lambda_k1") -
                    exp_inner(row, "attn.lambda_q2", "attn.lambda_k2") + lambda_init;
    const double *gain = reference_tensor(row->model, row->layer, "attn.subln.weight");
    const double *bias = reference_tensor(row->model, row->layer, "attn.subln.bias");
    for (int64_t head = 0; head < row->width / row->d; head += 2) {
        for (int64_t i = 0; i < row->slots; i++) {
            softmax_map(row, map, head, i);
            add_values(row, 1, map, i, head * row->d, 2 * row->d);
            softmax_map(row, map, head + 1, i);
            add_values(row, -lambda, map, i, head * row->d, 2 * row->d);
            double *out = row->out + i * row->width + head * row->d;
            if (config->subln != SUBLN_NONE)
                reference_norm(out, 2 * row->d, config->subln == SUBLN_LAYER, 1e-5, gain, bias);
            for (int64_t c = 0; c < 2 * row->d; c++) out[c] *= 1 - lambda_init;
        }
    }
}

static const struct Formula {
    const char *kind;
    bool paired;
    void (*attend)(const Row *row, double *map);
} formulas[] = {
    {"standard", false, attend_standard},
    {"diff", false, attend_differential},
    {"paired", true, attend_standard},
    {0},
};

static double *columns(const double *qkv, int64_t T, int64_t C, int64_t which) {
    double *part = reference_zeros(T * C);
    for (int64_t t = 0; t < T; t++) memcpy(part + t * C, qkv + (3 * t + which) * C, C * sizeof(double));
    return part;
}

void reference_attention(const Reference *model, int layer, double *out, const double *qkv,
                         const int32_t *inputs, int T) {
    const ModelConfig *config = model->config;
    const struct Formula *formula = formulas;
    while (formula->kind && strcmp(formula->kind, attention_kind_name(config->attention[layer])) != 0)
        formula++;
    if (!formula->kind) {
        fprintf(stderr, "%s has no formula for the kind of layer %d\n", __FILE__, layer);
        abort();
    }
    // Pairing only reads the same (T, C) numbers as (2T, C / 2).
    int64_t C = config->channels, split = formula->paired ? 2 : 1, slots = split * T;
    Row row = {model,
               layer,
               slots,
               C / split,
               C / config->heads,
               columns(qkv, T, C, 0),
               columns(qkv, T, C, 1),
               columns(qkv, T, C, 2),
               out,
               reference_zeros(slots)};
    prepare(config, row.q, T, formula->paired);
    prepare(config, row.k, T, formula->paired);
    for (int64_t slot = 0; slot < slots; slot++)
        for (int64_t t = 0; t <= slot / split; t++) row.documents[slot] += inputs[t] == config->eos_token;
    double *map = reference_zeros(slots);
    formula->attend(&row, map);
    free(map), free(row.q), free(row.k), free(row.v), free(row.documents);
}
