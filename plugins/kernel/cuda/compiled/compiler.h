/* Kernels that NVRTC compiles for the GPU at hand, each from one of this folder's sources and a recipe. */
#ifndef CUDA_COMPILED_COMPILER_H
#define CUDA_COMPILED_COMPILER_H

#include "kernels.h"
#include "recipes.h"

#ifdef __cplusplus
extern "C" {
#endif

snug_status compiler_create(snug_host *host);
void compiler_destroy(snug_host *host);

/* Whether a node with so many elements is worth a kernel of its own, and can have one. */
bool compiles(const snug_host *host, int64_t elements);
/* The same for one that needs Hopper's instructions. */
bool compiles_for_hopper(const snug_host *host, int64_t elements);

typedef enum kernel_source {
    SWEEP_SOURCE,
    PRODUCT_SOURCE,
    ATTENTION_SOURCE,
    THIN_SOURCE,
    KERNEL_SOURCES
} kernel_source;

/* The first member of the plan of a node that has such kernels. */
typedef struct compiled_plan {
    int32_t count;
    struct compiled_kernel *kernels[2];
} compiled_plan;

/* Adds a kernel to the choice's plan. It is compiled when the first node is prepared, beside all others then wanted. */
snug_status compiled_request(const cuda_offer *node, kernel_source source, const block_recipe *recipe, size_t bytes);
snug_status compiled_launch(snug_host *host, const snug_launch *launch, int32_t kernel, int64_t blocks, void *job);

/* 16-bit elements along four axes, the innermost first. */
typedef struct tensor_view {
    void *data;
    int64_t lengths[4], strides[4];
} tensor_view;

/* A copy takes `lines` along that axis, each of 16, 32 or 64 elements. */
snug_status encode_tiled_map(snug_host *host, const tensor_view *view, int32_t line, int32_t axis, int32_t lines,
                             tensor_map *out_map);
/* Of [channel, x, y, sample]. A copy takes 64 channels of one tap of `lines` windows. */
snug_status encode_im2col_map(snug_host *host, const tensor_view *view, const window_axis *width,
                              const window_axis *height, int32_t lines, tensor_map *out_map);
bool can_encode_im2col(const window_axis *axis, int64_t length);

#ifdef __cplusplus
}
#endif

#endif
