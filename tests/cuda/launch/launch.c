#include "blocks.h"

#include <pthread.h>

enum { PLAIN_SHARED_BYTES = 48 << 10, MAX_LIMITS = 1024 };

/* The kernels that each GPU has loaded, with what they have asked for with cudaFuncSetAttribute. */
typedef struct shared_limit {
    launch_kernel_fn *kernel;
    int gpu, bytes;
} shared_limit;

static shared_limit limits[MAX_LIMITS];
static pthread_mutex_t limits_lock = PTHREAD_MUTEX_INITIALIZER;

/* Returns the limit, after setting it unless `bytes` is negative. A kernel is loaded at its first use. */
static int limit_of(launch_kernel_fn *kernel, int gpu, int bytes)
{
    pthread_mutex_lock(&limits_lock);
    shared_limit *limit = limits;
    while (limit < limits + MAX_LIMITS - 1 && limit->kernel && (limit->kernel != kernel || limit->gpu != gpu))
        limit++;
    const bool loads = limit->kernel != kernel || limit->gpu != gpu;
    if (loads || bytes >= 0)
        *limit = (shared_limit){kernel, gpu, bytes >= 0 ? bytes : PLAIN_SHARED_BYTES};
    bytes = limit->bytes;
    pthread_mutex_unlock(&limits_lock);
    if (loads)
        emulation_check_no_exchange("loading a kernel");
    return bytes;
}

cudaError_t launch_set_attribute(launch_kernel_fn *kernel, enum cudaFuncAttribute attribute, int value)
{
    int gpu = 0, most = 0;
    cudaError_t error = emulation_call("cudaFuncSetAttribute");
    if (!error && !(error = cudaGetDevice(&gpu)))
        error = cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu);
    if (!error && (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value < 0 || value > most))
        error = emulation_misuse("cudaFuncSetAttribute takes only a size of shared memory up to %d", most);
    if (error)
        return emulation_set_last_error(error);
    limit_of(kernel, gpu, value);
    return cudaSuccess;
}

static cudaError_t run_grid(void *arguments)
{
    static bool backwards;
    const queued_launch *launch = arguments;
    backwards = !backwards;
    for (unsigned turn = 0; turn < launch->blocks; turn++)
        if (!run_block(launch, backwards ? launch->blocks - 1 - turn : turn, backwards))
            return cudaErrorLaunchFailure;
    return cudaSuccess;
}

cudaError_t launch_enqueue(launch_entry_fn *entry, launch_kernel_fn *kernel, const void *job, size_t job_bytes,
                           dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
{
    int gpu = 0;
    cudaError_t error = emulation_call("cudaLaunchKernel");
    if (error || (error = cudaGetDevice(&gpu)))
        return emulation_set_last_error(error);
    if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > MAX_THREADS || grid.y != 1 || grid.z != 1 ||
        block.y != 1 || block.z != 1 || job_bytes > MAX_JOB_BYTES || shared_bytes > (size_t)limit_of(kernel, gpu, -1))
        return emulation_set_last_error(emulation_misuse(
            "no kernel can have %u x %u x %u blocks of %u x %u x %u threads, %zu bytes of arguments and %zu shared",
            grid.x, grid.y, grid.z, block.x, block.y, block.z, job_bytes, shared_bytes));
    queued_launch launch;
    launch.entry = entry;
    launch.kernel = kernel;
    launch.blocks = grid.x;
    launch.threads = block.x;
    launch.shared_bytes = shared_bytes;
    memcpy(launch.job, job, job_bytes);
    error = emulation_enqueue(stream, "kernel", run_grid, &launch, offsetof(queued_launch, job) + job_bytes);
    return error ? emulation_set_last_error(error) : cudaSuccess;
}
