/* Packing to block-scaled int16, and the table of kernels for it under the name BLOCKS_TABLE. Each block is read
 * twice: for its scales, which come first in the scratch, and for its integers. */
#include "microkernel.h"
#include "moves.h"
#include "quantize.h"

enum { CHAINS = 4, MEASURED_ROWS = 8 };

/* ---- Lines whose elements lie side by side ---- */

INLINE magnitude measure_row(matrix from, snug_dtype dtype, int64_t row, int64_t length)
{
    const int64_t first = row * from.row_stride, next = first + 2 * from.row_stride;
    magnitude parts[CHAINS] = {0};
    int64_t done = 0;
    for (; done + CHAINS * LANES <= length; done += CHAINS * LANES) {
        UNROLLED (k, CHAINS) {
            if (k * LANES % (dtype == SNUG_F32 ? LINE_FLOATS : 2 * LINE_FLOATS) == 0)
                prefetch_element(dtype, from.data, next + done + k * LANES);
            parts[k] = magnitude_with(parts[k], load_near(dtype, from.data, first + done + k * LANES));
        }
    }
    EACH_VECTOR(length - done, parts[0] = magnitude_with(parts[0], load_as(dtype, from.data, first + done + i, n)));
    return magnitude_of_both(magnitude_of_both(parts[0], parts[1]), magnitude_of_both(parts[2], parts[3]));
}

/* Of up to LANES rows. */
static floats scale_rows(matrix from, int rows, int64_t length)
{
    magnitude lines[LANES];
    WITH_DTYPE(from.dtype, for (int row = 0; row < LANES; row++) lines[row] =
                               row < rows ? measure_row(from, known, row, length) : (magnitude){0});
    return scales_of(magnitude_of_each(lines), length);
}

INLINE void quantize_row(float *to, matrix from, snug_dtype dtype, int64_t length, floats factor)
{
    int64_t done = 0;
    for (; done + 2 * LANES <= length; done += 2 * LANES)
        store(to + done / 2, quantize_neighbours(dtype, from.data, done, 2 * LANES, factor), LANES);
    if (done < length)
        store(to + done / 2, quantize_neighbours(dtype, from.data, done, (int)(length - done), factor), LANES);
}

static void quantize_rows(matrix to, matrix from, int rows, int64_t length, const float *factors)
{
    WITH_DTYPE(from.dtype,
               for (int row = 0; row < rows; row++) quantize_row(matrix_at(to, row, 0).data, matrix_at(from, row, 0),
                                                                 known, length, splat(factors[row])));
}

/* LANES whole rows into as many columns of a panel. */
INLINE void transpose_squares(float *to, matrix from, snug_dtype dtype, int64_t length, const float *factors)
{
    for (int64_t done = 0; done < length; done += 2 * LANES, to += LANES * PANEL) {
        floats lines[LANES];
        UNROLLED (k, LANES)
            lines[k] = quantize_neighbours(dtype, from.data, k * from.row_stride + done, 2 * LANES, splat(factors[k]));
        transpose_vectors(lines);
        UNROLLED (k, LANES)
            store(to + k * PANEL, lines[k], LANES);
    }
}

static void transpose_rows(float *to, matrix from, int rows, int64_t length, const float *factors)
{
    const int64_t whole = rows == LANES ? length & -(2 * LANES) : 0;
    WITH_DTYPE(from.dtype, transpose_squares(to, from, known, whole, factors));
    for (int64_t done = whole; done < length; done += 2 * LANES) {
        floats lines[LANES] = {0};
        const int64_t count = snug_min(length - done, 2 * LANES);
        quantize_rows(float_matrix((float *)lines, LANES), matrix_at(from, 0, done), rows, count, factors);
        transpose_vectors(lines);
        for (int k = 0; 2 * k < count; k++)
            store(to + (done / 2 + k) * PANEL, lines[k], LANES);
    }
}

/* ---- Lines that are the columns of a matrix that lies by rows ---- */

INLINE void measure_columns(float *squares, float *largest, matrix from, snug_dtype dtype, int rows, int64_t columns)
{
    EACH_VECTOR(columns, {
        magnitude parts[2] = {{load(squares + i, LANES), load(largest + i, LANES)}};
        UNROLLED (row, rows) {
            const int64_t at = row * from.row_stride + i;
            prefetch_element(dtype, from.data, at + ROWS_AHEAD * from.row_stride);
            parts[row % 2] = magnitude_with(parts[row % 2], n == LANES ? load_near(dtype, from.data, at)
                                                                       : load_as(dtype, from.data, at, n));
        }
        const magnitude all = magnitude_of_both(parts[0], parts[1]);
        store(squares + i, all.squares, LANES);
        store(largest + i, all.largest, LANES);
    });
}

