/* A matrix that lies in ggml's blocks, along the axis whose stride is 1. Its strides still count weights, and its dtype
 * is one that only this family knows. */
#ifndef CPU_DNN_QUANTIZED_H
#define CPU_DNN_QUANTIZED_H

#include "blocks.h"
#include "common/ggml_blocks.h"

enum { QUANTIZED_DTYPES = 64, DTYPE_Q4_0 = QUANTIZED_DTYPES + Q4_0, DTYPE_Q8_0 = QUANTIZED_DTYPES + Q8_0 };

static inline bool is_quantized(snug_dtype dtype)
{
    return dtype > QUANTIZED_DTYPES;
}

/* For a quantised type, the count is whole blocks. */
static inline int64_t weight_bytes(snug_dtype dtype, int64_t count)
{
    return is_quantized(dtype) ? count / BLOCK_WEIGHTS * (dtype - QUANTIZED_DTYPES) : count * snug_dtype_bytes(dtype);
}

/* As matrix_at, for any type. In a quantised matrix it starts at the block that holds that weight. */
static inline matrix weights_at(matrix whole, int64_t row, int64_t column)
{
    whole.data = (char *)whole.data + weight_bytes(whole.dtype, row * whole.row_stride + column * whole.column_stride);
    return whole;
}

/* What the dense input of `dequantize` stands for, with the blocks along its rows. */
static inline matrix quantized_matrix(const snug_type *blocks)
{
    return (matrix){NULL, (snug_dtype)(QUANTIZED_DTYPES + blocks->shape[2]), blocks->shape[1] * BLOCK_WEIGHTS, 1};
}

/* As lines_of, for the part of a matrix of any type that starts at that row and column. */
static inline prefetch_runs lines_within(matrix whole, int64_t row, int64_t column, int64_t rows, int64_t columns)
{
    const matrix part = weights_at(whole, row, column);
    if (!is_quantized(whole.dtype))
        return lines_of(part, rows, columns);
    const bool by_rows = whole.column_stride == 1;
    const int64_t pitch = weight_bytes(whole.dtype, by_rows ? whole.row_stride : whole.column_stride);
    return lines_of((matrix){part.data, SNUG_U8, pitch, 1}, by_rows ? rows : columns,
                    weight_bytes(whole.dtype, round_up(by_rows ? columns : rows, BLOCK_WEIGHTS)));
}

#endif
