/* Inline helpers that the runtime, plugins and programs all need. Nothing here is part of the binary interface. */
#ifndef SNUG_UTIL_H
#define SNUG_UTIL_H

#include "half.h"

/* Returns from the caller if the call fails. */
#define SNUG_TRY(call)                          \
    do {                                        \
        const snug_status snug_tried_ = (call); \
        if (snug_tried_ != SNUG_OK)             \
            return snug_tried_;                 \
    } while (0)

static inline int64_t snug_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t snug_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* One element of any dtype. The functions below copy through it, so their arrays need not be aligned. */
typedef union snug_element {
    float f32;
    double f64;
    uint16_t half;
    int64_t i64;
    int32_t i32;
    uint8_t u8;
} snug_element;

#define SNUG_LOAD_(field) \
    (memcpy(&e.field, (const char *)data + index * (int64_t)sizeof e.field, sizeof e.field), e.field)
#define SNUG_STORE_(field, value) \
    (e.field = (value), (void)memcpy((char *)data + index * (int64_t)sizeof e.field, &e.field, sizeof e.field))

/* For an integer or boolean dtype. */
static inline int64_t snug_load_integer(const void *data, snug_dtype dtype, int64_t index)
{
    snug_element e;
    switch (dtype) {
    case SNUG_I64: return SNUG_LOAD_(i64);
    case SNUG_I32: return SNUG_LOAD_(i32);
    default: return SNUG_LOAD_(u8);
    }
}

/* For any dtype. */
static inline double snug_load_real(const void *data, snug_dtype dtype, int64_t index)
{
    snug_element e;
    switch (dtype) {
    case SNUG_F32: return SNUG_LOAD_(f32);
    case SNUG_F64: return SNUG_LOAD_(f64);
    case SNUG_BF16: return snug_bf16_to_float(SNUG_LOAD_(half));
    case SNUG_F16: return snug_f16_to_float(SNUG_LOAD_(half));
    default: return (double)snug_load_integer(data, dtype, index);
    }
}

/* For an integer or boolean dtype. A narrower integer keeps the low bits. */
static inline void snug_store_integer(void *data, snug_dtype dtype, int64_t index, int64_t value)
{
    snug_element e;
    switch (dtype) {
    case SNUG_I64: SNUG_STORE_(i64, value); break;
    case SNUG_I32: SNUG_STORE_(i32, (int32_t)value); break;
    case SNUG_U8: SNUG_STORE_(u8, (uint8_t)value); break;
    default: SNUG_STORE_(u8, value != 0); break;
    }
}

/* Truncates towards zero and clamps to a range that holds zero. NaN gives 0. */
static inline int64_t snug_saturate(double value, int64_t low, int64_t high)
{
    if (value >= (double)high)
        return high;
    if (value <= (double)low)
        return low;
    return value > (double)low ? (int64_t)value : 0;
}

/* For any dtype. A 16-bit float is rounded from float32, and an integer saturates. */
static inline void snug_store_real(void *data, snug_dtype dtype, int64_t index, double value)
{
    snug_element e;
    switch (dtype) {
    case SNUG_F32: SNUG_STORE_(f32, (float)value); break;
    case SNUG_F64: SNUG_STORE_(f64, value); break;
    case SNUG_BF16: SNUG_STORE_(half, snug_bf16_from_float((float)value)); break;
    case SNUG_F16: SNUG_STORE_(half, snug_f16_from_float((float)value)); break;
    case SNUG_I64: SNUG_STORE_(i64, snug_saturate(value, INT64_MIN, INT64_MAX)); break;
    case SNUG_I32: SNUG_STORE_(i32, (int32_t)snug_saturate(value, INT32_MIN, INT32_MAX)); break;
    case SNUG_U8: SNUG_STORE_(u8, (uint8_t)snug_saturate(value, 0, UINT8_MAX)); break;
    default: SNUG_STORE_(u8, value != 0); break;
    }
}

#undef SNUG_LOAD_
#undef SNUG_STORE_

#endif
