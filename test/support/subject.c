#include "test/support/subject.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "lib/batch.h"
#include "lib/cli/options.h"
#include "lib/random.h"
#include "test/support/check.h"

// ---- Cases

const Field case_fields[] = {
    {"batch", "rows", FIELD_INT, offsetof(Case, batch), .min = 1, .max = 4096},
    {"context", "tokens in a row", FIELD_INT, offsetof(Case, context), .min = 1, .max = 65536},
    {"recompute", "as in training", FIELD_INT, offsetof(Case, recompute), .max = 2},
    {"dropout", "as in training", FIELD_REAL, offsetof(Case, dropout), .max = 0.999},
    {"seed", "of the weights and tokens", FIELD_INT64, offsetof(Case, seed), .max = 1e15},
    {"threads", "0 is one a core", FIELD_INT, offsetof(Case, machine.threads), .max = 1024},
    {"precision", "of the backend", FIELD_CHOICE, offsetof(Case, machine.precision),
     .choice = precision_name},
    {0},
};

Case case_default(void) {
    Case test_case = {.config = config_default(),
                      .batch = 2,
                      .context = 13,
                      .seed = 1,
                      .machine.precision = PRECISION_FP32};
    test_case.config.layers = 2;
    test_case.config.heads = 4;
    test_case.config.channels = 32;
    test_case.config.vocab = 23;
    test_case.config.position = POSITION_ROPE;
    return test_case;
}

bool case_settle(Case *test_case, Error *error) {
    test_case->config.positions = test_case->context;
    if (test_case->config.eos_token >= test_case->config.vocab)
        test_case->config.eos_token = test_case->config.vocab - 1;
    return config_check(&test_case->config, error);
}

bool case_parse(Case *test_case, const char *options, Error *error) {
    static const FieldGroup groups[] = {
        {"Size", size_fields, 0}, {"Variant", variant_fields, 0}, {"Case", case_fields, 0}, {0}};
    char text[1024], *words[128];
    snprintf(text, sizeof text, "%s", options);
    int count = 0;
    for (char *word = strtok(text, " "); word; word = strtok(NULL, " ")) words[count++] = word;

    *test_case = case_default();
    Arguments arguments;
    bool ok =
        arguments_parse(&arguments, &(Syntax){.command = "test", .groups = groups}, count, words, error) &&
        arguments_apply(&arguments, test_case, &test_case->config.layers, error) &&
        case_settle(test_case, error);
    arguments_free(&arguments);
    return ok;
}

Case case_of(const char *format, ...) {
    char options[1024];
    va_list list;
    va_start(list, format);
    vsnprintf(options, sizeof options, format, list);
    va_end(list);
    Case test_case;
    MUST(case_parse(&test_case, options, &setup_error));
    return test_case;
}

// ---- Subjects

static void give_large_weights(Subject *subject, uint64_t seed) {
    Model *model = &subject->model;
    for (int i = 0; i < model->parameters.count; i++) {
        Parameter *p = &model->parameters.table[i];
        bool embedding = p == model->wte || p == model->wpe, is_lambda = p->rank == 1 && p->deviation > 0;
        if (p->rank == 2) p->deviation = embedding ? 2 / sqrt((double)p->cols) : 1.2 / sqrt((double)p->rows);
        if (p->rank == 1) p->deviation = is_lambda ? 0.5 / pow((double)p->cols, 0.25) : 0.2;
    }
    MUST(parameters_initialise(&model->parameters, subject->on, seed, &setup_error));
}

static void give_random_tokens(Batch *batch, const ModelConfig *config, uint64_t seed) {
    uint64_t stream = random_stream(seed, "test tokens");
    for (int64_t n = 0; n < batch_tokens(batch); n++) {
        bool starts_document = random_bits(stream, 3 * n) % 12 == 0;
        batch->inputs[n] = starts_document ? config->eos_token
                                           : (int32_t)(random_bits(stream, 3 * n + 1) % (config->vocab - 1));
        batch->targets[n] = (int32_t)(random_bits(stream, 3 * n + 2) % config->vocab);
    }
    batch_find_documents(batch, config->eos_token);
}

