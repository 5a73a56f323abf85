#include "base/tensor.h"

#include <snug/half.h>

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

typedef union element {
    float f32;
    double f64;
    uint16_t half;
    int64_t i64;
    int32_t i32;
    uint8_t u8;
} element;

double element_value(const void *data, snug_dtype dtype, int64_t index)
{
    element in = {.i64 = 0};
    memcpy(&in, (const char *)data + index * snug_dtype_bytes(dtype), (size_t)snug_dtype_bytes(dtype));
    switch (dtype) {
    case SNUG_F32: return in.f32;
    case SNUG_F64: return in.f64;
    case SNUG_BF16: return snug_bf16_to_float(in.half);
    case SNUG_F16: return snug_f16_to_float(in.half);
    case SNUG_I64: return (double)in.i64;
    case SNUG_I32: return in.i32;
    default: return in.u8;
    }
}

int64_t convert_elements(void *to, snug_dtype to_dtype, const void *from, snug_dtype from_dtype, int64_t count)
{
    const int64_t bytes = snug_dtype_bytes(to_dtype);
    if (to_dtype == from_dtype && count)
        memcpy(to, from, (size_t)(count * bytes));
    /* Whole models are widened, so that has a loop of its own. */
    const bool widens = to_dtype == SNUG_F32 && (from_dtype == SNUG_BF16 || from_dtype == SNUG_F16);
    for (int64_t i = 0; widens && i < count; i++) {
        element half;
        memcpy(&half, (const char *)from + 2 * i, 2);
        const float wide = from_dtype == SNUG_BF16 ? snug_bf16_to_float(half.half) : snug_f16_to_float(half.half);
        memcpy((char *)to + 4 * i, &wide, 4);
    }
    for (int64_t i = 0; to_dtype != from_dtype && !widens && i < count; i++) {
        const double value = element_value(from, from_dtype, i);
        const int64_t whole = value > -0x1p63 && value < 0x1p63 ? (int64_t)value : 0;
        element out = {.i64 = 0};
        switch (to_dtype) {
        case SNUG_F32: out.f32 = (float)value; break;
        case SNUG_F64: out.f64 = value; break;
        case SNUG_BF16: out.half = snug_bf16_from_float((float)value); break;
        case SNUG_F16: out.half = snug_f16_from_float((float)value); break;
        case SNUG_I64: out.i64 = whole; break;
        case SNUG_I32: out.i32 = (int32_t)whole; break;
        case SNUG_U8: out.u8 = (uint8_t)whole; break;
        default: out.u8 = whole != 0; break;
        }
        if (!snug_dtype_is_float(to_dtype) && element_value(&out, to_dtype, 0) != value)
            return i;
        memcpy((char *)to + i * bytes, &out, (size_t)bytes);
    }
    return -1;
}
