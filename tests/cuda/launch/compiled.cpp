/* NVRTC and the driver's modules. Nothing is compiled: each source is built here once, with its recipe in a variable,
 * and the "code" that NVRTC gives is the kernel's name and the recipe's words. */
#include "compiled/recipes.h"
#include "hopper.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- What compiled/prelude.cuh and compiled/hopper.cuh have for NVRTC ---- */

#define RECIPE(type) static type recipe
#define COMPILED_KERNEL(job_type) static void kernel(const job_type &job)
#define named_barrier hopper_named_barrier
#define mbarrier_init hopper_barrier_init
#define mbarrier_arrive(barrier) hopper_barrier_arrive(barrier, 0)
#define mbarrier_arrive_expect_tx hopper_barrier_arrive
#define mbarrier_wait hopper_barrier_wait
#define tma_load_bytes hopper_copy_bytes
#define stmatrix launch_store_matrices
#define wgmma_commit_and_wait hopper_finish_products
#define wgmma_fence() (void)0
#define fence_mbarrier_init() (void)0
#define fence_accumulators(sums, count) (void)(count)
#define warp_id() (int)(threadIdx.x / WARP)
#define elect_one() (threadIdx.x % WARP == 0)

#define AS_CONSTANT(value) (value)

template <class Visit> void for_each_index(int count, Visit visit)
{
    for (int index = 0; index < count; index++)
        visit(index);
}

static uint32_t shared_address(const void *pointer)
{
    return (uint32_t)(static_cast<const char *>(pointer) - shared_memory<char>());
}

static void tma_load_tile(void *to, const tensor_map &map, int x, int y, int z, int w, uint64_t *barrier)
{
    const int place[] = {x, y, z, w};
    hopper_copy_tensor(to, &map, place, nullptr, barrier);
}

static void tma_load_im2col(void *to, const tensor_map &map, int channel, int x, int y, int sample, int tap_x,
                            int tap_y, uint64_t *barrier)
{
    const int place[] = {channel, x, y, sample}, taps[] = {tap_x, tap_y};
    hopper_copy_tensor(to, &map, place, taps, barrier);
}

static void wgmma_async(int columns, int dtype, float *sums, uint64_t left, uint64_t right, bool depth_major, bool adds,
                        const uint32_t *words = nullptr)
{
    hopper_product product = {sums, left, right, {}, columns, dtype == SNUG_BF16, depth_major, adds};
    if (words)
        memcpy(product.words, words, sizeof product.words);
    hopper_start_product(&product);
}

static void wgmma_async(int columns, int dtype, float *sums, const uint32_t *left, uint64_t right, bool depth_major,
                        bool adds)
{
    wgmma_async(columns, dtype, sums, 0, right, depth_major, adds, left);
}

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized" /* of what a recipe leaves out */
#endif
#include "compiled/attention.cuh"
#include "compiled/product.cuh"
#include "compiled/sweep.cuh"
#include "compiled/thin.cuh"

/* ---- Modules ---- */

constexpr int MOST_WORDS = 512;

/* Also the program, the code and the function. */
struct CUmod_st {
    char name[32];
    int32_t words[MOST_WORDS], word_count;
    int shared_limit, architecture;
};

template <class Recipe, class Job, Recipe &RECIPE, void KERNEL(const Job &)>
static cudaError_t enqueue(const CUmod_st &module, const void *argument, unsigned blocks, unsigned threads,
                           unsigned shared_bytes, cudaStream_t stream)
{
    struct both {
        Job job;
        Recipe recipe;
    } launched;
    static_assert(sizeof(Job) <= 4096, "a kernel's arguments are limited to 4 KiB");
    memcpy(&launched.job, argument, sizeof(Job));
    memcpy(&launched.recipe, module.words, sizeof(Recipe));
    const block_recipe &block = launched.recipe.block;
    if (module.word_count * sizeof(int32_t) != sizeof(Recipe) || (int)threads != block.threads ||
        (int)shared_bytes > module.shared_limit || module.architecture != emulation_capability() ||
        block.resident * block.threads > 2048 || block.resident * (shared_bytes + 1024) > 228 << 10)
        return emulation_misuse("%s is launched against its recipe, or its blocks do not fit", module.name);
    void (*kernel)(both) = [](both arguments) {
        RECIPE = arguments.recipe;
        KERNEL(arguments.job);
    };
    void *arguments[] = {&launched};
    const cudaError_t error =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared_bytes);
    return error ? error : cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), arguments, shared_bytes, stream);
}

static CUresult result_of(cudaError_t error)
{
    return !error                               ? CUDA_SUCCESS
           : error == cudaErrorMemoryAllocation ? CUDA_ERROR_OUT_OF_MEMORY
                                                : CUDA_ERROR_LAUNCH_FAILED;
}