static void allocate(Subject *subject, const Case *test_case, BackendMaker maker) {
    ModelUse use = {.rows = test_case->batch,
                    .length = test_case->context,
                    .training = true,
                    .recompute = test_case->recompute,
                    .dropout = test_case->dropout > 0};
    subject->on = maker(&test_case->machine, &setup_error);
    MUST(subject->on && subject->on->open(subject->on, &setup_error));
    MUST(model_create(&subject->model, &test_case->config, use, subject->on, &setup_error));
    MUST(model_allocate(&subject->model, &setup_error));
    MUST(batch_create(&subject->batch, use.rows, use.length, &setup_error));
    subject->batch.dropout = batch_dropout(test_case->dropout, test_case->seed, 0, 0);
    subject->size = parameters_total(&subject->model.parameters);
    give_random_tokens(&subject->batch, &test_case->config, test_case->seed);
}

void subject_create(Subject *subject, const Case *test_case, BackendMaker maker) {
    allocate(subject, test_case, maker);
    give_large_weights(subject, test_case->seed);
}

void subject_create_untrained(Subject *subject, const Case *test_case, BackendMaker maker) {
    allocate(subject, test_case, maker);
    MUST(parameters_initialise(&subject->model.parameters, subject->on, test_case->seed, &setup_error));
}

void subject_free(Subject *subject) {
    batch_free(&subject->batch);
    model_free(&subject->model);
    subject->on->destroy(subject->on);
}

float *subject_logits(Subject *subject) {
    Model *model = &subject->model;
    int64_t N = batch_tokens(&subject->batch);
    float *logits = new_floats(N * model->config.vocab);
    model_forward(model, &subject->batch);
    subject->on->logits(subject->on, logits, model->wte, model->ln_f.out, 0, N);
    return logits;
}

static float *read_all(Subject *subject, bool gradients) {
    float *all = new_floats(subject->size), *at = all;
    for (int i = 0; i < subject->model.parameters.count; i++) {
        const Parameter *p = &subject->model.parameters.table[i];
        subject->on->read(subject->on, at, gradients ? p->grad : p->value);
        at += parameter_size(p);
    }
    return all;
}

float *subject_weights(Subject *subject) { return read_all(subject, false); }

float *subject_take_gradients(Subject *subject) {
    float *gradients = read_all(subject, true);
    subject->on->zero(subject->on, subject->model.parameters.gradients);
    return gradients;
}

// Returns the mean loss, and the squared norm of its gradient.
static Totals accumulate(Subject *subject) {
    double tokens = (double)batch_tokens(&subject->batch);
    Totals totals;
    model_accumulate(&subject->model, &subject->batch, (float)(1 / tokens));
    MUST(subject->on->collect(subject->on, &totals, subject->model.parameters.gradients, &setup_error));
    totals.loss /= tokens;
    return totals;
}

float *subject_gradients(Subject *subject, double *loss) {
    Totals totals = accumulate(subject);
    if (loss) *loss = totals.loss;
    return subject_take_gradients(subject);
}

double subject_step(Subject *subject, int64_t step, double learning_rate) {
    const Optimiser optimiser = {.weight_decay = 0.1, .beta1 = 0.9, .beta2 = 0.95, .clip = 1};
    Totals totals = accumulate(subject);
    model_update(&subject->model, &optimiser, step, learning_rate, sqrt(totals.squared_norm));
    return totals.loss;
}

double worst_gradient_error(const Subject *subject, const float *got, const float *expected,
                            const char **worst) {
    double floor = 1e-3 * norm_of(expected, subject->size), largest = -1;
    for (int i = 0; i < subject->model.parameters.count; i++) {
        const Parameter *p = &subject->model.parameters.table[i];
        double error = relative_error(got, expected, parameter_size(p), floor);
        if (error > largest) largest = error, *worst = p->name;
        got += parameter_size(p);
        expected += parameter_size(p);
    }
    return largest;
}
