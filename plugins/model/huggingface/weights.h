/* Which files of a folder hold its weights. */
#ifndef HUGGINGFACE_WEIGHTS_H
#define HUGGINGFACE_WEIGHTS_H

#include <limits.h>
#include <snug/plugin.h>

enum { MOST_SHARDS = 1000 };

typedef struct weight_files {
    const char *paths[MOST_SHARDS + 1]; /* ends with NULL */
    char advice[PATH_MAX + 256];        /* if there are none */
} weight_files;

/* Refuses what is often given in place of a model's folder. */
snug_status check_folder(snug_host *host, const char *folder);

snug_status find_weight_files(snug_host *host, const char *folder, weight_files *out_files);

#endif
