/* Transposition in registers. */
#ifndef CPU_DNN_LANES_TRANSPOSE_H
#define CPU_DNN_LANES_TRANSPOSE_H

#include "vector/lanes/typed.h"

#if LANES > 4
#define TRANSPOSES_VECTORS
/* Transposes a square of vectors: first each four by four elements, and then those as wholes. */
INLINE void transpose_vectors(floats lines[LANES])
{
    floats other[LANES];
    UNROLLED (k, LANES / 2) {
        other[2 * k] = X86(unpacklo_ps)(lines[2 * k], lines[2 * k + 1]);
        other[2 * k + 1] = X86(unpackhi_ps)(lines[2 * k], lines[2 * k + 1]);
    }
    UNROLLED (k, LANES / 2) {
        const int first = k / 2 * 4 + k % 2;
        lines[2 * k] = X86(shuffle_ps)(other[first], other[first + 2], 0x44);
        lines[2 * k + 1] = X86(shuffle_ps)(other[first], other[first + 2], 0xEE);
    }
#if LANES == 16
    UNROLLED (k, 8) {
        const int first = k / 4 * 8 + k % 4;
        other[first] = _mm512_shuffle_f32x4(lines[first], lines[first + 4], 0x88);
        other[first + 4] = _mm512_shuffle_f32x4(lines[first], lines[first + 4], 0xDD);
    }
    UNROLLED (k, 8) {
        lines[k] = _mm512_shuffle_f32x4(other[k], other[k + 8], 0x88);
        lines[k + 8] = _mm512_shuffle_f32x4(other[k], other[k + 8], 0xDD);
    }
#else
    UNROLLED (k, 4) {
        const floats low = lines[k];
        lines[k] = _mm256_permute2f128_ps(low, lines[k + 4], 0x20);
        lines[k + 4] = _mm256_permute2f128_ps(low, lines[k + 4], 0x31);
    }
#endif
}
#elif defined(NEON)
#define TRANSPOSES_VECTORS
INLINE void transpose_vectors(floats lines[LANES])
{
    const float32x4x2_t even = vzipq_f32(lines[0], lines[2]), odd = vzipq_f32(lines[1], lines[3]);
    UNROLLED (k, 2) {
        lines[2 * k] = vzip1q_f32(even.val[k], odd.val[k]);
        lines[2 * k + 1] = vzip2q_f32(even.val[k], odd.val[k]);
    }
}
#endif

#endif
