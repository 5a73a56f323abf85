/* `thin_products`: tall-and-skinny GEMMs that share their large operand x. A block streams a square of x through
 * shared memory, and writes its partial sum of every result that crosses the square. Like a sweep, it starts from
 * the last rows. */
#include "device/elements.cuh"
#include "recipes.h"

namespace thin
{

RECIPE(thin_recipe);

constexpr int STAGE_COLUMNS = 128, STAGE_ROWS = THIN_STAGE_ELEMENTS / STAGE_COLUMNS, PIECES = STAGE_COLUMNS / PACK;
constexpr int ACROSS = SQUARE / STAGE_COLUMNS, TURNS = SQUARE * SQUARE / THIN_STAGE_ELEMENTS;

struct corner {
    int row, column;
};

/* A swizzle, so that eight rows of one piece lie in different banks. */
DEVICE int staged_at(int row, int piece)
{
    return row * STAGE_COLUMNS + (piece ^ (row & 7)) * PACK;
}

DEVICE uint16_t *stage_of(unsigned turn)
{
    return shared_memory<uint16_t>() + turn % THIN_STAGES * THIN_STAGE_ELEMENTS;
}

DEVICE void start_stage(const thin_job &job, corner square, unsigned turn)
{
    constexpr int DOWN = THIN_THREADS / PIECES;
    const int piece = threadIdx.x % PIECES, line = threadIdx.x / PIECES;
    const int row = square.row + turn / ACROSS * STAGE_ROWS + line,
              column = square.column + turn % ACROSS * STAGE_COLUMNS + piece * PACK;
    const int rows = column < job.columns ? job.rows - row : 0;
    uint16_t *to = stage_of(turn) + staged_at(line, piece);
    int64_t offset = row * job.row_stride + column;
    if (turn < TURNS)
        UNROLLED (int done = 0; done < STAGE_ROWS; done += DOWN, offset += DOWN * job.row_stride) {
            if (done < rows)
                cp_async(to + done * STAGE_COLUMNS, job.x + offset);
            else
                *reinterpret_cast<uint4 *>(to + done * STAGE_COLUMNS) = uint4{0, 0, 0, 0};
        }
    cp_async_commit();
}

DEVICE uint16_t as_half(uint16_t bits)
{
    return bits;
}

DEVICE uint16_t as_half(float value)
{
    return (uint16_t)narrow(value, 0, recipe.dtype);
}

template <class T> DEVICE void stage_strip(const thin_strip &own, int first, int end, uint16_t *to)
{
    constexpr int EACH = SQUARE * STRIP / THIN_THREADS;
    const bool by_lines = own.thin.across == 1;
    const auto line_of = [&](int k) {
        return (k * THIN_THREADS + (int)threadIdx.x) >> (by_lines ? 3 : 0) & (SQUARE - 1);
    };
    const auto column_of = [&](int k) { return by_lines ? (int)threadIdx.x % STRIP : k * THIN_THREADS / SQUARE; };
    T values[EACH];
    UNROLLED (int k = 0; k < EACH; k++)
        values[k] = first + line_of(k) < end && column_of(k) < own.width
                        ? static_cast<const T *>(
                              own.thin.data)[(first + line_of(k)) * own.thin.down + column_of(k) * own.thin.across]
                        : 0;
    UNROLLED (int k = 0; k < EACH; k++)
        to[column_of(k) * STRIP_PITCH + line_of(k)] = as_half(values[k]);
}

DEVICE void multiply(float (&sums)[4], const uint32_t (&left)[4], uint32_t upper, uint32_t lower)
{
    if (recipe.dtype == SNUG_BF16)
        mma_sync<true>(sums, left, upper, lower);
    else
        mma_sync<false>(sums, left, upper, lower);
}

/* A warp takes 16 of the stage's rows. */
DEVICE void multiply_rows(float (&sums)[4], const uint16_t *stage, const uint16_t *thin)
{
    const int lane = threadIdx.x % WARP, row = threadIdx.x / WARP * 16 + lane % 16;
    UNROLLED (int piece = 0; piece < PIECES; piece += 4) {
        uint32_t left[4], right[4];
        ldmatrix<false>(right, thin + piece * PACK);
        UNROLLED (int half = 0; half < 4; half += 2) {
            ldmatrix<false>(left, stage + staged_at(row, piece + half + lane / 16));
            multiply(sums, left, right[half], right[half + 1]);
        }
    }
}

/* A warp takes twice 16 of the stage's columns. */
DEVICE void multiply_columns(float (*sums)[4], const uint16_t *stage, const uint16_t *thin)
{
    const int lane = threadIdx.x % WARP, piece = threadIdx.x / WARP * 4 + lane / 8 % 2;
    UNROLLED (int row = 0; row < STAGE_ROWS; row += 32) {
        uint32_t left[4], right[4];
        ldmatrix<false>(right, thin + row);
        UNROLLED (int half = 0; half < 4; half += 2)
            UNROLLED (int k = 0; k < 2; k++) {
                ldmatrix<true>(left, stage + staged_at(row + (half + lane / 16) * 8 + lane % 8, piece + 2 * k));
                multiply(sums[k], left, right[half], right[half + 1]);
            }
    }
}

/* Of 16 lines of the result. */
DEVICE void write_part(const thin_strip &own, int part, int length, int first, const float (&sums)[4])
{
    UNROLLED (int half = 0; half < 2; half++) {
        const int line = first + half * 8 + threadIdx.x % WARP / 4;
        if (line < length)
            *reinterpret_cast<float2 *>(own.partials + ((int64_t)part * length + line) * STRIP + threadIdx.x % 4 * 2) =
                float2{sums[2 * half], sums[2 * half + 1]};
    }
}

COMPILED_KERNEL(thin_job)
{
    const int squares = (job.columns + SQUARE - 1) / SQUARE, warp = threadIdx.x / WARP;
    const int number = gridDim.x - 1 - blockIdx.x;
    const corner square = {number / squares * SQUARE, number % squares * SQUARE};
    uint16_t *strips = shared_memory<uint16_t>() + THIN_STAGES * THIN_STAGE_ELEMENTS;
    UNROLLED (int turn = 0; turn < THIN_STAGES - 1; turn++)
        start_stage(job, square, turn);
    for_each_index(AS_CONSTANT(recipe.count), [&](auto k) {
        const int first = recipe.strips[k].along_rows ? square.column : square.row,
                  end = recipe.strips[k].along_rows ? job.columns : job.rows;
        if (recipe.strips[k].wide)
            stage_strip<float>(job.strips[k], first, end, strips + k * STRIP_ELEMENTS);
        else
            stage_strip<uint16_t>(job.strips[k], first, end, strips + k * STRIP_ELEMENTS);
    });
    strips += threadIdx.x % 8 * STRIP_PITCH + threadIdx.x % WARP / 8 * PACK;
    float by_column[MOST_STRIPS][2 * ACROSS][4] = {};
    ROLLED (int row = 0; row < SQUARE; row += STAGE_ROWS) {
        float by_row[MOST_STRIPS][4] = {};
        UNROLLED (int side = 0; side < ACROSS; side++) {
            const int turn = row / STAGE_ROWS * ACROSS + side;
            cp_async_wait_group<THIN_STAGES - 2>();
            __syncthreads();
            start_stage(job, square, turn + THIN_STAGES - 1);
            for_each_index(AS_CONSTANT(recipe.count), [&](auto k) {
                if (recipe.strips[k].along_rows)
                    multiply_rows(by_row[k], stage_of(turn), strips + k * STRIP_ELEMENTS + side * STAGE_COLUMNS);
                else
                    multiply_columns(by_column[k] + 2 * side, stage_of(turn), strips + k * STRIP_ELEMENTS + row);
            });
        }
        UNROLLED (int k = 0; k < recipe.count; k++)
            if (recipe.strips[k].along_rows)
                write_part(job.strips[k], square.column / SQUARE, job.rows, square.row + row + warp * 16, by_row[k]);
    }
    UNROLLED (int k = 0; k < recipe.count; k++)
        UNROLLED (int i = 0; i < (recipe.strips[k].along_rows ? 0 : 2 * ACROSS); i++)
            write_part(job.strips[k], square.row / SQUARE, job.columns,
                       square.column + i / 2 * STAGE_COLUMNS + warp * 32 + i % 2 * 16, by_column[k][i]);
}

} // namespace thin
