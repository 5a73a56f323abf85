/* Tiles of matrices in shared memory, and a warp's products of them: on tensor cores for the 16-bit types, whose
 * elements are uint16_t here, and with multiply-adds for float.
 *
 * A warp holds 16 rows of a result as sums[j][i]. With g its lane's number / 4 and t the remainder, that is row
 * g + 8 * (i / 2) and column 8 * j + 2 * t + i % 2, as tensor cores have it. */
#ifndef CUDA_DEVICE_TILES_CUH
#define CUDA_DEVICE_TILES_CUH

#include "elements.cuh"

constexpr int WARP_ROWS = 16;

/* Rows are padded by 16 bytes, so that eight of them have no bank conflict. */
template <class T, int WIDTH> constexpr int PITCH = WIDTH + RUN_BYTES / (int)sizeof(T);

DEVICE int lane_id()
{
    return threadIdx.x % WARP;
}

DEVICE int row_of(int i)
{
    return lane_id() / 4 + i / 2 * 8;
}

DEVICE int column_of(int j, int i)
{
    return 8 * j + lane_id() % 4 * 2 + i % 2;
}

/* The whole block starts to copy a tile. What lies past `rows` or `width` becomes zeros. */
template <class T, int WIDTH, int TILE_ROWS, int BLOCK_THREADS>
DEVICE void stage_tile(T *tile, const T *from, int64_t row_stride, int64_t rows, int width)
{
    constexpr int RUN = RUN_BYTES / sizeof(T), RUNS = WIDTH / RUN, DOWN = BLOCK_THREADS / RUNS;
    static_assert(TILE_ROWS % DOWN == 0, "the threads must cover whole tiles");
    const int column = threadIdx.x % RUNS * RUN, filled = (int)min_of<int64_t>(rows, TILE_ROWS);
    int row = threadIdx.x / RUNS;
    int64_t offset = row * row_stride + column;
    T *to = tile + row * PITCH<T, WIDTH> + column;
    if (filled == TILE_ROWS && width == WIDTH && is_aligned(from) && row_stride % RUN == 0) {
        UNROLLED (int down = 0; down < TILE_ROWS; down += DOWN)
            cp_async(to + down * PITCH<T, WIDTH>, from + offset + down * row_stride);
        return;
    }
    ROLLED (; row < TILE_ROWS; row += DOWN, to += DOWN * PITCH<T, WIDTH>, offset += DOWN * row_stride) {
        if (row >= filled || column >= width) {
            *reinterpret_cast<uint4 *>(to) = uint4{0, 0, 0, 0};
        } else if (column + RUN <= width && is_aligned(from + offset)) {
            cp_async(to, from + offset);
        } else {
            ROLLED (int k = 0; k < RUN; k++)
                to[k] = column + k < width ? from[offset + k] : 0;
        }
    }
}

/* ---- sums += a b', where a is 16 rows of a tile and b a whole tile. Both are zeros from `width` on. ---- */

template <bool BF16, int WIDTH, int N>
DEVICE void multiply_rows_16(float (&sums)[N][4], const uint16_t *a, const uint16_t *b)
{
    constexpr int STEP = PITCH<uint16_t, WIDTH>;
    const int lane = lane_id();
    a += lane % 16 * STEP + lane / 16 * 8;
    b += (lane % 8 + lane / 16 * 8) * STEP + lane / 8 % 2 * 8;
    UNROLLED (int k = 0; k < WIDTH; k += 16) {
        uint32_t left[4], right[4];
        ldmatrix<false>(left, a + k);
        UNROLLED (int j = 0; j < N; j += 2) {
            ldmatrix<false>(right, b + 8 * j * STEP + k);
            mma_sync<BF16>(sums[j], left, right[0], right[1]);
            mma_sync<BF16>(sums[j + 1], left, right[2], right[3]);
        }
    }
}

template <int WIDTH, int N>
DEVICE void multiply_rows(float (&sums)[N][4], const uint16_t *a, const uint16_t *b, int, snug_dtype dtype)
{
    if (dtype == SNUG_BF16)
        multiply_rows_16<true, WIDTH>(sums, a, b);
    else
        multiply_rows_16<false, WIDTH>(sums, a, b);
}

template <int WIDTH, int N>
DEVICE void multiply_rows(float (&sums)[N][4], const float *a, const float *b, int width, snug_dtype)
{
    const auto four_at = [](const float *tile, int row, int k) {
        return *reinterpret_cast<const float4 *>(tile + row * PITCH<float, WIDTH> + k);
    };
    ROLLED (int k = 0; k < width; k += 4) {
        const float4 left[2] = {four_at(a, row_of(0), k), four_at(a, row_of(2), k)};
        UNROLLED (int j = 0; j < N; j++) {
            const float4 right[2] = {four_at(b, column_of(j, 0), k), four_at(b, column_of(j, 1), k)};
            UNROLLED (int i = 0; i < 4; i++) {
                const float4 x = left[i / 2], y = right[i % 2];
                sums[j][i] = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sums[j][i]))));
            }
        }
    }
}

