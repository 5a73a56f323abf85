/* A matrix product of any size, c = a b + addend, cut into blocks and shared among the threads. The cuts depend on
 * the shapes and the thread count alone, so results repeat bit for bit. */
#ifndef CPU_DNN_PRODUCT_H
#define CPU_DNN_PRODUCT_H

#include "dnn.h"
#include "patches.h"

/* The result is zero wherever the last, the output of a ReLU, is not above zero. */
enum { PRODUCT_A, PRODUCT_B, PRODUCT_C, PRODUCT_ADDEND, PRODUCT_RECTIFIED, PRODUCT_OPERANDS };

typedef enum product_form {
    PRODUCT_PLAIN,
    PRODUCT_GATHER,            /* a is the patch matrix of its images */
    PRODUCT_GATHER_TRANSPOSED, /* a is the transpose of that */
    PRODUCT_SCATTER            /* c is a patch matrix, which is added to its images; for one thread only */
} product_form;

typedef struct batch_axis {
    int64_t length, strides[PRODUCT_OPERANDS];
} batch_axis;

typedef struct product_extent {
    int64_t rows, columns, depth;
} product_extent;

typedef struct product {
    product_extent size;
    matrix operands[PRODUCT_OPERANDS]; /* the last two are left out with dtype 0 */
    int32_t batch_rank;
    batch_axis batch[SNUG_MAX_RANK - 2];
    product_form form;
    const conv_shape *window; /* of a form with patches */

    /* The rest is the plan. */
    const block_kernels *kernels;
    bool swapped;                   /* it computes the transpose, as b' a' */
    product_extent task;            /* one task's share */
    int64_t depth_block;            /* of the right operand, as packed at once */
    int64_t strip;                  /* rows of the left operand, as packed at once */
    int64_t left, patches, staging; /* where they start in a thread's room */
    thread_rooms rooms;
    int64_t parts;                   /* where the sums over each task's share of the depth start in the workspace */
    int64_t stations, station_count; /* through which threads help each other */
    double seconds;
} product;

/* Plans for `threads` of the host's threads, and adds what the product needs to the workspace. */
void product_plan(const snug_host *host, product *work, int32_t threads, int64_t *workspace_floats);
void product_run(snug_host *host, const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace);
/* Runs a plan for one thread on the caller's, for any number of rows. */
void product_run_alone(const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace);

/* An addend that is not rows of float32 is first copied to where the block's result goes. */
void set_addend(const block_kernels *kernels, block_product *block, matrix addend);
/* Adds up `count` dense matrices, which are overwritten, into `to`. */
void add_up_parts(snug_host *host, matrix to, float *parts, int64_t count, int64_t rows, int64_t columns);

static inline int64_t product_batches(const product *work)
{
    int64_t batches = 1;
    for (int32_t axis = 0; axis < work->batch_rank; axis++)
        batches *= work->batch[axis].length;
    return batches;
}

static inline int64_t depth_parts(const product *work)
{
    return snug_max(ceil_div(work->size.depth, work->task.depth), 1);
}

static inline int64_t product_tasks(const product *work)
{
    return product_batches(work) * ceil_div(work->size.rows, work->task.rows) *
           ceil_div(work->size.columns, work->task.columns) * depth_parts(work);
}

static inline bool is_float_rows(matrix operand)
{
    return operand.dtype == SNUG_F32 && operand.column_stride == 1;
}

static inline bool product_gathers(const product *work)
{
    return work->form == PRODUCT_GATHER || work->form == PRODUCT_GATHER_TRANSPOSED;
}

static inline bool product_packs_left(const product *work)
{
    return work->kernels->depth_step > 1 || !(product_gathers(work) || is_float_rows(work->operands[PRODUCT_A]));
}

/* Whether a task sums in its own room, and then moves the result. */
static inline bool product_stages(const product *work)
{
    return work->form == PRODUCT_SCATTER ||
           (work->task.depth >= work->size.depth && !is_float_rows(work->operands[PRODUCT_C]));
}

#endif
