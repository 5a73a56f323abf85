/* Products of one large matrix x with thin ones, as a low-rank adapter has them. Reading x is all that they cost, so
 * the operator `thin_products` does several in one pass. */
#ifndef CUDA_FUSION_THIN_H
#define CUDA_FUSION_THIN_H

#include <stdint.h>

/* With a thin t: `x t`, `x' t` and `t' x`. */
typedef enum thin_form { ALONG_ROWS, DOWN_COLUMNS, DOWN_COLUMNS_FLIPPED } thin_form;

/* Tensor cores take a thin matrix in strips of 8 columns, and a pass has registers for so many. */
enum { STRIP = 8, MOST_STRIPS = 8 };
/* Of compute capability 8.6, which has the least. */
enum { THIN_SHARED_BYTES = 99 << 10 };

static inline int64_t strips_of(int64_t rank)
{
    return (rank + STRIP - 1) / STRIP;
}

#endif
