/* Keeps decoded pictures in an unlinked file, which the system holds in memory that it can take back. The rows are
 * the decoder's own, so a canvas gets the same bits from either. */
#ifndef IMAGES_CACHE_H
#define IMAGES_CACHE_H

#include "canvas.h"
#include "data/shared/file.h"

#include <sys/stat.h>

enum { REDUCTIONS = 4 }; /* by 1, 2, 4 and 8 */

/* The file starts with one of these for each picture. */
typedef struct cache_entry {
    int64_t file_bytes, seconds, nanoseconds; /* the picture's file, as it was */
    picture_info info;
    struct cached_rows {
        int64_t offset, width, height; /* the offset is 0 if there are none */
    } reduced[REDUCTIONS];
} cache_entry;

/* All zeros is a cache that keeps nothing. So is one that has no room, and no fault of its file is an error. */
typedef struct picture_cache {
    data_file file;
    int64_t room, least_free; /* the most bytes in the file, and the fewest that it leaves on its disk */
    uint8_t *block;
    int64_t block_bytes;

    /* Of the picture at hand. */
    int64_t slot;
    cache_entry entry;
    struct cached_rows *recording; /* or NULL */
    int64_t row_bytes, rows, pending_bytes;
} picture_cache;

snug_status cache_create(ledger *memory, int64_t slots, int64_t max_side, picture_cache *out_cache);
/* Draws the picture, whose file has that status, if it has the rows that the canvas's framing needs. */
bool cache_replay(picture_cache *self, int64_t slot, const struct stat *status, canvas *target);

/* If it did not, these three follow the decoder. Each row must come once, and in order. */
void cache_start(picture_cache *self, const picture_info *info, int64_t width, int64_t height, int reduction);
void cache_add_row(picture_cache *self, const uint8_t *row);
void cache_finish(picture_cache *self);

#endif
