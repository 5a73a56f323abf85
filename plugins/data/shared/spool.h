/* A temporary file that is written in order. Data that must be parsed is parsed once into one, so that its faults
 * show before training starts, and any sample is then one read away. */
#ifndef DATA_SPOOL_H
#define DATA_SPOOL_H

#include "data/shared/file.h"

typedef struct spool {
    data_file file;
    int64_t pending;
    char block[8192];
} spool;

snug_status spool_append(snug_host *host, spool *out, const void *data, int64_t bytes);
/* Reads see only what was appended before this. */
snug_status spool_flush(snug_host *host, spool *out);

static inline int64_t spool_bytes(const spool *out)
{
    return out->file.bytes + out->pending;
}

#endif
