/* Copying and converting blocks. */
#ifndef CPU_DNN_LANES_MOVES_H
#define CPU_DNN_LANES_MOVES_H

#include "prefetch.h"
#include "transpose.h"

#define SQUARE 8     /* the least side that is worth transposing in registers */
#define ROWS_AHEAD 8 /* how far a strided read is prefetched before its use */

INLINE void prefetch_element(snug_dtype dtype, const void *data, int64_t index)
{
    prefetch_l2((uintptr_t)data + (uintptr_t)index * (dtype == SNUG_F32 ? 4 : 2));
}

INLINE void copy_short_rows(matrix to, snug_dtype to_dtype, matrix from, snug_dtype dtype, int64_t rows, int columns)
{
    for (int64_t row = 0; row < rows; row++)
        store_as(to_dtype, to.data, row * to.row_stride, load_as(dtype, from.data, row * from.row_stride, columns),
                 columns);
}

/* The last vector of a row overlaps the one before it. */
INLINE void copy_rows(matrix to, snug_dtype to_dtype, matrix from, snug_dtype dtype, int64_t rows, int64_t columns)
{
    if (columns == 3) /* a line of the commonest window, or a pixel of a colour image */
        copy_short_rows(to, to_dtype, from, dtype, rows, 3);
    else if (columns < LANES)
        copy_short_rows(to, to_dtype, from, dtype, columns ? rows : 0, (int)columns);
    for (int64_t row = 0, last = columns - LANES; row < rows && last >= 0; row++) {
        const int64_t target = row * to.row_stride, source = row * from.row_stride;
        for (int64_t i = 0; i < last; i += LANES)
            store_as(to_dtype, to.data, target + i, load_as(dtype, from.data, source + i, LANES), LANES);
        store_as(to_dtype, to.data, target + last, load_as(dtype, from.data, source + last, LANES), LANES);
    }
}

static void copy_elements(matrix to, matrix from, int64_t rows, int64_t columns)
{
    const bool plain = to.dtype == SNUG_F32 && from.dtype == SNUG_F32;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t target = row * to.row_stride, source = row * from.row_stride;
        for (int64_t i = 0; plain && i < columns; i++)
            ((float *)to.data)[target + i] = ((const float *)from.data)[source + i * from.column_stride];
        for (int64_t i = 0; !plain && i < columns; i++)
            store_as(to.dtype, to.data, target + i, load_as(from.dtype, from.data, source + i * from.column_stride, 1),
                     1);
    }
}

#ifdef TRANSPOSES_VECTORS
INLINE void transpose_square(matrix to, snug_dtype to_dtype, matrix from, snug_dtype dtype, int rows, int columns)
{
    floats lines[LANES];
    UNROLLED (k, LANES) {
        prefetch_element(dtype, from.data, (LANES + k) * from.column_stride);
        lines[k] = k < columns ? load_as(dtype, from.data, k * from.column_stride, rows) : splat(0);
    }
    transpose_vectors(lines);
    UNROLLED (k, LANES)
        if (k < rows)
            store_as(to_dtype, to.data, k * to.row_stride, lines[k], columns);
}

static void transpose_edge(matrix to, matrix from, int rows, int columns)
{
    if (to.dtype == SNUG_F32 && from.dtype == SNUG_F32)
        transpose_square(to, SNUG_F32, from, SNUG_F32, rows, columns);
    else
        transpose_square(to, to.dtype, from, from.dtype, rows, columns);
}

/* Along a side that is long enough, the last square overlaps the one before it. */
INLINE void transpose(matrix to, snug_dtype to_dtype, matrix from, snug_dtype dtype, int64_t rows, int64_t columns)
{
    const int height = (int)snug_min(rows, LANES), width = (int)snug_min(columns, LANES);
    to.dtype = to_dtype;
    from.dtype = dtype;
    for (int64_t next_column = 0; next_column < columns; next_column += LANES) {
        for (int64_t next_row = 0; next_row < rows; next_row += LANES) {
            const int64_t row = snug_min(next_row, rows - height), column = snug_min(next_column, columns - width);
            const matrix target = matrix_at(to, row, column), source = matrix_at(from, row, column);
            if (height == LANES && width == LANES)
                transpose_square(target, to_dtype, source, dtype, LANES, LANES);
            else
                transpose_edge(target, source, height, width);
        }
    }
}
#endif

static void block_copy(matrix to, matrix from, int64_t rows, int64_t columns)
{
    if (from.column_stride == 1 && to.dtype == SNUG_F32)
        WITH_DTYPE(from.dtype, copy_rows(to, SNUG_F32, from, known, rows, columns));
    else if (from.column_stride == 1)
        WITH_DTYPE(to.dtype, copy_rows(to, known, from, SNUG_F32, rows, columns));
#ifdef TRANSPOSES_VECTORS
    else if (from.row_stride == 1 && rows >= SQUARE && columns >= SQUARE && to.dtype == SNUG_F32)
        WITH_DTYPE(from.dtype, transpose(to, SNUG_F32, from, known, rows, columns));
    else if (from.row_stride == 1 && rows >= SQUARE && columns >= SQUARE)
        transpose(to, to.dtype, from, SNUG_F32, rows, columns);
#endif
    else
        copy_elements(to, from, rows, columns);
}

static void block_zero(float *to, int64_t pitch, int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row++)
        EACH_VECTOR(columns, store(to + row * pitch + i, splat(0), n));
}

static void block_add(float *to, int64_t to_pitch, const float *from, int64_t pitch, int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row++) {
        float *sum = to + row * to_pitch;
        EACH_VECTOR(columns, store(sum + i, load(sum + i, n) + load(from + row * pitch + i, n), n));
    }
}

static void block_relu_grad(float *sums, int64_t pitch, matrix y, int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row++) {
        float *sum = sums + row * pitch;
        const int64_t line = row * y.row_stride;
        EACH_VECTOR(columns, store(sum + i, keep(~(load_as(y.dtype, y.data, line + i, n) <= 0), load(sum + i, n)), n));
    }
}

#ifndef CACHED_FLOATS
#define CACHED_FLOATS ((LANES == 16 ? 128 : 48) << 10)
#endif

/* The parts of a table that do not depend on how operands are packed. */
#define BLOCK_MOVES .copy = block_copy, .zero = block_zero, .add = block_add, .relu_grad = block_relu_grad
#define VECTOR_BLOCK_KERNELS                                                                                       \
    BLOCK_MOVES, .lanes = LANES, .panel = PANEL, .rows = TILE_ROWS, .strip = 48, .depth = LANES == 16 ? 384 : 256, \
                 .columns = LANES == 16 ? 256 : 192, .cached_floats = CACHED_FLOATS

#endif
