/* What the host and a kernel that is compiled at run time share.
 *
 * - A recipe is the kernel's compile-time constants, and holds nothing but int32_t. A job is its run-time argument.
 * - A row program is a fused run of element-wise steps and reductions over a matrix. As a kernel of its own it is a
 *   sweep, and after a GEMM it is the epilogue.
 * - The depth of a GEMM is its K, and a term is one GEMM of a sum of them.
 * - A thin matrix has few columns, as a LoRA factor does. */
#ifndef CUDA_COMPILED_RECIPES_H
#define CUDA_COMPILED_RECIPES_H

#include "kernel/shared/operations.h"

#include <snug/base.h>

/* The start of every recipe. The compiler leaves registers for `resident` blocks on a multiprocessor. */
typedef struct block_recipe {
    int32_t threads, resident, shared_bytes;
} block_recipe;

/* A CUtensorMap: a tensor as Hopper's tensor memory accelerator, the TMA, reads it. */
typedef struct __attribute__((aligned(64))) tensor_map {
    uint64_t opaque[16];
} tensor_map;

/* ---- Row programs: element-wise steps on a matrix, with means along its rows and sums down its columns ---- */

enum { ROW_INPUTS = 16, ROW_STEPS = 24, ROW_VALUES = ROW_INPUTS + ROW_STEPS, ROW_STORES = 6, ROW_SUMS = 4 };
/* A thread takes this many adjacent columns. */
enum { ROW_PACK = 8 };
/* ROW_ROTATE applies rotary positions to a product's result, with an ANGLE input for the cosines and for the sines. */
enum { ROW_MEAN = MAP_OPERATION_COUNT, ROW_ROTATE };

/* The first four say along what a tensor varies. */
typedef enum row_kind { SCALAR, BY_COLUMN, BY_ROW, BY_ELEMENT, PRODUCT_RESULT, DROPOUT_KEY, ANGLE } row_kind;

typedef struct row_input {
    int32_t kind, dtype;
} row_input;

/* Input k is value k, and the result of step k is value ROW_INPUTS + k. */
typedef struct row_step {
    int32_t operation, operands[MAP_MAX_OPERANDS];
} row_step;

typedef struct row_store {
    int32_t value, kind, dtype;
} row_store;

/* With `moments`, the squares are summed too. */
typedef struct column_sum {
    int32_t value, moments;
} column_sum;

typedef struct row_program {
    int32_t input_count, step_count, store_count, sum_count;
    row_input inputs[ROW_INPUTS];
    row_step steps[ROW_STEPS];
    row_store stores[ROW_STORES];
    column_sum sums[ROW_SUMS];
} row_program;

typedef struct row_dropout {
    uint32_t stream, threshold;
    int64_t span;
    float scale;
} row_dropout;

typedef struct row_job {
    int32_t rows, columns;
    int32_t parts; /* blocks that share a column */
    int32_t angle_rows,
        angle_columns; /* of an ANGLE input, which repeats along both axes; half a head is its columns */
    const void *inputs[ROW_INPUTS];
    int64_t row_strides[ROW_INPUTS];
    void *stores[ROW_STORES];
    double *partials; /* [sums, 2, columns, parts] */
    row_dropout dropouts[ROW_STEPS];
} row_job;

/* ---- sweep.cuh ---- */

typedef struct sweep_recipe {
    block_recipe block;
    int32_t across;  /* threads side by side */
    int32_t at_once; /* rows that a thread loads before it uses any */
    int32_t has_means;
    row_program program;
} sweep_recipe;

/* A block takes `turns` batches of rows: number part * part_step + turn * turn_step, counted from the last. */
typedef struct sweep_job {
    row_job rows;
    int32_t tiles, turns, part_step, turn_step;
} sweep_job;

/* ---- product.cuh ---- */

enum { WARPGROUP_THREADS = 128, WARPGROUP_ROWS = 64, TILE_DEPTH = 64, LINE_BYTES = 2 * TILE_DEPTH, MOST_TERMS = 6 };

