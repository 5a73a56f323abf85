/* Vectors of float32 from ggml's blocks. */
#ifndef CPU_DNN_LANES_DEQUANTIZE_H
#define CPU_DNN_LANES_DEQUANTIZE_H

#include "dnn/quantized.h"
#include "moves.h"

#define BLOCK_VECTORS (BLOCK_WEIGHTS / LANES)

INLINE ints load_signed_bytes(const uint8_t *from)
{
#if LANES == 16
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i_u *)from));
#elif LANES == 8
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i_u *)from));
#else
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (ints)(word * (words){1U << 24, 1U << 16, 1U << 8, 1}) >> 24;
#endif
}

INLINE floats block_scale(const uint8_t *block)
{
    uint16_t scale;
    memcpy(&scale, block, sizeof scale);
#if LANES > 4 || defined(NEON)
    return from_float16(scale + (halves){0});
#else
    return splat(snug_f16_to_float(scale));
#endif
}

/* One of the block's vectors, before it is scaled. */
INLINE floats block_levels(snug_dtype dtype, const uint8_t *block, int vector)
{
    const uint8_t *bytes = block + BLOCK_SCALE_BYTES;
    if (dtype == DTYPE_Q8_0)
        return __builtin_convertvector(load_signed_bytes(bytes + vector * LANES), floats);
    const int half = BLOCK_VECTORS / 2;
    const ints nibbles = load_signed_bytes(bytes + vector % half * LANES) >> 4 * (vector / half);
#if LANES == 16
    return _mm512_permutexvar_ps((__m512i)nibbles, (floats){-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7});
#else
    return __builtin_convertvector((nibbles & 15) - 8, floats);
#endif
}

INLINE void dequantize_rows(matrix to, snug_dtype to_dtype, matrix from, snug_dtype dtype, int64_t rows,
                            int64_t columns)
{
    const int64_t pitch = weight_bytes(dtype, from.row_stride);
    for (int64_t row = 0; row < rows; row++) {
        const uint8_t *block = (const uint8_t *)from.data + row * pitch;
        for (int64_t i = 0; i < columns; i += BLOCK_WEIGHTS, block += weight_bytes(dtype, BLOCK_WEIGHTS)) {
            const floats scale = block_scale(block);
            prefetch_l1((uintptr_t)block + (uintptr_t)(ROWS_AHEAD * pitch));
            UNROLLED (v, BLOCK_VECTORS)
                store_as(to_dtype, to.data, row * to.row_stride + i + v * LANES, scale * block_levels(dtype, block, v),
                         LANES);
        }
    }
}

static void block_dequantize(matrix to, matrix from, int64_t rows, int64_t columns)
{
    if (from.dtype == DTYPE_Q8_0)
        WITH_DTYPE(to.dtype, dequantize_rows(to, known, from, DTYPE_Q8_0, rows, columns));
    else
        WITH_DTYPE(to.dtype, dequantize_rows(to, known, from, DTYPE_Q4_0, rows, columns));
}

#endif
