/* Products of one large matrix x with thin ones, as a low-rank adapter has them. Reading x is all that they cost, so
 * the operator `thin_products` does several in one pass. */
#ifndef CUDA_FUSION_THIN_H
#define CUDA_FUSION_THIN_H

#include "compiled/compiler.h"

/* With a thin t: `x t`, `x' t` and `t' x`. */
typedef enum thin_form { ALONG_ROWS, DOWN_COLUMNS, DOWN_COLUMNS_FLIPPED } thin_form;

/* Compute capability 8.0 and later have that much. */
enum { THIN_SHARED_BYTES = 2 * (THIN_STAGES * THIN_STAGE_ELEMENTS + MOST_STRIPS * STRIP_ELEMENTS) };

static inline bool has_thin_products(const cuda_gpu *gpu)
{
    return gpu->capability >= 80 && gpu->shared_bytes >= THIN_SHARED_BYTES;
}

static inline int64_t strips_of(int64_t rank)
{
    return (rank + STRIP - 1) / STRIP;
}

#endif
