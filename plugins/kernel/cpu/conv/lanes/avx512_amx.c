/* The convolution kernels for Intel's matrix unit. The rows of a tile lie at one stride, so it also covers the padding
 * between the lines of a band, and what comes of that is dropped. */
#define HAS_BFLOAT16
#include "dnn/lanes/amx.h"
#include "dnn/lanes/fetches.h"
#include "dnn/lanes/squares.h"
#include "pairs.h"

/* Deals a rising list of offsets out to tiles, none of which reaches outside the list's span. */
typedef struct offset_dealer {
    const int32_t *offsets;
    int64_t count, next, stride;
    int height;
} offset_dealer;

typedef struct dealt_tile {
    int64_t offset;
    int32_t items[AMX_SIDE]; /* the place in the list of each row, or -1 */
} dealt_tile;

static offset_dealer dealer_of(const int32_t *offsets, int64_t count)
{
    const int64_t stride = count > 1 ? offsets[1] - offsets[0] : 1, span = offsets[count - 1] - offsets[0];
    return (offset_dealer){offsets, count, 0, stride, (int)snug_min(snug_max(span / stride, 1), AMX_SIDE)};
}

static void deal_tile(offset_dealer *dealer, dealt_tile *tile)
{
    const int64_t latest = dealer->offsets[dealer->count - 1] - (dealer->height - 1) * dealer->stride;
    int64_t offset = dealer->offsets[dealer->next];
    while (offset > latest)
        offset -= dealer->stride;
    tile->offset = offset;
    for (int row = 0; row < AMX_SIDE; row++, offset += dealer->stride) {
        const bool listed =
            row < dealer->height && dealer->next < dealer->count && dealer->offsets[dealer->next] == offset;
        tile->items[row] = listed ? (int32_t)dealer->next++ : -1;
    }
}

/* Spreads the pieces of a list evenly over the steps of a product. */
typedef struct fetcher {
    const uintptr_t *next;
    int64_t left, owed, count, steps;
} fetcher;

static fetcher fetcher_of(const uintptr_t *pieces, int64_t count, int64_t steps)
{
    return (fetcher){pieces, count, 0, count, snug_max(steps, 1)};
}

INLINE void fetch_some(fetcher *at)
{
    for (at->owed += at->count; at->owed >= at->steps && at->left > 0; at->owed -= at->steps, at->left--, at->next++)
        UNROLLED(line, FETCH_BYTES / LINE_BYTES)
    fetch_ahead(*at->next + LINE_BYTES * line);
}

/* ---- The forward pass and the input's gradient ---- */

/* A square that waits to be finished, which vectors do while the matrix unit works on the next. */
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

INLINE void finish_rows(const offset_product *work, held_square *held, int most)
{
    const int end = (int)snug_min(held->row + most, held->rows), columns = held->columns;
    for (int row = held->row; row < end; row++) {
        if (held->items[row] < 0)
            continue;
        const int64_t at = work->c_offsets[held->items[row]] + held->column;
        floats sums[2], other[2];
        UNROLLED(v, 2)
        sums[v] = load(held->sums + row * SQUARE_SIDE + v * LANES, LANES);
        if (work->addend) {
            widen_row(other, work->addend, at, columns);
            UNROLLED(v, 2)
            sums[v] += other[v];
        }
        if (work->rectified) {
            widen_row(other, work->rectified, at, columns);
            UNROLLED(v, 2)
            sums[v] = keep(~(other[v] <= 0), sums[v]);
        }
        store_rounded((uint16_t *)work->c + at, sums[0], sums[1], columns);
    }
    held->row = end;
}

