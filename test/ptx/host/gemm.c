// The arithmetic behind the cuBLAS stand-ins. Sums are kept in fp32, and the result is rounded once.
#include "gemm.h"

#include <stdlib.h>
#include <string.h>

#include "../interpreter/numbers.h"

enum { TILE_ROWS = 16, TILE_COLUMNS = 8 };  // a tile of sums stays in vector registers

size_t element_bytes(const Matrix *matrix) { return matrix->type == CUDA_R_32F ? 4 : 2; }

size_t matrix_bytes(const Matrix *matrix) {
    if (!matrix->rows || !matrix->columns) return 0;
    size_t last = (matrix->batches - 1) * matrix->batch_stride + (matrix->columns - 1) * matrix->leading;
    return (last + matrix->rows) * element_bytes(matrix);
}

static void *column_of(const Matrix *matrix, size_t column) {
    size_t size = element_bytes(matrix);
    return device_bytes(matrix->address + column * matrix->leading * size, matrix->rows * size);
}

static void read_column(f32 *out, const Matrix *matrix, size_t column) {
    const u16 *halves = column_of(matrix, column);
    if (matrix->type == CUDA_R_32F) memcpy(out, halves, matrix->rows * sizeof(f32));
    if (matrix->type == CUDA_R_16BF)
        for (size_t i = 0; i < matrix->rows; i++) out[i] = f32_of_bf16(halves[i]);
    if (matrix->type == CUDA_R_16F)
        for (size_t i = 0; i < matrix->rows; i++) out[i] = f32_of_f16(halves[i]);
}

static void write_column(const Matrix *matrix, size_t column, const f32 *values) {
    u16 *halves = column_of(matrix, column);
    if (matrix->type == CUDA_R_32F) memcpy(halves, values, matrix->rows * sizeof(f32));
    if (matrix->type == CUDA_R_16BF)
        for (size_t i = 0; i < matrix->rows; i++) halves[i] = bf16_of_f32(values[i]);
    if (matrix->type == CUDA_R_16F)
        for (size_t i = 0; i < matrix->rows; i++) halves[i] = f16_of_f32(values[i]);
}

// Copies an operand into panels of `width` lines, each stored depth by depth: [line / width][depth][line %
// width]. A line is a row of op(A) or a column of op(B).
static inline f32 *pack(const Matrix *matrix, bool lines_are_columns, size_t width, bool tf32) {
    size_t lines = lines_are_columns ? matrix->columns : matrix->rows;
    size_t depth = lines_are_columns ? matrix->rows : matrix->columns, padded = ROUND_UP(lines, width);
    f32 *packed = zeroed(padded * depth * sizeof(f32)), *column = zeroed(MAX(padded, depth) * sizeof(f32));
    for (size_t j = 0; j < matrix->columns; j++) {
        read_column(column, matrix, j);
        if (lines_are_columns)
            for (size_t k = 0; k < depth; k++)
                packed[(j / width * depth + k) * width + j % width] = column[k];
        else
            for (size_t i = 0; i < padded; i += width)
                memcpy(&packed[i * depth + j * width], &column[i], width * sizeof(f32));
    }
    for (size_t i = 0; tf32 && i < padded * depth; i++)
        packed[i] = f32_of_bits(bits_of_f32(packed[i]) & ~0x1fffU);
    free(column);
    return packed;
}

static void multiply_tile(f32 *out, size_t out_rows, const f32 *a, const f32 *b, size_t depth) {
    typedef f32 TileColumn __attribute__((vector_size(TILE_ROWS * sizeof(f32)), aligned(sizeof(f32))));
    TileColumn sums[TILE_COLUMNS] = {{0}};
    for (size_t k = 0; k < depth; k++)
        for (int j = 0; j < TILE_COLUMNS; j++)
            sums[j] += ((const TileColumn *)a)[k] * b[k * TILE_COLUMNS + j];
    for (int j = 0; j < TILE_COLUMNS; j++) *(TileColumn *)&out[j * out_rows] = sums[j];
}

static inline f32 gelu_tanh(f32 x) { return hyperbolic_tangent(0.797884561F * (x + 0.044715F * x * x * x)); }
static inline f32 gelu(f32 x) { return 0.5F * x * (1 + gelu_tanh(x)); }

