/* Reading and writing elements of any dtype, as doubles or as 64-bit integers. Offsets count elements. */
#ifndef REFERENCE_ELEMENTS_H
#define REFERENCE_ELEMENTS_H

#include "walk.h"

#include <snug/util.h>

static inline bool holds_reals(const snug_tensor *x)
{
    return snug_dtype_is_float(x->type.dtype);
}

/* For a tensor that does not hold reals. */
static inline int64_t get_integer(const snug_tensor *x, int64_t offset)
{
    return snug_load_integer(x->data, x->type.dtype, offset);
}

static inline double get_real(const snug_tensor *x, int64_t offset)
{
    return snug_load_real(x->data, x->type.dtype, offset);
}

static inline void set_integer(const snug_tensor *y, int64_t offset, int64_t value)
{
    snug_store_integer(y->data, y->type.dtype, offset, value);
}

static inline void set_real(const snug_tensor *y, int64_t offset, double value)
{
    snug_store_real(y->data, y->type.dtype, offset, value);
}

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
