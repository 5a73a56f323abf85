/* The serial parts of a cache-blocked GEMM, after Goto and van de Geijn, compiled once for each instruction set. All
 * arithmetic is float32, and 16-bit tensors are converted on their way into and out of a block.
 *
 * - Rows, columns and depth are M, N and K. The left operand is A and the right one B. A pitch is a leading
 *   dimension.
 * - A block is a part of B that fits the second-level cache, and a strip is the rows of A that meet it at once.
 * - Packing copies those into panels, in the order in which the microkernel reads them.
 * - The microkernel keeps one tile of C in registers for the whole depth. The macrokernel loops it over a block.
 * - The epilogue is what happens to a tile before it is stored: an addend, and a ReLU's gradient. */
#ifndef CPU_DNN_BLOCKS_H
#define CPU_DNN_BLOCKS_H

#include "common/util.h"

#define LINE_BYTES 64
#define LINE_FLOATS 16   /* in a cache line, and in the widest vector */
#define TILE_ROWS 6      /* of the part of a product that stays in registers */
#define AMX_SIDE 16      /* of an AMX tile register, in words of 32 bits */
#define CHANNEL_SUMS 9   /* that a product channel by channel computes at once */
#define MAX_PREFETCHES 6 /* parts of memory that a product prefetches */

/* The length of each of about `parts` equal pieces, as a multiple of `unit`. Never 0. */
static inline int64_t piece_length(int64_t total, int64_t parts, int64_t unit)
{
    return round_up(snug_max(ceil_div(total, snug_max(parts, 1)), 1), unit);
}

/* An odd number of cache lines, which spreads rows over all the sets of a cache. */
static inline int64_t padded_pitch(int64_t floats)
{
    return round_up(floats, LINE_FLOATS) | LINE_FLOATS;
}

/* Strides count elements. */
typedef struct matrix {
    void *data;
    snug_dtype dtype;
    int64_t row_stride, column_stride;
} matrix;

static inline matrix float_matrix(float *data, int64_t pitch)
{
    return (matrix){data, SNUG_F32, pitch, 1};
}

static inline matrix matrix_shifted(matrix whole, int64_t elements)
{
    whole.data = (char *)whole.data + elements * (whole.dtype == SNUG_F32 ? 4 : 2);
    return whole;
}

static inline matrix matrix_at(matrix whole, int64_t row, int64_t column)
{
    return matrix_shifted(whole, row * whole.row_stride + column * whole.column_stride);
}

static inline matrix matrix_transposed(matrix whole)
{
    return (matrix){whole.data, whole.dtype, whole.column_stride, whole.row_stride};
}

/* An operand in panels: TILE_ROWS rows of the left one, or block_kernels.panel columns of the right one. The rows of
 * the right one can be read up to a whole number of vectors. In the left one, either the depth stride is 1, or the
 * row stride is and an even number of rows can be read. AMX's panels are known only to its kernels. */
typedef struct panels {
    const float *data;
    int64_t panel_stride, depth_stride;
    int64_t row_stride;       /* of the left operand only */
    const float *scales;      /* of integers: one for each row of the left operand, or column of the right one */
    const float *corrections; /* likewise, where pairs are crossed: the int32 with which its sums start */
} panels;

/* Memory to prefetch, as runs of bytes. */
typedef struct prefetch_runs {
    const void *data;
    int64_t runs, run_distance, bytes;
} prefetch_runs;

static inline prefetch_runs prefetch_bytes(const void *data, int64_t bytes)
{
    return (prefetch_runs){data, 1, bytes, bytes};
}

/* The cache lines of a block that lies by rows or by columns. */
static inline prefetch_runs lines_of(matrix block, int64_t rows, int64_t columns)
{
    const bool by_rows = block.column_stride == 1;
    const int64_t size = snug_dtype_bytes(block.dtype), count = by_rows ? rows : columns;
    const int64_t bytes = size * (by_rows ? columns : rows),
                  pitch = size * (by_rows ? block.row_stride : block.column_stride);
    if (!by_rows && block.row_stride != 1)
        return (prefetch_runs){0};
    if (pitch <= bytes)
        return prefetch_bytes(block.data, count * pitch);
    return (prefetch_runs){block.data, count, pitch, bytes};
}

/* Those from `first` to before `end`, of that many equal parts. */
static inline prefetch_runs part_of_lines(prefetch_runs lines, int64_t first, int64_t end, int64_t parts)
{
    int64_t *count = lines.runs > 1 ? &lines.runs : &lines.bytes;
    const int64_t distance = lines.runs > 1 ? lines.run_distance : 1, start = *count * first / parts;
    *count = *count * end / parts - start;
    lines.data = *count ? (const char *)lines.data + start * distance : NULL;
    return lines;
}

