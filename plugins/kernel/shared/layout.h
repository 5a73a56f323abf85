/* How tensors lie in memory, for kernels that choose their layouts. */
#ifndef KERNEL_SHARED_LAYOUT_H
#define KERNEL_SHARED_LAYOUT_H

#include "common/util.h"

#include <snug/kernel.h>

/* What reading every input and writing every output once moves. */
double bytes_touched(const snug_offer *offer);

/* Axes from the outermost in memory to the innermost. */
typedef struct axis_order {
    int32_t axes[SNUG_MAX_RANK];
} axis_order;

axis_order row_major(void);
axis_order with_axis_innermost(int32_t rank, int32_t axis);
/* Broadcast axes and those of length 1 keep their row-major places. */
axis_order stride_order(const snug_tensor *tensor);
/* The order of the input that is largest in memory, among those of the output's rank. */
axis_order leading_order(const snug_offer *offer);
/* Makes the strides dense in that order. */
void lay_out(snug_tensor *tensor, axis_order order);
void take_as_given(snug_offer *offer, int32_t input);
/* Counts an element once, however often it is broadcast. */
int64_t distinct_elements(const snug_tensor *tensor);

typedef struct grid_strides {
    int64_t along[SNUG_MAX_RANK];
} grid_strides;

/* A tensor's strides along the axes of a shape that it broadcasts to. */
grid_strides broadcast_strides(const snug_tensor *tensor, int32_t rank);
/* Puts the axes in `order`, and merges neighbours that every operand steps through evenly. Rewrites the strides
 * to match. Returns how many axes are left, which is made at least 2 with leading axes of length 1. */
int32_t merge_even_axes(const snug_type *type, axis_order order, grid_strides *operands, int32_t count,
                        int64_t out_shape[SNUG_MAX_RANK]);

#endif
