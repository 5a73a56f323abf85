/* Several samples in a row of a batch, so that little of it is padding, and what they all start with is there once. */
#ifndef TEXT_PACKING_H
#define TEXT_PACKING_H

#include "data/shared/sequences.h"

enum { MAX_PACKED_SAMPLES = 1024 };

typedef struct packing {
    /* The caller sets these. */
    int32_t count;
    sequence samples[MAX_PACKED_SAMPLES];
    bool may_share;      /* the model takes a shared prefix */
    int64_t longest_row; /* where that may be above the longest sample of the data; else 0 */

    int64_t prefix, rows, row_length;
    int32_t lengths[MAX_PACKED_SAMPLES]; /* past the prefix */
    int64_t places[MAX_PACKED_SAMPLES];  /* of the first of those tokens, counted through all rows */
} packing;

/* Shapes the arrays, and writes the samples. */
snug_status write_packed(snug_host *host, const sequences *batches, const snug_read *read, packing *batch);

#endif
