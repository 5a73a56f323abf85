/* The `cuda` device: one NVIDIA GPU. */
#include "cuda_device.h"
#include "device/shared/cuda_options.h"

static snug_status create(snug_host *host)
{
    cuda_device *device = host->self = host->allocate(host, sizeof *device);
    if (!device)
        return SNUG_OUT_OF_MEMORY;
    snug_status status = gpu_open(host, &device->gpu);
    if (status)
        return status;
    CUcontext callers = gpu_enter(&device->gpu);
    memory_create_pool(host);
    status = queues_create(host);
    gpu_leave(&device->gpu, callers);
    return status;
}

/* The context is the process's, and stays. */
static void destroy(snug_host *host)
{
    cuda_device *device = host->self;
    if (!device || !device->gpu.context)
        return;
    CUcontext callers = gpu_enter(&device->gpu);
    queues_destroy(device);
    if (device->pool)
        cudaMemPoolDestroy(device->pool);
    cudaGetLastError();
    gpu_leave(&device->gpu, callers);
}

static void describe(snug_host *host, snug_device_info *out_info)
{
    const gpu_handle *gpu = &((cuda_device *)host->self)->gpu;
    *out_info = (snug_device_info){
        .size = sizeof *out_info,
        .threads = 1,
        .alignment = CUDA_ALIGNMENT,
        .arithmetic_rate = gpu->facts.flops,
        .memory_rate = gpu->facts.bytes,
        /* Three quarters of 16 lanes of the PCIe generation that came with such a GPU. */
        .offload_rate = gpu->facts.capability >= 90   ? 48e9
                        : gpu->facts.capability >= 80 ? 24e9
                                                      : 12e9,
        .launch_seconds = 3e-6,
        .model = gpu->name,
        .refused_dtypes = gpu->facts.capability < 80 ? 1U << SNUG_BF16 : 0,
        .offloads = (int32_t)snug_attr_int(host->options, "offload"),
        .records = (int32_t)snug_attr_int(host->options, "graphs"),
    };
}

/* Constants are folded, and weights drawn, on the calling thread, so its rounding mode matters too. */
static void enter(snug_host *host)
{
    cuda_device *device = host->self;
    fegetenv(&device->callers_modes);
    fesetenv(FE_DFL_ENV);
    device->callers_context = gpu_enter(&device->gpu);
    cudaGetLastError(); /* the program's, for which a launch would be blamed */
}

static void leave(snug_host *host)
{
    const cuda_device *device = host->self;
    gpu_leave(&device->gpu, device->callers_context);
    fesetenv(&device->callers_modes);
}

static const snug_device table = {
    .size = sizeof table,
    .describe = describe,
    .enter = enter,
    .leave = leave,
    .allocate = memory_allocate,
    .release = memory_release,
    .copy = queue_copy,
    .zero = queue_zero,
    .synchronize = queues_synchronize,
    .native_queue = queue_handle,
    .reserve_events = events_reserve,
    .record_event = event_record,
    .wait_event = event_wait,
    .open_store = store_open,
    .close_store = store_close,
    .write_store = store_write,
    .read_store = store_read,
    .allocate_staging = pinned_allocate,
    .release_staging = pinned_release,
    .upload = queue_upload,
    .begin_recording = graph_begin,
    .end_recording = graph_end,
    .replay = graph_replay,
    .release_recording = graph_release,
    .measure = memory_measure,
    .comm = "nccl",
};

static const snug_option options[] = {
    CUDA_OPTIONS,
    SNUG_OPTION("threads", INT, NULL, .min = 1, .max = 1024,
                .help = "has no effect; it lets one manifest serve the CPU too"),
    {0},
};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "device",
    .name = "cuda",
    .summary = "an NVIDIA GPU; offloads to the host's memory",
    .options = options,
    .table = &table,
    .create = create,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
