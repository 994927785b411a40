// Differential flash attention on tensor cores: both maps in one kernel. With w the second map's weight:
//
//     O = A1 V - w * A2 V             dW = dO V^T, once for both maps
//     delta2 = dO . (A2 V)            dS1 = A1 * (dW - delta1)           dV = (A1 - w * A2)^T dO, once
//     delta1 = dO . O + w * delta2    dS2 = -w * A2 * (dW - delta2)      dw = -delta2
//
// Read attention_standard.cuh first: the kernels here are its three, with a second map. Differences are taken
// in fp32 and rounded once.
#pragma once

#include "lib/cuda/flash.cuh"

// For heads of size D. In `diff` each map has its own keys, the values are 2D wide, and subln follows. In
// `diff2`, which is GATED, the maps share keys and the values are D wide.
template <int D_, bool GATED_, bool DROPOUT_>
struct TwoMaps {
    static constexpr bool GATED = GATED_, DROPOUT = DROPOUT_;
    static constexpr int D = D_, WIDTH = GATED ? D : 2 * D, KEY_SETS = GATED ? 1 : 2;
    static constexpr int BACKWARD_STEP = WIDTH == 256 || (WIDTH == 128 && DROPOUT) ? 16 : 32;
};

#define EACH_MAP(map) UNROLLED for (int map = 0; map < 2; map++)  // NOLINT(bugprone-macro-parentheses)

template <class Shape, int SLOTS>
using BothMapsKeys = KeysAndValues<SLOTS, Shape::D, Shape::WIDTH, Shape::KEY_SETS>;

// ---- O ----------------------------------------------------------------------------------------------------
// Neither map can be normalised until its row ends, so each needs its own sums. A group is two warps, one for
// each map, which share the tiles of K and V; at the end the second hands its result to the first.

template <class Shape>
struct DiffForward {
    static constexpr int ROWS = Shape::WIDTH == 256 ? 16 : 32;
    using Cut = ::Cut<QUERIES, ROWS, Shape::WIDTH >= 128 ? 32 : 64, 64 / ROWS, 2>;
    union {
        SharedTile<Cut::OWN, Shape::D> q[2];
        SharedTile<Cut::OWN, Shape::WIDTH> staging;
    };
    union {
        BothMapsKeys<Shape, Cut::STEP> stages[2];
        float handed_over[Cut::GROUPS][ROWS / 8][Shape::WIDTH / 4][WARP];
    };
};

template <int ROWS, int WIDTH>
DEVICE void apply_subln(Sums<ROWS, WIDTH> &x, const SublnEpilogue &subln) {
    EACH_ROW(i, ROWS) {
        float sum = 0, squares = 0;
        EACH_COLUMN(j, WIDTH) sum += x[i][j];
        float mean = subln.form == SUBLN_LAYER ? quad_sum(sum) / WIDTH : 0;
        EACH_COLUMN(j, WIDTH) x[i][j] -= mean, squares += x[i][j] * x[i][j];
        float factor = subln.form == SUBLN_NONE ? 1 : rsqrtf(quad_sum(squares) / WIDTH + SUBLN_EPSILON);
        EACH_COLUMN(j, WIDTH) x[i][j] *= subln.scale * factor;
    }
    if (subln.gain) EACH_COLUMN(j, WIDTH) EACH_ROW(i, ROWS) x[i][j] *= subln.gain[column_of(j)];
    if (subln.bias) EACH_COLUMN(j, WIDTH) EACH_ROW(i, ROWS) x[i][j] += subln.scale * subln.bias[column_of(j)];
}

