/* The kernels that go with the libraries' routes. */
#ifndef CUDA_OWN_KERNELS_H
#define CUDA_OWN_KERNELS_H

#include "conv.h"
#include "gemm.h"

/* A thread for each result: for integers, and whatever cuBLASLt does not take. The bias is float32. */
SNUG_EXTERN snug_status naive_gemm(snug_host *host, const snug_launch *launch, const gemm_shape *shape, gemm_term term,
                                   void *const data[OPERANDS], void *bias);

/* Writes the patches of `count` places from `first` on, with zeros where the window meets no element. They are the
 * input's, as [place, group, tap, channel]; or, for the input's gradient, the output's, as [place, group, channel,
 * tap]. Either order is the weight's. */
SNUG_EXTERN snug_status im2col(snug_host *host, const snug_launch *launch, const conv_shape *shape, void *source,
                               int64_t first, int64_t count, void *patches);

#endif
