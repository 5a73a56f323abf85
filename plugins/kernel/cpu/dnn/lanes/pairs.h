/* The VNNI layout: pairs of bfloat16 that are neighbours along the depth of a product. Each is moved as if it were
 * one float32. A float32 operand is rounded on the way. */
#ifndef CPU_DNN_LANES_PAIRS_H
#define CPU_DNN_LANES_PAIRS_H

#include "moves.h"

/* The pairs of `n` neighbours, up to twice LANES, and then zeros. */
INLINE floats pair_neighbours(snug_dtype dtype, const void *data, int64_t index, int n)
{
    const __mmask32 wanted = (__mmask32)((UINT64_C(1) << n) - 1);
    if (dtype == SNUG_BF16)
        return (floats)_mm512_maskz_loadu_epi16(wanted, (const uint16_t *)data + index);
    const float *first = (const float *)data + index;
    const floats low = _mm512_maskz_loadu_ps((__mmask16)wanted, first);
    const floats high =
        n > LANES ? (floats)_mm512_maskz_loadu_ps((__mmask16)(wanted >> LANES), first + LANES) : splat(0);
    floats pairs;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
    return pairs;
}

INLINE words low_halves(snug_dtype dtype, const void *data, int64_t index, int n)
{
    if (dtype == SNUG_F32)
        return widen_halves(to_bfloat16(load_as(dtype, data, index, n)));
    return widen_halves((halves)_mm256_maskz_loadu_epi16((__mmask16)((1U << n) - 1), (const uint16_t *)data + index));
}

/* The pairs of `n` columns of two rows, or of one row and zeros. */
INLINE floats pair_rows(matrix from, snug_dtype dtype, int64_t index, bool alone, int n)
{
    const words first = low_halves(dtype, from.data, index, n);
    return (floats)(alone ? first : first | low_halves(dtype, from.data, index + from.row_stride, n) << 16);
}

/* The same for twice LANES columns of two rows, in half the instructions. */
INLINE void pair_long_rows(float *to, float *second_to, matrix from, snug_dtype dtype, int64_t index)
{
    static const uint16_t order[2 * LANES] = {0, 32, 1, 33, 2,  34, 3,  35, 4,  36, 5,  37, 6,  38, 7,  39,
                                              8, 40, 9, 41, 10, 42, 11, 43, 12, 44, 13, 45, 14, 46, 15, 47};
    const __m512i first = (__m512i)pair_neighbours(dtype, from.data, index, 2 * LANES);
    const __m512i second = (__m512i)pair_neighbours(dtype, from.data, index + from.row_stride, 2 * LANES);
    const __m512i low = _mm512_loadu_si512(order), high = _mm512_add_epi16(low, _mm512_set1_epi16(LANES));
    _mm512_storeu_si512(to, _mm512_permutex2var_epi16(first, low, second));
    _mm512_storeu_si512(second_to, _mm512_permutex2var_epi16(first, high, second));
}

#endif
