#include "lib/cpu/quotas.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_PATH = 4096 };

// The first or second number in a group's file. "max", -1 and no file all mean no limit.
static double limit_in(const char *folder, const char *name, bool second) {
    char path[2 * LONGEST_PATH + 64], text[64] = "", *rest = text;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return INFINITY;
    double limit = fgets(text, sizeof text, file) ? strtod(text, &rest) : 0;
    fclose(file);
    if (second) limit = strtod(rest, NULL);
    return limit > 0 ? limit : INFINITY;
}

static double cores_in(const char *folder) {
    double quota = fmin(limit_in(folder, "cpu.max", false), limit_in(folder, "cpu.cfs_quota_us", false));
    double period = fmin(limit_in(folder, "cpu.max", true), limit_in(folder, "cpu.cfs_period_us", false));
    return isfinite(quota) && isfinite(period) ? ceil(quota / period) : INFINITY;
}

static double bytes_in(const char *folder) {
    return fmin(limit_in(folder, "memory.max", false), limit_in(folder, "memory.limit_in_bytes", false));
}

// The limit of each group around the process's own binds too. A container sees its own as the tree's top.
static double least_up_from(char *group, const char *root, const char *tree,
                            double (*limit_of)(const char *)) {
    double least = INFINITY;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        char folder[2 * LONGEST_PATH];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, tree, group);
        least = fmin(least, limit_of(folder));
    }
    return least;
}

// A line of /proc/self/cgroup is NUMBER:TREE:GROUP. Version 1 has a tree for each resource, and version 2 one
// tree with no name.
static double least_limit(const char *root, double (*limit_of)(const char *)) {
    char line[LONGEST_PATH];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "r");
    if (!file) return INFINITY;
    double least = INFINITY;
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *tree = strchr(line, ':'), *group = tree ? strchr(tree + 1, ':') : NULL;
        if (!group) continue;
        *group = '\0';
        least = fmin(least, least_up_from(group + 1, root, tree + 1, limit_of));
    }
    fclose(file);
    return least;
}

double quota_of_cores(const char *root) { return least_limit(root, cores_in); }
double quota_of_bytes(const char *root) { return least_limit(root, bytes_in); }