/* ---- sums += weights b, where the weights are an earlier result and b is a tile ---- */

/* Tensor cores take 16-bit operands, but the weights must not be rounded: each goes in as the sum of two. */
template <bool BF16, int M, int N>
DEVICE void multiply_weights_16(float (&sums)[M][4], const float (&weights)[N][4], const uint16_t *b)
{
    constexpr int STEP = PITCH<uint16_t, 8 * M>;
    constexpr snug_dtype DTYPE = BF16 ? SNUG_BF16 : SNUG_F16;
    b += lane_id() % 16 * STEP + lane_id() / 16 * 8;
    UNROLLED (int k = 0; k < N; k += 2) {
        uint32_t high[4], low[4], right[4];
        UNROLLED (int word = 0; word < 4; word++) {
            const float first = weights[k + word / 2][word % 2 * 2], second = weights[k + word / 2][word % 2 * 2 + 1];
            high[word] = narrow(first, second, DTYPE);
            low[word] = narrow(first - widen((uint16_t)high[word], DTYPE),
                               second - widen((uint16_t)(high[word] >> 16), DTYPE), DTYPE);
        }
        UNROLLED (int j = 0; j < M; j += 2) {
            ldmatrix<true>(right, b + 8 * k * STEP + 8 * j);
            mma_sync<BF16>(sums[j], high, right[0], right[1]);
            mma_sync<BF16>(sums[j + 1], high, right[2], right[3]);
            mma_sync<BF16>(sums[j], low, right[0], right[1]);
            mma_sync<BF16>(sums[j + 1], low, right[2], right[3]);
        }
    }
}

template <int M, int N>
DEVICE void multiply_weights(float (&sums)[M][4], const float (&weights)[N][4], const uint16_t *b, snug_dtype dtype)
{
    if (dtype == SNUG_BF16)
        multiply_weights_16<true>(sums, weights, b);
    else
        multiply_weights_16<false>(sums, weights, b);
}

/* The four lanes that share two rows take turns to hand round their weights. */
template <int M, int N>
DEVICE void multiply_weights(float (&sums)[M][4], const float (&weights)[N][4], const float *b, snug_dtype)
{
    ROLLED (int apart = 0; apart < 4; apart++) {
        const float *rows = b + (lane_id() % 4 ^ apart) * 2 * PITCH<float, 8 * M> + column_of(0, 0);
        UNROLLED (int k = 0; k < 2 * N; k++) {
            const float upper = __shfl_xor_sync(0xFFFFFFFFU, weights[k / 2][k % 2], apart);
            const float lower = __shfl_xor_sync(0xFFFFFFFFU, weights[k / 2][2 + k % 2], apart);
            UNROLLED (int j = 0; j < M; j++) {
                const float2 pair =
                    *reinterpret_cast<const float2 *>(rows + (k / 2 * 8 + k % 2) * PITCH<float, 8 * M> + 8 * j);
                sums[j][0] = fmaf(upper, pair.x, sums[j][0]);
                sums[j][1] = fmaf(upper, pair.y, sums[j][1]);
                sums[j][2] = fmaf(lower, pair.x, sums[j][2]);
                sums[j][3] = fmaf(lower, pair.y, sums[j][3]);
            }
        }
    }
}

/* ---- Results ---- */

DEVICE void put_pair(float *to, float first, float second, snug_dtype)
{
    *reinterpret_cast<float2 *>(to) = float2{first, second};
}

DEVICE void put_pair(uint16_t *to, float first, float second, snug_dtype dtype)
{
    *reinterpret_cast<uint32_t *>(to) = narrow(first, second, dtype);
}

/* Puts a warp's sums, each of a lane's two rows times its factor, into 16 rows of a tile. */
template <class T, int M>
DEVICE void put_sums(T *rows, const float (&sums)[M][4], const float (&factors)[2], snug_dtype dtype)
{
    UNROLLED (int j = 0; j < M; j++)
        UNROLLED (int i = 0; i < 4; i += 2)
            put_pair(rows + row_of(i) * PITCH<T, 8 * M> + column_of(j, i), sums[j][i] * factors[i / 2],
                     sums[j][i + 1] * factors[i / 2], dtype);
}

/* The whole block writes a tile out, in coalesced runs. */
template <class T, int WIDTH, int TILE_ROWS, int BLOCK_THREADS>
DEVICE void write_tile(T *to, const T *tile, int64_t row_stride, int64_t rows, int width)
{
    constexpr int RUN = RUN_BYTES / sizeof(T), RUNS = WIDTH / RUN;
    const int column = threadIdx.x % RUNS * RUN;
    ROLLED (int row = threadIdx.x / RUNS; column < width && row < min_of<int64_t>(rows, TILE_ROWS);
            row += BLOCK_THREADS / RUNS)
        move_run(reinterpret_cast<char *>(to + row * row_stride + column),
                 reinterpret_cast<const char *>(tile + row * PITCH<T, WIDTH> + column),
                 (width - column) * (int)sizeof(T), sizeof(T));
}

#endif
