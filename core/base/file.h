/* Reading from a path or from memory that the program supplied, and writing so that a crash loses nothing. */
#pragma once

#include "base/memory.h"

#include <limits.h>

typedef struct memory_file {
    struct memory_file *next;
    const char *path;
    const char *data;
    int64_t bytes;
} memory_file;

struct snug_file {
    int descriptor; /* -1 for memory, or once closed */
    const char *data;
    int64_t bytes;
    struct timespec modified;
    char path[PATH_MAX];
};

/* `path` seen from `directory`, or from the working directory if that is NULL. */
char *path_join(pool *pool, const char *directory, const char *path);

/* These write their errors to `fault`, as the data thread may call them. A file may be closed after a failed open. */
snug_status file_open(const context *context, fault *fault, const char *path, snug_file *file);
snug_status file_read(fault *fault, const snug_file *file, int64_t offset, void *buffer, int64_t bytes);
/* Fails if the file has been written to since it was opened. */
snug_status file_check_unchanged(fault *fault, const snug_file *file);
void file_close(snug_file *file);

#define bom_bytes(text) (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0)
/* Reads a UTF-8 file of at most `limit` bytes, which may be a pipe, and drops its byte-order mark. */
snug_status file_read_text(pool *pool, const char *path, int64_t limit, char **out_text);

snug_status write_all(context *context, int descriptor, const char *path, const void *data, int64_t bytes);

/* A file that takes its name only once it is whole and on the disk. */
typedef struct atomic_file {
    int descriptor;
    const char *path;
    char partial[PATH_MAX + 64];
} atomic_file;

#define PARTIAL_SUFFIX ".partial"

snug_status atomic_open(context *context, const char *path, atomic_file *file);
/* Commits the file if `status` is SNUG_OK, and else removes it. */
snug_status atomic_close(context *context, atomic_file *file, snug_status status);
