#include "test/support/scratch.h"

#include <unistd.h>

#include "test/support/check.h"

static Path folder;

void scratch_clear(void) {
    PathList files;
    Error empty;
    if (!*folder.text || !path_list_expand(&files, folder.text, &empty)) return;
    for (int i = 0; i < files.count; i++) unlink(files.paths[i]);
    path_list_free(&files);
}

static void remove_folder(void) {
    scratch_clear();
    rmdir(folder.text);
}

Path scratch_path(const char *name) {
    if (!*folder.text) {
        const char *temporary = getenv("TMPDIR");
        folder = path_join(temporary ? temporary : "/tmp", "attnc-XXXXXX");
        MUST(mkdtemp(folder.text) || write_failed(folder.text, &setup_error));
        atexit(remove_folder);
    }
    return path_join(folder.text, name);
}
