#include "place.h"

#include <stdlib.h>

static int largest_first(const void *left, const void *right)
{
    const interval *a = *(interval *const *)left, *b = *(interval *const *)right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : (a > b) - (a < b);
}

static snug_status place(pool *scratch, interval *intervals, int32_t count, int64_t *out_bytes)
{
    interval **order = POOL_ARRAY(scratch, interval *, count), **by_offset = POOL_ARRAY(scratch, interval *, count);
    NEED(order && by_offset);
    for (int32_t i = 0; i < count; i++)
        order[i] = &intervals[i];
    qsort(order, (size_t)count, sizeof *order, largest_first);
    for (int32_t placed = 0; placed < count && order[placed]->bytes > 0; placed++) {
        interval *next = order[placed];
        int32_t rank = 0;
        for (next->offset = 0; rank < placed && by_offset[rank]->offset < next->offset + next->bytes; rank++)
            if (by_offset[rank]->first <= next->last && next->first <= by_offset[rank]->last)
                next->offset = LARGER(next->offset, by_offset[rank]->offset + by_offset[rank]->bytes);
        while (rank > 0 && by_offset[rank - 1]->offset > next->offset)
            rank--;
        memmove(by_offset + rank + 1, by_offset + rank, (size_t)(placed - rank) * sizeof *by_offset);
        by_offset[rank] = next;
        *out_bytes = LARGER(*out_bytes, next->offset + next->bytes);
    }
    return SNUG_OK;
}

snug_status place_intervals(context *context, interval *intervals, int32_t count, int64_t *out_bytes)
{
    pool scratch = {.context = context};
    *out_bytes = 0;
    const snug_status status = place(&scratch, intervals, count, out_bytes);
    pool_release(&scratch);
    return status;
}
