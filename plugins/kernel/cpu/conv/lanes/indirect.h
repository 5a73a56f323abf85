/* The microkernel of indirect convolution, with its epilogue. A tile of sums stays in registers for the whole depth. */
#ifndef CPU_CONV_LANES_INDIRECT_H
#define CPU_CONV_LANES_INDIRECT_H

#include "conv/kernels.h"
#include "vector/lanes/typed.h"

enum {
    ROWS = INDIRECT_TILE_ROWS,
    VECTORS = VECTOR_REGISTERS / 8, /* 24 of 32 registers hold sums, or 12 of 16 */
    PANEL_COLUMNS = VECTORS * LANES,
    STEPS = 4 /* between two prefetches */
};

/* The microkernel has few registers to spare, so all else is read from here when it is needed. */
typedef struct indirect_tile {
    _Alignas(64) float spilled[ROWS * PANEL_COLUMNS];
    const indirect_gemm *work;
    int64_t row, column;
    int rows, columns;
    const float *b;
    const int32_t *unrolled_end, *steps_end; /* of the run in hand */
    const uintptr_t *prefetch, *prefetch_end;
} indirect_tile;

/* Makes the compiler read a tile again. What it kept instead would lie in vector registers, behind the arithmetic. */
#define FORGET(tile) __asm__("" : "+r"(tile))

INLINE void prefetch_piece(uintptr_t piece)
{
    UNROLLED (line, PREFETCH_BYTES / LINE_BYTES)
        __builtin_prefetch((const void *)(piece + LINE_BYTES * line), 0, 2); // NOLINT(performance-no-int-to-ptr)
}

INLINE void add_step(floats sums[ROWS][VECTORS], const float *const a[ROWS], int64_t offset, const float *b, int rows,
                     int vectors, int first_sum)
{
    floats right[VECTORS];
    UNROLLED (v, vectors)
        right[v] = load(b + v * LANES, LANES);
    UNROLLED (row, rows) {
        float word;
        memcpy(&word, a[row] + offset, sizeof word);
        const floats left = splat(word);
        UNROLLED (v, vectors)
            sums[row][first_sum + v] = accumulate(sums[row][first_sum + v], left, right[v]);
    }
}

INLINE void finish_vector(const indirect_gemm *work, snug_dtype dtype, floats sum, int64_t row_offset, int64_t column,
                          int n)
{
    const int64_t at = row_offset + column;
    if (work->addend)
        sum += load_as(dtype, work->addend, at, n);
    if (work->relu_mask)
        sum = keep(~(load_as(dtype, work->relu_mask, at, n) <= 0), sum);
    store_as(dtype, work->c, at, sum, n);
}

INLINE void spill(floats sums[ROWS][VECTORS], indirect_tile *tile, int rows, int vectors)
{
    UNROLLED (row, rows)
        UNROLLED (v, vectors)
            store(tile->spilled + row * PANEL_COLUMNS + v * LANES, sums[row][v], LANES);
}

/* Every way to finish a tile, from memory. */
static void finish_spilled(const indirect_tile *tile)
{
    const indirect_gemm work = *tile->work;
    const float *sums = tile->spilled;
    WITH_DTYPE(
        work.dtype, for (int row = 0; row < tile->rows; row++) {
            const int64_t offset = work.c_offsets[tile->row + row];
            EACH_VECTOR(tile->columns, finish_vector(&work, known, load(sums + row * PANEL_COLUMNS + i, LANES), offset,
                                                     tile->column + i, n));
        });
}

/* The commonest ways, from registers. */
INLINE void finish_whole(floats sums[ROWS][VECTORS], const indirect_tile *tile, snug_dtype dtype, bool adds, bool masks,
                         int vectors, int last_lanes)
{
    const indirect_gemm *work = tile->work;
    const int32_t *offsets = work->c_offsets + tile->row;
    const void *addend = work->addend, *relu_mask = work->relu_mask;
    void *c = work->c;
    const int64_t column = tile->column;
    UNROLLED (row, ROWS) {
        const int64_t first = offsets[row] + column;
        UNROLLED (v, vectors) {
            const int64_t at = first + v * LANES;
            const floats sum = adds ? sums[row][v] + load_near(dtype, addend, at) : sums[row][v];
            store_as(dtype, c, at, masks ? keep(~(load_near(dtype, relu_mask, at) <= 0), sum) : sum,
                     v < vectors - 1 ? LANES : last_lanes);
        }
    }
}

