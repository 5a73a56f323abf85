/* Reading and writing elements of any dtype, as doubles or as 64-bit integers. Offsets count elements. */
#ifndef REFERENCE_ELEMENTS_H
#define REFERENCE_ELEMENTS_H

#include "walk.h"

#include <snug/half.h>

static inline bool holds_reals(const snug_tensor *x)
{
    return snug_dtype_is_float(x->type.dtype);
}

/* For a tensor that does not hold reals. */
static inline int64_t get_integer(const snug_tensor *x, int64_t offset)
{
    switch (x->type.dtype) {
    case SNUG_I64: return ((const int64_t *)x->data)[offset];
    case SNUG_I32: return ((const int32_t *)x->data)[offset];
    default: return ((const uint8_t *)x->data)[offset];
    }
}

static inline double get_real(const snug_tensor *x, int64_t offset)
{
    switch (x->type.dtype) {
    case SNUG_F32: return ((const float *)x->data)[offset];
    case SNUG_BF16: return snug_bf16_to_float(((const uint16_t *)x->data)[offset]);
    case SNUG_F16: return snug_f16_to_float(((const uint16_t *)x->data)[offset]);
    default: return (double)get_integer(x, offset);
    }
}

/* A narrower integer keeps the low bits. */
void set_integer(const snug_tensor *y, int64_t offset, int64_t value);
/* A 16-bit float is rounded from float32. An integer is truncated and held within its range, and NaN gives 0. */
void set_real(const snug_tensor *y, int64_t offset, double value);
/* Copies the bits of one element between tensors of one dtype. */
void move_element(const snug_tensor *y, int64_t y_offset, const snug_tensor *x, int64_t x_offset);
/* Whether the element at `first` is greater than that at `second`, where NaN is greater than any number. */
bool ranks_above(const snug_tensor *x, int64_t first, int64_t second);

/* Writes x, converted, to the places of y that start at `y_offset`. It walks x's shape with y's strides. */
void copy_tensor(const snug_tensor *y, int64_t y_offset, const snug_tensor *x);
/* For a dense tensor, in any order of axes. */
void zero_tensor(const snug_tensor *y);

/* Evenly spaced elements of a tensor. */
typedef struct line {
    const snug_tensor *tensor;
    int64_t offset, step;
} line;

double dot_product(line a, line b, int64_t count);

/* Signed overflow is undefined in C, so these go through unsigned arithmetic. */
static inline int64_t wrapping_add(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static inline int64_t wrapping_mul(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

/* A function of two numbers, in both kinds of arithmetic. */
typedef struct combiner {
    double (*real)(double a, double b);
    int64_t (*integer)(int64_t a, int64_t b);
} combiner;

/* Shared by element-wise functions, reductions and scatters. The last two keep NaN. */
extern const combiner combine_add, combine_mul, combine_max, combine_min;

#endif
