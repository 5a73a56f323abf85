/* What fusion needs to know of Hopper's attention. */
#ifndef CUDA_FAMILIES_FLASH_H
#define CUDA_FAMILIES_FLASH_H

#include "compiled/compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Among the inputs of `rotated_attention_grad`. */
enum { FIRST_ANGLES = 8 };

/* Whether the kernels take a node with these attributes and types. The mask's is all zeros if there is none. */
bool flash_suits(const snug_host *host, snug_attrs attrs, const snug_type *q, const snug_type *v,
                 const snug_type *mask);

/* Only in a head that fills its tiles does one thread have both columns of a pair. */
static inline bool can_rotate_heads(int64_t width)
{
    return width == TILE_DEPTH || width == 2 * TILE_DEPTH;
}

#ifdef __cplusplus
}
#endif

#endif
