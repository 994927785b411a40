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
#define GOOD "step_"
#define DAMAGED "damaged_"

// ---- The folder -------------------------------------------------------------------------------------------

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

// ---- Checkpoints ------------------------------------------------------------------------------------------

static Path checkpoint_name(const char *prefix, int64_t step) {
    Path name;
    snprintf(name.text, sizeof name.text, "checkpoints/%s%08" PRId64, prefix, step);
    return name;
}

static Path numbered(const RunFolder *folder, const char *prefix, int64_t step) {
    return within(folder, checkpoint_name(prefix, step).text);
}

Path run_folder_checkpoint(const RunFolder *folder, int64_t step) { return numbered(folder, GOOD, step); }

static int64_t numbered_before(const RunFolder *folder, const char *prefix, int64_t step) {
    return largest_numbered(within(folder, "checkpoints").text, prefix, step);
}

// A folder that was pruned stays behind if someone has put a file of their own in it, or if the run was
// killed just then. It does not count.
int64_t run_folder_before(const RunFolder *folder, int64_t step) {
    do step = numbered_before(folder, GOOD, step);
    while (step >= 0 && !checkpoint_exists(run_folder_checkpoint(folder, step).text));
    return step;
}

int64_t run_folder_newest(const RunFolder *folder) { return run_folder_before(folder, INT64_MAX); }

static void prune(const RunFolder *folder, const char *prefix, int keep) {
    for (int64_t step = INT64_MAX; (step = numbered_before(folder, prefix, step)) >= 0;) {
        Path checkpoint = numbered(folder, prefix, step);
        if (!checkpoint_exists(checkpoint.text) || keep-- <= 0) checkpoint_remove(checkpoint.text);
    }
}

// scp and object stores turn the link into a folder: a second copy of a checkpoint.
static void remove_copied_latest(const RunFolder *folder) {
    struct stat status;
    Path latest = within(folder, "latest");
    if (lstat(latest.text, &status) == 0 && S_ISDIR(status.st_mode)) checkpoint_remove(latest.text);
}

void run_folder_clear(const RunFolder *folder) {
    prune(folder, GOOD, 0);
    prune(folder, DAMAGED, 0);
    remove_copied_latest(folder);
    for (int i = 0; i < COUNT_OF(run_files); i++) unlink(within(folder, run_files[i]).text);
}

bool run_folder_set_aside_after(const RunFolder *folder, int64_t step, Error *error) {
    for (int64_t newest; (newest = run_folder_newest(folder)) > step;) {
        Path aside = numbered(folder, DAMAGED, newest);
        checkpoint_remove(aside.text);
        if (rename(run_folder_checkpoint(folder, newest).text, aside.text) != 0)
            return write_failed(aside.text, error);
    }
    return true;
}

bool run_folder_stage(const RunFolder *folder, Path *staging, Error *error) {
    *staging = within(folder, STAGING);
    checkpoint_remove(staging->text);  // what a killed run left
    return folder_create(staging->text, error);
}

// A rename cannot replace a folder that has files in it, so any that --overwrite left there move in first.
static void move_files(const char *from, const char *to) {
    DIR *listing = opendir(from);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (!path_exists(path_join(to, entry->d_name).text))
            rename(path_join(from, entry->d_name).text, path_join(to, entry->d_name).text);
    closedir(listing);
}

bool run_folder_publish(const RunFolder *folder, int64_t step, Error *error) {
    Path staging = within(folder, STAGING), checkpoint = run_folder_checkpoint(folder, step);
    move_files(checkpoint.text, staging.text);
    if (!folder_sync(staging.text, error)) return false;
    if (rename(staging.text, checkpoint.text) != 0) return write_failed(checkpoint.text, error);
    return folder_sync(within(folder, "checkpoints").text, error);
}

bool run_folder_move_on_to(const RunFolder *folder, int64_t step, int keep, Error *error) {
    Path partial = within(folder, "latest.partial"), latest = within(folder, "latest");
    remove_copied_latest(folder);
    unlink(partial.text);
    if (symlink(checkpoint_name(GOOD, step).text, partial.text) != 0 ||
        rename(partial.text, latest.text) != 0)
        return write_failed(latest.text, error);
    if (!folder_sync(folder->path.text, error)) return false;
    if (keep > 0) prune(folder, GOOD, keep);
    return true;
}
