/* Block-scaled int16. A line is the elements that one sum runs over: a block's part of a row of the left operand, or
 * of a column of the right one. It has one scale, which brings its Euclidean norm down to LARGEST_NORM. By the
 * Cauchy-Schwarz inequality no sum over two such lines then overflows an int32, whatever they hold. Beside a limit on
 * the largest element alone, that leaves about two bits more, and three or four where a line has an outlier.
 *
 * Two integers that are neighbours along the depth are moved as if they were one float32. */
#ifndef CPU_DNN_LANES_QUANTIZE_H
#define CPU_DNN_LANES_QUANTIZE_H

#include "vector/lanes/typed.h"

/* Below 2^15.5 and 2^15, by what rounding can add to a line of up to 65,536 elements. */
#define LARGEST_NORM 46000.0F
#ifdef HAS_CROSSED_PAIRS /* which are added */
#define LARGEST_INTEGER 16380.0F
#else
#define LARGEST_INTEGER 32760.0F
#endif

/* What is known of some elements, lane by lane. It starts as zeros. */
typedef struct magnitude {
    floats squares, largest;
} magnitude;

INLINE magnitude magnitude_with(magnitude so_far, floats x)
{
#if LANES == 16
    const floats largest = _mm512_range_ps(so_far.largest, x, 0xB); /* of the absolute values */
#else
    const floats largest = lanes_max(so_far.largest, (floats)((words)x & INT32_MAX));
#endif
    return (magnitude){mul_add(x, x, so_far.squares), largest};
}

INLINE magnitude magnitude_of_both(magnitude a, magnitude b)
{
    return (magnitude){a.squares + b.squares, lanes_max(a.largest, b.largest)};
}

/* Halves the parts of two sets of lines: first within each 16 bytes, and then across those. */
INLINE floats alternate_parts(floats a, floats b, bool across, bool odd)
{
    if (!across)
        return odd ? X86(shuffle_ps)(a, b, 0xDD) : X86(shuffle_ps)(a, b, 0x88);
#if LANES == 16
    return odd ? _mm512_shuffle_f32x4(a, b, 0xDD) : _mm512_shuffle_f32x4(a, b, 0x88);
#else
    return odd ? _mm256_permute2f128_ps(a, b, 0x31) : _mm256_permute2f128_ps(a, b, 0x20);
#endif
}

/* In lane k, that of all the lanes of lines[k]. */
INLINE magnitude magnitude_of_each(const magnitude lines[LANES])
{
    magnitude parts[LANES / 2];
    const int rounds = LANES == 16 ? 4 : 3;
    UNROLLED (round, rounds) {
        const int count = LANES / 2 >> round;
        UNROLLED (k, count) {
            const magnitude *two = (round ? parts : lines) + 2 * k;
            magnitude sides[2];
            UNROLLED (odd, 2)
                sides[odd] = (magnitude){alternate_parts(two[0].squares, two[1].squares, round > 1, odd),
                                         alternate_parts(two[0].largest, two[1].largest, round > 1, odd)};
            parts[k] = magnitude_of_both(sides[0], sides[1]);
        }
    }
    return parts[0];
}

/* The scales of lines of that length. That of a line with a value that is not finite is NaN, as is then every result
 * that the line meets. Where the squares overflow or underflow, the largest element bounds the norm. */
INLINE floats scales_of(magnitude lines, int64_t length)
{
    const ints exact = (lines.squares > 0x1p-100F) & (lines.squares < INFINITY);
    const floats by_norm = blend(exact, square_root(lines.squares) * (1 / LARGEST_NORM),
                                 lines.largest * (sqrtf((float)length) / LARGEST_NORM));
    const floats scales = lanes_max(lanes_max(by_norm, lines.largest * (1 / LARGEST_INTEGER)), splat(0x1p-125F));
    return blend((lines.squares >= 0) & (lines.largest < INFINITY), scales, splat(NAN));
}

/* In each lane, the integers nearest to first * factor and second * factor. A factor is 1 / scale. */
INLINE floats quantize_pairs(floats first, floats second, floats factor)
{
    const floats shift = splat(0x1.8p23F); /* leaves the integer in the low bits */
    const words low = (words)mul_add(first, factor, shift), high = (words)mul_add(second, factor, shift);
    return (floats)((low & UINT16_MAX) | high << 16);
}

/* Those of `n` elements that lie side by side, up to twice LANES, and then zeros. */
INLINE floats quantize_neighbours(snug_dtype dtype, const void *data, int64_t index, int n, floats factor)
{
    const floats low = n >= LANES ? load_near(dtype, data, index) : load_as(dtype, data, index, n);
    const floats high = n == 2 * LANES ? load_near(dtype, data, index + LANES)
                        : n > LANES    ? load_as(dtype, data, index + LANES, n - LANES)
                                       : splat(0);
    const x86_integers mixed = X86(packs_epi32)(X86(cvtps_epi32)(low * factor), X86(cvtps_epi32)(high * factor));
#if LANES == 16
    return (floats)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), mixed);
#else
    return (floats)_mm256_permute4x64_epi64(mixed, 0xD8);
#endif
}

#endif
