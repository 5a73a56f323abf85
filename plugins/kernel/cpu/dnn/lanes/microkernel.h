/* The GEMM microkernel and macrokernel. A panel of A stays in the first-level cache while B streams by. */
#ifndef CPU_DNN_LANES_MICROKERNEL_H
#define CPU_DNN_LANES_MICROKERNEL_H

#include "prefetch.h"
#ifdef HAS_CROSSED_PAIRS
#include "crossed.h"
#endif

enum {
    TILE_VECTORS = VECTOR_REGISTERS / 8, /* 24 of 32 registers hold sums, or 12 of 16 */
    PANEL = TILE_VECTORS * LANES,
    UNROLL = VECTOR_REGISTERS == 32 ? 8 : 16 /* steps between two bursts of prefetches */
};

/* Keeps the compiler from rewriting how a pointer advances. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

typedef struct register_tile {
    const float *a, *b, *addend;
    const float *a_scales, *b_scales, *a_corrections, *b_corrections; /* of integers */
    float *c;
    uint16_t *rounded;
    int rows, columns;
    prefetch_cursor *prefetched;
} register_tile;

INLINE uint16_t *rounded_of(const register_tile *part)
{
#ifdef HAS_BFLOAT16
    return part->rounded;
#else
    (void)part;
    return NULL;
#endif
}

/* The compile-time constants of one version of the microkernel. */
typedef struct tile_form {
    int rows, vectors;
    bool by_columns; /* the left operand's rows lie side by side; else each lies along the depth */
} tile_form;

/* Every address is a register plus a constant: with an index too, the loop runs a tenth slower on AMD's Zen 2. */
typedef struct tile_cursor {
    const float *a[TILE_ROWS], *b;
    int64_t a_step, b_step;
} tile_cursor;

INLINE void multiply_step(floats sums[TILE_ROWS][TILE_VECTORS], tile_cursor *at, tile_form form, int step)
{
    /* One vector a row gives too few sums to hide a multiply-add's latency, so even and odd steps have their own. */
    const int first = form.vectors == 1 ? step % 2 : 0;
    floats right[TILE_VECTORS];
    UNROLLED (v, form.vectors)
        right[v] = load(at->b + v * LANES, LANES);
    UNROLLED (row, form.rows) {
        const floats left = splat(form.by_columns ? at->a[0][row] : at->a[row][step]);
        UNROLLED (v, form.vectors)
            sums[row][first + v] = accumulate(sums[row][first + v], left, right[v]);
    }
    at->b += at->b_step;
    OPAQUE(at->b);
    if (form.by_columns) {
        at->a[0] += at->a_step;
        OPAQUE(at->a[0]);
    }
}

INLINE void advance_rows(tile_cursor *at, tile_form form, int steps)
{
    if (form.by_columns)
        return;
    UNROLLED (row, form.rows) {
        at->a[row] += steps;
        OPAQUE(at->a[row]);
    }
}

INLINE floats total_of(const floats sums[TILE_VECTORS], const register_tile *part, int vectors, int row, int v)
{
#ifdef HAS_INT16
    const ints total = vectors == 1 ? (ints)((words)sums[0] + (words)sums[1]) : (ints)sums[v];
    return __builtin_convertvector(total, floats) * (part->a_scales[row] * load(part->b_scales + v * LANES, LANES));
#else
    (void)part, (void)row;
    return vectors == 1 ? sums[0] + sums[1] : sums[v];
#endif
}

INLINE void finish_tile(floats sums[TILE_ROWS][TILE_VECTORS], const block_gemm *work, const register_tile *part,
                        int rows, int vectors, int last_lanes, uint16_t *rounded)
{
    const register_tile own = *part; /* which no store can then change */
    float *const c = own.c;
    const float *const addend = own.addend;
    const int64_t c_pitch = rounded ? work->rounded_pitch : work->c_pitch, addend_pitch = work->addend_pitch;
    const bool last_row = part->rows == rows;
    UNROLLED (row, rows) {
        if (row == rows - 1 && !last_row)
            break;
        UNROLLED (v, vectors) {
            const int n = v == vectors - 1 ? last_lanes : LANES;
            floats sum = total_of(sums[row], &own, vectors, row, v);
            if (addend)
                sum += load(addend + row * addend_pitch + v * LANES, n);
            if (rounded)
                store_as(SNUG_BF16, rounded, row * c_pitch + v * LANES, sum, n);
            else
                store(c + row * c_pitch + v * LANES, sum, n);
        }
    }
}

INLINE void prefetch_tile(const void *data, int64_t pitch, int size, tile_form form)
{
    const int bytes = form.vectors * LANES * size;
    UNROLLED (row, form.rows) {
        const uintptr_t start = (uintptr_t)data + (uintptr_t)(row * pitch * size);
        UNROLLED (line, (bytes + LINE_BYTES - 1) / LINE_BYTES)
            prefetch_l1(start + (uintptr_t)line * LINE_BYTES);
        prefetch_l1(start + (uintptr_t)bytes - 1);
    }
}

