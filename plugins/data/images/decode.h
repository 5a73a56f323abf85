/* Decoding JPEG and PNG files, which are told apart by their contents. */
#ifndef IMAGES_DECODE_H
#define IMAGES_DECODE_H

#include "cache.h"
#include "data/shared/faults.h"

#include <stdio.h>

#define MAX_SIDE 65535

/* Reads the picture at `bad->path` into `target` or, if that is NULL, only its header. */
snug_status decode_picture(faults *bad, canvas *target, picture_info *out_info);
/* The same for a mask, which also marks the levels that it has. `target` is needed. */
snug_status decode_mask(faults *bad, canvas *target, picture_info *out_info, bool out_levels[256]);

/* Draws a picture or a mask from its slot in the cache, or else decodes it, and keeps it there if there is room. */
snug_status decode_cached(faults *bad, canvas *target, bool is_mask, picture_cache *cache, int64_t slot);

/* ---- Between decode.c and the formats ---- */

typedef struct decoding {
    FILE *file;
    int64_t max_pixels;
    canvas *target;
    bool *levels;         /* only for a mask */
    picture_cache *cache; /* optional */
    int64_t slot;
    picture_info info;
    bool out_of_memory;
    char problem[256]; /* empty if there is none */
} decoding;

void decode_jpeg(decoding *job);
void decode_png(decoding *job);
/* Once `info.size` is known. Returns false with a problem if it is past a limit. */
bool decoding_accepts_size(decoding *job);
/* As canvas_start, and canvas_add_row of the target's `source`. */
void decoding_start(decoding *job, int64_t width, int64_t height, int reduction);
void decoding_add_row(decoding *job, int64_t y);
/* From a TIFF structure, as EXIF data is. 1 if it has none. */
int32_t exif_orientation(const uint8_t *data, int64_t bytes);

#endif
