#include "lib/profile.h"

#include <stdio.h>
#include <stdlib.h>

#include "lib/numbers.h"

// Each operation of a step, with its parameters and the arguments that pass them on.
// clang-format off
#define EACH_OPERATION(X)                                                                                    \
    X(zero, (Backend *on, Tensor a), (on, a))                                                                \
    X(load_batch, (Backend *on, const Batch *a), (on, a))                                                    \
    X(embed_forward, (Backend *on, Tensor a, const Parameter *b, const Parameter *c), (on, a, b, c))         \
    X(embed_backward, (Backend *on, Parameter *a, Parameter *b, Tensor c), (on, a, b, c))                    \
    X(drop, (Backend *on, Tensor a, int b), (on, a, b))                                                      \
    X(norm_forward, (Backend *on, Norm *a, Tensor b, Tensor c), (on, a, b, c))                               \
    X(norm_backward, (Backend *on, Tensor a, Tensor b, Norm *c, Tensor d), (on, a, b, c, d))                 \
    X(linear_forward, (Backend *on, Tensor a, Tensor b, const Parameter *c, const Parameter *d),             \
      (on, a, b, c, d))                                                                                      \
    X(linear_backward, (Backend *on, Tensor a, Parameter *b, Parameter *c, Tensor d, Tensor e),              \
      (on, a, b, c, d, e))                                                                                   \
    X(side_linear_backward, (Backend *on, Tensor a, Parameter *b, Tensor c, Tensor d), (on, a, b, c, d))     \
    X(linear_gelu_forward, (Backend *on, Gelu *a, Tensor b, const Parameter *c), (on, a, b, c))              \
    X(gelu_recompute, (Backend *on, Gelu *a), (on, a))                                                       \
    X(gelu_linear_backward, (Backend *on, Tensor a, Gelu *b, Parameter *c, Tensor d), (on, a, b, c, d))      \
    X(prepare_forward, (Backend *on, Attention *a), (on, a))                                                 \
    X(prepare_backward, (Backend *on, Tensor a, const Attention *b), (on, a, b))                             \
    X(attend_forward, (Backend *on, Attention *a), (on, a))                                                  \
    X(attend_backward, (Backend *on, Tensor a, const Attention *b, Tensor c), (on, a, b, c))                 \
    X(diff_forward, (Backend *on, Attention *a, Difference *b), (on, a, b))                                  \
    X(diff_backward, (Backend *on, Tensor a, const Attention *b, Difference *c, Tensor d), (on, a, b, c, d)) \
    X(gated_forward, (Backend *on, Attention *a, Gate *b), (on, a, b))                                       \
    X(gated_backward, (Backend *on, Tensor a, const Attention *b, Gate *c, Tensor d), (on, a, b, c, d))      \
    X(classify, (Backend *on, Tensor a, Parameter *b, Tensor c, float d), (on, a, b, c, d))                  \
    X(sum_over_ranks, (Backend *on, Tensor a), (on, a))                                                      \
    X(adamw, (Backend *on, Parameter *a, int b, const AdamW *c), (on, a, b, c))
// clang-format on

// The time from one operation's end to the next one's start is BETWEEN's.
#define AS_CONSTANT(name, parameters, arguments) OPERATION_##name,
enum { EACH_OPERATION(AS_CONSTANT) OPERATION_collect, BETWEEN, ROWS };

typedef struct {
    const char *name;
    int64_t calls;
    double seconds;
} Row;

struct Profile {
    Backend untimed;  // the table as it was
    Row rows[ROWS];
    int64_t steps;
    bool in_step;
    int marks;                  // made and not yet read
    int row_until[MOST_MARKS];  // whose is the time from the mark before
};

// ---- Marks ------------------------------------------------------------------------------------------------

// A GPU runs behind the host, so marks are read in bulk. Reading each at once would leave it idle.
static void read_marks(Backend *on, Profile *profile) {
    for (int i = 1; i < profile->marks; i++)
        profile->rows[profile->row_until[i]].seconds += on->seconds_between(on, i - 1, i);
    profile->marks = 0;
}

