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
