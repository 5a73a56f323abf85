/* The inner loops of the thin products, and their table under the name THIN_TABLE. Each prefetches the rows of the wide
 * operand that come next. */
#include "dnn/lanes/prefetch.h"
#include "thin/kernels.h"

enum {
    DOT_ROWS = VECTOR_REGISTERS / 5,
    DOT_RANKS = 4,
    SUM_RANKS = VECTOR_REGISTERS / 4,
    SUM_VECTORS = 3,
};

INLINE int64_t bytes_of(snug_dtype dtype, int64_t elements)
{
    return elements * (dtype == SNUG_F32 ? 4 : 2);
}

INLINE floats load_wide(snug_dtype dtype, const void *from, int64_t index, int n)
{
    return n == LANES ? load_near(dtype, from, index) : load_as(dtype, from, index, n);
}

/* The sums of the lanes of four vectors. */
INLINE void store_four_sums(float *to, const floats x[4])
{
#ifdef X86
    const floats first = X86(unpacklo_ps)(x[0], x[1]) + X86(unpackhi_ps)(x[0], x[1]);
    const floats second = X86(unpacklo_ps)(x[2], x[3]) + X86(unpackhi_ps)(x[2], x[3]);
    const floats all =
        (floats)interleave((longs)first, (longs)second, false) + (floats)interleave((longs)first, (longs)second, true);
    __m128 quads[LANES / 4];
    memcpy(quads, &all, sizeof all);
    for (int k = 1; k < LANES / 4; k++)
        quads[0] += quads[k];
    _mm_storeu_ps(to, quads[0]);
#else
    UNROLLED (k, 4)
        to[k] = horizontal_sum(x[k]);
#endif
}

/* A tile that lacks rows repeats its last. */
INLINE void project_tile(const thin_block *work, snug_dtype dtype, int64_t first_row, int64_t first_rank)
{
    floats sums[DOT_ROWS][DOT_RANKS];
    const void *rows[DOT_ROWS];
    const float *factors = work->long_rows + first_rank * work->pitch;
    const int64_t pitch = work->pitch, ahead = bytes_of(dtype, DOT_ROWS * work->wide.row_stride);
    UNROLLED (row, DOT_ROWS) {
        rows[row] = matrix_at(work->wide, snug_min(first_row + row, work->rows - 1), 0).data;
        UNROLLED (rank, DOT_RANKS)
            sums[row][rank] = splat(0);
    }
    const int half = first_rank / DOT_RANKS % 2 * (DOT_ROWS / 2);
    const uintptr_t next = (uintptr_t)rows[0] + (uintptr_t)(ahead + bytes_of(dtype, half * work->wide.row_stride));
    const int64_t row_bytes = bytes_of(dtype, work->wide.row_stride);
    EACH_VECTOR(work->columns, {
        floats right[DOT_RANKS];
        UNROLLED (rank, DOT_RANKS)
            right[rank] = load(factors + rank * pitch + i, LANES);
        UNROLLED (row, (DOT_ROWS + 1) / 2)
            prefetch_l2(next + (uintptr_t)(row * row_bytes + bytes_of(dtype, i)));
        UNROLLED (row, DOT_ROWS) {
            const floats left = load_wide(dtype, rows[row], i, n);
            UNROLLED (rank, DOT_RANKS)
                sums[row][rank] = mul_add(left, right[rank], sums[row][rank]);
        }
    });
    UNROLLED (row, DOT_ROWS)
        store_four_sums(work->short_rows + (first_row + row) * THIN_RANKS + first_rank, sums[row]);
}

static void thin_project(const thin_block *work)
{
    for (int64_t row = 0; row < work->rows; row += DOT_ROWS)
        for (int64_t rank = 0; rank < work->ranks; rank += DOT_RANKS)
            WITH_DTYPE(work->wide.dtype, project_tile(work, known, row, rank));
}

/* `n` is the length of the last vector. */
INLINE void accumulate_tile(const thin_block *work, snug_dtype dtype, int64_t column, int64_t first_rank, int vectors,
                            int n)
{
    floats sums[SUM_RANKS][SUM_VECTORS];
    const char *wide = matrix_at(work->wide, 0, column).data;
    const float *factors = work->short_rows + first_rank;
    const int64_t row_bytes = bytes_of(dtype, work->wide.row_stride);
    UNROLLED (rank, SUM_RANKS)
        UNROLLED (v, vectors)
            sums[rank][v] = splat(0);
    for (int64_t left = work->rows; left > 0; left--, wide += row_bytes, factors += THIN_RANKS) {
        floats right[SUM_VECTORS];
        UNROLLED (v, vectors) {
            if (bytes_of(dtype, v * LANES) % LINE_BYTES == 0)
                prefetch_l2((uintptr_t)wide + (uintptr_t)(THIN_ROWS * row_bytes + bytes_of(dtype, v * LANES)));
            right[v] = load_wide(dtype, wide, v * LANES, v == vectors - 1 ? n : LANES);
        }
        UNROLLED (rank, SUM_RANKS)
            UNROLLED (v, vectors)
                sums[rank][v] = accumulate(sums[rank][v], splat(factors[rank]), right[v]);
    }
    float *totals = work->long_rows + first_rank * work->pitch + column;
    const int64_t pitch = work->pitch;
    UNROLLED (rank, SUM_RANKS)
        UNROLLED (v, vectors)
            store(totals + rank * pitch + v * LANES, load(totals + rank * pitch + v * LANES, LANES) + sums[rank][v],
                  LANES);
}

INLINE void accumulate_block(const thin_block *work, snug_dtype dtype)
{
    int64_t column = 0;
    for (; column + SUM_VECTORS * LANES <= work->columns; column += SUM_VECTORS * LANES)
        for (int64_t rank = 0; rank < work->ranks; rank += SUM_RANKS)
            accumulate_tile(work, dtype, column, rank, SUM_VECTORS, LANES);
    for (; column < work->columns; column += LANES)
        for (int64_t rank = 0; rank < work->ranks; rank += SUM_RANKS)
            accumulate_tile(work, dtype, column, rank, 1, (int)snug_min(work->columns - column, LANES));
}

static void thin_accumulate(const thin_block *work)
{
    WITH_DTYPE(work->wide.dtype, accumulate_block(work, known));
}

const thin_kernels THIN_TABLE = {thin_project, thin_accumulate};
