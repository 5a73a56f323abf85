#include "base/tensor.h"

#include <snug/util.h>

bool type_is_valid(const snug_type *type)
{
    if (snug_dtype_bytes(type->dtype) == 0 || type->rank < 0 || type->rank > SNUG_MAX_RANK)
        return false;
    int64_t elements = 1;
    for (int32_t axis = 0; axis < type->rank; axis++) {
        if (type->shape[axis] < 0 || type->shape[axis] > MAX_ELEMENTS / elements)
            return false;
        elements *= type->shape[axis] ? type->shape[axis] : 1;
    }
    return true;
}

bool types_equal(const snug_type *a, const snug_type *b)
{
    return a->dtype == b->dtype && snug_type_same_shape(a, b);
}

snug_tensor row_major(const snug_type *type)
{
    snug_tensor tensor = {.type = *type};
    int64_t stride = 1;
    for (int32_t axis = type->rank - 1; axis >= 0; axis--) {
        tensor.strides[axis] = stride;
        stride *= type->shape[axis];
    }
    return tensor;
}

bool same_strides(const snug_tensor *a, const snug_tensor *b)
{
    for (int32_t axis = 0; axis < a->type.rank; axis++)
        if (a->type.shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return snug_type_elements(&a->type) == 0;
    return true;
}

bool is_row_major(const snug_tensor *tensor)
{
    const snug_tensor plain = row_major(&tensor->type);
    return same_strides(tensor, &plain);
}

bool view_fits(const snug_tensor *view, int64_t offset, int64_t start, int64_t limit)
{
    double last = (double)start + (double)offset; /* which cannot overflow */
    bool valid = last >= 0;
    for (int32_t axis = 0; axis < view->type.rank; axis++) {
        valid &= view->type.shape[axis] == 1 || view->strides[axis] >= 0;
        last += (double)(view->type.shape[axis] - 1) * (double)view->strides[axis];
    }
    return valid && last < (double)limit;
}

bool is_dense(const snug_tensor *tensor)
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

int64_t convert_elements(void *to, snug_dtype to_dtype, const void *from, snug_dtype from_dtype, int64_t count)
{
    if (to_dtype == from_dtype && count)
        memcpy(to, from, (size_t)(count * snug_dtype_bytes(to_dtype)));
    /* Whole models are widened, so that has a loop of its own. */
    const bool widens = to_dtype == SNUG_F32 && from_dtype == SNUG_BF16;
    for (int64_t i = 0; widens && i < count; i++)
        snug_store_real(to, SNUG_F32, i, snug_load_real(from, SNUG_BF16, i));
    for (int64_t i = 0; to_dtype != from_dtype && !widens && i < count; i++) {
        const double value = snug_load_real(from, from_dtype, i);
        snug_store_real(to, to_dtype, i, value);
        if (!snug_dtype_is_float(to_dtype) && (snug_load_real(to, to_dtype, i) != value || value >= 0x1p63))
            return i;
    }
    return -1;
}
