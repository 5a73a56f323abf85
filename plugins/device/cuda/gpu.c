#include "gpu.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

/* The oldest compute capability that this toolkit's code is built for. */
enum { OLDEST_CAPABILITY = CUDART_VERSION >= 13000 ? 75 : 70 };

#define OR_CPU ", or train on the CPU"

static snug_status count_gpus(snug_host *host, int *out_count)
{
    int driver = 0;
    const cudaError_t error = cudaGetDeviceCount(out_count);
    if (error == cudaSuccess && *out_count > 0)
        return SNUG_OK;
    cudaDriverGetVersion(&driver);
    cudaGetLastError();
    if (error == cudaErrorStubLibrary || (error == cudaErrorInsufficientDriver && driver == 0))
        return host->fail(host, SNUG_BAD_INPUT, "no NVIDIA driver is installed; install one" OR_CPU);
    if (error == cudaErrorInsufficientDriver)
        return host->fail(host, SNUG_BAD_INPUT,
                          "the NVIDIA driver is for CUDA %d.%d, and the plugin was built with CUDA %d; update the "
                          "driver, or build with an older toolkit" OR_CPU,
                          driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (error == cudaSuccess || error == cudaErrorNoDevice)
        return host->fail(host, SNUG_BAD_INPUT, "the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES" OR_CPU);
    return host->fail(host, SNUG_BAD_INPUT, "the NVIDIA driver does not start: %s (%s); check nvidia-smi" OR_CPU,
                      cudaGetErrorName(error), cudaGetErrorString(error));
}

static snug_status choose_id(snug_host *host, int count, int *out_id)
{
    const snug_attr *option = snug_attr_get(host->options, "ids");
    const int64_t *ids = option->data;
    for (int32_t i = 0; i < option->count; i++)
        if (ids[i] < 0 || ids[i] >= count)
            return host->fail(host, SNUG_BAD_INPUT, "ids names GPU %" PRId64 ", but only GPUs 0 to %d are visible",
                              ids[i], count - 1);
    if (host->local_rank >= (option->type ? option->count : count))
        return host->fail(
            host, SNUG_BAD_INPUT, "rank %d of this machine has no GPU, as %s %d; give device.ids a GPU for each rank",
            host->local_rank, option->type ? "ids names" : "the driver shows", option->type ? option->count : count);
    *out_id = gpu_of_rank(host, host->local_rank);
    return SNUG_OK;
}

static snug_status check_age(snug_host *host, int id, gpu_handle *gpu)
{
    struct cudaDeviceProp properties;
    CUDA_TRY(host, cudaGetDeviceProperties, &properties, id);
    snprintf(gpu->name, sizeof gpu->name, "GPU %d (%s, compute capability %d.%d)", id, properties.name,
             properties.major, properties.minor);
    if (properties.major * 10 + properties.minor >= OLDEST_CAPABILITY)
        return SNUG_OK;
    return host->fail(host, SNUG_BAD_INPUT,
                      "%s is too old, as this build needs %d.%d; choose another with device.ids" OR_CPU, gpu->name,
                      OLDEST_CAPABILITY / 10, OLDEST_CAPABILITY % 10);
}

/* Since CUDA 12, cudaSetDevice makes the context, which takes some hundred megabytes. */
static snug_status start(snug_host *host, int id, gpu_handle *gpu)
{
    const cudaError_t error = cudaSetDevice(id);
    if (error == cudaErrorMemoryAllocation || error == cudaErrorDevicesUnavailable) {
        cudaGetLastError();
        return host->fail(host, error == cudaErrorMemoryAllocation ? SNUG_OUT_OF_MEMORY : SNUG_BAD_INPUT,
                          "%s %s; choose another with device.ids", gpu->name,
                          error == cudaErrorMemoryAllocation ? "has too little free memory even for the driver"
                                                             : "is reserved by another program");
    }
    snug_status status = cuda_check(host, error, "cudaSetDevice");
    status = status ? status : cuda_current_gpu(host, &gpu->facts);
    status = status ? status : cuda_driver_function(host, "cuCtxGetCurrent", &gpu->get_context);
    status = status ? status : cuda_driver_function(host, "cuCtxSetCurrent", &gpu->set_context);
    if (!status && (gpu->get_context(&gpu->context) != CUDA_SUCCESS || !gpu->context))
        return host->fail(host, SNUG_FAILED, "the driver gives no context on %s", gpu->name);
    return status;
}

typedef struct opening {
    snug_host *host;
    gpu_handle *gpu;
    snug_status status;
} opening;

static void *open_on_thread(void *argument)
{
    opening *job = argument;
    int count = 0, id = 0;
    snug_status status = count_gpus(job->host, &count);
    status = status ? status : choose_id(job->host, count, &id);
    status = status ? status : check_age(job->host, id, job->gpu);
    job->status = status ? status : start(job->host, id, job->gpu);
    return NULL;
}

/* The caller's context can be put back only through the driver's functions, and to ask for those before cudaSetDevice
 * might make a context on GPU 0. So a thread with nothing to lose does it all, while the caller waits. */
snug_status gpu_open(snug_host *host, gpu_handle *out_gpu)
{
    opening job = {host, out_gpu, SNUG_OK};
    pthread_t thread;
    const int error = pthread_create(&thread, NULL, open_on_thread, &job);
    if (error)
        return host->fail(host, SNUG_FAILED, "cannot start a thread to open the GPU: %s", strerror(error));
    pthread_join(thread, NULL);
    return job.status;
}

int gpu_of_rank(const snug_host *host, int32_t local_rank)
{
    const snug_attr *ids = snug_attr_get(host->options, "ids");
    return !ids->type ? local_rank : local_rank < ids->count ? (int)((const int64_t *)ids->data)[local_rank] : -1;
}

/* The runtime, and so every library, works in the context that is current. */
CUcontext gpu_enter(const gpu_handle *gpu)
{
    CUcontext callers = NULL;
    gpu->get_context(&callers);
    gpu->set_context(gpu->context);
    return callers;
}

void gpu_leave(const gpu_handle *gpu, CUcontext callers)
{
    gpu->set_context(callers);
}
