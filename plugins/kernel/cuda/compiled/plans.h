/* The host's side of the kernels that run row programs. */
#ifndef CUDA_COMPILED_PLANS_H
#define CUDA_COMPILED_PLANS_H

#include "fusion/region.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first member of such a kernel's plan. */
typedef struct rows_plan {
    compiled_plan compiled;
    row_job job;
    int32_t first_input, input_count, store_count, sum_count;
    int32_t moments; /* the sum that has them, or -1 */
    float epsilon;
} rows_plan;

/* The longest row whose mean a block can find. */
enum { MOST_MEAN_COLUMNS = 4096 };
/* The widest head that a product rotates. A tile must hold whole heads. */
enum { WIDEST_ROTATED = 128 };
/* Rows and columns are counted in 32 bits, past the last too. */
enum { MOST_ROWS = 1 << 30 };

#ifndef __cplusplus
enum { WARP = 32, REGISTERS = 64 << 10 /* of a multiprocessor */ };
#endif

/* rows.c */

/* Lays out the program's tensors. The order has the region's axis innermost. */
void plan_rows(const cuda_offer *node, const region *fused, axis_order order, rows_plan *out_plan);
/* What an input is as it lies now, or -1 if no row program can read it so. */
int32_t given_kind(const snug_tensor *given, const snug_type *type, axis_order order, int64_t *out_row_stride);
/* Says how many blocks share a column, and accepts the node. */
snug_status accept_rows(const cuda_offer *node, const char *prefix, const row_program *program, int64_t parts,
                        snug_status (*run)(snug_host *, const snug_launch *));
/* How many rows a thread can load at once in so many registers, up to `most`. */
int32_t rows_at_once(const row_program *program, int32_t registers, int32_t most);
row_job bind_rows(const snug_launch *launch);

/* finish.cu */

/* Adds up the blocks' partial sums. */
snug_status finish_rows(snug_host *host, const snug_launch *launch);

/* sweep.c */

snug_status plan_sweep_region(const cuda_offer *node);
/* Leaves the choice untouched for a node that is not a large element-wise one with regular tensors. */
snug_status plan_sweep(const cuda_offer *node);

/* product.c */

snug_status plan_product_region(const cuda_offer *node);
/* Whether the kernel can compute the head from operands of these types, and keeps enough of the GPU busy. */
bool product_suits(const snug_host *host, const region *fused, const snug_type *left, const snug_type *right);

#ifdef __cplusplus
}
#endif

#endif
