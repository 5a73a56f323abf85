/* What only NVIDIA's compilers can build, such as PTX. The emulation in tests/cuda defines the same functions. */
#ifndef CUDA_DEVICE_HARDWARE_CUH
#define CUDA_DEVICE_HARDWARE_CUH

#include <stdint.h>

#define DEVICE __device__ __forceinline__

#ifdef __CUDACC__

/* A kernel as the runtime's C interface takes it. */
template <class Job> const void *kernel_handle(void (*kernel)(Job))
{
    return reinterpret_cast<const void *>(kernel);
}

/* All of the block's shared memory, aligned to 1024 bytes. */
template <class T> DEVICE T *shared_memory()
{
    extern __shared__ __align__(1024) uint4 shared_words[];
    return reinterpret_cast<T *>(shared_words);
}

DEVICE float widen_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* These two round to nearest, and put `low` in the low half. */
DEVICE uint32_t narrow_f16(float low, float high)
{
    uint32_t pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
    asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

DEVICE uint32_t narrow_bf16(float low, float high)
{
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    const auto narrow = [](float value) {
        const uint32_t bits = __float_as_uint(value);
        return value != value ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
    };
    return narrow(low) | narrow(high) << 16;
#endif
}

/* Good to two units in the last place. Subnormal results are 0. */
DEVICE float fast_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts to copy 16 aligned bytes from global to shared memory. The thread has them after `cp_async_wait_all`. */
DEVICE void cp_async(void *to, const void *from)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
#else
    *static_cast<uint4 *>(to) = *static_cast<const uint4 *>(from);
#endif
}

DEVICE void cp_async_wait_all()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#else
    asm volatile("" ::: "memory");
#endif
}

/* Makes the copies since the last call a group. */
DEVICE void cp_async_commit()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all groups but the latest so many. */
template <int GROUPS> DEVICE void cp_async_wait_group()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS) : "memory");
#endif
}

/* The rest is for whole warps, from compute capability 7.5. Below, g is a lane's number / 4 and t the remainder. */

/* Loads four 8 x 8 matrices of 16-bit elements from shared memory. Lane 8 m + r points to row r of matrix m. Word m
 * gets the elements [g, 2 t] and [g, 2 t + 1] of that matrix, or of its transpose. */
template <bool TRANSPOSE> DEVICE void ldmatrix([[maybe_unused]] uint32_t (&words)[4], [[maybe_unused]] const void *row)
{
#if __CUDA_ARCH__ >= 750
    if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(row))
                     : "memory");
#else
    __trap();
#endif
}

#define MMA_SUMS "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define MMA_16(type)                                                               \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : MMA_SUMS                                                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#define MMA_8(a0, a1, b)                                                                                       \
    asm volatile(                                                                                              \
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
        : MMA_SUMS                                                                                             \
        : "r"(a0), "r"(a1), "r"(b))

/* c[16, 8] += a[16, 16] b[16, 8] on tensor cores; bfloat16 needs compute capability 8.0. A lane holds pairs that
 * start at: [g, 2 t] and [g + 8, 2 t] of c; those, and both again 8 columns on, of a; [2 t, g] and [2 t + 8, g] of b,
 * whose pairs run down a column. */
template <bool BF16>
DEVICE void mma_sync([[maybe_unused]] float (&c)[4], [[maybe_unused]] const uint32_t (&a)[4],
                     [[maybe_unused]] uint32_t b0, [[maybe_unused]] uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (BF16)
        MMA_16("bf16");
    else
        MMA_16("f16");
#elif __CUDA_ARCH__ >= 750
    if constexpr (BF16) {
        __trap();
    } else {
        MMA_8(a[0], a[1], b0);
        MMA_8(a[2], a[3], b1);
    }
#else
    __trap();
#endif
}

#endif

#endif
