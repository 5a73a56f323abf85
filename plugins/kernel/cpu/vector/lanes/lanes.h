/* SIMD vectors as wide as the compiler's flags allow. Only this file knows an instruction set. */
#ifndef CPU_LANES_LANES_H
#define CPU_LANES_LANES_H

#include "vector/rows.h"

#include <math.h>
#include <snug/half.h>

#if defined(__AVX512BW__) && defined(__AVX512DQ__)
#include <immintrin.h>
#define LANES 16
#define X86(name) _mm512_##name
typedef __m512i x86_integers;
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
typedef __m256i x86_integers;
#elif defined(__SSE2__)
#include <emmintrin.h>
#define LANES 4
#define X86(name) _mm_##name
typedef __m128i x86_integers;
#elif defined(__aarch64__)
#include <arm_neon.h>
#define LANES 4
#define NEON
#else
#define LANES 4
#endif

#if LANES == 16 || defined(NEON)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES))); /* a comparison gives -1 or 0 */
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint64_t longs __attribute__((vector_size(4 * LANES)));
typedef double doubles __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

#define INLINE static inline __attribute__((always_inline))

/* Runs the body for each vector of a row, with `i` as its start and `n` as its length. The body is compiled twice,
 * so that `n` is a constant for all but the last. */
#define EACH_VECTOR(count, ...)                    \
    do {                                           \
        const int64_t row_end = (count);           \
        int64_t i = 0;                             \
        for (; i + LANES <= row_end; i += LANES) { \
            const int n = LANES;                   \
            __VA_ARGS__;                           \
        }                                          \
        if (i < row_end) {                         \
            const int n = (int)(row_end - i);      \
            __VA_ARGS__;                           \
        }                                          \
    } while (0)

INLINE floats splat(float value)
{
#ifdef HAS_INT16 /* the bits may be no number */
    return X86(set1_ps)(value);
#else
    return value - (floats){0};
#endif
}

INLINE ints first_lanes(int n)
{
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ints lane;
    memcpy(&lane, numbers, sizeof lane);
    return lane < n;
}

/* Lanes from `n` on are zero. */
INLINE floats load(const void *from, int n)
{
    floats value = {0};
    if (__builtin_constant_p(n) && n == LANES) {
        memcpy(&value, from, sizeof value);
        return value;
    }
#if LANES == 16
    return _mm512_maskz_loadu_ps((__mmask16)((1U << n) - 1), from);
#elif LANES == 8
    return _mm256_maskload_ps(from, (__m256i)first_lanes(n));
#elif defined(NEON)
    const float *at = from;
    if (n == LANES)
        return vld1q_f32(at);
    if (n & 2)
        value = vcombine_f32(vld1_f32(at), vdup_n_f32(0));
    if (n == 3)
        value = vld1q_lane_f32(at + 2, value, 2);
    if (n == 1)
        value = vld1q_lane_f32(at, value, 0);
    return value;
#else
    memcpy(&value, from, sizeof(float) * (size_t)n);
    return value;
#endif
}

/* For a row that probably comes from memory and goes on there. Prefetching what follows lets the memory work while
 * the arithmetic does, which the processor's own prefetching does not reach far enough for. */
INLINE void prefetch_stream(const void *at)
{
    __builtin_prefetch((const void *)((uintptr_t)at + 2048)); // NOLINT(performance-no-int-to-ptr)
}

INLINE floats load_stream(const void *from, int n)
{
    prefetch_stream(from);
    return load(from, n);
}

INLINE void store(void *to, floats value, int n)
{
    if (n == LANES) {
        memcpy(to, &value, sizeof value);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << n) - 1), value);
#elif LANES == 8
    /* A masked store takes dozens of cycles on AMD's processors. */
    float *at = to;
    __m128 part = _mm256_castps256_ps128(value);
    if (n & 4) {
        _mm_storeu_ps(at, part);
        part = _mm256_extractf128_ps(value, 1);
        at += 4;
    }
    if (n & 2) {
        memcpy(at, &part, 2 * sizeof(float));
        part = _mm_movehl_ps(part, part);
        at += 2;
    }
    if (n & 1)
        memcpy(at, &part, sizeof(float));
#elif defined(NEON)
    if (n & 2)
        vst1_f32(to, vget_low_f32(value));
    if (n & 1)
        memcpy((float *)to + n - 1, &(float){n == 3 ? value[2] : value[0]}, sizeof(float));
#else
    memcpy(to, &value, sizeof(float) * (size_t)n);
#endif
}

INLINE halves load_halves(const uint16_t *from, int n)
{
#if LANES == 16
    if (n != LANES)
        return (halves)_mm256_maskz_loadu_epi16((__mmask16)((1U << n) - 1), from);
#endif
    halves value = {0};
    prefetch_stream(from);
    memcpy(&value, from, sizeof *from * (size_t)n);
    return value;
}

INLINE void store_halves(uint16_t *to, halves value, int n)
{
#if LANES == 16
    if (n != LANES) {
        _mm256_mask_storeu_epi16(to, (__mmask16)((1U << n) - 1), (__m256i)value);
        return;
    }
#endif
    memcpy(to, &value, sizeof *to * (size_t)n);
}

INLINE ints load_codes(const uint8_t *from, int n)
{
    uint8_t bytes[LANES] = {0};
    memcpy(bytes, from, (size_t)n);
#if LANES == 16
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)bytes));
#elif LANES == 8
    return (ints)_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes));
#else
    return (ints){bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
}

/* Each is from 0 to 255. */
INLINE void store_codes(uint8_t *to, ints codes, int n)
{
#if LANES == 16
    const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)codes);