INLINE void multiply_square(const offset_product *work, square_form form, tile_pair left, int64_t column,
                            held_square *held, fetcher *fetches, int rows_a_step)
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
        fetch_some(fetches);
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
static void multiply_offsets(const offset_product *given)
{
    const offset_product work = *given;
    if (work.rows == 0)
        return;
    const int64_t steps = work.depth / work.run;
    const int rows_a_step = (int)ceil_div(SQUARE_SIDE, snug_max(steps, 1));
    offset_dealer dealer = dealer_of(work.row_offsets, work.rows);
    fetcher fetches = fetcher_of(work.fetches, work.fetch_count,
                                 ceil_div(work.rows, SQUARE_SIDE) * ceil_div(work.columns, SQUARE_SIDE) * steps);
    held_square held;
    held.row = held.rows = held.columns = 0;
    open_tiles(dealer.height, (int)work.run);
    while (dealer.next < dealer.count) {
        dealt_tile tiles[2] = {{0}};
        deal_tile(&dealer, &tiles[0]);
        const bool tall = dealer.next < dealer.count;
        if (tall)
            deal_tile(&dealer, &tiles[1]);
        const tile_pair left = {work.a + tiles[0].offset, work.a + tiles[1].offset, dealer.stride};
        for (int64_t column = 0; column < work.columns; column += SQUARE_SIDE) {
            WITH_FORM(tall, work.columns - column > AMX_SIDE,
                      multiply_square(&work, form, left, column, &held, &fetches, rows_a_step));
            UNROLLED(half, 2)
            memcpy(held.items + half * AMX_SIDE, tiles[half].items, sizeof tiles[half].items);
        }
    }
    finish_rows(&work, &held, SQUARE_SIDE);
    close_tiles();
}

/* ---- The weights' gradient ---- */

typedef struct dealt_runs {
    dealt_tile tiles[TURNED_RUNS];
    int64_t count, stride;
} dealt_runs;

/* Gives each run a tile whose rows are channels of dy. */
static void turn_runs(float *to, const float *dy, int64_t pitch, const dealt_runs *runs)
{
    for (int64_t run = 0; run < runs->count; run++, to += TILE_WORDS) {
        const int32_t *items = runs->tiles[run].items;
        floats rows[AMX_SIDE];
        UNROLLED(k, AMX_SIDE)
        rows[k] = _mm512_maskz_loadu_ps(items[k] < 0 ? 0 : 0xFFFF, dy + snug_max(items[k], 0) * pitch);
        turn_square(rows);
        UNROLLED(k, AMX_SIDE)
        store(to + k * AMX_SIDE, rows[k], LANES);
    }
}

INLINE void sum_square(const turned_product *work, square_form form, const dealt_runs *runs, int64_t row, int64_t group,
                       fetcher *fetches)
{
    const tile_pair left = {work->turned, work->turned + runs->count * TILE_WORDS, AMX_SIDE};
    const tile_pair right = {work->band + work->group_offsets[group],
                             work->band + work->group_offsets[group + form.wide], runs->stride};
    float *sums = work->sums + row * work->pitch + group * AMX_SIDE;
    if (work->adding)
        load_square(form, sums, work->pitch);
    else
        zero_square(form);
    for (int64_t run = 0; run < runs->count; run++) {
        multiply_tiles(form, left, run * TILE_WORDS, right, runs->tiles[run].offset);
        fetch_some(fetches);
    }
    store_square(form, sums, work->pitch);
}

static void multiply_turned(const turned_product *given)
{
    turned_product work = *given;
    offset_dealer dealer = dealer_of(work.step_offsets, work.depth);
    fetcher fetches =
        fetcher_of(work.fetches, work.fetch_count,
                   ceil_div(work.rows, SQUARE_SIDE) * ceil_div(work.groups, 2) * ceil_div(work.depth, AMX_SIDE));
    dealt_runs runs;
    runs.stride = dealer.stride;
    open_tiles(AMX_SIDE, dealer.height);
    for (; dealer.next < dealer.count; work.adding = true) {
        for (runs.count = 0; runs.count < TURNED_RUNS && dealer.next < dealer.count; runs.count++)
            deal_tile(&dealer, &runs.tiles[runs.count]);
        for (int64_t row = 0; row < work.rows; row += SQUARE_SIDE) {
            const bool tall = work.rows - row > AMX_SIDE;
            const float *panel = work.dy + row / SQUARE_SIDE * work.panel_stride;
            for (int half = 0; half <= tall; half++)
                turn_runs(work.turned + half * runs.count * TILE_WORDS, panel + half * AMX_SIDE,
                          tall ? SQUARE_SIDE : AMX_SIDE, &runs);
            for (int64_t group = 0; group < work.groups; group += 2)
                WITH_FORM(tall, group + 1 < work.groups, sum_square(&work, form, &runs, row, group, &fetches));
        }
    }
    close_tiles();
}

const conv_kernels conv_kernels_amx = {
    .lanes = AMX_SIDE,
    .panel = SQUARE_SIDE,
    .rows = SQUARE_SIDE,
    .word_terms = 2,
    .cache_floats = 384 << 10,
    .multiply = multiply_offsets,
    .multiply_turned = multiply_turned,
    .stage_channels = pair_channels,
    .stage_images = pair_images,
};
