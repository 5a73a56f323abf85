/* Vectors of float32 from and to memory of any floating-point type. */
#ifndef CPU_LANES_TYPED_H
#define CPU_LANES_TYPED_H

#include "functions.h"

/* A loop of constant length whose arrays must end up in registers. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `index`
#define UNROLLED(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); index++)

/* Runs the body with `known` as a constant copy of the type. */
#define WITH_DTYPE(dtype, ...)                  \
    do {                                        \
        if ((dtype) == SNUG_F32) {              \
            const snug_dtype known = SNUG_F32;  \
            __VA_ARGS__;                        \
        } else if ((dtype) == SNUG_BF16) {      \
            const snug_dtype known = SNUG_BF16; \
            __VA_ARGS__;                        \
        } else {                                \
            const snug_dtype known = SNUG_F16;  \
            __VA_ARGS__;                        \
        }                                       \
    } while (0)

INLINE floats load_as(snug_dtype dtype, const void *from, int64_t index, int n)
{
    if (dtype == SNUG_F32)
        return load((const float *)from + index, n);
    const halves narrow = load_halves((const uint16_t *)from + index, n);
    return dtype == SNUG_BF16 ? (floats)(widen_halves(narrow) << 16) : from_float16(narrow);
}

INLINE floats load_stream_as(snug_dtype dtype, const void *from, int64_t index, int n)
{
    return dtype == SNUG_F32 ? load_stream((const float *)from + index, n) : load_as(dtype, from, index, n);
}

/* A whole vector, with nothing prefetched. */
INLINE floats load_near(snug_dtype dtype, const void *from, int64_t index)
{
    if (dtype == SNUG_F32)
        return load((const float *)from + index, LANES);
    halves narrow;
    memcpy(&narrow, (const uint16_t *)from + index, sizeof narrow);
    return dtype == SNUG_BF16 ? (floats)(widen_halves(narrow) << 16) : from_float16(narrow);
}

/* The instruction takes subnormal numbers as zero, as the device's arithmetic does. */
INLINE halves to_bfloat16(floats x)
{
#if LANES == 16
#ifdef HAS_BFLOAT16
    const bool native = true;
#else
    const bool native = __builtin_cpu_supports("avx512bf16");
#endif
    if (__builtin_expect(native, true)) {
        __m256i narrow;
        __asm__ volatile("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(x));
        return (halves)narrow;
    }
#endif
    return narrow_words(round_to_bfloat16(x) >> 16);
}

INLINE void store_as(snug_dtype dtype, void *to, int64_t index, floats value, int n)
{
    if (dtype == SNUG_F32)
        store((float *)to + index, value, n);
    else
        store_halves((uint16_t *)to + index, dtype == SNUG_BF16 ? to_bfloat16(value) : to_float16(value), n);
}

/* The multiply-add of the microkernels, on pairs of bfloat16 with HAS_BFLOAT16, and on pairs of int16 into int32 with
 * HAS_INT16, in one instruction with HAS_VNNI too. All lanes of `a` are equal. Left to
 * choose among the instruction's forms, compilers move the sums between registers, and spill some. */
INLINE floats accumulate(floats sum, floats a, floats b)
{
#ifdef HAS_BFLOAT16
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(HAS_VNNI) && LANES == 16
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(HAS_VNNI)
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#elif defined(HAS_INT16)
    floats products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#elif LANES > 4
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(NEON)
    __asm__("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(sum) : "w"(a[0]), "w"(b));
    return sum;
#else
    return mul_add(a, b, sum);
#endif
}

#endif
