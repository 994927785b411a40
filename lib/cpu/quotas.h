// What Linux's control groups grant this process. A container, or a Slurm job, sees all of its host's cores
// and memory and may use only some.
#pragma once

// `root` is "" but in tests. Each gives infinity where there is no limit.
double quota_of_cores(const char *root);
double quota_of_bytes(const char *root);
