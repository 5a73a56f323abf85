/* Compiles kernels with NVRTC, and caches them by source and recipe. */
#include "driver.h"

#include "common/thread.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A smaller node takes little more than its launch, however it is run. */
enum { FEWEST_ELEMENTS = 1 << 18, MOST_THREADS = 8, MOST_ARCHITECTURES = 64 };

/* Each with the headers that it needs. The build makes them. */
extern const char sweep_source[], product_source[], attention_source[], thin_source[];

static const struct {
    const char *name, *text;
} sources[KERNEL_SOURCES] = {
    {"sweep", sweep_source}, {"product", product_source}, {"attention", attention_source}, {"thin", thin_source}};

/* Recipes hold no lengths of axes, so there are few, and each lasts as long as the instance. */
typedef struct compiled_kernel {
    struct compiled_kernel *older;
    kernel_source source;
    int64_t users;
    nvrtcProgram program; /* between compiling and loading */
    nvrtcResult result;
    CUmodule module;
    CUfunction function;
    size_t recipe_bytes;
    int32_t recipe[];
} compiled_kernel;

typedef struct compiler {
    driver driver;
    int64_t fewest_elements;
    int capability;
    compiled_kernel *newest;

    pthread_mutex_t lock;
    compiled_kernel *next; /* for the threads that compile */
} compiler;

static compiler *compiler_of(const snug_host *host)
{
    return ((const cuda_state *)host->self)->compiler;
}

const driver *driver_of(const snug_host *host)
{
    return &compiler_of(host)->driver;
}

static bool nvrtc_knows(int capability)
{
    int count = 0, known[MOST_ARCHITECTURES];
    if (nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHITECTURES || nvrtcGetSupportedArchs(known))
        return false;
    while (count > 0 && known[count - 1] != capability)
        count--;
    return count > 0;
}

