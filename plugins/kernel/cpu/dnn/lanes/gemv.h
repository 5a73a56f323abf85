/* A vector times a matrix. Each element of the matrix is used once, so it is read where it lies, in its own type. */
#ifndef CPU_DNN_LANES_GEMV_H
#define CPU_DNN_LANES_GEMV_H

#include "dequantize.h"

#define GEMV_LINES 4      /* of the matrix, that are read side by side */
#define STREAM_AHEAD 2560 /* the distance of a prefetch in each of those, in bytes */
#define GEMV_AHEAD 4096   /* the least one where they are neighbours */

/* Adds the products of a block's worth of the depth to `sum`. */
INLINE floats add_block(floats sum, const floats x[BLOCK_VECTORS], snug_dtype dtype, const uint8_t *block)
{
    prefetch_l1((uintptr_t)block + STREAM_AHEAD);
    if (dtype == SNUG_F32)
        prefetch_l1((uintptr_t)block + STREAM_AHEAD + LINE_BYTES);
    floats part = x[0] * (is_quantized(dtype) ? block_levels(dtype, block, 0) : load_near(dtype, block, 0));
    UNROLLED (v, BLOCK_VECTORS - 1)
        part = mul_add(
            x[v + 1],
            is_quantized(dtype) ? block_levels(dtype, block, v + 1) : load_near(dtype, block, (v + 1) * LANES), part);
    return is_quantized(dtype) ? mul_add(part, block_scale(block), sum) : sum + part;
}

/* The dot products of lines that are `apart` from each other. */
INLINE void add_dots(float *c, const float *a, const uint8_t *line, snug_dtype dtype, int64_t pitch, int64_t depth,
                     int64_t apart, int lines)
{
    floats sums[GEMV_LINES] = {0};
    const int64_t whole = depth & -BLOCK_WEIGHTS;
    for (int64_t i = 0; i < whole; i += BLOCK_WEIGHTS, line += weight_bytes(dtype, BLOCK_WEIGHTS)) {
        floats x[BLOCK_VECTORS];
        UNROLLED (v, BLOCK_VECTORS)
            x[v] = load(a + i + v * LANES, LANES);
        UNROLLED (k, lines)
            sums[k] = add_block(sums[k], x, dtype, line + k * apart * pitch);
    }
    if (!is_quantized(dtype))
        EACH_VECTOR(depth - whole, const floats x = load(a + whole + i, n);
                    UNROLLED (k, lines) sums[k] = mul_add(x, load_as(dtype, line + k * apart * pitch, i, n), sums[k]));
    UNROLLED (k, lines)
        c[k * apart] += horizontal_sum(sums[k]);
}

/* The columns are cut into parts, each of which is read from end to end. Memory serves a few long streams best. */
INLINE void dot_columns(float *c, const float *a, matrix b, snug_dtype dtype, int64_t depth, int64_t columns)
{
    const int64_t pitch = weight_bytes(dtype, b.column_stride), apart = columns / GEMV_LINES;
    const uint8_t *data = b.data;
    for (int64_t i = 0; i < snug_min(STREAM_AHEAD, apart * pitch); i += LINE_BYTES)
        UNROLLED (k, GEMV_LINES)
            prefetch_l1((uintptr_t)(data + k * apart * pitch + i));
    for (int64_t line = 0; line < apart; line++)
        add_dots(c + line, a, data + line * pitch, dtype, pitch, depth, apart, GEMV_LINES);
    for (int64_t line = apart * GEMV_LINES; line < columns; line++)
        add_dots(c + line, a, data + line * pitch, dtype, pitch, depth, 0, 1);
}

INLINE floats load_ahead(snug_dtype dtype, const void *data, int64_t index, int64_t ahead, int n)
{
    prefetch_l1((uintptr_t)data + (uintptr_t)(index + ahead) * (dtype == SNUG_F32 ? 4 : 2));
    return n == LANES ? load_near(dtype, data, index) : load_as(dtype, data, index, n);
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

INLINE void sum_rows(float *c, const float *a, matrix b, snug_dtype dtype, int64_t depth, int64_t columns)
{
    const int64_t groups = ceil_div(GEMV_AHEAD, GEMV_LINES * snug_max(columns, 1) * snug_dtype_bytes(dtype));
    int64_t line = 0;
    for (; line + GEMV_LINES <= depth; line += GEMV_LINES)
        add_rows(c, a + line, matrix_at(b, line, 0), dtype, columns, groups * GEMV_LINES * b.row_stride, GEMV_LINES);
    for (; line < depth; line++)
        add_rows(c, a + line, matrix_at(b, line, 0), dtype, columns, 0, 1);
}

static void block_gemv(float *c, const float *a, matrix b, int64_t depth, int64_t columns)
{
    if (b.dtype == DTYPE_Q8_0)
        dot_columns(c, a, b, DTYPE_Q8_0, depth, columns);
    else if (b.dtype == DTYPE_Q4_0)
        dot_columns(c, a, b, DTYPE_Q4_0, depth, columns);
    else if (b.row_stride == 1)
        WITH_DTYPE(b.dtype, dot_columns(c, a, b, known, depth, columns));
    else
        WITH_DTYPE(b.dtype, sum_rows(c, a, b, known, depth, columns));
}

#endif
