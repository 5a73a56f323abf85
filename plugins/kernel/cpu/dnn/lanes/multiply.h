/* The product of two blocks. A panel of the left one stays in the first-level cache while the right one streams by. */
#ifndef CPU_DNN_LANES_MULTIPLY_H
#define CPU_DNN_LANES_MULTIPLY_H

#include "dnn/blocks.h"
#include "vector/lanes/functions.h"

enum {
    TILE_VECTORS = LANES == 16 ? 4 : 2, /* 24 of 32 registers hold sums, or 12 of 16 */
    PANEL = TILE_VECTORS * LANES,
    UNROLL = 4,
    FETCHES = LANES == 16 ? 4 : 1 /* prefetches in UNROLL steps */
};

/* A loop of constant length whose arrays must end up in registers. */
#define UNROLLED(index, count) _Pragma("GCC unroll 8") for (int index = 0; index < (count); index++)

/* Addresses are numbers here, since what is fetched ahead may lie past the end of a tensor. */
INLINE void fetch_ahead(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2);
}

typedef struct register_tile {
    const float *a, *b, *addend;
    float *c;
    int rows, columns;
    uintptr_t ahead, ahead_step;
} register_tile;

INLINE void multiply_step(floats sums[TILE_ROWS][TILE_VECTORS], const float *const *a, int64_t offset, const float *b,
                          int rows, int vectors, int first_sum)
{
    floats right[TILE_VECTORS];
    UNROLLED (v, vectors)
        right[v] = load(b + v * LANES, LANES);
    UNROLLED (row, rows) {
        const floats left = splat(a[row][offset]);
        UNROLLED (v, vectors)
            sums[row][first_sum + v] = mul_add(left, right[v], sums[row][first_sum + v]);
    }
}

INLINE void finish_tile(floats sums[TILE_ROWS][TILE_VECTORS], const block_product *work, const register_tile *part,
                        int rows, int vectors, int last_lanes)
{
    float *const c = part->c;
    const float *const addend = part->addend;
    const int64_t c_pitch = work->c_pitch, addend_pitch = work->addend_pitch;
    const bool last_row = part->rows == rows;
    UNROLLED (row, rows) {
        if (row == rows - 1 && !last_row)
            break;
        UNROLLED (v, vectors) {
            const int n = v == vectors - 1 ? last_lanes : LANES;
            floats sum = vectors == 1 ? sums[row][0] + sums[row][1] : sums[row][v];
            if (addend)
                sum += load(addend + row * addend_pitch + v * LANES, n);
            store(c + row * c_pitch + v * LANES, sum, n);
        }
    }
}

/* `rows` and `vectors` are constants. An odd count of rows computes its last one twice. */
INLINE void multiply_tile(const block_product *work, const register_tile *part, int rows, int vectors)
{
    floats sums[TILE_ROWS][TILE_VECTORS];
    const float *a[TILE_ROWS], *b = part->b;
    UNROLLED (row, rows) {
        a[row] = part->a + (row == rows - 1 ? part->rows - 1 : row) * work->a.row_stride;
        UNROLLED (v, TILE_VECTORS)
            sums[row][v] = splat(0);
        UNROLLED (line, vectors * LANES / LINE_FLOATS + 1)
            fetch_ahead((uintptr_t)part->c +
                        sizeof(float) * (uintptr_t)(row * work->c_pitch + line * LINE_FLOATS - !!line));
    }
    const int64_t a_step = work->a.depth_stride, b_step = work->b.depth_stride;
    const uintptr_t ahead_step = part->ahead_step;
    uintptr_t ahead = part->ahead;
    int64_t offset = 0;
    for (int64_t left = work->depth / UNROLL; left > 0; left--) {
        UNROLLED (step, UNROLL) {
            /* One vector a row gives too few sums to hide a multiply-add's latency, so even and odd steps part. */
            multiply_step(sums, a, offset, b, rows, vectors, vectors == 1 ? step % 2 : 0);
            offset += a_step;
            b += b_step;
            __asm__("" : "+r"(offset), "+r"(b)); /* or the compiler keeps a pointer for each row and step */
            if (step < FETCHES) {
                fetch_ahead(ahead);
                ahead += ahead_step;
            }
        }
    }
    for (int64_t left = work->depth % UNROLL; left > 0; left--, offset += a_step, b += b_step)
        multiply_step(sums, a, offset, b, rows, vectors, 0);
    if (part->columns == vectors * LANES)
        finish_tile(sums, work, part, rows, vectors, LANES);
    else
        finish_tile(sums, work, part, rows, vectors, part->columns - (vectors - 1) * LANES);
}

#define TILE_FUNCTION(rows, vectors)                                                                \
    static __attribute__((noinline)) void multiply_##rows##_by_##vectors(const block_product *work, \
                                                                         const register_tile *part) \
    {                                                                                               \
        multiply_tile(work, part, rows, vectors);                                                   \
    }
#define TILE_FUNCTIONS(vectors) TILE_FUNCTION(2, vectors) TILE_FUNCTION(4, vectors) TILE_FUNCTION(6, vectors)
#define TILE_NAMES(vectors) {multiply_2_by_##vectors, multiply_4_by_##vectors, multiply_6_by_##vectors},

#if LANES == 16
#define EACH_WIDTH(X) X(1) X(2) X(3) X(4)
#else
#define EACH_WIDTH(X) X(1) X(2)
#endif

EACH_WIDTH(TILE_FUNCTIONS)

static void block_multiply(const block_product *work)
{
    static void (*const functions[][TILE_ROWS / 2])(const block_product *,
                                                    const register_tile *) = {EACH_WIDTH(TILE_NAMES)};
    /* Each tile fetches its share of what comes next: the given memory, or else a row of the next left panel. */
    const int64_t fetches = work->depth / UNROLL * FETCHES;
    uintptr_t upcoming = (uintptr_t)work->upcoming;
    const uintptr_t upcoming_end = upcoming + (uintptr_t)work->upcoming_bytes;
    for (int64_t row = 0; row < work->rows; row += TILE_ROWS) {
        register_tile part = {.a = work->a.data + row / TILE_ROWS * work->a.panel_stride,
                              .b = work->b.data,
                              .rows = (int)at_most(work->rows - row, TILE_ROWS)};
        for (int64_t column = 0; column < work->columns; column += PANEL) {
            part.columns = (int)at_most(work->columns - column, PANEL);
            part.b = work->b.data + column / PANEL * work->b.panel_stride;
            part.c = work->c + row * work->c_pitch + column;
            part.addend = work->addend ? work->addend + row * work->addend_pitch + column : NULL;
            if (upcoming < upcoming_end) {
                part.ahead = upcoming;
                part.ahead_step = sizeof(float) * LINE_FLOATS;
                upcoming += part.ahead_step * (uintptr_t)fetches;
            } else {
                const int64_t next = work->a.panel_stride + at_most(column / PANEL, TILE_ROWS - 1) * work->a.row_stride;
                part.ahead = (uintptr_t)part.a + sizeof(float) * (uintptr_t)next;
                part.ahead_step = sizeof(float) * UNROLL / FETCHES;
            }
            functions[(part.columns - 1) / LANES][(part.rows - 1) / 2](work, &part);
        }
    }
}

#endif
