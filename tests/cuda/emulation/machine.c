/* The emulated machine: its GPUs, its errors and its counts. */
#include "runtime.h"

#include <cuda.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

emulated_machine machine;
_Thread_local int current_gpu;
static _Thread_local CUcontext current_context; /* the address of a GPU's state, or NULL */
static _Thread_local cudaError_t last_error;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int64_t misuses;

typedef struct tally {
    char name[120];
    int64_t count, failing;
    cudaError_t error;
} tally;

enum { TALLIES = 4096 };
static tally tallies[TALLIES];

void machine_lock(void)
{
    pthread_mutex_lock(&lock);
}

void machine_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

cudaError_t emulation_set_last_error(cudaError_t error)
{
    if (error && error != cudaErrorNotReady)
        last_error = error;
    return error;
}

cudaError_t machine_leave(cudaError_t error)
{
    machine_unlock();
    return emulation_set_last_error(error);
}

static int64_t setting(const char *words, const char *name, int64_t fallback)
{
    const char *found = words ? strstr(words, name) : NULL;
    return found ? strtoll(found + strlen(name), NULL, 10) : fallback;
}

void emulation_configure(const char *words)
{
    machine_lock();
    machine.gpus = setting(words, "gpus=", 1);
    machine.gpus = machine.gpus < MAX_GPUS ? machine.gpus : MAX_GPUS;
    machine.capability = setting(words, "capability=", 90);
    machine.processors = setting(words, "processors=", 4);
    machine.memory = setting(words, "memory=", INT64_C(4) << 30);
    machine.driver = setting(words, "driver=", 13000);
    machine.pools = setting(words, "pools=", 1);
    machine.eager = setting(words, "eager=", 0);
    for (gpu_state *gpu = machine.gpu; gpu < machine.gpu + MAX_GPUS; gpu++) {
        gpu->sticky = cudaSuccess;
        gpu->peak_bytes = gpu->live_bytes;
    }
    memset(tallies, 0, sizeof tallies);
    current_gpu = 0;
    current_context = NULL;
    last_error = cudaSuccess;
    machine_unlock();
}

__attribute__((constructor)) static void configure_from_environment(void)
{
    emulation_configure(getenv("SNUG_EMULATION"));
}

static tally *tally_of(const char *name)
{
    const size_t longest = sizeof tallies->name - 1;
    uint32_t hash = 0;
    for (size_t i = 0; name[i] && i < longest; i++)
        hash = hash * 31 + (uint8_t)name[i];
    while (tallies[hash % TALLIES].name[0] && strncmp(tallies[hash % TALLIES].name, name, longest) != 0)
        hash++;
    tally *found = &tallies[hash % TALLIES];
    if (!found->name[0])
        snprintf(found->name, sizeof found->name, "%s", name);
    return found;
}

void emulation_inject(const char *name, int64_t nth, cudaError_t error)
{
    machine_lock();
    tally *found = tally_of(name);
    found->failing = found->count + nth;
    found->error = error;
    machine_unlock();
}

cudaError_t machine_count(const char *name)
{
    tally *found = tally_of(name);
    return ++found->count == found->failing ? found->error : cudaSuccess;
}

cudaError_t emulation_check_no_exchange(const char *what)
{
    machine_lock();
    const int exchanges = machine.gpu[current_gpu].exchanges;
    machine_unlock();
    return exchanges ? emulation_misuse("%s may deadlock with an exchange that is in flight", what) : cudaSuccess;
}

static int64_t read_locked(const int64_t *value)
{
    machine_lock();
    const int64_t copy = *value;
    machine_unlock();
    return copy;
}

int64_t emulation_count(const char *name)
{
    machine_lock();
    const int64_t count = tally_of(name)->count;
    machine_unlock();
    return count;
}

int64_t emulation_live_bytes(int gpu)
{
    return read_locked(&machine.gpu[gpu].live_bytes);
}

int64_t emulation_peak_bytes(int gpu)
{
    return read_locked(&machine.gpu[gpu].peak_bytes);
}

