// Flash attention on tensor cores, for heads of size D:
//
//     A = softmax(scale * Q K^T)      dA = dO V^T                 dQ = scale * dS K
//     O = A V                         dS = A * (dA - delta)       dK = scale * dS^T Q
//                                     delta = each row's dO . O   dV = A^T dO
//
// No A is stored; the backward pass makes its tiles again from each row's log_sum. It is two kernels, one
// that owns queries and one that owns keys, so that every gradient has a single writer and its bits never
// vary.
#pragma once

#include "lib/cuda/flash.cuh"

// ---- O ----------------------------------------------------------------------------------------------------

template <int D>
struct StandardForward {
    using Cut = ::Cut<QUERIES, 32, D == 128 ? 32 : 64>;
    SharedTile<Cut::OWN, D> q;
    KeysAndValues<Cut::STEP, D> stages[2];
};

template <int D, bool DROPOUT>
__global__ void __launch_bounds__(StandardForward<D>::Cut::THREADS)
    flash_standard_forward_kernel(const Problem p) {
    using Cut = typename StandardForward<D>::Cut;
    auto &shared = shared_memory<StandardForward<D>>();
    const Sweep<Cut, DROPOUT> sweep(p);
    const Head &head = sweep.head;
    const auto fetch = sweep.fetcher(shared.stages);
    sweep.fetch_own(shared.q, head.queries(p.q));
    sweep.start(fetch);

    const auto &q = hold<D <= 64>(sweep.own_part(shared.q));
    RunningSoftmax<Cut::ROWS, D> softmax(p.attention.plus_one);
    sweep.run(fetch, [&](int stage, int first) {
        softmax.absorb(sweep, dot_products(q, shared.stages[stage].k()), shared.stages[stage].v, first);
    });
    sweep.write(head.line(p.log_sums, 0), softmax.finish());
    softmax.out *= sweep.dropout_scale();
    store(head.outputs(p.out), sweep.mine, softmax.out, sweep.own_part(shared.q));
}

// ---- dQ, and delta for the next kernel --------------------------------------------------------------------

template <int D>
struct StandardQueries {
    using Cut = ::Cut<QUERIES, D == 128 ? 16 : 32, 32>;
    SharedTile<Cut::OWN, D> q, d_out;
    KeysAndValues<Cut::STEP, D> stages[2];
};

template <int D, bool DROPOUT>
__global__ void __launch_bounds__(StandardQueries<D>::Cut::THREADS)
    flash_standard_queries_kernel(const Problem p) {
    using Cut = typename StandardQueries<D>::Cut;
    auto &shared = shared_memory<StandardQueries<D>>();
    const Sweep<Cut, DROPOUT> sweep(p);
    const Head &head = sweep.head;
    const auto fetch = sweep.fetcher(shared.stages);
    sweep.fetch_own(shared.q, head.queries(p.q));
    sweep.fetch_own(shared.d_out, head.outputs(p.d_out));
    const auto log_sum = sweep.read(head.line(p.log_sums, 0));
    const auto delta = row_dots<Cut::ROWS, D>(head.outputs(p.d_out), head.outputs(p.out), sweep.mine);
    sweep.write(head.line(p.deltas, 0), delta);
    sweep.start(fetch);

    const auto &q = hold<true>(sweep.own_part(shared.q));
    const auto &d_out = hold<true>(sweep.own_part(shared.d_out));
    Sums<Cut::ROWS, D> d_q;
    sweep.run(fetch, [&](int stage, int first) {
        const auto kept = sweep.dropout(first, sweep.dropout_scale());
        auto scores = dot_products(q, shared.stages[stage].k());
        sweep.mask(scores, first);
        auto d_scores = dot_products(d_out, shared.stages[stage].v);  // so far dA
        EACH_CELL(i, j, Cut::ROWS, Cut::STEP)
        d_scores[i][j] = sweep.weight(scores[i][j], log_sum[i]) * (d_scores[i][j] * kept(i, j) - delta[i]);
        add_product(d_q, rounded(d_scores), shared.stages[stage].k());
    });
    d_q *= p.attention.scale;
    store(head.queries(p.d_q), sweep.mine, d_q, sweep.own_part(shared.q));
}

// ---- dK and dV --------------------------------------------------------------------------------------------
// Here the tiles are made transposed, as (keys, queries), which is how the products with Q and dO want them.

template <int D, bool DROPOUT>
struct StandardKeys {
    using Cut = ::Cut<KEYS, D == 128 || (D == 64 && DROPOUT) ? 16 : 32, 32>;
    SharedTile<Cut::OWN, D> k, v;
    SharedTile<Cut::STEP, D> q[2], d_out[2];
    SharedLines<2, Cut::STEP> lines[2];  // log_sum and delta
};

template <int D, bool DROPOUT>
__global__ void __launch_bounds__(StandardKeys<D, DROPOUT>::Cut::THREADS)
    flash_standard_keys_kernel(const Problem p) {
    using Cut = typename StandardKeys<D, DROPOUT>::Cut;
    auto &shared = shared_memory<StandardKeys<D, DROPOUT>>();
    const Sweep<Cut, DROPOUT> sweep(p);
    const Head &head = sweep.head;
    const Feed<D, Cut::THREADS> queries(head.queries(p.q)), d_outputs(head.outputs(p.d_out));
    const LineFeed<2, Cut::STEP, Cut::THREADS> lines(
        p.slots, [&](int line) { return head.line(line == 0 ? p.log_sums : p.deltas); });
    auto fetch = [&](int stage, int first) {
        queries.fetch(&shared.q[stage], first);
        d_outputs.fetch(&shared.d_out[stage], first);
        lines.fetch(shared.lines[stage], first);
    };
    sweep.fetch_own(shared.k, head.keys(p.k));
    sweep.fetch_own(shared.v, head.values(p.v));
    sweep.start(fetch);

    const auto &k = hold<D == 32>(sweep.own_part(shared.k));
    const auto &v = hold<D == 32>(sweep.own_part(shared.v));
    Sums<Cut::ROWS, D> d_k, d_v;
    sweep.run(fetch, [&](int stage, int first) {
        const auto kept = sweep.dropout(first, sweep.dropout_scale());
        auto weights = dot_products(k, shared.q[stage]);  // so far the scores
        sweep.mask(weights, first);
        auto d_scores = dot_products(v, shared.d_out[stage]);  // so far dA
        const auto log_sum = shared.lines[stage].by_column(0), delta = shared.lines[stage].by_column(1);
        EACH_CELL(i, j, Cut::ROWS, Cut::STEP) {
            float weight = sweep.weight(weights[i][j], log_sum[j]);
            d_scores[i][j] = weight * (d_scores[i][j] * kept(i, j) - delta[j]);
            weights[i][j] = weight * kept(i, j);
        }
        add_product(d_v, rounded(weights), shared.d_out[stage]);
        add_product(d_k, rounded(d_scores), shared.q[stage]);
    });
    d_k *= p.attention.scale;
    store(head.keys(p.d_k), sweep.mine, d_k, sweep.own_part(shared.k));
    store(head.values(p.d_v), sweep.mine, d_v, sweep.own_part(shared.v));
}
