/* Products of bfloat16 with AVX-512's instruction for them, which multiplies and adds a pair at once. */
#define HAS_BFLOAT16
#include "microkernel.h"
#include "pairs.h"

/* Rows that lie along the depth are pairs already, but for a zero after an odd one. */
static matrix pair_along_rows(float *scratch, matrix from, int64_t rows, int64_t depth)
{
    const int64_t pitch = round_up(depth, 2);
    const bool verbatim = from.dtype == SNUG_BF16 && from.column_stride == 1;
    if (verbatim && pitch == depth && from.row_stride % 2 == 0 && (uintptr_t)from.data % sizeof(float) == 0)
        return float_matrix(from.data, from.row_stride / 2);
    const matrix halves_in_scratch = {scratch, SNUG_BF16, pitch, 1};
    if (from.dtype == SNUG_F32)
        block_copy(halves_in_scratch, from, rows, depth);
    else if (!verbatim)
        copy_elements(halves_in_scratch, from, rows, depth);
    for (int64_t row = 0; row < rows; row++) {
        if (verbatim)
            memcpy(matrix_at(halves_in_scratch, row, 0).data, matrix_at(from, row, 0).data, 2 * (size_t)depth);
        memset(matrix_at(halves_in_scratch, row, depth).data, 0, 2 * (size_t)(pitch - depth));
    }
    return float_matrix(scratch, pitch / 2);
}

/* Packs the pairs of each two rows into panels of `width` columns. */
INLINE void pack_panel_pairs(panels to, int64_t width, matrix from, snug_dtype dtype, int64_t depth, int64_t columns)
{
    const int64_t size = dtype == SNUG_F32 ? 4 : 2, ahead = ROWS_AHEAD * from.row_stride;
    for (int64_t row = 0; row < depth; row += 2) {
        const bool alone = row + 1 == depth;
        float *pairs = (float *)to.data + row / 2 * to.depth_stride;
        for (int64_t column = 0; column < columns; column += width, pairs += to.panel_stride) {
            const int64_t first = row * from.row_stride + column, count = snug_min(columns - column, width);
            int64_t i = 0;
            for (; !alone && i + 2 * LANES <= count; i += 2 * LANES) {
                UNROLLED (k, size)
                    prefetch_l1((uintptr_t)from.data +
                                (uintptr_t)((first + ahead + k % 2 * from.row_stride + i + k / 2 * LANES) * size));
                pair_long_rows(pairs + i, pairs + i + LANES, from, dtype, first + i);
            }
            for (; i < count; i += LANES) {
                UNROLLED (k, 2)
                    prefetch_l1((uintptr_t)from.data +
                                (uintptr_t)((first + ahead + k * from.row_stride + i + LANES - 1) * size));
                store(pairs + i, pair_rows(from, dtype, first + i, alone, (int)snug_min(count - i, LANES)), LANES);
            }
        }
    }
}

static panels pair_across_rows(panels to, int64_t width, matrix from, int64_t depth, int64_t columns)
{
    if (from.dtype == SNUG_F32)
        pack_panel_pairs(to, width, from, SNUG_F32, depth, columns);
    else
        pack_panel_pairs(to, width, from, SNUG_BF16, depth, columns);
    return to;
}

static panels pair_left(float *scratch, matrix a, int64_t rows, int64_t depth)
{
    if (a.row_stride != 1 || a.column_stride == 1)
        return left_in_place(pair_along_rows(scratch, a, rows, depth));
    const panels columns = left_in_place(matrix_transposed(float_matrix(scratch, padded_pitch(rows))));
    return pair_across_rows(columns, rows, matrix_transposed(a), depth, rows);
}

/* One square of a panel, from columns that lie along the depth. */
INLINE void transpose_pairs(float *to, matrix b, snug_dtype dtype, int depth, int columns)
{
    floats lines[LANES];
    UNROLLED (k, LANES) {
        prefetch_element(dtype, b.data, (LANES + k) * b.column_stride);
        if (dtype == SNUG_F32)
            prefetch_element(dtype, b.data, (LANES + k) * b.column_stride + LINE_FLOATS);
        lines[k] = k < columns ? pair_neighbours(dtype, b.data, k * b.column_stride, depth) : splat(0);
    }
    transpose_vectors(lines);
    UNROLLED (k, LANES)
        if (2 * k < depth)
            store(to + k * PANEL, lines[k], LANES);
}

/* For any strides. */
static void transpose_pairs_at_edge(float *to, matrix b, int depth, int columns)
{
    _Alignas(LINE_BYTES) float scratch[LANES * LANES];
    const matrix pairs = pair_along_rows(scratch, matrix_transposed(b), columns, depth);
    transpose_pairs(to, (matrix){pairs.data, SNUG_BF16, 1, 2 * pairs.row_stride}, SNUG_BF16, depth, columns);
}

static panels pair_right(float *scratch, matrix b, int64_t depth, int64_t columns)
{
    const int64_t panel_stride = PANEL * ceil_div(depth, 2) + LINE_FLOATS;
    const panels packed = {scratch, panel_stride, .depth_stride = PANEL};
    if (b.column_stride == 1)
        return pair_across_rows(packed, PANEL, b, depth, columns);
    for (int64_t column = 0; column < columns; column += LANES) {
        float *to = scratch + column / PANEL * panel_stride + column % PANEL;
        for (int64_t step = 0; step < depth; step += 2 * LANES) {
            const int length = (int)snug_min(depth - step, 2 * LANES), count = (int)snug_min(columns - column, LANES);
            const matrix square = matrix_at(b, step, column);
            if (b.row_stride != 1 || length < 2 * LANES || count < LANES)
                transpose_pairs_at_edge(to + step / 2 * PANEL, square, length, count);
            else if (b.dtype == SNUG_F32)
                transpose_pairs(to + step / 2 * PANEL, square, SNUG_F32, 2 * LANES, LANES);
            else
                transpose_pairs(to + step / 2 * PANEL, square, SNUG_BF16, 2 * LANES, LANES);
        }
    }
    return packed;
}

const block_kernels block_kernels_avx512_bf16 = {
    VECTOR_BLOCK_KERNELS,   .depth_step = 2,          .gain = 2,
    .pack_left = pair_left, .pack_right = pair_right, .multiply = multiply_pairs,
};
