/* Reading from a path or from memory that the program supplied. */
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
