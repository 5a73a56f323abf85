/* Inline helpers for the strides of a snug_tensor. */
#ifndef SNUG_STRIDES_H
#define SNUG_STRIDES_H

#include "kernel.h"

#include <string.h>

static inline snug_tensor snug_row_major(const snug_type *type)
{
    snug_tensor tensor;
    memset(&tensor, 0, sizeof tensor);
    tensor.type = *type;
    int64_t stride = 1;
    for (int32_t axis = type->rank - 1; axis >= 0; axis--) {
        tensor.strides[axis] = stride;
        stride *= type->shape[axis];
    }
    return tensor;
}

/* Of two tensors of one shape: whether each element lies at the same place. */
static inline bool snug_same_strides(const snug_tensor *a, const snug_tensor *b)
{
    for (int32_t axis = 0; axis < a->type.rank; axis++)
        if (a->type.shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return snug_type_elements(&a->type) == 0;
    return true;
}

static inline bool snug_is_row_major(const snug_tensor *tensor)
{
    const snug_tensor plain = snug_row_major(&tensor->type);
    return snug_same_strides(tensor, &plain);
}

/* Whether the elements fill a block with no gap or overlap, in any order of axes. */
static inline bool snug_is_dense(const snug_tensor *tensor)
{
    const int64_t elements = snug_type_elements(&tensor->type);
    for (int64_t filled = 1; filled < elements;) {
        int32_t axis = 0;
        while (axis < tensor->type.rank && (tensor->type.shape[axis] == 1 || tensor->strides[axis] != filled))
            axis++;
        if (axis == tensor->type.rank)
            return false;
        filled *= tensor->type.shape[axis];
    }
    return true;
}

/* From the first element to the end of the last. */
static inline int64_t snug_span_bytes(const snug_tensor *tensor)
{
    int64_t last = 0;
    for (int32_t axis = 0; axis < tensor->type.rank; axis++)
        last += (tensor->type.shape[axis] - 1) * tensor->strides[axis];
    return snug_type_elements(&tensor->type) > 0 ? (last + 1) * snug_dtype_bytes(tensor->type.dtype) : 0;
}

#endif
