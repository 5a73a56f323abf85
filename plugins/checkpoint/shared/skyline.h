/* One pass of packing: fills the lowest stretch of time with the block of highest priority that lies within it, or
 * gives the stretch up if there is none, until every block is placed. */
#ifndef CHECKPOINT_SKYLINE_H
#define CHECKPOINT_SKYLINE_H

#include <snug/plugin.h>

typedef struct block {
    int32_t first, last; /* steps, both included */
    int32_t owner;
    int64_t bytes, offset;
    double priority;
} block;

typedef struct skyline {
    block *blocks;
    int32_t count, leaf_count;
    struct waiting *tree;
    struct ledge *ledges;
} skyline;

/* Reorders the blocks, which it borrows. Close it even after a failure. */
snug_status skyline_open(skyline *line, snug_host *host, block *blocks, int32_t count);
void skyline_close(skyline *line, snug_host *host);
/* Sets every offset, and returns the height. */
int64_t skyline_pack(skyline *line);

#endif