/* Returns whether it had a way. */
INLINE bool finish_as(floats sums[ROWS][VECTORS], const indirect_tile *tile, snug_dtype dtype, int vectors,
                      int last_lanes)
{
    const bool adds = tile->work->addend, masks = tile->work->relu_mask, full = last_lanes == LANES;
    if (!adds && !masks && full)
        finish_whole(sums, tile, dtype, false, false, vectors, LANES);
    else if (!adds && !masks)
        finish_whole(sums, tile, dtype, false, false, vectors, last_lanes);
    else if (!masks && full)
        finish_whole(sums, tile, dtype, true, false, vectors, LANES);
    else if (adds && full && vectors == VECTORS)
        finish_whole(sums, tile, dtype, true, true, vectors, LANES);
    else
        return false;
    return true;
}

INLINE void finish_tile(floats sums[ROWS][VECTORS], indirect_tile *tile, int rows, int vectors)
{
    const indirect_gemm *work = tile->work;
    const int last_lanes = tile->columns - (vectors - 1) * LANES;
    if (work->bias) {
        UNROLLED (v, vectors) {
            const floats bias = load(work->bias + tile->column + v * LANES, v < vectors - 1 ? LANES : last_lanes);
            UNROLLED (row, rows)
                sums[row][v] += bias;
        }
    }
    const bool whole = rows == ROWS && tile->rows == ROWS;
    if (whole && work->dtype == SNUG_F32 && finish_as(sums, tile, SNUG_F32, vectors, last_lanes))
        return;
#ifdef HAS_BFLOAT16
    if (whole && work->dtype == SNUG_BF16 && finish_as(sums, tile, SNUG_BF16, vectors, last_lanes))
        return;
#endif
    spill(sums, tile, rows, vectors);
    finish_spilled(tile);
}

/* Where the microkernel is in the depth. */
typedef struct depth_cursor {
    const int32_t *offset;
    const float *b;
    const uintptr_t *prefetch;
} depth_cursor;

INLINE void sum_run(floats sums[ROWS][VECTORS], const float *const a[ROWS], depth_cursor *at, indirect_tile *tile,
                    int rows, int vectors)
{
    UNROLLED (row, rows)
        UNROLLED (v, VECTORS)
            sums[row][v] = splat(0);
    for (; at->offset < tile->unrolled_end; at->offset += STEPS, at->b += STEPS * vectors * LANES) {
        /* One vector a row gives too few sums to hide the latency, so even and odd steps have their own. */
        UNROLLED (step, STEPS)
            add_step(sums, a, at->offset[step], at->b + step * vectors * LANES, rows, vectors,
                     vectors == 1 ? step % 2 : 0);
        FORGET(tile);
        if (at->prefetch < tile->prefetch_end)
            prefetch_piece(*at->prefetch++);
        __asm__("" : "+r"(at->offset), "+r"(at->b));
    }
    for (; at->offset < tile->steps_end; at->offset++, at->b += vectors * LANES)
        add_step(sums, a, *at->offset, at->b, rows, vectors, 0);
    if (vectors > 1)
        return;
    UNROLLED (row, rows) {
#ifdef HAS_INT16
        sums[row][0] = (floats)((words)sums[row][0] + (words)sums[row][1]);
#else
        sums[row][0] += sums[row][1];
#endif
    }
}

#ifdef HAS_INT16
INLINE void scale_run(floats sums[ROWS][VECTORS], const float *const a[ROWS], const depth_cursor *at,
                      const float *totals, int rows, int vectors)
{
    const int64_t offset = *at->offset;
    UNROLLED (row, rows)
        UNROLLED (v, vectors) {
            const floats sum = __builtin_convertvector((ints)sums[row][v], floats);
            const floats scale = load(at->b + v * LANES, LANES) * a[row][offset];
            sums[row][v] =
                totals ? mul_add(sum, scale, load(totals + row * PANEL_COLUMNS + v * LANES, LANES)) : sum * scale;
            __asm__ volatile("" : "+v"(sums[row][v])); /* one at a time, as no register is spare */
        }
}

