#include "lib/cpu/tile.h"

#include <stdbool.h>

#include "lib/numbers.h"

#define UNROLLED _Pragma("GCC unroll 16")

// Stores a tile that is short of rows or ends within a vector.
static void store_ragged(const Product *p, const float *sums, int row, int col, int rows, int cols) {
    for (int64_t i = 0; i < rows; i++) {
        for (int j = 0; j < cols; j += LANES) {
            Vec sum = vec_load(sums + i * TILE_COLS + j);
            if (p->addend)
                sum = sum + vec_load_up_to(p->addend + (row + i) * p->addend_stride + col + j, cols - j);
            vec_store_up_to(p->out + (row + i) * p->out_stride + col + j, sum, cols - j);
        }
    }
}

// One tile of ROWS by VECTORS. Both are constants at each call, so the sums live in registers.
ALWAYS_INLINE void multiply_tile(const Product *p, int row, int col, const int ROWS, const int VECTORS) {
    int rows = (int)min64(ROWS, p->rows - row), cols = (int)min64((int64_t)VECTORS * LANES, p->cols - col);
    const float *a[TILE_ROWS], *b = p->b + col;
    float *out = p->out + row * p->out_stride + col;
    const int64_t a_step = p->a_depth_stride, b_step = p->b_stride, out_stride = p->out_stride;
    Vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int i = 0; i < ROWS; i++) {
        a[i] = p->a + (row + min64(i, rows - 1)) * p->a_row_stride;  // a missing row repeats the last
        UNROLLED for (int64_t j = 0; j < VECTORS; j++) {
            sums[i][j] = vec_set(0);
            if (j * LANES % 16 == 0) __builtin_prefetch(out + min64(i, rows - 1) * out_stride + j * LANES, 1);
        }
    }

    _Pragma("GCC unroll 4") for (int64_t k = 0, at = 0, depth = p->depth; k < depth;
                                 k++, at += a_step, b += b_step) {
        Vec b_row[TILE_VECTORS];
        UNROLLED for (int64_t j = 0; j < VECTORS; j++) b_row[j] = vec_load(b + j * LANES);
        UNROLLED for (int i = 0; i < ROWS; i++) {
            Vec a_value = vec_set(a[i][at]);
            UNROLLED for (int j = 0; j < VECTORS; j++) sums[i][j] = vec_fma(a_value, b_row[j], sums[i][j]);
        }
    }

    float ragged[TILE_ROWS * TILE_COLS];
    bool whole = rows == ROWS && cols == VECTORS * LANES;
    if (whole && p->addend) {
        const float *addend = p->addend + row * p->addend_stride + col;
        UNROLLED for (int i = 0; i < ROWS; i++) {
            UNROLLED for (int64_t j = 0; j < VECTORS; j++) sums[i][j] +=
                vec_load(addend + i * p->addend_stride + j * LANES);
        }
    }
    float *to = whole ? out : ragged;
    int64_t to_stride = whole ? out_stride : TILE_COLS;
    UNROLLED for (int i = 0; i < ROWS; i++) {
        UNROLLED for (int64_t j = 0; j < VECTORS; j++) vec_store(to + i * to_stride + j * LANES, sums[i][j]);
    }
    if (!whole) store_ragged(p, ragged, row, col, rows, cols);
}

// All the rows of one strip of columns.
ALWAYS_INLINE void multiply_strip(const Product *p, int col, const int VECTORS) {
    int row = 0;
    // Eight rows go as four and four: a tile of two has too few sums to keep the multipliers busy.
    for (; p->rows - row > 4 && p->rows - row != 8; row += TILE_ROWS)
        multiply_tile(p, row, col, TILE_ROWS, VECTORS);
    for (; row < p->rows; row += 4) multiply_tile(p, row, col, 4, VECTORS);
}

void multiply(const Product *product) {
    const Product p = *product;  // a local copy, which the compiler knows that no store can change
    for (int col = 0; col < p.cols; col += TILE_COLS) {
        int vectors = (int)ceil_div(p.cols - col, LANES);
        if (vectors >= TILE_VECTORS)
            multiply_strip(&p, col, TILE_VECTORS);
        else if (TILE_VECTORS > 2 && vectors == 3)
            multiply_strip(&p, col, TILE_VECTORS - 1);
        else if (TILE_VECTORS > 2 && vectors == 2)
            multiply_strip(&p, col, 2);
        else
            multiply_strip(&p, col, 1);
    }
}

// Interleaving the first half of the rows with the second, log2(LANES) times, transposes a square.
ALWAYS_INLINE void transpose_square(float *out, int64_t out_stride, const float *in, int64_t in_stride,
                                    int64_t rows, int64_t cols) {
    Vec square[LANES], zipped[LANES + 1];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] =
        i < rows ? vec_load_up_to(in + i * in_stride, cols) : vec_set(0);
    UNROLLED for (int width = 1; width < LANES; width *= 2) {
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            zipped[i] = vec_zip_low(square[i / 2], square[(i + LANES) / 2]);
            zipped[i + 1] = vec_zip_high(square[i / 2], square[(i + LANES) / 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < cols) vec_store(out + i * out_stride, square[i]);
    }
}

void transpose(float *out, int64_t out_stride, const float *in, int64_t in_stride, int rows, int cols) {
    for (int i = 0; i < rows; i += LANES) {
        for (int j = 0; j < cols; j += LANES) {
            float *to = out + j * out_stride + i;
            const float *from = in + i * in_stride + j;
            if (i + LANES <= rows && j + LANES <= cols)
                transpose_square(to, out_stride, from, in_stride, LANES, LANES);
            else
                transpose_square(to, out_stride, from, in_stride, rows - i, cols - j);
        }
    }
}
