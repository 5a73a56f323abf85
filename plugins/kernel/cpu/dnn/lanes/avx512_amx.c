/* Products of bfloat16 on AMX. Each operand is packed as whole tiles, padded with zeros: AMX_SIDE of its lines (rows
 * of the left one, columns of the right one) along all the depth, and then the next lines. */
#define HAS_BFLOAT16
#include "amx.h"
#include "pairs.h"

enum { STEP_DEPTH = 2 * AMX_SIDE };

/* ---- Packing. `from` has a row for each line, and a column for each step of the depth. ---- */

INLINE void put_tile(float *to, floats rows[AMX_SIDE], bool transposes)
{
    if (transposes)
        transpose_vectors(rows);
    UNROLLED (k, AMX_SIDE)
        store(to + k * AMX_SIDE, rows[k], LANES);
}

INLINE void tile_from_lines(float *to, matrix from, snug_dtype dtype, int lines, int depth, bool transposes)
{
    floats rows[AMX_SIDE];
    UNROLLED (k, AMX_SIDE)
        rows[k] = k < lines ? pair_neighbours(dtype, from.data, k * from.row_stride, depth) : splat(0);
    put_tile(to, rows, transposes);
}

/* Any part of a tile, from any strides. */
static void pack_edge(float *to, matrix from, int lines, int depth, bool left)
{
    _Alignas(LINE_BYTES) float scratch[AMX_SIDE * STEP_DEPTH];
    floats rows[AMX_SIDE];
    if (from.column_stride != 1 && from.row_stride == 1) {
        UNROLLED (k, AMX_SIDE)
            rows[k] = 2 * k < depth ? pair_rows(matrix_transposed(from), from.dtype, 2 * k * from.column_stride,
                                                2 * k + 1 == depth, lines)
                                    : splat(0);
        put_tile(to, rows, left);
        return;
    }
    if (from.column_stride != 1) {
        copy_elements(float_matrix(scratch, STEP_DEPTH), from, lines, depth);
        from = float_matrix(scratch, STEP_DEPTH);
    }
    tile_from_lines(to, from, from.dtype, lines, depth, !left);
}

INLINE void pack_lines(panels to, matrix from, snug_dtype dtype, int64_t lines, int64_t depth, bool left)
{
    from.dtype = dtype;
    for (int64_t line = 0; line < lines; line += AMX_SIDE) {
        float *tile = (float *)to.data + line / AMX_SIDE * to.panel_stride;
        for (int64_t step = 0; step < depth; step += STEP_DEPTH, tile += TILE_WORDS)
            tile_from_lines(tile, matrix_at(from, line, step), dtype, AMX_SIDE, STEP_DEPTH, !left);
    }
}

INLINE void transpose_tile(float *tile)
{
    floats rows[AMX_SIDE];
    UNROLLED (k, AMX_SIDE)
        rows[k] = load(tile + k * AMX_SIDE, LANES);
    put_tile(tile, rows, true);
}

/* The lines lie side by side, and are taken two tiles at a time. */
INLINE void pack_steps(panels to, matrix from, snug_dtype dtype, int64_t lines, int64_t depth, bool left)
{
    const matrix steps = matrix_transposed(from);
    for (int64_t step = 0; step < depth; step += STEP_DEPTH) {
        float *tile = (float *)to.data + step / STEP_DEPTH * TILE_WORDS;
        for (int64_t line = 0; line < lines; line += SQUARE_SIDE, tile += 2 * to.panel_stride) {
            for (int k = 0; k < AMX_SIDE; k++)
                pair_long_rows(tile + k * AMX_SIDE, tile + to.panel_stride + k * AMX_SIDE, steps, dtype,
                               (step + 2 * k) * steps.row_stride + line);
            for (int half = 0; left && half < 2; half++)
                transpose_tile(tile + half * to.panel_stride);
        }
    }
}

INLINE panels pack(float *scratch, matrix from, int64_t lines, int64_t depth, bool left)
{
    const panels to = {.data = scratch, .panel_stride = ceil_div(depth, STEP_DEPTH) * TILE_WORDS};
    const bool along = from.column_stride == 1, wide = from.dtype == SNUG_F32;
    const int64_t whole_lines = along ? lines & -AMX_SIDE : from.row_stride == 1 ? lines & -SQUARE_SIDE : 0;
    const int64_t whole_depth = depth & -STEP_DEPTH;
    if (along && wide)
        pack_lines(to, from, SNUG_F32, whole_lines, whole_depth, left);
    else if (along)
        pack_lines(to, from, SNUG_BF16, whole_lines, whole_depth, left);
    else if (wide)
        pack_steps(to, from, SNUG_F32, whole_lines, whole_depth, left);
    else
        pack_steps(to, from, SNUG_BF16, whole_lines, whole_depth, left);
    for (int64_t line = 0; line < lines; line += AMX_SIDE)
        for (int64_t step = line < whole_lines ? whole_depth : 0; step < depth; step += STEP_DEPTH)
            pack_edge(scratch + line / AMX_SIDE * to.panel_stride + step / STEP_DEPTH * TILE_WORDS,
                      matrix_at(from, line, step), (int)snug_min(lines - line, AMX_SIDE),
                      (int)snug_min(depth - step, STEP_DEPTH), left);
    return to;
}

static panels pack_left(float *scratch, matrix a, int64_t rows, int64_t depth)
{
    return pack(scratch, a, rows, depth, true);
}

static panels pack_right(float *scratch, matrix b, int64_t depth, int64_t columns)
{
    return pack(scratch, matrix_transposed(b), columns, depth, false);
}

