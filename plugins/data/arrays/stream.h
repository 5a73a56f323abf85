/* Reads a part of a file in order, unpacking it on the way. */
#ifndef ARRAYS_STREAM_H
#define ARRAYS_STREAM_H

#include "data/shared/file.h"

#include <zlib.h>

typedef enum packing { PACKING_NONE, PACKING_GZIP, PACKING_DEFLATE } packing;

/* Where one array's bytes lie, header included. */
typedef struct region {
    const data_file *file;
    int64_t offset, bytes;
    packing packing;
    bool has_checksum;
    uint32_t checksum; /* CRC-32 of the unpacked bytes */
} region;

typedef struct stream {
    snug_host *host;
    const char *title; /* for messages */
    region region;
    int64_t consumed, produced;
    uint32_t checksum;
    bool at_boundary; /* a packed stream has just ended, with its own checks passed */
    z_stream inflater;
    unsigned char input[16384];
} stream;

/* What an open stream allocates at most: zlib's state and window. */
#define STREAM_HELD_BYTES (48 << 10)

/* Close it even if this fails. */
snug_status stream_open(snug_host *host, const char *title, region place, stream *out_stream);
snug_status stream_read(stream *source, void *buffer, int64_t bytes);
/* Checks that nothing is left, and the checksum. */
snug_status stream_finish(stream *source);
void stream_close(stream *source);

#endif
