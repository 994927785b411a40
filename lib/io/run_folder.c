#include "lib/io/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/io/checkpoint.h"
#include "lib/numbers.h"

#define STAGING "checkpoints/.partial"

static Path within(const RunFolder *folder, const char *name) { return path_join(folder->path.text, name); }

// The largest N below `limit` for which the folder has an entry named `prefix` and then N; or -1.
static int64_t largest_numbered(const char *path, const char *prefix, int64_t limit) {
    int64_t largest = -1;
    DIR *listing = opendir(path);
    if (!listing) return largest;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0) continue;
        const char *digits = entry->d_name + strlen(prefix);
        if (!*digits || strlen(digits) > 15 || digits[strspn(digits, "0123456789")] != '\0') continue;
        int64_t number = strtoll(digits, NULL, 10);
        if (number < limit) largest = max64(largest, number);
    }
    closedir(listing);
    return largest;
}

// mkdir fails if the name is taken, so two runs that start together get different numbers.
static bool create_numbered(Path *path, Error *error) {
    if (!folder_create("runs", error)) return false;
    for (int64_t number = max64(0, largest_numbered("runs", "", INT64_MAX)) + 1;; number++) {
        snprintf(path->text, sizeof path->text, "runs/%03" PRId64, number);
        if (mkdir(path->text, 0777) == 0) return true;
        if (errno != EEXIST) return write_failed(path->text, error);
    }
}

bool run_folder_open(RunFolder *folder, const char *path, Error *error) {
    folder->lock = -1;
    if (path) snprintf(folder->path.text, sizeof folder->path.text, "%s", path);
    if (!(path ? folder_create(path, error) : create_numbered(&folder->path, error))) return false;
    path = folder->path.text;
    folder->lock = open(path, O_RDONLY | O_CLOEXEC);
    if (folder->lock < 0 || access(path, W_OK) != 0)
        return BAD_INPUT(error, "%s: cannot write in this folder: %s. Choose another --out.", path,
                         strerror(errno));
    // The system drops the lock when the process ends, however it ends. A file system without locks goes
    // without.
    if (flock(folder->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return BAD_INPUT(
            error, "%s: another process is training in this folder. Stop it, or choose another --out.", path);
    return true;
}

void run_folder_close(RunFolder *folder) {
    if (folder->lock >= 0) close(folder->lock);
    folder->lock = -1;
}

static const char *const run_files[] = {"latest", "metrics.jsonl", "run.json"};

bool run_folder_holds_run(const RunFolder *folder) {
    for (int i = 0; i < COUNT_OF(run_files); i++)
        if (path_exists(within(folder, run_files[i]).text)) return true;
    return run_folder_newest(folder) >= 0;
}

static Path checkpoint_name(int64_t step) {
    Path name;
    snprintf(name.text, sizeof name.text, "checkpoints/step_%08" PRId64, step);
    return name;
}

Path run_folder_checkpoint(const RunFolder *folder, int64_t step) {
    return within(folder, checkpoint_name(step).text);
}

static int64_t checkpoint_before(const RunFolder *folder, int64_t step) {
    return largest_numbered(within(folder, "checkpoints").text, "step_", step);
}

// A folder that was pruned stays behind if someone has put a file of their own in it. It has no state.json.
int64_t run_folder_newest(const RunFolder *folder) {
    int64_t step = checkpoint_before(folder, INT64_MAX);
    while (step >= 0 && !path_exists(path_join(run_folder_checkpoint(folder, step).text, "state.json").text))
        step = checkpoint_before(folder, step);
    return step;
}

static void prune(const RunFolder *folder, int keep) {
    for (int64_t step = checkpoint_before(folder, INT64_MAX); step >= 0;
         step = checkpoint_before(folder, step))
        if (keep-- <= 0) checkpoint_remove(run_folder_checkpoint(folder, step).text);
}

void run_folder_clear(const RunFolder *folder) {
    prune(folder, 0);
    for (int i = 0; i < COUNT_OF(run_files); i++) unlink(within(folder, run_files[i]).text);
}

bool run_folder_stage(const RunFolder *folder, Path *staging, Error *error) {
    *staging = within(folder, STAGING);
    checkpoint_remove(staging->text);  // what a killed run left
    return folder_create(staging->text, error);
}

bool run_folder_link_latest(const RunFolder *folder, int64_t step, Error *error) {
    Path partial = within(folder, "latest.partial"), latest = within(folder, "latest");
    unlink(partial.text);
    if (symlink(checkpoint_name(step).text, partial.text) != 0 || rename(partial.text, latest.text) != 0)
        return write_failed(latest.text, error);
    return folder_sync(folder->path.text, error);
}

bool run_folder_publish(const RunFolder *folder, int64_t step, int keep, Error *error) {
    Path staging = within(folder, STAGING), checkpoint = run_folder_checkpoint(folder, step);
    if (!folder_sync(staging.text, error)) return false;
    if (rename(staging.text, checkpoint.text) != 0) return write_failed(checkpoint.text, error);
    if (!folder_sync(within(folder, "checkpoints").text, error) ||
        !run_folder_link_latest(folder, step, error))
        return false;
    if (keep > 0) prune(folder, keep);
    return true;
}
