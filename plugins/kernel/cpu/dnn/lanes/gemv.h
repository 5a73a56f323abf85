/* A vector times a matrix. Each element of the matrix is used once, so it is read where it lies, in its own type. */
#ifndef CPU_DNN_LANES_GEMV_H
#define CPU_DNN_LANES_GEMV_H

#include "moves.h"

#define GEMV_LINES 4    /* of the matrix, that are read side by side */
#define GEMV_AHEAD 4096 /* the least distance of a prefetch, in bytes */

/* Whole groups of lines, in elements. */
INLINE int64_t gemv_ahead(snug_dtype dtype, int64_t stride, int64_t length)
{
    return ceil_div(GEMV_AHEAD, GEMV_LINES * snug_max(length, 1) * snug_dtype_bytes(dtype)) * GEMV_LINES * stride;
}

INLINE floats load_ahead(snug_dtype dtype, const void *data, int64_t index, int64_t ahead, int n)
{
    prefetch_l1((uintptr_t)data + (uintptr_t)(index + ahead) * (dtype == SNUG_F32 ? 4 : 2));
    return n == LANES ? load_near(dtype, data, index) : load_as(dtype, data, index, n);
}

INLINE void add_dots(float *c, const float *a, matrix b, snug_dtype dtype, int64_t depth, int64_t ahead, int lines)
{
    floats sums[GEMV_LINES] = {0};
    EACH_VECTOR(depth, const floats x = load(a + i, n);
                UNROLLED (k, lines) sums[k] =
                    mul_add(x, load_ahead(dtype, b.data, k * b.column_stride + i, ahead, n), sums[k]));
    UNROLLED (k, lines)
        c[k] += horizontal_sum(sums[k]);
}

INLINE void add_rows(float *c, const float *a, matrix b, snug_dtype dtype, int64_t columns, int64_t ahead, int lines)
{
    floats factors[GEMV_LINES];
    UNROLLED (k, lines)
        factors[k] = splat(a[k]);
    EACH_VECTOR(columns, floats sum = load(c + i, n);
                UNROLLED (k, lines) sum =
                    mul_add(factors[k], load_ahead(dtype, b.data, k * b.row_stride + i, ahead, n), sum);
                store(c + i, sum, n));
}

INLINE void gemv_as(float *c, const float *a, matrix b, snug_dtype dtype, int64_t depth, int64_t columns)
{
    int64_t line = 0;
    if (b.row_stride == 1) {
        const int64_t ahead = gemv_ahead(dtype, b.column_stride, depth);
        for (; line + GEMV_LINES <= columns; line += GEMV_LINES)
            add_dots(c + line, a, matrix_at(b, 0, line), dtype, depth, ahead, GEMV_LINES);
        for (; line < columns; line++)
            add_dots(c + line, a, matrix_at(b, 0, line), dtype, depth, 0, 1);
        return;
    }
    const int64_t ahead = gemv_ahead(dtype, b.row_stride, columns);
    for (; line + GEMV_LINES <= depth; line += GEMV_LINES)
        add_rows(c, a + line, matrix_at(b, line, 0), dtype, columns, ahead, GEMV_LINES);
    for (; line < depth; line++)
        add_rows(c, a + line, matrix_at(b, line, 0), dtype, columns, 0, 1);
}

static void block_gemv(float *c, const float *a, matrix b, int64_t depth, int64_t columns)
{
    WITH_DTYPE(b.dtype, gemv_as(c, a, b, known, depth, columns));
}

#endif