#elif LANES == 8
    const __m128i pairs =
        _mm_packus_epi32(_mm256_castsi256_si128((__m256i)codes), _mm256_extracti128_si256((__m256i)codes, 1));
    const __m128i bytes = _mm_packus_epi16(pairs, pairs);
#else
    const uint8_t bytes[] = {(uint8_t)codes[0], (uint8_t)codes[1], (uint8_t)codes[2], (uint8_t)codes[3]};
#endif
    memcpy(to, &bytes, (size_t)n);
}

/* table[index & 7] */
INLINE floats look_up(const float table[8], ints index)
{
#if LANES == 16
    return _mm512_permutexvar_ps((__m512i)index, _mm512_broadcast_f32x8(_mm256_loadu_ps(table)));
#elif LANES == 8
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)index);
#else
    return (floats){table[index[0] & 7], table[index[1] & 7], table[index[2] & 7], table[index[3] & 7]};
#endif
}

INLINE floats keep(ints mask, floats value)
{
    return (floats)(mask & (ints)value);
}

INLINE floats blend(ints mask, floats yes, floats no)
{
#if LANES == 8
    return _mm256_blendv_ps(no, yes, (__m256)mask);
#elif defined(NEON)
    return vbslq_f32((uint32x4_t)mask, yes, no);
#else
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
#endif
}

/* a * b + c, rounded once where the hardware can. */
INLINE floats mul_add(floats a, floats b, floats c)
{
#if LANES > 4
    return X86(fmadd_ps)(a, b, c);
#elif defined(NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE floats square_root(floats x)
{
#ifdef X86
    return X86(sqrt_ps)(x);
#elif defined(NEON)
    return vsqrtq_f32(x);
#else
    return (floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

/* The second, if either is NaN. */
INLINE floats lanes_max(floats a, floats b)
{
#ifdef X86
    return X86(max_ps)(a, b);
#else
    return blend(a > b, a, b);
#endif
}

/* Likewise. */
INLINE floats lanes_min(floats a, floats b)
{
#ifdef X86
    return X86(min_ps)(a, b);
#else
    return blend(a < b, a, b);
#endif
}

/* The full products of the low halves. */
INLINE longs multiply_low(longs a, longs b)
{
#ifdef X86
    return (longs)X86(mul_epu32)((x86_integers)a, (x86_integers)b);
#elif defined(NEON)
    return vmull_u32(vmovn_u64(a), vmovn_u64(b));
#else
    return (a & UINT32_MAX) * (b & UINT32_MAX);
#endif
}

/* From every 16 bytes, the first (or second) half of a's and then that of b's. */
INLINE longs interleave(longs a, longs b, bool second)
{
#ifdef X86
    return (longs)(second ? X86(unpackhi_epi64)((x86_integers)a, (x86_integers)b)
                          : X86(unpacklo_epi64)((x86_integers)a, (x86_integers)b));
#else
    return (longs){a[second], b[second]};
#endif
}

/* The first or second half of the lanes. */
INLINE doubles to_doubles(floats x, bool second)
{
#if LANES == 16
    return _mm512_cvtps_pd(second ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
#elif LANES == 8
    return _mm256_cvtps_pd(second ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
#elif defined(NEON)
    return second ? vcvt_high_f64_f32(x) : vcvt_f64_f32(vget_low_f32(x));
#else
    return (doubles){x[2 * second], x[2 * second + 1]};
#endif
}

INLINE words widen_halves(halves x)
{
#if LANES == 16
    return (words)_mm512_cvtepu16_epi32((__m256i)x);
#elif LANES == 8
    return (words)_mm256_cvtepu16_epi32((__m128i)x);
#elif defined(NEON)
    return vmovl_u16(x);
#else
    return __builtin_convertvector(x, words);
#endif
}

/* Each word is below 2^16. */
INLINE halves narrow_words(words x)
{
#if LANES == 8
    return (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
#elif defined(NEON)
    return vmovn_u32(x);
#else
    return __builtin_convertvector(x, halves);
#endif
}

INLINE floats from_float16(halves x)
{
#if LANES == 16
    return _mm512_cvtph_ps((__m256i)x);
#elif LANES == 8
    return _mm256_cvtph_ps((__m128i)x);
#elif defined(NEON)
    return vcvt_f32_f16(vreinterpret_f16_u16(x));
#else
    return (floats){snug_f16_to_float(x[0]), snug_f16_to_float(x[1]), snug_f16_to_float(x[2]), snug_f16_to_float(x[3])};
#endif
}

INLINE halves to_float16(floats x)
{
#if LANES > 4
    return (halves)X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(NEON)
    return vreinterpret_u16_f16(vcvt_f16_f32(x));
#else
    return (halves){snug_f16_from_float(x[0]), snug_f16_from_float(x[1]), snug_f16_from_float(x[2]),
                    snug_f16_from_float(x[3])};
#endif
}

/* None is NaN. */
INLINE float horizontal_max(floats x)
{
#if LANES == 16
    return _mm512_reduce_max_ps(x);
#elif defined(NEON)
    return vmaxvq_f32(x);
#else
    float best = x[0];
    for (int k = 1; k < LANES; k++)
        best = x[k] > best ? x[k] : best;
    return best;
#endif
}

INLINE float horizontal_sum(floats x)
{
    typedef float quad __attribute__((vector_size(16)));
    quad quads[LANES / 4];
    memcpy(quads, &x, sizeof x);
    for (int k = 1; k < LANES / 4; k++)
        quads[0] += quads[k];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

#endif
