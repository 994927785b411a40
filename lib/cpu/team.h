// How many of the backend's threads take part in a parallel loop.
//
// Between loops OpenMP's threads spin, which is fastest when each has a core. But if one is waiting for a
// core, the others spin for a whole time slice at the end of every loop, and many threads are far slower than
// one. So the team drops as many threads as have lately been waiting, and now and then tries them all again.
// No result depends on its size.
#pragma once

#include <stdbool.h>

typedef struct {
    int size, most;
    bool adapts;
    double measured_at;  // when the present measurement began
    int loops;           // since then
    double excess_wait;
    double retry_at, patience;
} Team;

Team team_create(int threads);
// The size for the next loop.
int team_size(Team *team);

// Ends a measurement, in which the threads together waited `waited` seconds for a core.
void team_review(Team *team, double now, double waited);
