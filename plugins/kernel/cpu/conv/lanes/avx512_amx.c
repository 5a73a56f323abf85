/* The convolution kernels for AMX. The rows of a tile lie at one stride, so it also covers the padding between the
 * lines of a band, and what comes of that is dropped. */
#define HAS_BFLOAT16
#include "dnn/lanes/amx.h"
#include "dnn/lanes/prefetch.h"
#include "dnn/lanes/transpose.h"
#include "pairs.h"

/* Groups a rising list of offsets into tiles, none of which reaches outside the list's span. */
typedef struct offset_grouper {
    const int32_t *offsets;
    int64_t count, next, stride;
    int height;
} offset_grouper;

typedef struct tile_rows {
    int64_t offset;
    int32_t items[AMX_SIDE]; /* the place in the list of each row, or -1 */
} tile_rows;

static offset_grouper grouper_of(const int32_t *offsets, int64_t count)
{
    const int64_t stride = count > 1 ? offsets[1] - offsets[0] : 1, span = offsets[count - 1] - offsets[0];
    return (offset_grouper){offsets, count, 0, stride, (int)snug_min(snug_max(span / stride, 1), AMX_SIDE)};
}

static void next_tile_rows(offset_grouper *grouper, tile_rows *tile)
{
    const int64_t latest = grouper->offsets[grouper->count - 1] - (grouper->height - 1) * grouper->stride;
    int64_t offset = grouper->offsets[grouper->next];
    while (offset > latest)
        offset -= grouper->stride;
    tile->offset = offset;
    for (int row = 0; row < AMX_SIDE; row++, offset += grouper->stride) {
        const bool listed =
            row < grouper->height && grouper->next < grouper->count && grouper->offsets[grouper->next] == offset;
        tile->items[row] = listed ? (int32_t)grouper->next++ : -1;
    }
}

/* Spreads the pieces of a list evenly over the steps of a product. */
typedef struct prefetcher {
    const uintptr_t *next;
    int64_t left, owed, count, steps;
} prefetcher;

static prefetcher prefetcher_of(const uintptr_t *pieces, int64_t count, int64_t steps)
{
    return (prefetcher){pieces, count, 0, count, snug_max(steps, 1)};
}

INLINE void prefetch_some(prefetcher *at)
{
    for (at->owed += at->count; at->owed >= at->steps && at->left > 0; at->owed -= at->steps, at->left--, at->next++)
        UNROLLED (line, PREFETCH_BYTES / LINE_BYTES)
            prefetch_l2(*at->next + LINE_BYTES * line);
}

/* ---- The forward pass and the input's gradient ---- */

/* A square that waits to be finished, which vectors do while AMX works on the next. */
typedef struct held_square {
    _Alignas(LINE_BYTES) float sums[SQUARE_SIDE * SQUARE_SIDE];
    int32_t items[SQUARE_SIDE];
    int64_t column;
    int row, rows, columns;
} held_square;

INLINE void widen_row(floats out[2], const void *from, int64_t at, int count)
{
    const __m512i narrow =
        _mm512_maskz_loadu_epi16((__mmask32)((UINT64_C(1) << count) - 1), (const uint16_t *)from + at);
    out[0] = (floats)(widen_halves((halves)_mm512_castsi512_si256(narrow)) << 16);
    out[1] = (floats)(widen_halves((halves)_mm512_extracti64x4_epi64(narrow, 1)) << 16);
}

INLINE void finish_rows(const indirect_gemm *work, held_square *held, int most)
{
    const int end = (int)snug_min(held->row + most, held->rows), columns = held->columns;
    for (int row = held->row; row < end; row++) {
        if (held->items[row] < 0)
            continue;
        const int64_t at = work->c_offsets[held->items[row]] + held->column;
        floats sums[2], other[2];
        UNROLLED (v, 2)
            sums[v] = load(held->sums + row * SQUARE_SIDE + v * LANES, LANES);
        if (work->addend) {
            widen_row(other, work->addend, at, columns);
            UNROLLED (v, 2)
                sums[v] += other[v];
        }
        if (work->relu_mask) {
            widen_row(other, work->relu_mask, at, columns);
            UNROLLED (v, 2)
                sums[v] = keep(~(other[v] <= 0), sums[v]);
        }
        store_rounded((uint16_t *)work->c + at, sums[0], sums[1], columns);
    }
    held->row = end;
}

INLINE void multiply_square(const indirect_gemm *work, square_form form, tile_pair left, int64_t column,
                            held_square *held, prefetcher *prefetches, int rows_a_step)
{
    const int columns = (int)snug_min(work->columns - column, SQUARE_SIDE);
    const float *b = work->b + column / SQUARE_SIDE * work->panel_stride;
    const tile_pair right = {b, b + AMX_SIDE, form.wide ? SQUARE_SIDE : AMX_SIDE};
    if (work->bias) {
        _Alignas(LINE_BYTES) float bias[SQUARE_SIDE];
        EACH_VECTOR(columns, store(bias + i, load(work->bias + column + i, n), LANES));
        load_square(form, bias, 0);
    } else {
        zero_square(form);
    }
    for (int64_t step = 0; step < work->depth; step += work->run) {
        multiply_tiles(form, left, work->step_offsets[step], right, step * right.pitch);
        prefetch_some(prefetches);
        finish_rows(work, held, rows_a_step);
    }
    finish_rows(work, held, SQUARE_SIDE);
    store_square(form, held->sums, SQUARE_SIDE);
    held->row = 0;
    held->rows = form.tall ? SQUARE_SIDE : AMX_SIDE;
    held->column = column;
    held->columns = columns;
}

