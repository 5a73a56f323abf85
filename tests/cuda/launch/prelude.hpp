/* Comes before each CUDA source that the host's compiler builds. It has as much of the language as our kernels use,
 * and the functions that plugins/kernel/cuda/device/hardware.cuh has for nvcc. */
#ifndef LAUNCH_PRELUDE_HPP
#define LAUNCH_PRELUDE_HPP

#include "launch.h"

#include <float.h>
#include <math.h>
#include <snug/half.h>

#undef __forceinline__
#undef __launch_bounds__
#undef __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__

/* It keeps its type here, which tells the size of its job. */
template <class Job> auto kernel_handle(void (*kernel)(Job))
{
    return kernel;
}

template <class Job>
static cudaError_t cudaLaunchKernel(void (*kernel)(Job), dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                                    cudaStream_t stream)
{
    const auto entry = [](launch_kernel_fn *untyped, const void *job) {
        reinterpret_cast<void (*)(Job)>(untyped)(*static_cast<const Job *>(job));
    };
    return launch_enqueue(entry, reinterpret_cast<launch_kernel_fn *>(kernel), arguments[0], sizeof(Job), grid, block,
                          shared_bytes, stream);
}

template <class Job> cudaError_t cudaFuncSetAttribute(void (*kernel)(Job), cudaFuncAttribute attribute, int value)
{
    return launch_set_attribute(reinterpret_cast<launch_kernel_fn *>(kernel), attribute, value);
}

inline void __syncthreads()
{
    launch_barrier();
}

inline void __syncwarp()
{
    launch_sync_warp();
}

template <class T> T __shfl_xor_sync(unsigned members, T value, int lanes_apart)
{
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves one or two words");
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = launch_shuffle_xor(members, bits, lanes_apart);
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline int atomicCAS(int *word, int expected, int value)
{
    const int old = *word;
    *word = old == expected ? value : old;
    return old;
}

inline float __uint_as_float(uint32_t bits)
{
    return snug_float_from_bits(bits);
}

inline uint32_t __float_as_uint(float value)
{
    return snug_float_bits(value);
}

inline uint32_t __umulhi(uint32_t a, uint32_t b)
{
    return (uint32_t)((uint64_t)a * b >> 32);
}

inline int __ffs(int bits)
{
    return __builtin_ffs(bits);
}

/* The C library's is a call. The product is exact here too, and the sum is very seldom rounded otherwise. */
#define fmaf(a, b, c) ((float)((double)(a) * (double)(b) + (double)(c)))

inline float __fdividef(float a, float b)
{
    return fabsf(b) > 0x1p126F ? a * 0 : a / b;
}

template <class T> T *shared_memory()
{
    return static_cast<T *>(launch_shared_memory());
}

inline float widen_f16(uint16_t bits)
{
    return snug_f16_to_float(bits);
}

/* A GPU narrows every NaN to this one. */
constexpr uint32_t NARROW_NAN = 0x7FFF;

inline uint32_t narrow_f16(float low, float high)
{
    return (low != low ? NARROW_NAN : snug_f16_from_float(low)) |
           (high != high ? NARROW_NAN : snug_f16_from_float(high)) << 16;
}

inline uint32_t narrow_bf16(float low, float high)
{
    return (low != low ? NARROW_NAN : snug_bf16_from_float(low)) |
           (high != high ? NARROW_NAN : snug_bf16_from_float(high)) << 16;
}

inline float fast_exp2(float x)
{
    return x < FLT_MIN_EXP - 1 ? 0 : exp2f(x);
}

inline void cp_async(void *to, const void *from)
{
    launch_start_copy(to, from);
}

inline void cp_async_wait_all()
{
    launch_close_copies();
    launch_finish_copies(0);
}

inline void cp_async_commit()
{
    launch_close_copies();
}

template <int GROUPS> void cp_async_wait_group()
{
    launch_finish_copies(GROUPS);
}

template <bool TRANSPOSE> void ldmatrix(uint32_t (&words)[4], const void *row)
{
    launch_load_matrices(words, row, TRANSPOSE);
}

template <bool BF16> void mma_sync(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    launch_multiply_matrices(c, a, b0, b1, BF16);
}

#endif