INLINE void scale_columns(float *scales, float *factors, matrix from, snug_dtype dtype, int64_t depth, int64_t columns)
{
    EACH_VECTOR(columns, (void)n, store(scales + i, splat(0), LANES), store(factors + i, splat(0), LANES));
    int64_t row = 0;
    for (; row + MEASURED_ROWS <= depth; row += MEASURED_ROWS)
        measure_columns(scales, factors, matrix_at(from, row, 0), dtype, MEASURED_ROWS, columns);
    for (; row < depth; row++)
        measure_columns(scales, factors, matrix_at(from, row, 0), dtype, 1, columns);
    for (int64_t i = 0; i < columns; i += LANES) {
        const floats own = scales_of((magnitude){load(scales + i, LANES), load(factors + i, LANES)}, depth);
        store(scales + i, own, LANES);
        store(factors + i, 1 / own, LANES);
    }
}

/* A panel is PANEL columns wide. */
INLINE void quantize_columns(panels to, matrix from, snug_dtype dtype, int64_t depth, int64_t columns, float *factors)
{
    scale_columns((float *)to.scales, factors, from, dtype, depth, columns);
    for (int64_t row = 0; row < depth; row += 2) {
        const int64_t first = row * from.row_stride, second = first + from.row_stride;
        const bool alone = row + 1 == depth;
        float *pairs = (float *)to.data + row / 2 * to.depth_stride;
        int64_t column = 0;
        for (; !alone && column + PANEL <= columns; column += PANEL, pairs += to.panel_stride) {
            UNROLLED (v, TILE_VECTORS) {
                const int64_t i = column + v * LANES;
                store(pairs + v * LANES,
                      quantize_pairs(load_near(dtype, from.data, first + i), load_near(dtype, from.data, second + i),
                                     load(factors + i, LANES)),
                      LANES);
            }
        }
        for (int64_t i = 0; column + i < columns; i += LANES) {
            const int n = (int)snug_min(columns - column - i, LANES);
            const floats low = load_as(dtype, from.data, first + column + i, n);
            const floats high = alone ? splat(0) : load_as(dtype, from.data, second + column + i, n);
            store(pairs + i / PANEL * to.panel_stride + i % PANEL,
                  quantize_pairs(low, high, load(factors + column + i, LANES)), LANES);
        }
    }
}

static void pack_columns(panels to, matrix from, int64_t depth, int64_t columns, float *factors)
{
    WITH_DTYPE(from.dtype, quantize_columns(to, from, known, depth, columns, factors));
}

/* ---- The two operands ---- */

static panels quantize_left(float *scratch, matrix a, int64_t rows, int64_t depth)
{
    const int64_t room = padded_pitch(rows);
    float *factors = scratch + room, *data = factors + room;
    const matrix to = a.column_stride == 1 ? float_matrix(data, round_up(ceil_div(depth, 2), LANES))
                                           : matrix_transposed(float_matrix(data, room));
    if (a.column_stride != 1)
        pack_columns((panels){data, PANEL, room, 0, scratch}, matrix_transposed(a), depth, rows, factors);
    for (int64_t row = 0; a.column_stride == 1 && row < rows; row += LANES) {
        const int count = (int)snug_min(rows - row, LANES);
        const floats scales = scale_rows(matrix_at(a, row, 0), count, depth);
        store(scratch + row, scales, LANES);
        store(factors, 1 / scales, LANES);
        quantize_rows(matrix_at(to, row, 0), matrix_at(a, row, 0), count, depth, factors);
    }
    panels packed = left_in_place(to);
    packed.scales = scratch;
    return packed;
}

static panels quantize_right(float *scratch, matrix b, int64_t depth, int64_t columns)
{
    const int64_t room = round_up(columns, PANEL);
    float *factors = scratch + room, *data = factors + room;
    const panels packed = {data, PANEL * ceil_div(depth, 2) + LINE_FLOATS, PANEL, 0, scratch};
    if (b.column_stride == 1)
        pack_columns(packed, b, depth, columns, factors);
    for (int64_t column = 0; b.column_stride != 1 && column < columns; column += LANES) {
        const int count = (int)snug_min(columns - column, LANES);
        const matrix lines = matrix_transposed(matrix_at(b, 0, column));
        const floats scales = scale_rows(lines, count, depth);
        store(scratch + column, scales, LANES);
        store(factors, 1 / scales, LANES);
        transpose_rows(data + column / PANEL * packed.panel_stride + column % PANEL, lines, count, depth, factors);
    }
    return packed;
}

const block_kernels BLOCKS_TABLE = {
    VECTOR_BLOCK_KERNELS,
    .depth_step = 2,
    .gain = GAIN,
    .quantizes = true,
    .pack_left = quantize_left,
    .pack_right = quantize_right,
    .multiply = multiply_pairs,
};