static void mark_end_of(Backend *on, int row) {
    Profile *profile = on->profile;
    if (!profile->in_step) return;
    if (profile->marks == MOST_MARKS) read_marks(on, profile);  // even, so this is never within an operation
    profile->rows[row].calls++;
    profile->row_until[profile->marks] = row;
    on->mark(on, profile->marks++);
}

// ---- The timed operations ---------------------------------------------------------------------------------

#define DEFINE_TIMED(name, parameters, arguments) \
    static void timed_##name parameters {         \
        mark_end_of(on, BETWEEN);                 \
        on->profile->untimed.name arguments;      \
        mark_end_of(on, OPERATION_##name);        \
    }
EACH_OPERATION(DEFINE_TIMED)

static bool timed_collect(Backend *on, Totals *totals, Tensor gradients, Error *error) {
    mark_end_of(on, BETWEEN);
    bool ok = on->profile->untimed.collect(on, totals, gradients, error);
    mark_end_of(on, OPERATION_collect);
    return ok;
}

bool profile_attach(Backend *on, Error *error) {
    Profile *profile = on->profile = calloc(1, sizeof(Profile));
    if (!profile) return OUT_OF_MEMORY(error);
    profile->untimed = *on;
#define REPLACE(operation, parameters, arguments) \
    on->operation = timed_##operation, profile->rows[OPERATION_##operation].name = #operation;
    EACH_OPERATION(REPLACE)
    REPLACE(collect, (), ())
    profile->rows[BETWEEN].name = "between operations";
    return true;
}

void profile_free(Backend *on) { free(on->profile); }

// ---- Steps ------------------------------------------------------------------------------------------------

// The first step also loads kernels, plans matmuls and touches new memory, so a second one replaces it.
void profile_begin_step(Backend *on) {
    Profile *profile = on->profile;
    if (!profile) return;
    for (Row *row = profile->rows; profile->steps == 1 && row < profile->rows + ROWS; row++)
        *row = (Row){.name = row->name};
    profile->in_step = true;
    mark_end_of(on, BETWEEN);
    mark_end_of(on, BETWEEN);  // marks come in pairs
}

void profile_end_step(Backend *on) {
    Profile *profile = on->profile;
    if (!profile) return;
    read_marks(on, profile);
    profile->in_step = false;
    profile->steps++;
}

static int slowest_first(const void *a, const void *b) {
    double difference = ((const Row *)b)->seconds - ((const Row *)a)->seconds;
    return (difference > 0) - (difference < 0);
}

static void print_row(const char *name, const char *calls, double seconds, double total, double steps) {
    printf("| %-20s | %5s | %9.3f | %5.1f%% |\n", name, calls, 1000 * seconds / steps, 100 * seconds / total);
}

void profile_print(const Backend *on) {
    if (!on->profile || on->profile->steps == 0) return;
    int64_t steps = max64(1, on->profile->steps - 1);
    Row rows[ROWS];
    double total = 0;
    for (int i = 0; i < ROWS; i++) rows[i] = on->profile->rows[i], total += rows[i].seconds;
    qsort(rows, BETWEEN, sizeof(Row), slowest_first);
    printf("\nA step's time by operation, as the mean of %lld:\n\n", (long long)steps);
    printf("| operation            | calls |        ms |  share |\n|---|--:|--:|--:|\n");
    for (const Row *row = rows; row < rows + BETWEEN; row++) {
        char calls[24];
        snprintf(calls, sizeof calls, "%lld", (long long)(row->calls / steps));
        if (row->calls) print_row(row->name, calls, row->seconds, total, (double)steps);
    }
    print_row(rows[BETWEEN].name, "", rows[BETWEEN].seconds, total, (double)steps);
    print_row("the whole step", "", total, total, (double)steps);
}