static void keep_remainder(float *values, int64_t pitch, int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row++, values += pitch)
        for (int64_t i = 0; i < columns; i += LANES) {
            const floats whole = load(values + i, LANES);
            store(values + i, whole - (floats)(widen_halves(to_bfloat16(whole)) << 16), LANES);
        }
}

/* ---- Multiplying ---- */

/* A square that waits to be rounded, which vectors do while AMX works on the next. */
typedef struct held_square {
    const float *sums;
    uint16_t *to;
    int rows, columns;
} held_square;

INLINE void round_rows(held_square *held, int64_t pitch, int most)
{
    for (; held->rows > 0 && most > 0; held->rows--, most--, held->sums += SQUARE_SIDE, held->to += pitch)
        store_rounded(held->to, load(held->sums, LANES), load(held->sums + LANES, LANES), held->columns);
}

/* Where a square's results go, which is prefetched while they are summed. */
typedef struct result_rows {
    uintptr_t address, pitch, bytes;
    int count;
} result_rows;

INLINE result_rows results_of(const block_gemm *work, int64_t row, int64_t column, int rows)
{
    if (work->rounded)
        return (result_rows){(uintptr_t)(work->rounded + row * work->rounded_pitch + column),
                             2 * (uintptr_t)work->rounded_pitch, 2 * SQUARE_SIDE, rows};
    return (result_rows){(uintptr_t)(work->c + row * work->c_pitch + column), 4 * (uintptr_t)work->c_pitch,
                         4 * SQUARE_SIDE, work->addend == work->c ? 0 : rows};
}

INLINE void prefetch_rows(result_rows *rows, int most)
{
    for (; rows->count > 0 && most > 0; rows->count--, most--, rows->address += rows->pitch) {
        prefetch_l2(rows->address);
        prefetch_l2(rows->address + rows->bytes - 1);
    }
}

typedef struct square_walk {
    const block_gemm *work;
    float *spilled, *edge;
    held_square held;
    prefetch_cursor prefetched;
    int next_memory;
    int64_t steps;
    int rows_a_step;
} square_walk;

INLINE void multiply_square(square_walk *walk, square_form form, int64_t row, int64_t column)
{
    const block_gemm *work = walk->work;
    const int rows = (int)snug_min(work->rows - row, SQUARE_SIDE);
    const int columns = (int)snug_min(work->columns - column, SQUARE_SIDE);
    const bool whole = rows % AMX_SIDE == 0 && columns % AMX_SIDE == 0;
    const float *a = work->a.data + row / AMX_SIDE * work->a.panel_stride;
    const float *b = work->b.data + column / AMX_SIDE * work->b.panel_stride;
    const tile_pair left = {a, a + work->a.panel_stride, AMX_SIDE}, right = {b, b + work->b.panel_stride, AMX_SIDE};
    const matrix edge = float_matrix(walk->edge, SQUARE_SIDE);
    if (work->addend) {
        const matrix addend = matrix_at(float_matrix((float *)work->addend, work->addend_pitch), row, column);
        if (!whole)
            block_copy(edge, addend, rows, columns);
        load_square(form, whole ? addend.data : edge.data, whole ? addend.row_stride : SQUARE_SIDE);
    } else {
        zero_square(form);
    }
    result_rows results = results_of(work, row, column, rows);
    renew_cursor(&walk->prefetched, work, &walk->next_memory);
    for (int64_t at = 0; at < walk->steps * TILE_WORDS; at += TILE_WORDS) {
        multiply_tiles(form, left, at, right, at);
        prefetch_burst(&walk->prefetched);
        prefetch_rows(&results, walk->rows_a_step);
        round_rows(&walk->held, work->rounded_pitch, walk->rows_a_step);
    }
    round_rows(&walk->held, work->rounded_pitch, SQUARE_SIDE);
    if (work->rounded) {
        store_square(form, walk->spilled, SQUARE_SIDE);
        walk->held = (held_square){walk->spilled, work->rounded + row * work->rounded_pitch + column, rows, columns};
        return;
    }
    const matrix c = matrix_at(float_matrix(work->c, work->c_pitch), row, column);
    store_square(form, whole ? c.data : edge.data, whole ? c.row_stride : SQUARE_SIDE);
    if (!whole)
        block_copy(c, edge, rows, columns);
}

static void multiply(const block_gemm *work)
{
    _Alignas(LINE_BYTES) float spilled[SQUARE_SIDE * SQUARE_SIDE], edge[SQUARE_SIDE * SQUARE_SIDE];
    square_walk walk = {work, spilled, edge, .steps = ceil_div(work->depth, STEP_DEPTH)};
    walk.rows_a_step = (int)ceil_div(SQUARE_SIDE, snug_max(walk.steps, 1));
    configure_tiles(AMX_SIDE, AMX_SIDE);
    for (int64_t row = 0; row < work->rows; row += SQUARE_SIDE)
        for (int64_t column = 0; column < work->columns; column += SQUARE_SIDE)
            WITH_FORM(work->rows - row > AMX_SIDE, work->columns - column > AMX_SIDE,
                      multiply_square(&walk, form, row, column));
    round_rows(&walk.held, work->rounded_pitch, SQUARE_SIDE);
    release_tiles();
}

const block_kernels block_kernels_amx = {
    BLOCK_MOVES,
    .lanes = AMX_SIDE,
    .panel = SQUARE_SIDE,
    .rows = SQUARE_SIDE,
    .strip = 2 * SQUARE_SIDE,
    .depth = 256,
    .columns = 256,
    .cached_floats = 192 << 10,
    .depth_step = 2,
    .gain = 8,
    .uses_amx = true,
    .pack_left = pack_left,
    .pack_right = pack_right,
    .multiply = multiply,
    .keep_remainder = keep_remainder,
};
