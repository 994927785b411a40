// Single-threaded building blocks for matrices that fit in cache. The GEMM and attention are both made of
// them.
#pragma once

#include "lib/cpu/simd.h"

// The product's sums stay in a tile of registers this large.
enum { TILE_ROWS = 6, TILE_COLS = TILE_VECTORS * LANES };

// out (rows, cols) = a (rows, depth) * b (depth, cols) + addend.
typedef struct {
    float *out;
    int64_t out_stride;
    const float *a;  // element (i, k) is a[i * a_row_stride + k * a_depth_stride], so a may be transposed
    int64_t a_row_stride, a_depth_stride;
    const float *b;  // its rows must be readable up to a whole number of vectors
    int64_t b_stride;
    const float *addend;  // NULL, `out` itself, or with a stride of 0 a bias
    int64_t addend_stride;
    int rows, cols, depth;
} Product;

// Each output sums its products in order of depth, so its bits do not depend on where it lies in a tile.
void multiply(const Product *product);

// out (cols, rows) = in (rows, cols) transposed. Each row of `out` is filled with zeros to a whole vector.
void transpose(float *out, int64_t out_stride, const float *in, int64_t in_stride, int rows, int cols);
