/* Defining, planning and starting kernels. A kernel takes one struct, its job. How it cuts its work depends on shapes
 * alone, never on the GPU's size, so neither do the bits of a sum. */
#ifndef CUDA_DEVICE_LAUNCH_CUH
#define CUDA_DEVICE_LAUNCH_CUH

#include "elements.cuh"
#include "kernels.h"

/* KERNEL(THREADS) name(JOB some_job job) */
#define KERNEL(...) static __global__ void __launch_bounds__(__VA_ARGS__)
#define JOB const __grid_constant__

/* Blocks of THREADS that keep a large GPU busy. */
constexpr int64_t ENOUGH_BLOCKS = 1024;
/* A block that needs more shared memory must ask for it. */
constexpr int PLAIN_SHARED_BYTES = 48 << 10;

struct launch_shape {
    int64_t blocks;
    int threads;
    int shared_bytes;
};

/* One thread for each item. */
inline launch_shape threads_for(int64_t items)
{
    return {ceil_div(items, THREADS), THREADS, 0};
}

/* Static, as are the two below, because jobs and plans of different files may share a name. */
template <class Job>
static snug_status launch_kernel(snug_host *host, const snug_launch *launch, void (*kernel)(Job), launch_shape shape,
                                 const Job &job)
{
    static_assert(sizeof(Job) <= 4096, "a kernel's arguments are limited to 4 KiB");
    if (shape.blocks == 0)
        return SNUG_OK;
    if (shape.blocks > INT32_MAX)
        return host->fail(host, SNUG_BAD_INPUT, "its tensors are too large for one launch: use a smaller micro-batch");
    /* Always the most, as the limit belongs to the function, which all runtimes share. */
    if (shape.shared_bytes > PLAIN_SHARED_BYTES)
        CUDA_TRY(host, cudaFuncSetAttribute, kernel_handle(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                 static_cast<const cuda_state *>(host->self)->gpu.shared_bytes);
    void *arguments[] = {const_cast<Job *>(&job)};
    CUDA_TRY(host, cudaLaunchKernel, kernel_handle(kernel), dim3((unsigned)shape.blocks), dim3((unsigned)shape.threads),
             arguments, (size_t)shape.shared_bytes, cuda_stream(launch));
    return SNUG_OK;
}

/* Zeroed room for the kernel's plan, which its launches get from `plan_of`. */
template <class Plan> static Plan *new_plan(const cuda_offer *node)
{
    return static_cast<Plan *>(node->choice->prepared = node->offer->allocate(node->offer, sizeof(Plan)));
}

template <class Plan> static const Plan &plan_of(const snug_launch *launch)
{
    return *static_cast<const Plan *>(launch->prepared);
}

template <class T> T *workspace_at(const snug_launch *launch, int64_t offset)
{
    return reinterpret_cast<T *>(static_cast<char *>(launch->workspace) + offset);
}

/* NULL for an input that is left out. */
template <class T> T *data_of(const snug_tensor &tensor)
{
    return tensor.type.dtype ? static_cast<T *>(tensor.data) : nullptr;
}

inline elements elements_of(const snug_tensor &tensor)
{
    return {data_of<void>(tensor), tensor.type.dtype};
}

#endif
