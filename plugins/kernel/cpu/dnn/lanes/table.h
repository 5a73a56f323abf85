/* The block kernels that are for float32 alone, and the table of all under the name BLOCKS_TABLE. */
#include "gemv.h"
#include "microkernel.h"
#include "moves.h"

/* Reads along the rows, and packs each across the panels. */
INLINE void pack_panel_rows(float *scratch, int64_t panel_stride, matrix from, snug_dtype dtype, int64_t rows,
                            int64_t columns)
{
    for (int64_t row = 0; row < rows; row++) {
        const int64_t source = row * from.row_stride;
        float *to = scratch + row * PANEL;
        int64_t column = 0;
        for (int64_t i = 0; i < columns; i += LINE_FLOATS)
            prefetch_element(dtype, from.data, source + ROWS_AHEAD * from.row_stride + i);
        for (; column + PANEL <= columns; column += PANEL, to += panel_stride)
            UNROLLED (v, TILE_VECTORS)
                store(to + v * LANES, load_as(dtype, from.data, source + column + v * LANES, LANES), LANES);
        EACH_VECTOR(columns - column, store(to + i, load_as(dtype, from.data, source + column + i, n), LANES));
    }
}

/* Either way round, it keeps lying as it does, and only its pitch changes. */
static panels block_pack_left(float *scratch, matrix a, int64_t rows, int64_t depth)
{
    if (a.row_stride != 1 || a.column_stride == 1) {
        block_copy(float_matrix(scratch, depth), a, rows, depth);
        return left_in_place(float_matrix(scratch, depth));
    }
    const matrix columns = float_matrix(scratch, padded_pitch(rows));
    block_copy(columns, matrix_transposed(a), depth, rows);
    return left_in_place(matrix_transposed(columns));
}

static panels block_pack_right(float *scratch, matrix b, int64_t depth, int64_t columns)
{
    const int64_t panel_stride = PANEL * depth + LINE_FLOATS, width = (snug_min(columns, PANEL) + LANES - 1) & -LANES;
    if (b.column_stride == 1 && width == PANEL) {
        WITH_DTYPE(b.dtype, pack_panel_rows(scratch, panel_stride, b, known, depth, columns));
    } else {
        for (int64_t column = 0; column < columns; column += PANEL)
            block_copy(float_matrix(scratch + column / PANEL * panel_stride, width), matrix_at(b, 0, column), depth,
                       snug_min(columns - column, PANEL));
    }
    return (panels){scratch, panel_stride, .depth_stride = width};
}

INLINE void add_channel_terms(floats *sums, const channel_product *work, int64_t offset, const float *b)
{
    const float *a[CHANNEL_SUMS];
    UNROLLED (i, CHANNEL_SUMS)
        a[i] = work->a[i];
    for (int64_t left = work->terms[2]; left > 0; left--, offset += work->a_steps[2], b += work->pitch) {
        const floats factor = load(b, LANES);
        UNROLLED (i, CHANNEL_SUMS)
            sums[i] = mul_add(load(a[i] + offset, LANES), factor, sums[i]);
    }
}

static void block_multiply_channels(const channel_product *work)
{
    for (int64_t channel = 0; channel < work->channels; channel += LANES) {
        floats sums[CHANNEL_SUMS];
        const float *b = work->b + channel;
        UNROLLED (i, CHANNEL_SUMS)
            sums[i] = splat(0);
        for (int64_t z = 0; z < work->terms[0]; z++)
            for (int64_t y = 0; y < work->terms[1]; y++, b += work->terms[2] * work->pitch)
                add_channel_terms(sums, work, channel + z * work->a_steps[0] + y * work->a_steps[1], b);
        UNROLLED (i, CHANNEL_SUMS)
            store(work->c + i * work->pitch + channel,
                  sums[i] + load(work->addend + i * work->addend_pitch + channel, LANES), LANES);
    }
}

const block_kernels BLOCKS_TABLE = {
    VECTOR_BLOCK_KERNELS,
    .depth_step = 1,
    .gain = 1,
    .pack_left = block_pack_left,
    .pack_right = block_pack_right,
    .multiply = macrokernel,
    .multiply_channels = block_multiply_channels,
    .gemv = block_gemv,
    .dequantize = block_dequantize,
};
