#include "elements.h"

#include <math.h>

void move_element(const snug_tensor *y, int64_t y_offset, const snug_tensor *x, int64_t x_offset)
{
    char *to = y->data;
    const char *from = x->data;
    /* A size that is known at compile time makes each of these one move. */
    switch (snug_dtype_bytes(x->type.dtype)) {
    case 8: memmove(to + y_offset * 8, from + x_offset * 8, 8); break;
    case 4: memmove(to + y_offset * 4, from + x_offset * 4, 4); break;
    case 2: memmove(to + y_offset * 2, from + x_offset * 2, 2); break;
    default: to[y_offset] = from[x_offset]; break;
    }
}

bool ranks_above(const snug_tensor *x, int64_t first, int64_t second)
{
    if (!holds_reals(x))
        return get_integer(x, first) > get_integer(x, second);
    const double a = get_real(x, first), b = get_real(x, second);
    return a > b || (isnan(a) && !isnan(b));
}

static void convert_element(const snug_tensor *y, int64_t y_offset, const snug_tensor *x, int64_t x_offset)
{
    if (x->type.dtype == y->type.dtype)
        move_element(y, y_offset, x, x_offset);
    else if (holds_reals(x))
        set_real(y, y_offset, get_real(x, x_offset));
    else if (holds_reals(y))
        set_real(y, y_offset, (float)get_integer(x, x_offset)); /* going through double would round twice */
    else
        set_integer(y, y_offset, get_integer(x, x_offset));
}

void copy_tensor(const snug_tensor *y, int64_t y_offset, const snug_tensor *x)
{
    const int64_t bytes = snug_dtype_bytes(x->type.dtype);
    for (walk at = walk_over(&x->type, y->strides, x->strides, NULL); walk_next(&at);) {
        const int64_t to = y_offset + at.offset[0], from = at.offset[1];
        if (x->type.dtype == y->type.dtype && at.step[0] == 1 && at.step[1] == 1)
            memmove((char *)y->data + to * bytes, (const char *)x->data + from * bytes, (size_t)(at.count * bytes));
        else
            for (int64_t i = 0; i < at.count; i++)
                convert_element(y, to + i * at.step[0], x, from + i * at.step[1]);
    }
}

void zero_tensor(const snug_tensor *y)
{
    if (snug_type_bytes(&y->type) > 0)
        memset(y->data, 0, (size_t)snug_type_bytes(&y->type));
}

double dot_product(line a, line b, int64_t count)
{
    double sum = 0;
    if (a.tensor->type.dtype == SNUG_F32 && b.tensor->type.dtype == SNUG_F32) {
        const float *left = a.tensor->data, *right = b.tensor->data;
        for (int64_t i = 0; i < count; i++)
            sum += (double)left[a.offset + i * a.step] * right[b.offset + i * b.step];
    } else {
        for (int64_t i = 0; i < count; i++)
            sum += get_real(a.tensor, a.offset + i * a.step) * get_real(b.tensor, b.offset + i * b.step);
    }
    return sum;
}

static double real_add(double a, double b)
{
    return a + b;
}

static double real_mul(double a, double b)
{
    return a * b;
}

static double real_max(double a, double b)
{
    return a > b || isnan(a) ? a : b;
}

static double real_min(double a, double b)
{
    return a < b || isnan(a) ? a : b;
}

const combiner combine_add = {real_add, wrapping_add}, combine_mul = {real_mul, wrapping_mul},
               combine_max = {real_max, snug_max}, combine_min = {real_min, snug_min};