static inline f32 gelu_slope(f32 x) {
    f32 t = gelu_tanh(x);
    return 0.5F * (1 + t) + 0.5F * x * (1 - t * t) * 0.797884561F * (1 + 3 * 0.044715F * x * x);
}

// `bias` is added to the column, or gathers its sum.
static void finish_column(const Gemm *gemm, size_t j, f32 *column, f32 *bias, f32 *scratch) {
    u32 epilogue = gemm->operation.epilogue;
    size_t m = gemm->d.rows;
    for (size_t i = 0; i < m; i++) column[i] *= gemm->alpha;
    if (gemm->beta != 0) {  // otherwise C is not read, and a NaN in it does no harm
        read_column(scratch, &gemm->c, j);
        for (size_t i = 0; i < m; i++) column[i] += gemm->beta * scratch[i];
    }
    if (epilogue & ADD_BIAS)
        for (size_t i = 0; i < m; i++) column[i] += bias[i];
    if (epilogue & GELU && epilogue & USES_AUX) write_column(&gemm->aux, j, column);
    if (epilogue & GELU)
        for (size_t i = 0; i < m; i++) column[i] = gelu(column[i]);
    if (epilogue & GELU_GRADIENT) {
        read_column(scratch, &gemm->aux, j);
        for (size_t i = 0; i < m; i++) column[i] *= gelu_slope(scratch[i]);
    }
    if (epilogue & SUM_RESULT)
        for (size_t i = 0; i < m; i++) bias[i] += column[i];
    write_column(&gemm->d, j, column);
}

static void sum_lines(f32 *sums, size_t lines, const f32 *packed, size_t width, size_t depth) {
    for (size_t i = 0; i < lines; i++)
        for (size_t k = 0; k < depth; k++) sums[i] += packed[(i / width * depth + k) * width + i % width];
}

static void multiply(const Gemm *gemm) {
    const Operation *operation = &gemm->operation;
    size_t m = ROUND_UP(gemm->d.rows, TILE_ROWS), n = gemm->d.columns;
    size_t depth = operation->transpose_a ? gemm->a.rows : gemm->a.columns;
    bool tf32 =
        operation->compute_type == CUBLAS_COMPUTE_32F_FAST_TF32 && settings()->device.architecture >= 80;
    f32 *a = pack(&gemm->a, operation->transpose_a, TILE_ROWS, tf32);
    f32 *b = pack(&gemm->b, !operation->transpose_b, TILE_COLUMNS, tf32);
    f32 *strip = zeroed(m * (TILE_COLUMNS + 1) * sizeof(f32)), *bias = zeroed(MAX(m, n) * sizeof(f32));
    if (operation->epilogue & ADD_BIAS) read_column(bias, &gemm->bias, 0);
    for (size_t first = 0; first < n; first += TILE_COLUMNS) {
        for (size_t i = 0; i < m; i += TILE_ROWS)
            multiply_tile(&strip[i], m, &a[i * depth], &b[first * depth], depth);
        for (size_t j = first; j < MIN(n, first + TILE_COLUMNS); j++)
            finish_column(gemm, j, &strip[(j - first) * m], bias, &strip[TILE_COLUMNS * m]);
    }
    if (operation->epilogue & SUM_A) sum_lines(bias, gemm->d.rows, a, TILE_ROWS, depth);
    if (operation->epilogue & SUM_B) sum_lines(bias, n, b, TILE_COLUMNS, depth);
    if (operation->epilogue & (SUM_RESULT | SUM_A | SUM_B)) write_column(&gemm->bias, 0, bias);
    free(a), free(b), free(strip), free(bias);
}

void run_gemm(void *argument) {
    Gemm *gemm = argument;
    device_fill(gemm->workspace, NAN_BYTE, gemm->workspace_bytes);  // as the real library may
    for (int batch = 0; batch < gemm->d.batches; batch++) {
        multiply(gemm);
        Matrix *matrices[] = {&gemm->a, &gemm->b, &gemm->c, &gemm->d};
        for (int i = 0; i < 4; i++)
            matrices[i]->address += matrices[i]->batch_stride * element_bytes(matrices[i]);
    }
}