snug_status compiler_create(snug_host *host)
{
    cuda_state *state = host->self;
    compiler *self = state->compiler = host->allocate(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    const char *asked = getenv("SNUG_CUDA_COMPILE_FROM");
    const bool never = asked && strcmp(asked, "never") == 0;
    char *end = NULL;
    self->fewest_elements = asked && *asked && !never ? strtoll(asked, &end, 10) : FEWEST_ELEMENTS;
    if (end && (*end || self->fewest_elements < 0))
        return host->fail(host, SNUG_BAD_INPUT,
                          "SNUG_CUDA_COMPILE_FROM is \"%s\": unset it, or give a count of elements or \"never\"",
                          asked);
    const bool known = nvrtc_knows(state->gpu.capability);
    if (!never && !known)
        host->log(host, SNUG_LOG_NOTE,
                  "this NVRTC cannot compile for this GPU, so steps are slower; build with a newer toolkit");
    if (never || !known)
        self->fewest_elements = INT64_MAX;
    self->capability = state->gpu.capability;
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return driver_open(host, &self->driver);
}

void compiler_destroy(snug_host *host)
{
    for (const compiled_kernel *kernel = compiler_of(host) ? compiler_of(host)->newest : NULL; kernel;
         kernel = kernel->older)
        if (kernel->module)
            driver_of(host)->cuModuleUnload(kernel->module);
}

bool compiles(const snug_host *host, int64_t elements)
{
    return elements >= snug_max(compiler_of(host)->fewest_elements, 1);
}

bool compiles_for_hopper(const snug_host *host, int64_t elements)
{
    return compiles(host, elements) && compiler_of(host)->capability == 90;
}

/* ---- Compiling, on any thread ---- */

static nvrtcResult compile(compiled_kernel *kernel, int capability)
{
    char *text = NULL, target[32];
    size_t bytes = 0;
    FILE *stream = open_memstream(&text, &bytes);
    if (!stream)
        return NVRTC_ERROR_OUT_OF_MEMORY;
    fprintf(stream, "#define KERNEL_NAME %s_kernel\n#define RECIPE_WORDS ", sources[kernel->source].name);
    for (size_t i = 0; i < kernel->recipe_bytes / sizeof *kernel->recipe; i++)
        fprintf(stream, "%d,", kernel->recipe[i]);
    const bool written = fprintf(stream, "\n%s", sources[kernel->source].text) > 0;
    const nvrtcResult created =
        fclose(stream) || !written
            ? NVRTC_ERROR_OUT_OF_MEMORY
            : nvrtcCreateProgram(&kernel->program, text, sources[kernel->source].name, 0, NULL, NULL);
    free(text);
    snprintf(target, sizeof target, "-arch=sm_%d%s", capability, capability == 90 ? "a" : "");
    const char *const options[] = {target, "-std=c++17", "-default-device", "-w"};
    return created ? created : nvrtcCompileProgram(kernel->program, sizeof options / sizeof *options, options);
}

static bool is_wanted(const compiled_kernel *kernel)
{
    return kernel->users > 0 && !kernel->function;
}

static void *compile_wanted(void *argument)
{
    for (compiler *self = argument;;) {
        pthread_mutex_lock(&self->lock);
        compiled_kernel *kernel = self->next;
        self->next = kernel ? kernel->older : NULL;
        pthread_mutex_unlock(&self->lock);
        if (!kernel)
            return NULL;
        if (is_wanted(kernel))
            kernel->result = compile(kernel, self->capability);
    }
}

/* ---- Loading ---- */

static snug_status explain_failure(snug_host *host, const compiled_kernel *kernel)
{
    size_t bytes = 0;
    char *log = kernel->program && !nvrtcGetProgramLogSize(kernel->program, &bytes)
                    ? host->allocate(host, (int64_t)bytes + 1)
                    : NULL;
    if (log)
        nvrtcGetProgramLog(kernel->program, log);
    host->fail(host, SNUG_FAILED, "NVRTC failed with %s; SNUG_CUDA_COMPILE_FROM=never does without it, more slowly: %s",
               nvrtcGetErrorString(kernel->result), log ? log : "");
    if (log)
        host->release(host, log);
    return SNUG_FAILED;
}

static snug_status load(snug_host *host, compiled_kernel *kernel)
{
    size_t bytes = 0;
    if (kernel->result || (kernel->result = nvrtcGetCUBINSize(kernel->program, &bytes)))
        return explain_failure(host, kernel);
    char *code = host->allocate(host, (int64_t)bytes), name[32];
    if (!code)
        return SNUG_OUT_OF_MEMORY;
    kernel->result = nvrtcGetCUBIN(kernel->program, code);
    const CUresult loaded =
        kernel->result || kernel->module ? CUDA_SUCCESS : driver_of(host)->cuModuleLoadData(&kernel->module, code);
    host->release(host, code);
    TRY(kernel->result ? explain_failure(host, kernel) : driver_check(host, loaded, "cuModuleLoadData"));
    CUfunction function = NULL;
    snprintf(name, sizeof name, "%s_kernel", sources[kernel->source].name);
    DRIVER_TRY(host, cuModuleGetFunction, &function, kernel->module, name);
    DRIVER_TRY(host, cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
               ((const block_recipe *)kernel->recipe)->shared_bytes);
    kernel->function = function;
    return SNUG_OK;
}

/* A kernel takes some tenths of a second, and a model has dozens. */
static snug_status prepare(snug_host *host, void *prepared)
{
    (void)prepared;
    compiler *self = compiler_of(host);
    int64_t wanted = 0, started = 0;
    for (const compiled_kernel *kernel = self->next = self->newest; kernel; kernel = kernel->older)
        wanted += is_wanted(kernel);
    if (wanted == 0)
        return SNUG_OK;
    pthread_t threads[MOST_THREADS];
    const int64_t helpers = snug_min(snug_min(wanted, sysconf(_SC_NPROCESSORS_ONLN)), MOST_THREADS) - 1;
    while (started < helpers && thread_start(&threads[started], compile_wanted, self) == 0)
        started++;
    compile_wanted(self);
    while (started > 0)
        pthread_join(threads[--started], NULL);

    snug_status status = SNUG_OK;
    for (compiled_kernel *kernel = self->newest; kernel; kernel = kernel->older) {
        if (is_wanted(kernel) && !status)
            status = load(host, kernel);
        if (kernel->program)
            nvrtcDestroyProgram(&kernel->program);
        kernel->program = NULL;
    }
    return status;
}

static void release(snug_host *host, void *prepared)
{
    (void)host;
    const compiled_plan *plan = prepared;
    for (int32_t i = 0; i < plan->count; i++)
        plan->kernels[i]->users--;
}

snug_status compiled_request(const cuda_offer *node, kernel_source source, const block_recipe *recipe, size_t bytes)
{
    compiler *self = compiler_of(node->host);
    compiled_kernel *kernel = self->newest;
    while (kernel && (kernel->source != source || memcmp(kernel->recipe, recipe, bytes) != 0))
        kernel = kernel->older;
    if (!kernel) {
        if (!(kernel = node->host->allocate(node->host, (int64_t)(sizeof *kernel + bytes))))
            return SNUG_OUT_OF_MEMORY;
        *kernel = (compiled_kernel){self->newest, source, .recipe_bytes = bytes};
        memcpy(kernel->recipe, recipe, bytes);
        self->newest = kernel;
    }
    compiled_plan *plan = node->choice->prepared;
    plan->kernels[plan->count++] = kernel;
    kernel->users++;
    node->choice->prepare = prepare;
    node->choice->release = release;
    node->choice->alignment = TENSOR_ALIGNMENT;
    return SNUG_OK;
}

snug_status compiled_launch(snug_host *host, const snug_launch *launch, int32_t kernel, int64_t blocks, void *job)
{
    const compiled_kernel *chosen = ((const compiled_plan *)launch->prepared)->kernels[kernel];
    const block_recipe *block = (const block_recipe *)chosen->recipe;
    DRIVER_TRY(host, cuLaunchKernel, chosen->function, (unsigned)blocks, 1, 1, (unsigned)block->threads, 1, 1,
               (unsigned)block->shared_bytes, cuda_stream(launch), &job, NULL);
    return SNUG_OK;
}