/* c = a b + addend */
typedef struct block_gemm {
    int64_t rows, columns, depth;
    panels a, b;
    float *c;
    int64_t c_pitch;
    const float *addend; /* optional; it may be `c` */
    int64_t addend_pitch;
    prefetch_runs prefetches[MAX_PREFETCHES]; /* optional: what is needed next, to be prefetched meanwhile */
    uint16_t *rounded; /* optional, with a depth step above 1: the result goes here as bfloat16, and not to `c` */
    int64_t rounded_pitch;
} block_gemm;

/* Channel by channel, c[i] = addend[i] + the sum over a box of terms t of a[i][t] b[t]. All rows are padded to whole
 * vectors, and those of b and c lie `pitch` apart. */
typedef struct channel_product {
    const float *a[CHANNEL_SUMS], *b, *addend;
    float *c;
    int64_t terms[3], a_steps[3];
    int64_t channels, pitch, addend_pitch;
} channel_product;

typedef struct block_kernels {
    int64_t lanes, panel;
    int64_t rows, strip;    /* of the left operand: that are multiplied at once, and that are packed at once */
    int64_t depth, columns; /* of a usual right operand */
    int64_t cached_floats;  /* of the largest one that stays in the second-level cache */

    int64_t depth_step; /* how much of the depth one instruction covers; above 1, operands must be packed */
    double gain;        /* in nominal speed, over float32 vectors */
    bool uses_amx;      /* there a part of a tile costs as much as all of it */
    /* Each block is rounded to int16 as it is packed, from a matrix with a stride of 1. It needs room for a depth
     * that is LINE_FLOATS pairs longer. */
    bool quantizes;

    /* `to` has a column stride of 1, and one of the two is float32. */
    void (*copy)(matrix to, matrix from, int64_t rows, int64_t columns);
    void (*zero)(float *to, int64_t pitch, int64_t rows, int64_t columns);
    /* The rows of `to` may overlap. */
    void (*add)(float *to, int64_t to_pitch, const float *from, int64_t pitch, int64_t rows, int64_t columns);
    /* Zeroes the elements whose counterpart in `y`, which has a column stride of 1, is not above zero. */
    void (*relu_grad)(float *sums, int64_t pitch, matrix y, int64_t rows, int64_t columns);
    /* The left needs room for padded_pitch(rows) rows, and the right for whole panels and a cache line more for
     * each. */
    panels (*pack_left)(float *scratch, matrix a, int64_t rows, int64_t depth);
    panels (*pack_right)(float *scratch, matrix b, int64_t depth, int64_t columns);
    void (*multiply)(const block_gemm *work);
    void (*multiply_channels)(const channel_product *work); /* for float32 only */
    /* c += a b, for one row and a `b` of any type that has a stride of 1. In the table for float32 only. */
    void (*gemv)(float *c, const float *a, matrix b, int64_t depth, int64_t columns);
    /* Widens whole blocks of a matrix of quantized.h, which lies by rows as `to` does. In that table only. */
    void (*dequantize)(matrix to, matrix from, int64_t rows, int64_t columns);
    /* For AMX only: leaves what rounding to bfloat16 would drop. Rows are padded to whole vectors. */
    void (*keep_remainder)(float *values, int64_t pitch, int64_t rows, int64_t columns);
} block_kernels;

extern const block_kernels block_kernels_baseline, block_kernels_avx2, block_kernels_avx512;
/* For bfloat16 operands; float32 ones are rounded to that. */
extern const block_kernels block_kernels_avx512_bf16, block_kernels_amx;
/* For float32 operands, which are rounded to integers; see lanes/quantize.h. */
extern const block_kernels block_kernels_avx2_int16, block_kernels_avx2_vnni, block_kernels_avx512_int16,
    block_kernels_avx512_vnni;
/* The same by Winograd's inner product, for operands that are multiplied over all the depth that was packed. */
extern const block_kernels block_kernels_avx512_crossed;

/* Float32 memory as it lies. */
static inline panels left_in_place(matrix a)
{
    return (panels){a.data, TILE_ROWS * a.row_stride, a.column_stride, .row_stride = a.row_stride};
}

static inline panels right_in_place(const block_kernels *kernels, const float *b, int64_t pitch)
{
    return (panels){b, kernels->panel, .depth_stride = pitch};
}

#endif
