/* Packing to block-scaled int16, and the table of kernels for it under the name BLOCKS_TABLE. Each block is read
 * twice: for its scales, which come first in the scratch, and for its integers. */
#include "microkernel.h"
#include "moves.h"
#include "quantize.h"

enum { CHAINS = 4, MEASURED_ROWS = 8, WIDE_BLOCK = 128 };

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
    const int64_t ahead = (columns < WIDE_BLOCK ? 4 : 1) * ROWS_AHEAD * from.row_stride;
    EACH_VECTOR(columns, {
        magnitude parts[2] = {{load(squares + i, LANES), load(largest + i, LANES)}};
        UNROLLED (row, rows) {
            const int64_t at = row * from.row_stride + i;
            prefetch_element(dtype, from.data, at + ahead);
            parts[row % 2] = magnitude_with(parts[row % 2], n == LANES ? load_near(dtype, from.data, at)
                                                                       : load_as(dtype, from.data, at, n));
        }
        const magnitude all = magnitude_of_both(parts[0], parts[1]);
        store(squares + i, all.squares, LANES);
        store(largest + i, all.largest, LANES);
    });
}

static void scale_columns(float *scales, float *factors, matrix from, int64_t depth, int64_t columns)
{
    EACH_VECTOR(columns, (void)n, store(scales + i, splat(0), LANES), store(factors + i, splat(0), LANES));
    int64_t row = 0;
    for (; row + MEASURED_ROWS <= depth; row += MEASURED_ROWS)
        WITH_DTYPE(from.dtype,
                   measure_columns(scales, factors, matrix_at(from, row, 0), known, MEASURED_ROWS, columns));
    for (; row < depth; row++)
        measure_columns(scales, factors, matrix_at(from, row, 0), from.dtype, 1, columns);
    for (int64_t i = 0; i < columns; i += LANES) {
        const floats own = scales_of((magnitude){load(scales + i, LANES), load(factors + i, LANES)}, depth);
        store(scales + i, own, LANES);
        store(factors + i, 1 / own, LANES);
    }
}