typedef struct term_recipe {
    int32_t depth_major; /* the right operand is [depth, columns] rather than [columns, depth] */
    int32_t depth;       /* of a tile: less for a thin term, as the TMA is slow to fill in zeros */
    int32_t slices;      /* of 16, in that depth, that may hold anything but zeros */
} term_recipe;

typedef struct product_recipe {
    block_recipe block;
    int32_t dtype, tile_rows, tile_columns, stages;
    int32_t at_once; /* rows that a thread of the epilogue loads before it uses any */
    int32_t has_bias, convolves;
    int32_t term_count;
    term_recipe terms[MOST_TERMS];
    row_program program;
} product_recipe;

/* Along one spatial axis. Result `i` has its first tap at `corner + i * stride`. */
typedef struct window_axis {
    int32_t results, taps, corner, stride, dilation;
} window_axis;

typedef struct product_job {
    tensor_map left[MOST_TERMS], right[MOST_TERMS];
    int32_t depth_tiles[MOST_TERMS];
    int32_t row_tiles, column_tiles;
    int32_t band; /* tiles are taken row by row, in bands of so many columns */
    window_axis height, width;
    int32_t flips; /* the weight's taps are read backwards */
    const float *bias;
    row_job rows;
} product_job;

/* ---- thin.cuh ---- */

/* Tensor cores take a thin matrix in strips of 8 columns, and a block has registers for so many. */
enum { STRIP = 8, MOST_STRIPS = 8 };
enum { SQUARE = 256, THIN_THREADS = 128, THIN_STAGES = 4, THIN_STAGE_ELEMENTS = 8192 };
/* A strip lies transposed in shared memory, with rows that start in different banks. */
enum { STRIP_PITCH = SQUARE + 8, STRIP_ELEMENTS = STRIP * STRIP_PITCH };

typedef struct strip_recipe {
    int32_t along_rows; /* of x, rather than down its columns */
    int32_t wide;       /* the thin matrix is float32 */
} strip_recipe;

typedef struct thin_recipe {
    block_recipe block;
    int32_t dtype, count;
    strip_recipe strips[MOST_STRIPS];
} thin_recipe;

/* [length, width] */
typedef struct strip_view {
    void *data;
    int64_t down, across;
} strip_view;

typedef struct thin_strip {
    strip_view thin, result;
    float *partials; /* [parts, length, STRIP] */
    int32_t parts, length, width;
    int32_t end_block; /* of the launch that adds up the parts */
    float factor;
} thin_strip;

typedef struct thin_job {
    const uint16_t *x;
    int64_t row_stride;
    int32_t rows, columns, count, dtype;
    thin_strip strips[MOST_STRIPS];
} thin_job;

/* ---- attention.cuh ---- */

enum { ATTEND, QUERY_GRADIENT, KEY_GRADIENT };
/* A mask of padding varies along the keys alone. */
enum { NO_MASK, KEY_MASK, FULL_MASK };
/* Queries and keys in a tile of scores. */
enum { SCORE_TILE = 64 };

typedef struct attention_recipe {
    block_recipe block;
    int32_t pass, dtype, width, stages;
    int32_t causal, masked, drops, rotates;
} attention_recipe;

/* What the gradients need of a tile's queries. See attention.cuh. */
typedef struct query_tile {
    float shifts[SCORE_TILE], deltas[SCORE_TILE], log_sums[SCORE_TILE];
} query_tile;

/* Dropout's mask for a tile, and for its transpose. Bit i of a thread's word is for its sum i. */
typedef struct kept_tile {
    uint32_t words[2][WARPGROUP_THREADS];
} kept_tile;

/* [batch, head, row, column] */
typedef struct strided_heads {
    void *data;
    int64_t strides[4];
} strided_heads;

typedef struct flash_job {
    tensor_map q, k, v, dy;
    strided_heads y, dy_rows, mask, results[2], angles[2];
    float *stats;
    query_tile *terms;     /* [heads, query tiles] */
    const kept_tile *kept; /* [heads, query tiles, key tiles] */
    int32_t heads, all_heads, queries, keys, width;
    float scale, dropout_scale;
} flash_job;

#endif
