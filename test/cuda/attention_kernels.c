// One layer's attention kernels in bf16, against the CPU's in fp32 on the same rounded inputs.
#include <math.h>

#include "lib/attention/slots.h"
#include "lib/random.h"
#include "test/cuda/checks.h"
#include "test/support/check.h"

static void write_random(Backend *on, Tensor to, uint64_t stream) {
    float *values = new_floats(to.rows * to.cols);
    random_normals(values, to.rows * to.cols, stream, 0, 1);
    round_to_bf16(values, to.rows * to.cols);
    on->write(on, to, values);
    free(values);
}

typedef struct {
    Tensor out, d_qkv;  // in host memory
} Results;

static Tensor read_back(Backend *on, Tensor from) {
    Tensor copy = {new_floats(from.rows * from.cols), from.rows, from.cols, FP32};
    on->read(on, copy.data, from);
    return copy;
}

static Results run_attention(Subject *subject) {
    Backend *on = subject->on;
    Model *model = &subject->model;
    AttentionLayer *layer = &model->blocks[0].attention;
    Tensor in = model->blocks[0].ln_1.out, d_out = model->branch, qkv = layer->problem.qkv;
    Tensor d_qkv = tensor_view(model->d_wide, 0, qkv.rows, qkv.cols);
    on->load_batch(on, &subject->batch);
    write_random(on, in, 1), write_random(on, qkv, 2), write_random(on, d_out, 3);
    if (layer->kind->side_forward) layer->kind->side_forward(on, layer, in);
    layer->kind->forward(on, layer);
    layer->kind->backward(on, d_qkv, layer, d_out);
    Totals unused;
    MUST(on->collect(on, &unused, (Tensor){0}, &setup_error));
    return (Results){read_back(on, layer->problem.out), read_back(on, d_qkv)};
}

// In a row of one token, dq and dk are 0 and have no relative error. There the measure is all of d_qkv.
static double columns_error(Tensor got, Tensor expected, int64_t first, int64_t count) {
    float *a = new_floats(got.rows * count), *b = new_floats(got.rows * count);
    for (int64_t i = 0; i < got.rows * count; i++) {
        int64_t at = i / count * got.cols + first + i % count;
        a[i] = ((float *)got.data)[at], b[i] = ((float *)expected.data)[at];
    }
    double whole = norm_of(expected.data, got.rows * got.cols);
    bool is_zero = norm_of(b, got.rows * count) < 1e-5 * whole;
    double error = relative_error(a, b, got.rows * count, is_zero ? whole : 0);
    free(a), free(b);
    return error;
}

double attention_error(const Case *on_gpu, const Case *on_cpu, bool report) {
    Twins twins;
    twins_create(&twins, on_gpu, on_cpu);
    Results got = run_attention(&twins.gpu), expected = run_attention(&twins.cpu);
    const Attention *problem = &twins.cpu.model.blocks[0].attention.problem;
    int64_t C = got.out.cols, queries = (int64_t)query_heads(problem) * problem->head_size;
    double worst = note_error(0, "out", columns_error(got.out, expected.out, 0, C), report);
    worst = note_error(worst, "dq", columns_error(got.d_qkv, expected.d_qkv, 0, queries), report);
    worst = note_error(worst, "dk", columns_error(got.d_qkv, expected.d_qkv, queries, C), report);
    worst = note_error(worst, "dv",
                       columns_error(got.d_qkv, expected.d_qkv, queries + C, got.d_qkv.cols - queries - C),
                       report);
    free(got.out.data), free(got.d_qkv.data), free(expected.out.data), free(expected.d_qkv.data);
    twins_free(&twins);
    return worst;
}

void check_attention(const char *name, const Case *test_case) {
    Case alone = *test_case;
    alone.config.layers = 1;
    alone.config.key_offset[0] = KEY_OFFSET_NONE;  // the step before attention makes that
    // Under plus-one, a row with one key can have two weights that nearly cancel. Subln then magnifies that
    // row's gradient, and its rounding to bf16, past all the others'. docs/cuda.md gives the size of this.
    if (alone.config.softmax == SOFTMAX_PLUS_ONE) alone.config.subln = SUBLN_NONE;
    alone.machine.precision = PRECISION_BF16;
    printf("relative errors with %s\n", name);
    double worst = attention_error(&alone, &alone, true);
    check(worst <= BF16_KERNEL_TOLERANCE, "attention in bf16 (worst %.1e): %s", worst, name);
}