template <class Shape>
__global__ void __launch_bounds__(DiffForward<Shape>::Cut::THREADS)
    flash_diff_forward_kernel(const Problem p) {
    using Cut = typename DiffForward<Shape>::Cut;
    constexpr int ROWS = Cut::ROWS, WIDTH = Shape::WIDTH;
    auto &shared = shared_memory<DiffForward<Shape>>();
    const Sweep<Cut, Shape::DROPOUT> sweep(p);
    const Head &head = sweep.head;
    const auto fetch = sweep.fetcher(shared.stages);
    EACH_MAP(map) sweep.fetch_own(shared.q[map], head.queries(p.q, map));
    sweep.start(fetch);

    const int map = warp_number() / Cut::GROUPS;
    const auto &q = hold<WIDTH <= 64>(sweep.own_part(shared.q[map]));
    RunningSoftmax<ROWS, WIDTH> softmax(p.attention.plus_one);
    sweep.run(fetch, [&](int stage, int first) {
        softmax.absorb(sweep, dot_products(q, shared.stages[stage].k(map)), shared.stages[stage].v, first);
    });
    sweep.write(head.line(p.log_sums, map), softmax.finish());

    auto &out = softmax.out;
    auto &second = shared.handed_over[sweep.group];
    // A2 V is kept without dropout's scale. For a row that sees one key it is then that key's value exactly,
    // and so is delta2; subln can magnify such a row's gradient a hundred times, and any rounding with it.
    if (map == 1) {
        EACH_CELL(i, j, ROWS, WIDTH) second[i][j][lane_number()] = out[i][j];
        store(head.outputs(p.second), sweep.mine, out, sweep.own_part(shared.staging));
    }
    __syncthreads();
    if (map == 1) return;
    const auto w = sweep.read(head.line(p.weights));
    EACH_CELL(i, j, ROWS, WIDTH) out[i][j] -= w[i] * second[i][j][lane_number()];
    out *= sweep.dropout_scale();
    store(head.outputs(p.out), sweep.mine, out, sweep.own_part(shared.staging));
    if constexpr (!Shape::GATED) {
        apply_subln(out, p.subln);
        store(head.outputs(p.subln.normalised), sweep.mine, out, sweep.own_part(shared.staging));
    }
}

// ---- dQ and dw, and the deltas for the next kernel --------------------------------------------------------

template <class Shape>
struct DiffQueries {
    using Cut = ::Cut<QUERIES, 16, Shape::BACKWARD_STEP>;
    SharedTile<Cut::OWN, Shape::D> q[2];
    SharedTile<Cut::OWN, Shape::WIDTH> d_out;
    BothMapsKeys<Shape, Cut::STEP> stages[2];
};

