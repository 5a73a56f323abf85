/* Several samples in a row of a batch, so that little of it is padding. */
#ifndef TEXT_PACKING_H
#define TEXT_PACKING_H

#include <stdint.h>

enum { MAX_PACKED_SAMPLES = 1024 };

typedef struct packing {
    int32_t count;
    int32_t lengths[MAX_PACKED_SAMPLES]; /* these two are the caller's to set */
    int64_t rows, row_length;
    int64_t places[MAX_PACKED_SAMPLES]; /* of each sample's first token, counted through all rows */
} packing;

/* No sample, and no row, is longer than `longest`. */
void pack(packing *batch, int64_t longest);

#endif
