// Files and folders, with errors that name the path.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "lib/error.h"

typedef struct {
    char text[4096];
} Path;

// "folder/name". A result that is too long stays too long, so that the system refuses it.
Path path_join(const char *folder, const char *name);
bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool path_ends_with(const char *path, const char *ending);

// A whole file in memory: mapped if it is large, so that only the parts in use are loaded.
typedef struct {
    const char *data;
    int64_t size;
    bool mapped;
} Bytes;

bool bytes_open(Bytes *bytes, const char *path, Error *error);
void bytes_close(Bytes *bytes);

// Writing a file whole or not at all: it gets its name only once it is on the disk.
typedef struct {
    FILE *file;
    Path path, temporary;
} Output;

bool output_open(Output *output, const char *path, Error *error);
bool output_commit(Output *output, Error *error);
void output_discard(Output *output);

// Reports that `path` could not be written, with errno's reason. It is false.
bool write_failed(const char *path, Error *error);

// Makes the folder and any missing parents.
bool folder_create(const char *path, Error *error);
// Waits until the folder's list of names is on the disk.
bool folder_sync(const char *path, Error *error);

typedef struct {
    char **paths;
    int count;
} PathList;

// The files that a file name, a folder or a glob stands for, in order of name. Hidden files in folders are
// left out.
bool path_list_expand(PathList *list, const char *pattern, Error *error);
void path_list_free(PathList *list);