template <class Shape>
__global__ void __launch_bounds__(DiffQueries<Shape>::Cut::THREADS)
    flash_diff_queries_kernel(const Problem p) {
    using Cut = typename DiffQueries<Shape>::Cut;
    constexpr int ROWS = Cut::ROWS, D = Shape::D, WIDTH = Shape::WIDTH;
    auto &shared = shared_memory<DiffQueries<Shape>>();
    const Sweep<Cut, Shape::DROPOUT> sweep(p);
    const Head &head = sweep.head;
    const auto fetch = sweep.fetcher(shared.stages);
    EACH_MAP(map) sweep.fetch_own(shared.q[map], head.queries(p.q, map));
    const Slots d_outputs = head.outputs(p.d_out);
    sweep.fetch_own(shared.d_out, d_outputs);

    const auto w = sweep.read(head.line(p.weights));
    PerRow<ROWS> log_sum[2], d_w,
        delta[] = {row_dots<ROWS, WIDTH>(d_outputs, head.outputs(p.out), sweep.mine),
                   row_dots<ROWS, WIDTH>(d_outputs, head.outputs(p.second), sweep.mine)};
    EACH_ROW(i, ROWS) delta[1][i] *= sweep.dropout_scale();
    EACH_ROW(i, ROWS) delta[0][i] += w[i] * delta[1][i], d_w[i] = -delta[1][i];
    EACH_MAP(map) sweep.write(head.line(p.deltas, map), delta[map]);
    sweep.write(head.line(p.d_weights), d_w);
    EACH_MAP(map) log_sum[map] = sweep.read(head.line(p.log_sums, map));
    sweep.start(fetch);

    const auto &q1 = hold<D <= 64>(sweep.own_part(shared.q[0])),
               &q2 = hold<D <= 64>(sweep.own_part(shared.q[1]));
    const auto &d_out = hold<D <= 64>(sweep.own_part(shared.d_out));
    Sums<ROWS, D> d_q[2];
    sweep.run(fetch, [&](int stage, int first) {
        auto &other = shared.stages[stage];
        const auto kept = sweep.dropout(first, sweep.dropout_scale());
        Sums<ROWS, Cut::STEP> scores[] = {dot_products(q1, other.k(0)), dot_products(q2, other.k(1))};
        EACH_MAP(map) sweep.mask(scores[map], first);
        const auto d_weights = dot_products(d_out, other.v);
        EACH_CELL(i, j, ROWS, Cut::STEP) {
            float d_weight = d_weights[i][j] * kept(i, j);
            EACH_MAP(map)
            scores[map][i][j] = sweep.weight(scores[map][i][j], log_sum[map][i]) * (d_weight - delta[map][i]);
        }
        EACH_MAP(map) add_product(d_q[map], rounded(scores[map]), other.k(map));
    });
    EACH_CELL(i, j, ROWS, D) d_q[1][i][j] *= -w[i];  // the same along a row, so it could wait until now
    EACH_MAP(map) {
        d_q[map] *= p.attention.scale;
        store(head.queries(p.d_q, map), sweep.mine, d_q[map], sweep.own_part(shared.q[map]));
    }
}

// ---- dK and dV --------------------------------------------------------------------------------------------

// With values 256 wide, the two gradients do not fit a warp's registers together, and each has a launch.
enum Wanted { ONLY_KEYS, ONLY_VALUES, KEYS_AND_VALUES };

enum { LOG_SUMS = 0, DELTAS = 2, GATES = 4 };  // where each begins among the lines

template <class Shape>
struct DiffKeys {
    using Cut = ::Cut<KEYS, 16, Shape::BACKWARD_STEP>;
    static constexpr int LINES = Shape::GATED ? 5 : 4;  // lambda is one number, and needs no line
    BothMapsKeys<Shape, Cut::OWN> own;
    struct {
        SharedTile<Cut::STEP, Shape::D> q[2];
        SharedTile<Cut::STEP, Shape::WIDTH> d_out;
        SharedLines<LINES, Cut::STEP> lines;
    } stages[2];
};

