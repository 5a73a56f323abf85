/* The functions of NVIDIA's driver that the runtime has no equal of in every toolkit. */
#ifndef CUDA_COMPILED_DRIVER_H
#define CUDA_COMPILED_DRIVER_H

#include "compiler.h"

#include <cuda.h>

// clang-format off
#define DRIVER_FUNCTIONS(X)                                                                              \
    X(cuGetErrorName) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) \
    X(cuLaunchKernel) X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col)
// clang-format on

#define DRIVER_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses): it is declared */
typedef struct driver {
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
} driver;

snug_status driver_open(snug_host *host, driver *out_driver);
const driver *driver_of(const snug_host *host);
snug_status driver_check(snug_host *host, CUresult result, const char *call);

#define DRIVER_TRY(host, name, ...) TRY(driver_check((host), driver_of(host)->name(__VA_ARGS__), #name))

#endif