INLINE void multiply_rounds(floats sums[TILE_ROWS][TILE_VECTORS], tile_cursor *at, const block_gemm *work,
                            const register_tile *part, tile_form form)
{
    const int64_t rounds = work->depth / UNROLL;
#ifdef HAS_CROSSED_PAIRS
    _Static_assert((int)UNROLL == CROSSED_STEPS && PREFETCH_BURST == 4, "the assembly's rounds are those of this loop");
    if (form.rows == TILE_ROWS && form.vectors == TILE_VECTORS && part->rows == TILE_ROWS && rounds > 0) {
        floats crossed[TILE_ROWS][TILE_VECTORS];
        multiply_crossed(crossed,
                         (panels){part->a, .row_stride = work->a.row_stride, .corrections = part->a_corrections},
                         (panels){part->b, .corrections = part->b_corrections}, rounds, part->prefetched);
        UNROLLED (row, TILE_ROWS) {
            at->a[row] += rounds * UNROLL;
            UNROLLED (v, TILE_VECTORS)
                sums[row][v] = crossed[row][v];
        }
        at->b += rounds * UNROLL * PANEL;
        return;
    }
#endif
    prefetch_cursor prefetched = *part->prefetched;
    for (int64_t left = rounds; left > 0; left--) {
        prefetch_burst(&prefetched);
        UNROLLED (step, UNROLL)
            multiply_step(sums, at, form, step);
        advance_rows(at, form, UNROLL);
    }
    part->prefetched->address = prefetched.address;
    part->prefetched->run_end = prefetched.run_end;
}

/* An odd count of rows computes one more. */
INLINE void microkernel(const block_gemm *work, const register_tile *part, tile_form form)
{
    const int rows = form.rows, vectors = form.vectors;
    floats sums[TILE_ROWS][TILE_VECTORS];
    tile_cursor at = {.b = part->b, .a_step = work->a.depth_stride, .b_step = work->b.depth_stride};
    UNROLLED (row, rows) {
        at.a[row] = part->a + (row == rows - 1 ? part->rows - 1 : row) * work->a.row_stride;
        UNROLLED (v, TILE_VECTORS)
            sums[row][v] = splat(0);
    }
    if (rounded_of(part))
        prefetch_tile(part->rounded, work->rounded_pitch, sizeof(uint16_t), form);
    if (!rounded_of(part) || part->addend == part->c)
        prefetch_tile(part->c, work->c_pitch, sizeof(float), form);
    multiply_rounds(sums, &at, work, part, form);
    for (int64_t left = work->depth % UNROLL; left > 0; left--) {
        multiply_step(sums, &at, form, 0);
        advance_rows(&at, form, 1);
    }
    if (part->columns < vectors * LANES)
        finish_tile(sums, work, part, rows, vectors, part->columns - (vectors - 1) * LANES, rounded_of(part));
    else if (rounded_of(part))
        finish_tile(sums, work, part, rows, vectors, LANES, part->rounded);
    else
        finish_tile(sums, work, part, rows, vectors, LANES, NULL);
}

#define TILE_FUNCTION(name, rows, vectors, by_columns)                                          \
    static void name##_##rows##_by_##vectors(const block_gemm *work, const register_tile *part) \
    {                                                                                           \
        microkernel(work, part, (tile_form){rows, vectors, by_columns});                        \
    }
#ifdef HAS_INT16 /* whose left operand never lies by columns */
#define TILE_PAIR(rows, vectors) TILE_FUNCTION(rows_tile, rows, vectors, false)
#define TILE_NAMES(rows, vectors)       \
    {                                   \
        rows_tile_##rows##_by_##vectors \
    }
#else
#define TILE_PAIR(rows, vectors) \
    TILE_FUNCTION(rows_tile, rows, vectors, false) TILE_FUNCTION(columns_tile, rows, vectors, true)
#define TILE_NAMES(rows, vectors)                                           \
    {                                                                       \
        rows_tile_##rows##_by_##vectors, columns_tile_##rows##_by_##vectors \
    }
#endif
#define TILE_FUNCTIONS(vectors) TILE_PAIR(2, vectors) TILE_PAIR(4, vectors) TILE_PAIR(6, vectors)
#define TILE_TABLE(vectors) {TILE_NAMES(2, vectors), TILE_NAMES(4, vectors), TILE_NAMES(6, vectors)},

#if VECTOR_REGISTERS == 32
#define EACH_WIDTH(X) X(1) X(2) X(3) X(4)
#else
#define EACH_WIDTH(X) X(1) X(2)
#endif

EACH_WIDTH(TILE_FUNCTIONS)

static void macrokernel(const block_gemm *work)
{
    static void (*const functions[][TILE_ROWS / 2][2])(const block_gemm *,
                                                       const register_tile *) = {EACH_WIDTH(TILE_TABLE)};
    prefetch_cursor prefetched = {0};
    int next_memory = 0;
    for (int64_t row = 0; row < work->rows; row += TILE_ROWS) {
        register_tile part = {.a = work->a.data + row / TILE_ROWS * work->a.panel_stride,
                              .rows = (int)snug_min(work->rows - row, TILE_ROWS),
                              .prefetched = &prefetched};
        for (int64_t column = 0; column < work->columns; column += PANEL) {
            part.columns = (int)snug_min(work->columns - column, PANEL);
            part.b = work->b.data + column / PANEL * work->b.panel_stride;
            part.c = work->c + row * work->c_pitch + column;
            part.addend = work->addend ? work->addend + row * work->addend_pitch + column : NULL;
            part.rounded = work->rounded ? work->rounded + row * work->rounded_pitch + column : NULL;
#ifdef HAS_INT16
            part.a_scales = work->a.scales + row;
            part.b_scales = work->b.scales + column;
#endif
#ifdef HAS_CROSSED_PAIRS
            part.a_corrections = work->a.corrections + row;
            part.b_corrections = work->b.corrections + column;
#endif
            renew_cursor(&prefetched, work, &next_memory);
            functions[(part.columns - 1) / LANES][(part.rows - 1) / 2][work->a.depth_stride != 1](work, &part);
        }
    }
}

#if defined(HAS_BFLOAT16) || defined(HAS_INT16)
static void multiply_pairs(const block_gemm *work)
{
    block_gemm paired = *work;
    paired.depth = ceil_div(work->depth, 2);
    macrokernel(&paired);
}
#endif

#endif
