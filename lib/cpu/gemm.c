// Each thread takes a rectangle of the output. It packs a block of b into panels that stay in its L2 cache,
// then runs the rows of a past them, TILE_ROWS at a time, finishing each strip while it is still in L1.
#include "lib/cpu/gemm.h"

#include <assert.h>

#include "lib/cpu/cpu.h"
#include "lib/cpu/tile.h"

enum {
    BLOCK_DEPTH = 384,
    BLOCK_COLS = LANES == 16 ? 384 : 192,  // processors with AVX-512 have at least 1 MiB of L2 a core
    BLOCK_ROWS = 16 * TILE_ROWS,           // of a transposed a, which is packed too
    PACKED_ROWS = 8,                       // TILE_ROWS, padded to a size that one instruction copies
    B_FLOATS = BLOCK_DEPTH * BLOCK_COLS,
    A_FLOATS = BLOCK_DEPTH * PACKED_ROWS * (BLOCK_ROWS / TILE_ROWS),
};

// The part of the product that is being worked on.
typedef struct {
    int64_t row, col, k;
    int rows, cols, depth;
} Block;

int64_t gemm_workspace_floats(const Backend *on) { return (int64_t)cpu_threads(on) * (B_FLOATS + A_FLOATS); }

// Cuts a matrix (depth, cols) into strips (cols / WIDTH, depth, PADDED). The strips lie a multiple of the
// cache's period apart, so each gets several rows at a time, before its line is pushed out by the others.
ALWAYS_INLINE void pack_strips(float *strips, const float *matrix, int64_t stride, int depth, int cols,
                               const int WIDTH, const int PADDED) {
    enum { ROWS_AT_A_TIME = 8 };
    for (int first = 0; first < depth; first += ROWS_AT_A_TIME) {
        int rows = (int)min64(ROWS_AT_A_TIME, depth - first);
        float *to = strips + (int64_t)first * PADDED;
        for (int col = 0; col < cols; col += WIDTH, to += (int64_t)depth * PADDED) {
            const float *from = matrix + first * stride + col;
            if (col + PADDED <= cols)
                for (int64_t k = 0; k < rows; k++)
                    memcpy(to + k * PADDED, from + k * stride, PADDED * sizeof(float));
            else
                for (int64_t k = 0; k < rows; k++)
                    for (int i = 0; i < PADDED; i++)
                        to[k * PADDED + i] = col + i < cols ? from[k * stride + i] : 0;
        }
    }
}

// panels (cols / TILE_COLS, depth, TILE_COLS)
static void pack_b(float *panels, Operand b, Block block) {
    if (b.transposed) {
        for (int64_t j = 0; j < block.cols; j += TILE_COLS)
            transpose(panels + j * block.depth, TILE_COLS, b.data + (block.col + j) * b.stride + block.k,
                      b.stride, (int)min64(TILE_COLS, block.cols - j), block.depth);
        return;
    }
    pack_strips(panels, b.data + block.k * b.stride + block.col, b.stride, block.depth, block.cols, TILE_COLS,
                TILE_COLS);
}

// strips (rows / TILE_ROWS, depth, PACKED_ROWS)
static void pack_transposed_a(float *strips, Operand a, Block block) {
    pack_strips(strips, a.data + block.k * a.stride + block.row, a.stride, block.depth, block.rows, TILE_ROWS,
                PACKED_ROWS);
}

// The GELU epilogues, for the (rows, cols) outputs from `offset` on.
static void finish(const Gemm *g, int64_t offset, int rows, int cols) {
    for (int i = 0; i < rows; i++, offset += g->out_stride) {
        float *out = g->out + offset;
        if (g->gelu_out) gelu_row(g->gelu_out + offset, out, cols);
        if (!g->gelu_before) continue;
        for (int j = 0; j < cols; j += LANES) {
            Vec slope = vec_gelu_slope(vec_load_up_to(g->gelu_before + offset + j, cols - j));
            vec_store_up_to(out + j, slope * vec_load_up_to(out + j, cols - j), cols - j);
        }
    }
}

