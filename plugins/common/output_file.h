/* A file that appears at its path whole, or not at all. Errors stick. */
#ifndef COMMON_OUTPUT_FILE_H
#define COMMON_OUTPUT_FILE_H

#include <snug/plugin.h>
#include <stdio.h>

typedef struct output_file {
    snug_host *host;
    const char *path;
    char *partial; /* where it lies until it is closed */
    int descriptor;
    FILE *stream;
    int64_t bytes; /* so far */
    snug_status status;
} output_file;

/* `*out_file` must stay where it is until it is closed. */
snug_status output_open(snug_host *host, const char *path, output_file *out_file);
void output_write(output_file *file, const void *data, int64_t bytes);
/* Over bytes that were written before. */
void output_patch(output_file *file, int64_t offset, const void *data, int64_t bytes);
/* Keeps the file if neither it nor `status` has failed, and returns the first failure. Call it even if opening failed.
 */
snug_status output_close(output_file *file, snug_status status);

/* "PATH.ID.partial", with the thread's id, the caller's to release. NULL if there is no memory. */
char *partial_path(snug_host *host, const char *path);

#endif