template <class Shape, Wanted WANTED>
__global__ void __launch_bounds__(DiffKeys<Shape>::Cut::THREADS, 1) flash_diff_keys_kernel(const Problem p) {
    using Cut = typename DiffKeys<Shape>::Cut;
    constexpr int ROWS = Cut::ROWS, STEP = Cut::STEP;
    auto &shared = shared_memory<DiffKeys<Shape>>();
    const Sweep<Cut, Shape::DROPOUT> sweep(p);
    const Head &head = sweep.head;
    const Feed<Shape::D, Cut::THREADS> queries(head.queries(p.q));
    const Feed<Shape::WIDTH, Cut::THREADS> d_outputs(head.outputs(p.d_out));
    const LineFeed<DiffKeys<Shape>::LINES, STEP, Cut::THREADS> lines(p.slots, [&](int line) {
        return line >= GATES ? head.line(p.weights)
                             : head.line(line >= DELTAS ? p.deltas : p.log_sums, line % 2);
    });
    const float second_scale = Shape::GATED ? 1 : -p.weights[0];  // being constant, -lambda can wait for dK2
    auto fetch = [&](int stage, int first) {
        auto &other = shared.stages[stage];
        queries.template fetch<2>(other.q, first);
        d_outputs.fetch(&other.d_out, first);
        lines.fetch(other.lines, first);
    };
    UNROLLED for (int set = 0; set < Shape::KEY_SETS; set++)
        sweep.fetch_own(shared.own.k(set), head.keys(p.k, set));
    if (WANTED != ONLY_VALUES) sweep.fetch_own(shared.own.v, head.values(p.v));
    sweep.start(fetch);

    Sums<ROWS, Shape::D> d_k[Shape::KEY_SETS];
    Sums<ROWS, Shape::WIDTH> d_v;
    sweep.run(fetch, [&](int stage, int first) {
        auto &other = shared.stages[stage];
        const auto kept = sweep.dropout(first, sweep.dropout_scale());
        Sums<ROWS, STEP> maps[2], weights;  // A1; A2, or -gate * A2; and W
        EACH_MAP(map) maps[map] = dot_products(sweep.own_part(shared.own.k(map)), other.q[map]);
        EACH_MAP(map) sweep.mask(maps[map], first);
        EACH_MAP(map) {
            const auto log_sum = other.lines.by_column(LOG_SUMS + map);
            EACH_CELL(i, j, ROWS, STEP) maps[map][i][j] = sweep.weight(maps[map][i][j], log_sum[j]);
        }
        if constexpr (Shape::GATED) {
            const auto gate = other.lines.by_column(GATES);
            EACH_CELL(i, j, ROWS, STEP) maps[1][i][j] *= -gate[j];
        }
        EACH_CELL(i, j, ROWS, STEP)
        weights[i][j] = (maps[0][i][j] + second_scale * maps[1][i][j]) * kept(i, j);
        if (WANTED != ONLY_KEYS) add_product(d_v, rounded(weights), other.d_out);
        if (WANTED == ONLY_VALUES) return;
        const auto d_weights = dot_products(sweep.own_part(shared.own.v), other.d_out);
        EACH_MAP(map) {
            const auto delta = other.lines.by_column(DELTAS + map);
            EACH_CELL(i, j, ROWS, STEP)
            maps[map][i][j] *= d_weights[i][j] * kept(i, j) - delta[j];
            add_product(d_k[map % Shape::KEY_SETS], rounded(maps[map]), other.q[map]);
        }
    });
    if (WANTED != ONLY_KEYS) store(head.values(p.d_v), sweep.mine, d_v, sweep.own_part(shared.own.v));
    UNROLLED for (int set = 0; WANTED != ONLY_VALUES && set < Shape::KEY_SETS; set++) {
        d_k[set] *= p.attention.scale * (set == 1 ? second_scale : 1);
        store(head.keys(p.d_k, set), sweep.mine, d_k[set], sweep.own_part(shared.own.k(set)));
    }
}

// ---- Launching --------------------------------------------------------------------------------------------

template <bool GATED>
void launch_diff_forward(Backend *on, const Problem &problem) {
    with_constants(problem, [&](auto size, auto dropout) {
        using Shape = TwoMaps<decltype(size)::value, GATED, decltype(dropout)::value>;
        launch_sweep<DiffForward<Shape>>(on, flash_diff_forward_kernel<Shape>, problem);
    });
}

template <bool GATED>
void launch_diff_backward(Backend *on, const Problem &problem) {
    with_constants(problem, [&](auto size, auto dropout) {
        using Shape = TwoMaps<decltype(size)::value, GATED, decltype(dropout)::value>;
        launch_sweep<DiffQueries<Shape>>(on, flash_diff_queries_kernel<Shape>, problem);
        if constexpr (Shape::WIDTH == 256) {
            launch_sweep<DiffKeys<Shape>>(on, flash_diff_keys_kernel<Shape, ONLY_KEYS>, problem);
            launch_sweep<DiffKeys<Shape>>(on, flash_diff_keys_kernel<Shape, ONLY_VALUES>, problem);
        } else {
            launch_sweep<DiffKeys<Shape>>(on, flash_diff_keys_kernel<Shape, KEYS_AND_VALUES>, problem);
        }
    });
}