static CUresult launch_function(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                                unsigned, unsigned shared_bytes, CUstream stream, void **arguments, void **)
{
    const CUmod_st &module = *reinterpret_cast<const CUmod_st *>(function);
    const auto run = strcmp(module.name, "sweep_kernel") == 0
                         ? enqueue<sweep_recipe, sweep_job, sweep::recipe, sweep::kernel>
                     : strcmp(module.name, "product_kernel") == 0
                         ? enqueue<product_recipe, product_job, product::recipe, product::kernel>
                     : strcmp(module.name, "thin_kernel") == 0
                         ? enqueue<thin_recipe, thin_job, thin::recipe, thin::kernel>
                         : enqueue<attention_recipe, flash_job, attention::recipe, attention::kernel>;
    emulation_call(module.name);
    return result_of(run(module, arguments[0], blocks, threads, shared_bytes, stream));
}

static CUresult load_module(CUmodule *out_module, const void *code)
{
    const cudaError_t error = emulation_blocking_call("cuModuleLoadData");
    if (!error)
        memcpy(*out_module = new CUmod_st, code, sizeof(CUmod_st));
    return result_of(error ? error : emulation_check_no_exchange("loading a module"));
}

static CUresult unload_module(CUmodule module)
{
    delete module;
    return result_of(emulation_call("cuModuleUnload"));
}

static CUresult find_function(CUfunction *out_function, CUmodule module, const char *name)
{
    *out_function = reinterpret_cast<CUfunction>(module);
    return strcmp(module->name, name) == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static CUresult set_attribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    reinterpret_cast<CUmod_st *>(function)->shared_limit = value;
    return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult name_error(CUresult error, const char **out_name)
{
    *out_name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_UNKNOWN";
    return CUDA_SUCCESS;
}

#define OFFER(name, function) \
    emulation_offer(#name, reinterpret_cast<void (*)()>(static_cast<decltype(name) *>(function)))

__attribute__((constructor)) static void offer_functions()
{
    OFFER(cuGetErrorName, name_error);
    OFFER(cuModuleLoadData, load_module);
    OFFER(cuModuleUnload, unload_module);
    OFFER(cuModuleGetFunction, find_function);
    OFFER(cuFuncSetAttribute, set_attribute);
    OFFER(cuLaunchKernel, launch_function);
    OFFER(cuTensorMapEncodeTiled, hopper_encode_tiled);
    OFFER(cuTensorMapEncodeIm2col, hopper_encode_im2col);
}

/* ---- NVRTC ---- */

static const int architectures[] = {70, 75, 80, 86, 89, 90};
static const char failure_log[] = "the emulation was told to fail";

static CUmod_st &module_of(nvrtcProgram program)
{
    return *reinterpret_cast<CUmod_st *>(program);
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs)
{
    *numArchs = sizeof architectures / sizeof *architectures;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs)
{
    memcpy(supportedArchs, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

/* With SNUG_EMULATION_SOURCES set to a folder, each source is left there for the real NVRTC. */
static void keep_source(const CUmod_st &module, const char *source)
{
    const char *folder = getenv("SNUG_EMULATION_SOURCES");
    uint32_t hash = 0;
    for (const int32_t word : module.words)
        hash = (hash ^ (uint32_t)word) * 0x01000193U;
    char path[4096];
    snprintf(path, sizeof path, "%s/%s_%08x.cu", folder ? folder : "", module.name, hash);
    if (FILE *file = folder ? fopen(path, "w") : nullptr) {
        fputs(source, file);
        fclose(file);
    }
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *, int, const char *const *,
                               const char *const *)
{
    CUmod_st *made = new CUmod_st{};
    *prog = reinterpret_cast<nvrtcProgram>(made);
    int read = 0;
    sscanf(src, "#define KERNEL_NAME %31s #define RECIPE_WORDS %n", made->name, &read);
    for (char *next = const_cast<char *>(src) + read; *next != '\n' && made->word_count < MOST_WORDS; next++)
        made->words[made->word_count++] = (int32_t)strtol(next, &next, 10);
    keep_source(*made, src);
    return read ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_INPUT;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int, const char *const *options)
{
    module_of(prog).architecture = (int)strtol(options[0] + strlen("-arch=sm_"), nullptr, 10);
    return emulation_call(__func__) ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram, size_t *cubinSizeRet)
{
    *cubinSizeRet = sizeof(CUmod_st);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin)
{
    memcpy(cubin, prog, sizeof(CUmod_st));
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t *logSizeRet)
{
    *logSizeRet = sizeof failure_log;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char *log)
{
    memcpy(log, failure_log, sizeof failure_log);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog)
{
    delete &module_of(*prog);
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult)
{
    return "NVRTC_ERROR_COMPILATION";
}
