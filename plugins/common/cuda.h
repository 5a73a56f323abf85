/* What the CUDA plugins share, for C and C++.
 *
 * The `cuda` device makes its GPU the current one in every slot of every plugin. Its queues are non-blocking streams,
 * and a step's launches may be captured into a graph: they must not allocate, wait for the GPU, use the default
 * stream or read host memory after they return. */
#ifndef COMMON_CUDA_H
#define COMMON_CUDA_H

#include <cuda_runtime_api.h>
#include <snug/kernel.h>
#include <snug/util.h>

/* Of the device's allocations and of every workspace. */
enum { CUDA_ALIGNMENT = 256 };

static inline cudaStream_t cuda_stream(const snug_launch *launch)
{
    return (cudaStream_t)launch->queue;
}

/* Turns the result of a call into a status. The host adds the node's name to the failure of a kernel's slot. */
static inline snug_status cuda_check(snug_host *host, cudaError_t error, const char *call)
{
    if (error == cudaSuccess)
        return SNUG_OK;
    cudaGetLastError(); /* or the next launch would be blamed */
    return host->fail(host, error == cudaErrorMemoryAllocation ? SNUG_OUT_OF_MEMORY : SNUG_FAILED,
                      "%s failed with %s (%s)", call, cudaGetErrorName(error), cudaGetErrorString(error));
}

/* CUDA_TRY(host, cudaMemsetAsync, memory, 0, bytes, stream) returns from the caller if the call fails. */
#define CUDA_TRY(host, function, ...) SNUG_TRY(cuda_check((host), function(__VA_ARGS__), #function))

/* No plugin links the driver, so that each loads where there is none. */
static inline snug_status cuda_driver_function(snug_host *host, const char *symbol, void *out_function)
{
    void *found = NULL;
    enum cudaDriverEntryPointQueryResult result;
#if CUDART_VERSION >= 13000
    CUDA_TRY(host, cudaGetDriverEntryPointByVersion, symbol, &found, 12000, cudaEnableDefault, &result);
#else
    CUDA_TRY(host, cudaGetDriverEntryPoint, symbol, &found, cudaEnableDefault, &result);
#endif
    memcpy(out_function, &found, sizeof found);
    return found ? SNUG_OK : host->fail(host, SNUG_FAILED, "the NVIDIA driver lacks %s", symbol);
}

/* Nominal figures, never timings, so that plans repeat. */
typedef struct cuda_gpu {
    int id;
    int capability; /* 90 for compute capability 9.0 */
    int processors;
    int shared_bytes; /* the most that a block may opt in to */
    double flops;     /* a second in float32, without tensor cores */
    double bytes;     /* a second to and from its memory */
} cuda_gpu;

static inline snug_status cuda_current_gpu(snug_host *host, cuda_gpu *out_gpu)
{
    int id, major, minor, kilohertz, memory_kilohertz, bus_bits;
    CUDA_TRY(host, cudaGetDevice, &id);
    CUDA_TRY(host, cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, id);
    CUDA_TRY(host, cudaDeviceGetAttribute, &minor, cudaDevAttrComputeCapabilityMinor, id);
    CUDA_TRY(host, cudaDeviceGetAttribute, &out_gpu->processors, cudaDevAttrMultiProcessorCount, id);
    CUDA_TRY(host, cudaDeviceGetAttribute, &out_gpu->shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, id);
    CUDA_TRY(host, cudaDeviceGetAttribute, &kilohertz, cudaDevAttrClockRate, id);
    CUDA_TRY(host, cudaDeviceGetAttribute, &memory_kilohertz, cudaDevAttrMemoryClockRate, id);
    CUDA_TRY(host, cudaDeviceGetAttribute, &bus_bits, cudaDevAttrGlobalMemoryBusWidth, id);
    out_gpu->id = id;
    out_gpu->capability = major * 10 + minor;
    const double lanes = out_gpu->capability <= 80 ? 64 : 128;
    /* Some integrated GPUs report no clocks. */
    out_gpu->flops = 2 * lanes * out_gpu->processors * (kilohertz > 0 ? kilohertz * 1e3 : 1e9);
    out_gpu->bytes = memory_kilohertz > 0 && bus_bits > 0 ? 2e3 * memory_kilohertz * bus_bits / 8 : 1e11;
    return SNUG_OK;
}

#endif
