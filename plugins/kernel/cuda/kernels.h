/* What the CUDA kernels share, for C and C++: one instance's state, the tables of kernels, and work that several
 * of them enqueue. */
#ifndef CUDA_KERNELS_H
#define CUDA_KERNELS_H

#include "common/cuda.h"
#include "common/util.h"

#include <math.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernel/shared/layout.h"
#include "kernel/shared/program.h"

/* Tensor cores read this many bytes at once. Kernels are chosen by what they are promised of the addresses, so the
 * promise must hold wherever a plan puts a tensor. */
enum { TENSOR_ALIGNMENT = 16 };

/* The least power of two that is at least `wanted`, but no more than `limit`. */
static inline int power_of_two(int64_t wanted, int limit)
{
    int power = 1;
    while (power < wanted && power < limit)
        power *= 2;
    return power;
}

/* Nominal: what tensor cores gain on 16-bit operands. */
#define HALF_SPEEDUP 8.0

/* The least random word with which dropout keeps an element. snug_random_uniform reads the top 24 bits. */
static inline int64_t dropout_threshold(double rate)
{
    return (int64_t)ceil((double)(float)rate * (1 << 24)) << 8;
}

static inline float dropout_scale(double rate)
{
    return rate < 1 ? (float)(1 / (1 - rate)) : 0;
}

/* snug_host.self of the kernel entry. */
typedef struct cuda_state {
    cuda_gpu gpu;
    struct libraries *libraries;
    struct compiler *compiler;
    struct overlap *overlap;
} cuda_state;

/* A kind of kernel that can do the work of several nodes, its items, in one launch. */
enum { UPDATE_BATCH, MAP_BATCH, NORM_BATCH, BATCH_KINDS };
/* The items of one launch are its arguments, which are limited. */
enum { BATCH_BYTES = 4088 };

typedef struct batcher {
    int32_t kind;
    size_t item_bytes;
    void (*describe)(const snug_launch *launch, void *out_item);
    /* Takes only its queue from the launch. */
    snug_status (*run)(snug_host *host, const snug_launch *launch, const void *items, int32_t count);
} batcher;

/* A node on offer, with the choice to fill. */
typedef struct cuda_offer {
    snug_host *host;
    const cuda_gpu *gpu;
    snug_offer *offer;
    snug_attrs attrs;
    snug_choice *choice;
    int32_t variant; /* from the kernel's row */
    const batcher **batch;
} cuda_offer;

/* A table ends with a row of zeros. `plan` declines by leaving the choice's `run` NULL. */
typedef struct cuda_kernel {
    const char *domain, *name;
    snug_status (*plan)(const cuda_offer *node);
    int32_t variant;
} cuda_kernel;

extern const cuda_kernel attention_kernels[], channel_kernels[], dequantize_kernels[], gather_kernels[],
    layer_norm_kernels[], move_kernels[], pool_kernels[], recurrence_kernels[], reduce_kernels[], rotary_kernels[],
    scatter_kernels[], softmax_kernels[], stem_kernels[], thin_kernels[], update_kernels[];

/* For the element-wise nodes, in this order. Each leaves the choice untouched for a node that is not its own. */
snug_status plan_small_map(const cuda_offer *node);
snug_status plan_normalize(const cuda_offer *node);
snug_status plan_map(const cuda_offer *node);
snug_status plan_integers(const cuda_offer *node);

/* Likewise, for `norm`. */
snug_status plan_small_norm(const cuda_offer *node);

snug_status plan_adamw8bit(const cuda_offer *node);

snug_status decline_node(const cuda_offer *node, const char *reason);
/* Accepts the node. Its cost is that of so many launches, which read and write each tensor once. */
snug_status accept_node(const cuda_offer *node, const char *name, snug_status (*run)(snug_host *, const snug_launch *),
                        int32_t launches);
/* The same for an item of a batch, which has no workspace. */
snug_status accept_batched(const cuda_offer *node, const char *name, const batcher *batch);
/* Adds room to the workspace, and returns where it starts. */
int64_t reserve_workspace(const cuda_offer *node, int64_t bytes);

/* Whether a tensor has that type's every element, with no gaps, in that order. */
bool lies_densely(const snug_tensor *tensor, const snug_type *type, axis_order order);

/* A dense tensor as [outer, length, inner], where `length` is that of one axis. */
typedef struct axis_split {
    int64_t outer, length, inner;
} axis_split;

axis_split split_at_axis(const snug_type *type, axis_order order, int32_t axis);

/* Any strides, and `from` may be broadcast. Where the dtypes differ, `to` must be floating-point. */
snug_status cuda_copy(snug_host *host, const snug_launch *launch, const snug_tensor *to, const snug_tensor *from);
/* Makes a dense tensor equal to another that is laid out alike and may be the same, or to zeros for NULL. */
snug_status cuda_start_from(snug_host *host, const snug_launch *launch, const snug_tensor *to, const snug_tensor *from);

/* Sums a dense floating-point [outer, length, inner] along its middle axis, into a dense `sums`. */
snug_status cuda_sum_columns(snug_host *host, const snug_launch *launch, const snug_tensor *sums, const snug_tensor *x,
                             axis_split shape, void *workspace);
int64_t cuda_sum_columns_bytes(axis_split shape);

#ifdef __cplusplus
}
#endif

#endif
