/* Takes a large weight some rows at a time, so that under a budget it is never in memory whole. */
#ifndef CPU_PIECES_H
#define CPU_PIECES_H

#include "gemm.h"

static inline bool lies_by_rows(matrix weight, int64_t columns)
{
    return weight.column_stride == 1 && weight.row_stride == columns;
}

static inline int64_t floats_of_rows(matrix weight, int64_t rows)
{
    return ceil_div(rows * weight.row_stride * snug_dtype_bytes(weight.dtype), sizeof(float));
}

/* Gives rows of an input where they lie or, if the host has not fetched it, in `room`. */
static inline snug_status take_rows(const snug_launch *launch, int32_t input, matrix weight, int64_t first,
                                    int64_t rows, float *room, matrix *out_rows)
{
    const int64_t bytes = weight.row_stride * snug_dtype_bytes(weight.dtype);
    char *whole = launch->inputs[input].data;
    *out_rows = weight;
    out_rows->data = whole ? whole + first * bytes : (char *)room;
    return whole ? SNUG_OK : launch->read_piece(launch, input, first * bytes, room, rows * bytes);
}

/* Far more rows than columns, as an output layer's weight has. */
static inline bool has_tall_shape(int64_t rows, int64_t columns)
{
    return rows >= snug_max(8192, 6 * columns);
}

/* A `matmul` with such a weight. */
bool is_tall(const gemm *work);
snug_status choose_tall(snug_host *host, snug_offer *offer, const gemm *work, snug_choice *out_choice);

#endif
