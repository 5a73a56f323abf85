/* What all device code starts from. */
#ifndef CUDA_DEVICE_THREADS_CUH
#define CUDA_DEVICE_THREADS_CUH

#include "hardware.cuh"

#include <math.h>
#include <snug/base.h>

#define UNROLLED _Pragma("unroll") for
#define ROLLED _Pragma("unroll 1") for

constexpr int WARP = 32, THREADS = 256;

DEVICE int64_t global_thread_id()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

template <class T> __host__ DEVICE T min_of(T a, T b)
{
    return a < b ? a : b;
}

template <class T> __host__ DEVICE T max_of(T a, T b)
{
    return a > b ? a : b;
}

#endif