static void multiply_block(const Gemm *g, Block block, const float *panels, const float *strips) {
    bool first = block.k == 0, last = block.k + block.depth == g->depth;
    Product tile = {.out_stride = g->out_stride, .b_stride = TILE_COLS, .depth = block.depth};
    tile.a_row_stride = g->a.transposed ? 1 : g->a.stride;
    tile.a_depth_stride = g->a.transposed ? PACKED_ROWS : 1;
    tile.addend_stride = first && g->bias ? 0 : g->out_stride;
    for (int64_t i = 0; i < block.rows; i += TILE_ROWS) {
        int64_t offset = (block.row + i) * g->out_stride + block.col;
        tile.rows = (int)min64(TILE_ROWS, block.rows - i);
        tile.a = g->a.transposed ? strips + i / TILE_ROWS * block.depth * PACKED_ROWS
                                 : g->a.data + (block.row + i) * g->a.stride + block.k;
        for (int64_t j = 0; j < block.cols; j += TILE_COLS) {
            tile.cols = (int)min64(TILE_COLS, block.cols - j);
            tile.b = panels + j * block.depth;
            tile.out = g->out + offset + j;
            tile.addend = !first || g->accumulate ? tile.out : g->bias ? g->bias + block.col + j : NULL;
            multiply(&tile);
        }
        if (last) finish(g, offset, tile.rows, block.cols);
    }
}

// The size of the fewest equal pieces, in multiples of `unit` and at most `most`, that cover `total`.
static int64_t even_piece(int64_t total, int64_t most, int64_t unit) {
    return round_up(ceil_div(total, ceil_div(total, most)), unit);
}

static void multiply_rectangle(const Gemm *g, Range rows, Range cols, float *scratch) {
    if (rows.begin == rows.end || cols.begin == cols.end) return;
    float *panels = scratch, *strips = scratch + B_FLOATS;
    // How the depth is cut decides the rounding, so it depends on nothing but the depth.
    int64_t depth_step = even_piece(g->depth, BLOCK_DEPTH, 16);
    int64_t most_cols = B_FLOATS / depth_step / TILE_COLS * TILE_COLS;
    int64_t col_step = even_piece(cols.end - cols.begin, most_cols, TILE_COLS);
    Block block;
    for (block.col = cols.begin; block.col < cols.end; block.col += col_step) {
        block.cols = (int)min64(col_step, cols.end - block.col);
        for (block.k = 0; block.k < g->depth; block.k += depth_step) {
            block.depth = (int)min64(depth_step, g->depth - block.k);
            pack_b(panels, g->b, block);
            for (block.row = rows.begin; block.row < rows.end; block.row += BLOCK_ROWS) {
                block.rows = (int)min64(BLOCK_ROWS, rows.end - block.row);
                if (g->a.transposed) pack_transposed_a(strips, g->a, block);
                multiply_block(g, block, panels, strips);
            }
        }
    }
}

// Into how many bands of rows to cut the output. A thread's time for each unit of depth is its rectangle's
// area, plus the cost of fetching the two operands along its edges.
static int choose_row_bands(const Gemm *g, int threads) {
    enum { FETCH_COST = 24 };  // in multiply-adds
    int best = 1;
    int64_t least = INT64_MAX;
    for (int bands = threads; bands >= 1; bands--) {
        if (threads % bands) continue;
        int64_t rows = round_up(ceil_div(g->rows, bands), TILE_ROWS);
        int64_t cols = round_up(ceil_div(g->cols, threads / bands), TILE_COLS);
        int64_t cost = rows * cols + FETCH_COST * (rows + cols);
        if (cost < least) least = cost, best = bands;
    }
    return best;
}

void gemm(Backend *on, const Gemm *problem) {
    int threads = cpu_threads(on);
    int row_bands = choose_row_bands(problem, threads);
    assert(row_bands > 0);
    int col_bands = threads / row_bands;
#pragma omp parallel for num_threads(threads)
    for (int part = 0; part < threads; part++)
        multiply_rectangle(problem, share_of(problem->rows, TILE_ROWS, part / col_bands, row_bands),
                           share_of(problem->cols, TILE_COLS, part % col_bands, col_bands),
                           floats(on->workspace) + (int64_t)part * (B_FLOATS + A_FLOATS));
}