/* A panel is PANEL columns wide. */
INLINE void quantize_columns(panels to, matrix from, snug_dtype dtype, int64_t depth, int64_t columns,
                             const float *factors)
{
    for (int64_t row = 0; row < depth; row += 2) {
        const int64_t first = row * from.row_stride, second = first + from.row_stride;
        const bool alone = row + 1 == depth;
        float *pairs = (float *)to.data + row / 2 * to.depth_stride;
        int64_t column = 0;
        for (; !alone && column + PANEL <= columns; column += PANEL, pairs += to.panel_stride) {
            UNROLLED (v, TILE_VECTORS) {
                const int64_t i = column + v * LANES;
                UNROLLED (k, 2)
                    prefetch_element(dtype, from.data, first + (ROWS_AHEAD + k) * from.row_stride + i);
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

/* One square, from up to twice LANES rows. */
INLINE void transpose_pairs(matrix to, matrix from, snug_dtype dtype, int depth, int columns, floats factors)
{
    floats lines[LANES];
    UNROLLED (k, LANES) {
        floats two[2] = {0};
        UNROLLED (i, 2) {
            const int64_t at = (2 * k + i) * from.row_stride;
            prefetch_element(dtype, from.data, at + 2 * LANES * from.row_stride);
            if (2 * k + i < depth)
                two[i] = columns == LANES ? load_near(dtype, from.data, at) : load_as(dtype, from.data, at, columns);
        }
        lines[k] = quantize_pairs(two[0], two[1], factors);
    }
    transpose_vectors(lines);
    UNROLLED (k, LANES)
        if (k < columns)
            store((float *)to.data + k * to.row_stride, lines[k], LANES);
}

static void transpose_columns(matrix to, matrix from, int64_t depth, int64_t columns, const float *factors)
{
    for (int64_t done = 0; done < depth; done += 2 * LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            const matrix target = matrix_at(to, column, done / 2), source = matrix_at(from, done, column);
            const int length = (int)snug_min(depth - done, 2 * LANES), count = (int)snug_min(columns - column, LANES);
            const floats own = load(factors + column, LANES);
            if (from.dtype == SNUG_F32 && length == 2 * LANES && count == LANES)
                transpose_pairs(target, source, SNUG_F32, 2 * LANES, LANES, own);
            else
                transpose_pairs(target, source, from.dtype, length, count, own);
        }
    }
}

/* ---- What crossing adds to each line's sums, negated. The microkernel crosses whole rounds of its loop. ---- */

static panels with_row_corrections(panels packed, float *to, int64_t rows, int64_t depth)
{
#ifdef HAS_CROSSED_PAIRS
    const int64_t crossed = ceil_div(depth, 2) & -UNROLL;
    for (int64_t first = 0; first < rows; first += LANES) {
        floats sums[LANES] = {0};
        EACH_VECTOR(
            crossed, UNROLLED (k, LANES) {
                const floats pairs = load(packed.data + snug_min(first + k, rows - 1) * packed.row_stride + i, n);
                sums[k] = accumulate(sums[k], pairs, (floats)((longs)pairs >> 32));
            });
        transpose_vectors(sums);
        words total = {0};
        UNROLLED (k, LANES / 2)
            total -= (words)sums[2 * k];
        store(to + first, (floats)total, LANES);
    }
    packed.corrections = to;
#endif
    (void)to, (void)rows, (void)depth;
    return packed;
}

static panels with_column_corrections(panels packed, float *to, int64_t columns, int64_t depth)
{
#ifdef HAS_CROSSED_PAIRS
    const int64_t crossed = ceil_div(depth, 2) & -UNROLL;
    for (int64_t column = 0; column < columns; column += LANES) {
        const float *pairs = packed.data + column / PANEL * packed.panel_stride + column % PANEL;
        floats sums[UNROLL / 2] = {0};
        for (int64_t step = 0; step < crossed; step += UNROLL, pairs += UNROLL * packed.depth_stride)
            UNROLLED (k, UNROLL / 2)
                sums[k] = accumulate(sums[k], load(pairs + 2 * k * packed.depth_stride, LANES),
                                     load(pairs + (2 * k + 1) * packed.depth_stride, LANES));
        words total = {0};
        UNROLLED (k, UNROLL / 2)
            total -= (words)sums[k];
        store(to + column, (floats)total, LANES);
    }
    packed.corrections = to;
#endif
    (void)to, (void)columns, (void)depth;
    return packed;
}

/* ---- The two operands ---- */

/* It ends up by rows either way, which the microkernel reads in the fewest cache lines. */
static panels quantize_left(float *scratch, matrix a, int64_t rows, int64_t depth)
{
    const int64_t room = round_up(rows, LANES);
    float *factors = scratch + room;
    const matrix to = float_matrix(factors + room, round_up(ceil_div(depth, 2), LANES));
    if (a.column_stride != 1) {
        scale_columns(scratch, factors, matrix_transposed(a), depth, rows);
        transpose_columns(to, matrix_transposed(a), depth, rows, factors);
    }
    for (int64_t row = 0; a.column_stride == 1 && row < rows; row += LANES) {
        const int count = (int)snug_min(rows - row, LANES);
        const floats scales = scale_rows(matrix_at(a, row, 0), count, depth);
        store(scratch + row, scales, LANES);
        store(factors, 1 / scales, LANES);
        quantize_rows(matrix_at(to, row, 0), matrix_at(a, row, 0), count, depth, factors);
    }
    panels packed = left_in_place(to);
    packed.scales = scratch;
    return with_row_corrections(packed, factors, rows, depth);
}

static panels quantize_right(float *scratch, matrix b, int64_t depth, int64_t columns)
{
    const int64_t room = round_up(columns, PANEL);
    float *factors = scratch + room, *data = factors + room;
    const panels packed = {data, PANEL * ceil_div(depth, 2) + LINE_FLOATS, PANEL, .scales = scratch};
    if (b.column_stride == 1) {
        scale_columns(scratch, factors, b, depth, columns);
        WITH_DTYPE(b.dtype, quantize_columns(packed, b, known, depth, columns, factors));
    }
    for (int64_t column = 0; b.column_stride != 1 && column < columns; column += LANES) {
        const int count = (int)snug_min(columns - column, LANES);
        const matrix lines = matrix_transposed(matrix_at(b, 0, column));
        const floats scales = scale_rows(lines, count, depth);
        store(scratch + column, scales, LANES);
        store(factors, 1 / scales, LANES);
        transpose_rows(data + column / PANEL * packed.panel_stride + column % PANEL, lines, count, depth, factors);
    }
    return with_column_corrections(packed, factors, columns, depth);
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
