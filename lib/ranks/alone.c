// lib/ranks.h for a build without MPI, in which there is only ever one rank.
#include <stdio.h>
#include <string.h>

#include "lib/ranks.h"
#include "lib/ranks/launcher.h"

const bool built_with_mpi = false;

const Ranks *ranks(void) {
    static const Ranks alone = {.count = 1, .on_node = 1, .on_same_cores = 1};
    return &alone;
}

bool ranks_join(Error *error) {
    Launch launch = find_launch();
    return launch.processes == 1 ||
           BAD_INPUT(error,
                     "%d processes were started (%s), but this program was built without MPI, so each would "
                     "work alone. Install MPI and run make again, or start one process.",
                     launch.processes, launch.variable);
}

int ranks_conclude(bool ok, Error *error, const char *program) {
    if (!ok) fprintf(stderr, "%s: %s\n", program, error->message);
    return ok ? STATUS_DONE : error->status;
}

void ranks_leave(void) {}
void ranks_may_be_stuck(void) {}

bool ranks_meet(Error *error) {
    (void)error;
    return true;
}

bool ranks_copy_first(void *data, int64_t bytes, Error *error) {
    (void)data, (void)bytes;
    return ranks_meet(error);
}

bool ranks_gather(void *all, const void *own, int bytes, Error *error) {
    memcpy(all, own, bytes);
    return ranks_meet(error);
}

bool ranks_sum(double *values, int count, Error *error) {
    (void)values, (void)count;
    return ranks_meet(error);
}

bool ranks_largest(int *value, Error *error) {
    (void)value;
    return ranks_meet(error);
}

void ranks_sum_floats(float *values, int64_t count) { (void)values, (void)count; }
