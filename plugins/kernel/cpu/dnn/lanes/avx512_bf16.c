/* Products of bfloat16 with AVX-512's instruction for them, which multiplies and adds two neighbours along the depth
 * at once. Each such pair is packed and moved as if it were one float32. */
#define MULTIPLIES_PAIRS
#include "moves.h"

#define TURNED_COLUMNS 16 /* of a right operand that is paired and then transposed */
#define TURNED_DEPTH 512

/* Rows that lie along the depth are pairs already, but for a zero after an odd one. */
static matrix pair_along_rows(float *room, matrix from, int64_t rows, int64_t depth)
{
    const int64_t pitch = round_up(depth, 2);
    const bool verbatim = from.dtype == SNUG_BF16 && from.column_stride == 1;
    if (verbatim && pitch == depth && from.row_stride % 2 == 0 && (uintptr_t)from.data % sizeof(float) == 0)
        return float_matrix(from.data, from.row_stride / 2);
    const matrix halves_in_room = {room, SNUG_BF16, pitch, 1};
    if (from.dtype == SNUG_F32)
        block_copy(halves_in_room, from, rows, depth);
    else if (!verbatim)
        copy_elements(halves_in_room, from, rows, depth);
    for (int64_t row = 0; row < rows; row++) {
        if (verbatim)
            memcpy(matrix_at(halves_in_room, row, 0).data, matrix_at(from, row, 0).data, 2 * (size_t)depth);
        memset(matrix_at(halves_in_room, row, depth).data, 0, 2 * (size_t)(pitch - depth));
    }
    return float_matrix(room, pitch / 2);
}

/* As deal_rows, for two rows at a time. A float32 source holds values that were bfloat16. */
INLINE void deal_pairs(float *room, int64_t panel_stride, matrix from, snug_dtype dtype, int64_t depth, int64_t columns,
                       int width)
{
    for (int64_t row = 0; row < depth; row += 2) {
        const int64_t first = row * from.row_stride, second = first + from.row_stride;
        float *to = room + row / 2 * width;
        for (int64_t i = 0; i < columns; i += LINE_FLOATS) {
            fetch_element(dtype, from.data, first + ROWS_AHEAD * from.row_stride + i);
            fetch_element(dtype, from.data, second + ROWS_AHEAD * from.row_stride + i);
        }
        for (int64_t column = 0; column < columns; column += width, to += panel_stride)
            EACH_VECTOR(at_most(columns - column, width), {
                words pairs = (words)load_as(dtype, from.data, first + column + i, n) >> 16;
                if (row + 1 < depth)
                    pairs |= (words)load_as(dtype, from.data, second + column + i, n);
                store(to + i, (floats)pairs, LANES);
            });
    }
}

INLINE panels pair_across_rows(float *room, matrix from, int64_t depth, int64_t columns, int width)
{
    const int64_t panel_stride = width * divide_up(depth, 2) + LINE_FLOATS;
    if (from.dtype == SNUG_F32)
        deal_pairs(room, panel_stride, from, SNUG_F32, depth, columns, width);
    else
        deal_pairs(room, panel_stride, from, SNUG_BF16, depth, columns, width);
    return (panels){room, panel_stride, width, 1};
}

static panels pair_left(float *room, matrix a, int64_t rows, int64_t depth)
{
    if (a.row_stride == 1 && a.column_stride != 1)
        return pair_across_rows(room, matrix_transposed(a), depth, rows, TILE_ROWS);
    return left_in_place(pair_along_rows(room, a, rows, depth));
}

static panels pair_right(float *room, matrix b, int64_t depth, int64_t columns)
{
    if (b.column_stride == 1)
        return pair_across_rows(room, b, depth, columns, PANEL);
    const int64_t panel_stride = PANEL * divide_up(depth, 2) + LINE_FLOATS;
    _Alignas(64) float turned[TURNED_COLUMNS * TURNED_DEPTH / 2];
    for (int64_t column = 0; column < columns; column += TURNED_COLUMNS) {
        const matrix panel = float_matrix(room + column / PANEL * panel_stride + column % PANEL, PANEL);
        for (int64_t step = 0; step < depth; step += TURNED_DEPTH) {
            const int64_t count = at_most(TURNED_COLUMNS, columns - column),
                          length = at_most(TURNED_DEPTH, depth - step);
            const matrix pairs = pair_along_rows(turned, matrix_transposed(matrix_at(b, step, column)), count, length);
            block_copy(matrix_at(panel, step / 2, 0), matrix_transposed(pairs), divide_up(length, 2), count);
        }
    }
    return (panels){room, panel_stride, PANEL, 0};
}

static void multiply_pairs(const block_product *work)
{
    block_product paired = *work;
    paired.depth = divide_up(work->depth, 2);
    block_multiply(&paired);
}

const block_kernels block_kernels_avx512_bf16 = {
    COMMON_BLOCK_KERNELS, .depth_step = 2, .pack_left = pair_left, .pack_right = pair_right, .multiply = multiply_pairs,
};