/* The totals of the runs so far wait in memory. */
INLINE void sum_depth(floats sums[ROWS][VECTORS], const float *const a[ROWS], depth_cursor *at, indirect_tile *tile,
                      int rows, int vectors)
{
    for (bool first = true;; first = false) {
        const int64_t left = tile->work->step_offsets + tile->work->depth - at->offset;
        const int64_t run = snug_max(snug_min(tile->work->run, left - 1), 0);
        tile->unrolled_end = at->offset + (run & -STEPS);
        tile->steps_end = at->offset + run;
        sum_run(sums, a, at, tile, rows, vectors);
        FORGET(tile);
        if (tile->work->depth == 0)
            return;
        if (first)
            scale_run(sums, a, at, NULL, rows, vectors);
        else
            scale_run(sums, a, at, tile->spilled, rows, vectors);
        at->b += vectors * LANES;
        if (++at->offset == tile->work->step_offsets + tile->work->depth)
            return;
        spill(sums, tile, rows, vectors);
    }
}
#else
#define sum_depth sum_run
#endif

/* An odd count of rows computes its last twice. */
INLINE void microkernel(indirect_tile *tile, int rows, int vectors)
{
    floats sums[ROWS][VECTORS];
    const float *a[ROWS];
    UNROLLED (row, rows) {
        a[row] = tile->work->a + tile->work->row_offsets[tile->row + (row == rows - 1 ? tile->rows - 1 : row)];
        __asm__("" : "+r"(a[row]));
    }
    sum_depth(sums, a, &(depth_cursor){tile->work->step_offsets, tile->b, tile->prefetch}, tile, rows, vectors);
    FORGET(tile);
    finish_tile(sums, tile, rows, vectors);
}

INLINE void prefetch_sums(const indirect_tile *tile)
{
    for (int row = 0; row < tile->rows; row++) {
        const float *sums = (const float *)tile->work->c + tile->work->c_offsets[tile->row + row] + tile->column;
        UNROLLED (line, (PANEL_COLUMNS + LINE_FLOATS - 1) / LINE_FLOATS)
            __builtin_prefetch(
                (const void *)((uintptr_t)sums + LINE_BYTES * line)); // NOLINT(performance-no-int-to-ptr)
    }
}

#define TILE_FUNCTION(rows, vectors)                            \
    static void tile_##rows##_by_##vectors(indirect_tile *tile) \
    {                                                           \
        microkernel(tile, rows, vectors);                       \
    }
#define TILE_FUNCTIONS(vectors) TILE_FUNCTION(2, vectors) TILE_FUNCTION(4, vectors) TILE_FUNCTION(6, vectors)
#define TILE_NAMES(vectors) {tile_2_by_##vectors, tile_4_by_##vectors, tile_6_by_##vectors},

#if VECTOR_REGISTERS == 32
#define EACH_WIDTH(X) X(1) X(2) X(3) X(4)
#else
#define EACH_WIDTH(X) X(1) X(2)
#endif

EACH_WIDTH(TILE_FUNCTIONS)

static void multiply_indirect(const indirect_gemm *work)
{
    static void (*const functions[][ROWS / 2])(indirect_tile *) = {EACH_WIDTH(TILE_NAMES)};
    const int64_t tiles = ceil_div(work->rows, ROWS) * ceil_div(work->columns, PANEL_COLUMNS);
    const int64_t quota = snug_min(ceil_div(work->prefetch_count, snug_max(tiles, 1)), work->depth / STEPS);
    int64_t unprefetched = work->prefetch_count;
    indirect_tile tile;
    tile.work = work;
    tile.unrolled_end = work->step_offsets + work->depth / STEPS * STEPS;
    tile.steps_end = work->step_offsets + work->depth;
    tile.prefetch_end = work->prefetches;
    for (tile.row = 0; tile.row < work->rows; tile.row += tile.rows) {
        /* Two tiles of four rows keep the arithmetic busier than one of six and one of two. */
        const int64_t left = work->rows - tile.row;
        tile.rows = (int)(left > ROWS && left <= ROWS + 2 ? 4 : snug_min(left, ROWS));
        for (tile.column = 0; tile.column < work->columns; tile.column += PANEL_COLUMNS) {
            tile.columns = (int)snug_min(work->columns - tile.column, PANEL_COLUMNS);
            tile.b = work->b + tile.column / PANEL_COLUMNS * work->panel_stride;
            tile.prefetch = tile.prefetch_end;
            if (unprefetched > 0)
                tile.prefetch_end += snug_min(quota, unprefetched);
            unprefetched -= quota;
            if (work->adds_in_cache)
                prefetch_sums(&tile);
            functions[(tile.columns - 1) / LANES][(tile.rows - 1) / 2](&tile);
        }
    }
}

#define VECTOR_CONV_KERNELS                                                                                    \
    .lanes = LANES, .panel = PANEL_COLUMNS, .rows = ROWS, .cache_floats = LANES == 16 ? 256 << 10 : 128 << 10, \
    .multiply = multiply_indirect

#endif
