/* Gives each block an offset in the arena, so that blocks that are alive at the same step do not overlap. */
#ifndef CORE_PLACE_H
#define CORE_PLACE_H

#include "base/memory.h"

typedef struct interval {
    int32_t first, last; /* steps, both included */
    int64_t bytes;       /* a multiple of the alignment, so the offsets are too */
    int64_t offset;
} interval;

snug_status place_intervals(context *context, interval *intervals, int32_t count, int64_t *out_bytes);

#endif