/* The result is always bfloat16. */
static void multiply_indirect(const indirect_gemm *given)
{
    const indirect_gemm work = *given;
    if (work.rows == 0)
        return;
    const int64_t steps = work.depth / work.run;
    const int rows_a_step = (int)ceil_div(SQUARE_SIDE, snug_max(steps, 1));
    offset_grouper grouper = grouper_of(work.row_offsets, work.rows);
    prefetcher prefetches =
        prefetcher_of(work.prefetches, work.prefetch_count,
                      ceil_div(work.rows, SQUARE_SIDE) * ceil_div(work.columns, SQUARE_SIDE) * steps);
    held_square held;
    held.row = held.rows = held.columns = 0;
    configure_tiles(grouper.height, (int)work.run);
    while (grouper.next < grouper.count) {
        tile_rows tiles[2] = {{0}};
        next_tile_rows(&grouper, &tiles[0]);
        const bool tall = grouper.next < grouper.count;
        if (tall)
            next_tile_rows(&grouper, &tiles[1]);
        const tile_pair left = {work.a + tiles[0].offset, work.a + tiles[1].offset, grouper.stride};
        for (int64_t column = 0; column < work.columns; column += SQUARE_SIDE) {
            WITH_FORM(tall, work.columns - column > AMX_SIDE,
                      multiply_square(&work, form, left, column, &held, &prefetches, rows_a_step));
            UNROLLED (half, 2)
                memcpy(held.items + half * AMX_SIDE, tiles[half].items, sizeof tiles[half].items);
        }
    }
    finish_rows(&work, &held, SQUARE_SIDE);
    release_tiles();
}

/* ---- The weights' gradient ---- */

typedef struct tile_runs {
    tile_rows tiles[TRANSPOSED_RUNS];
    int64_t count, stride;
} tile_runs;

/* Gives each run a tile whose rows are channels of dy. */
static void transpose_runs(float *to, const float *dy, int64_t pitch, const tile_runs *runs)
{
    for (int64_t run = 0; run < runs->count; run++, to += TILE_WORDS) {
        const int32_t *items = runs->tiles[run].items;
        floats rows[AMX_SIDE];
        UNROLLED (k, AMX_SIDE)
            rows[k] = _mm512_maskz_loadu_ps(items[k] < 0 ? 0 : 0xFFFF, dy + snug_max(items[k], 0) * pitch);
        transpose_vectors(rows);
        UNROLLED (k, AMX_SIDE)
            store(to + k * AMX_SIDE, rows[k], LANES);
    }
}

INLINE void sum_square(const transposed_gemm *work, square_form form, const tile_runs *runs, int64_t row, int64_t group,
                       prefetcher *prefetches)
{
    const tile_pair left = {work->transposed, work->transposed + runs->count * TILE_WORDS, AMX_SIDE};
    const tile_pair right = {work->band + work->group_offsets[group],
                             work->band + work->group_offsets[group + form.wide], runs->stride};
    float *sums = work->sums + row * work->pitch + group * AMX_SIDE;
    if (work->adding)
        load_square(form, sums, work->pitch);
    else
        zero_square(form);
    for (int64_t run = 0; run < runs->count; run++) {
        multiply_tiles(form, left, run * TILE_WORDS, right, runs->tiles[run].offset);
        prefetch_some(prefetches);
    }
    store_square(form, sums, work->pitch);
}

static void multiply_transposed(const transposed_gemm *given)
{
    transposed_gemm work = *given;
    offset_grouper grouper = grouper_of(work.step_offsets, work.depth);
    prefetcher prefetches =
        prefetcher_of(work.prefetches, work.prefetch_count,
                      ceil_div(work.rows, SQUARE_SIDE) * ceil_div(work.groups, 2) * ceil_div(work.depth, AMX_SIDE));
    tile_runs runs;
    runs.stride = grouper.stride;
    configure_tiles(AMX_SIDE, grouper.height);
    for (; grouper.next < grouper.count; work.adding = true) {
        for (runs.count = 0; runs.count < TRANSPOSED_RUNS && grouper.next < grouper.count; runs.count++)
            next_tile_rows(&grouper, &runs.tiles[runs.count]);
        for (int64_t row = 0; row < work.rows; row += SQUARE_SIDE) {
            const bool tall = work.rows - row > AMX_SIDE;
            const float *panel = work.dy + row / SQUARE_SIDE * work.panel_stride;
            for (int half = 0; half <= tall; half++)
                transpose_runs(work.transposed + half * runs.count * TILE_WORDS, panel + half * AMX_SIDE,
                               tall ? SQUARE_SIDE : AMX_SIDE, &runs);
            for (int64_t group = 0; group < work.groups; group += 2)
                WITH_FORM(tall, group + 1 < work.groups, sum_square(&work, form, &runs, row, group, &prefetches));
        }
    }
    release_tiles();
}

const conv_kernels conv_kernels_amx = {
    .lanes = AMX_SIDE,
    .panel = SQUARE_SIDE,
    .rows = SQUARE_SIDE,
    .word_terms = 2,
    .cache_floats = 384 << 10,
    .multiply = multiply_indirect,
    .multiply_transposed = multiply_transposed,
    .stage_channels = pair_channels,
    .stage_images = pair_images,
};