int64_t emulation_live_objects(void)
{
    return read_locked(&machine.objects);
}

int emulation_capability(void)
{
    return (int)machine.capability;
}

void emulation_hold_bytes(int64_t bytes)
{
    machine_lock();
    machine.gpu[current_gpu].held_bytes += bytes;
    machine_unlock();
}

cudaError_t emulation_misuse(const char *format, ...)
{
    machine_lock();
    misuses++;
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA emulation: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    machine_unlock();
    return cudaErrorInvalidValue;
}

int64_t emulation_take_misuses(void)
{
    machine_lock();
    const int64_t count = misuses;
    misuses = 0;
    machine_unlock();
    return count;
}

/* For the calls that need no context, and so outlive a sticky error. */
static cudaError_t driver_call(const char *name)
{
    const cudaError_t injected = machine_count(name);
    if (injected)
        return injected;
    if (machine.driver / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    return machine.gpus == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t emulation_call(const char *name)
{
    machine_lock();
    cudaError_t error = driver_call(name);
    error = error ? error : machine.gpu[current_gpu].sticky;
    machine_unlock();
    return error;
}

cudaError_t emulation_blocking_call(const char *name)
{
    machine_lock();
    cudaError_t error = emulation_call(name);
    if (!error && capture_spoil()) {
        emulation_misuse("%s is called during a capture", name);
        error = cudaErrorStreamCaptureUnsupported;
    }
    machine_unlock();
    return error;
}

cudaError_t cudaPeekAtLastError(void)
{
    machine_lock();
    const cudaError_t sticky = machine.gpu[current_gpu].sticky;
    machine_unlock();
    return last_error ? last_error : sticky;
}

cudaError_t cudaGetLastError(void)
{
    const cudaError_t error = cudaPeekAtLastError();
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error)
{
#define NAMED(name) \
    case name: return #name
    switch (error) {
        NAMED(cudaSuccess);
        NAMED(cudaErrorInvalidValue);
        NAMED(cudaErrorMemoryAllocation);
        NAMED(cudaErrorInvalidConfiguration);
        NAMED(cudaErrorInsufficientDriver);
        NAMED(cudaErrorDevicesUnavailable);
        NAMED(cudaErrorNoDevice);
        NAMED(cudaErrorInvalidDevice);
        NAMED(cudaErrorNotReady);
        NAMED(cudaErrorIllegalAddress);
        NAMED(cudaErrorMisalignedAddress);
        NAMED(cudaErrorLaunchOutOfResources);
        NAMED(cudaErrorLaunchTimeout);
        NAMED(cudaErrorLaunchFailure);
        NAMED(cudaErrorStreamCaptureUnsupported);
        NAMED(cudaErrorStreamCaptureInvalidated);
        NAMED(cudaErrorStreamCaptureUnjoined);
        NAMED(cudaErrorStreamCaptureIsolation);
    default: return "cudaErrorUnknown";
    }
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error ? "emulated error" : "no error";
}

static cudaError_t give(int *out, int64_t value)
{
    *out = (int)value;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    return give(driverVersion, machine.driver);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    return give(runtimeVersion, CUDART_VERSION);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    RUNTIME_CALL(driver_call, give(count, machine.gpus));
}

cudaError_t cudaGetDevice(int *device)
{
    RUNTIME_CALL(driver_call, give(device, current_gpu));
}

static bool exists(int gpu)
{
    return gpu >= 0 && gpu < machine.gpus;
}

static CUresult get_context(CUcontext *out_context)
{
    *out_context = current_context;
    return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext context)
{
    current_context = context;
    current_gpu = context ? (int)((gpu_state *)context - machine.gpu) : 0;
    return CUDA_SUCCESS;
}

enum { MAX_OFFERED = 16 };

static struct {
    char name[32];
    void (*function)(void);
} offered[MAX_OFFERED];

/* Its place, or the first free one. */
static int find_offered(const char *name)
{
    int place = 0;
    while (place < MAX_OFFERED - 1 && *offered[place].name && strcmp(offered[place].name, name) != 0)
        place++;
    return place;
}

void emulation_offer(const char *name, void (*function)(void))
{
    machine_lock();
    const int place = find_offered(name);
    snprintf(offered[place].name, sizeof offered->name, "%s", name);
    offered[place].function = function;
    machine_unlock();
}

static cudaError_t find_entry_point(const char *symbol, void **out)
{
    CUresult (*get)(CUcontext *) = get_context, (*set)(CUcontext) = set_context;
    if (!current_context)
        machine_count("context 0"); /* nothing promises that the real one makes none */
    if (strcmp(symbol, "cuCtxGetCurrent") == 0)
        memcpy(out, &get, sizeof get);
    else if (strcmp(symbol, "cuCtxSetCurrent") == 0)
        memcpy(out, &set, sizeof set);
    else if (offered[find_offered(symbol)].function)
        memcpy(out, &offered[find_offered(symbol)].function, sizeof get);
    else
        return emulation_misuse("%s is not emulated", symbol);
    return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned int cudaVersion,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    (void)flags, (void)driverStatus;
    RUNTIME_CALL(driver_call, cudaVersion > machine.driver ? cudaErrorInvalidValue : find_entry_point(symbol, funcPtr));
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus)
{
    (void)flags, (void)driverStatus;
    RUNTIME_CALL(driver_call, find_entry_point(symbol, funcPtr));
}
#endif

/* This makes a context on the GPU, which costs a real one hundreds of megabytes. */
static cudaError_t set_device(int gpu)
{
    char name[32];
    snprintf(name, sizeof name, "context %d", gpu);
    const cudaError_t error = machine_count(name);
    if (!error)
        set_context((CUcontext)&machine.gpu[gpu]);
    return error;
}

cudaError_t cudaSetDevice(int device)
{
    RUNTIME_CALL(driver_call, exists(device) ? set_device(device) : cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    RUNTIME_CALL(driver_call, exists(device) && exists(peerDevice) ? give(canAccessPeer, device != peerDevice)
                                                                   : cudaErrorInvalidDevice);
}

static cudaError_t attribute(int *out, enum cudaDeviceAttr which)
{
    const int64_t capability = machine.capability;
    const int shared_kib = capability == 70 ? 96 : capability < 80 ? 64 : capability == 80 ? 163 : 99;
    switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return give(out, capability / 10);
    case cudaDevAttrComputeCapabilityMinor: return give(out, capability % 10);
    case cudaDevAttrMultiProcessorCount: return give(out, machine.processors);
    case cudaDevAttrMemoryPoolsSupported: return give(out, machine.pools);
    case cudaDevAttrWarpSize: return give(out, 32);
    case cudaDevAttrMaxThreadsPerBlock: return give(out, 1024);
    case cudaDevAttrMaxSharedMemoryPerBlock: return give(out, 48 << 10);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return give(out, (capability == 90 ? 227 : shared_kib) << 10);
    case cudaDevAttrClockRate: return give(out, 1500000);
    case cudaDevAttrMemoryClockRate: return give(out, 1000000);
    case cudaDevAttrGlobalMemoryBusWidth: return give(out, 256);
    default: return emulation_misuse("attribute %d is not emulated", (int)which);
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    RUNTIME_CALL(driver_call, exists(device) ? attribute(value, attr) : cudaErrorInvalidDevice);
}

static cudaError_t properties(struct cudaDeviceProp *out, int gpu)
{
    *out = (struct cudaDeviceProp){.major = (int)machine.capability / 10,
                                   .minor = (int)machine.capability % 10,
                                   .multiProcessorCount = (int)machine.processors,
                                   .totalGlobalMem = (size_t)machine.memory};
    snprintf(out->name, sizeof out->name, "Emulated GPU %d", gpu);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    RUNTIME_CALL(driver_call, exists(device) ? properties(prop, device) : cudaErrorInvalidDevice);
}
