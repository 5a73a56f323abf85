/* A GEMM of any size, c = a b + addend, cut into blocks and shared among the threads along M, N or, with split-K,
 * the depth. The cuts depend on the shapes and the thread count alone, so results repeat bit for bit. blocks.h has
 * the terms. */
#ifndef CPU_DNN_GEMM_H
#define CPU_DNN_GEMM_H

#include "dnn.h"
#include "im2col.h"
#include "quantized.h"

#define LEAST_INT16_SIDE 32 /* of a product that gains from integers */
#define INT16_SHARE 0.9     /* of float32's time, above which rounding is not worth it */

/* The result is zero wherever the last, the output of a ReLU, is not above zero. */
enum { GEMM_A, GEMM_B, GEMM_C, GEMM_ADDEND, GEMM_RELU_MASK, GEMM_OPERANDS };

typedef enum gemm_form {
    GEMM_PLAIN,
    GEMM_IM2COL,            /* a is im2col of its images */
    GEMM_IM2COL_TRANSPOSED, /* a is the transpose of that */
    GEMM_COL2IM             /* c is added to its images by col2im; for one thread only */
} gemm_form;

typedef struct batch_axis {
    int64_t length, strides[GEMM_OPERANDS];
} batch_axis;

typedef struct gemm_extent {
    int64_t rows, columns, depth;
} gemm_extent;

typedef struct gemm {
    gemm_extent size;
    matrix operands[GEMM_OPERANDS]; /* the last two are left out with dtype 0 */
    int32_t batch_rank;
    batch_axis batch[SNUG_MAX_RANK - 2];
    gemm_form form;
    const conv_shape *window; /* of a form with im2col or col2im */
    bool allows_int16;        /* the plan then takes integers if they are faster */

    /* The rest is the plan. */
    const block_kernels *kernels;
    bool is_gemv;
    bool swapped;                   /* it computes the transpose, as b' a' */
    gemm_extent task;               /* one task's share */
    int64_t depth_block;            /* of the right operand, as packed at once */
    int64_t strip;                  /* rows of the left operand, as packed at once */
    int64_t left, patches, staging; /* where they start in a thread's scratch */
    int64_t widened;                /* likewise, for a quantised operand on its way to being packed */
    void (*dequantize)(matrix to, matrix from, int64_t rows, int64_t columns);
    thread_scratch scratch;
    int64_t kept, kept_floats; /* where strips that are packed once start in the workspace, and each one's room, or 0 */
    int64_t parts;             /* where split-K's partial sums start in the workspace */
    int64_t queues, queue_count; /* for work stealing */
    double seconds;
} gemm;

/* Plans for `threads` of the host's threads, and adds what the product needs to the workspace. */
void gemm_plan(const snug_host *host, gemm *work, int32_t threads, int64_t *workspace_floats);
/* An addend that was planned for may be left out, with NULL. */
void gemm_run(snug_host *host, const gemm *plan, void *const data[GEMM_OPERANDS], float *workspace);
/* Runs a plan for one thread on the caller's, for any number of rows. */
void gemm_run_alone(const gemm *plan, void *const data[GEMM_OPERANDS], float *workspace);

/* For a product of one row, which packs nothing. */
bool gemv_suits(const gemm *work);
/* Into how many tasks to cut the reading of that many bytes of weights, and how long it then takes. */
int64_t gemv_tasks(const snug_host *host, int64_t bytes);
double gemv_seconds(const snug_host *host, int64_t bytes, int64_t tasks);
void gemv_plan(const snug_host *host, gemm *work, int64_t *workspace_floats);
void gemv_run(snug_host *host, const gemm *plan, void *const data[GEMM_OPERANDS], float *workspace);

/* An addend that is not rows of float32 is first copied to where the block's result goes. */
void set_addend(const block_kernels *kernels, block_gemm *block, matrix addend);
/* Adds up `count` dense matrices, which are overwritten, into `to`. */
void reduce_partials(snug_host *host, matrix to, float *parts, int64_t count, int64_t rows, int64_t columns);

static inline int64_t gemm_batches(const gemm *work)
{
    int64_t batches = 1;
    for (int32_t axis = 0; axis < work->batch_rank; axis++)
        batches *= work->batch[axis].length;
    return batches;
}

static inline int64_t split_k_parts(const gemm *work)
{
    return snug_max(ceil_div(work->size.depth, work->task.depth), 1);
}

static inline int64_t gemm_tasks(const gemm *work)
{
    return gemm_batches(work) * ceil_div(work->size.rows, work->task.rows) *
           ceil_div(work->size.columns, work->task.columns) * split_k_parts(work);
}

/* Of the left operand, in each task's rows and depth. */
static inline int64_t task_strips(const gemm *work)
{
    return ceil_div(work->task.rows, work->strip) * ceil_div(work->task.depth, work->depth_block);
}

static inline int64_t gemm_strips(const gemm *work)
{
    return ceil_div(work->size.rows, work->task.rows) * split_k_parts(work) * task_strips(work);
}

static inline bool has_unit_stride(matrix operand)
{
    return operand.row_stride == 1 || operand.column_stride == 1;
}

static inline bool is_float_rows(matrix operand)
{
    return operand.dtype == SNUG_F32 && operand.column_stride == 1;
}

static inline bool gemm_uses_im2col(const gemm *work)
{
    return work->form == GEMM_IM2COL || work->form == GEMM_IM2COL_TRANSPOSED;
}

static inline bool gemm_packs_left(const gemm *work)
{
    return work->kernels->depth_step > 1 || !(gemm_uses_im2col(work) || is_float_rows(work->operands[GEMM_A]));
}

/* Whether a task sums in its own scratch, and then moves the result. */
static inline bool gemm_stages(const gemm *work)
{
    return work->form == GEMM_COL2IM ||
           (work->task.depth >= work->size.depth && !is_float_rows(work->operands[GEMM_C]));
}

#endif
