/* One task of a GEMM. Threads that have run out of their own steal strips from it. */
#ifndef CPU_DNN_GEMM_TASK_H
#define CPU_DNN_GEMM_TASK_H

#include "gemm.h"

#include <stdatomic.h>

/* The GEMM's operands whole, where the task's part starts, and how large that is. */
typedef struct gemm_task {
    const gemm *plan;
    matrix a, b, c, addend, relu_mask;
    gemm_extent first, size;
    float *scratch;
    float *held_sums; /* in its own thread's scratch, whoever steals */
    float *kept;      /* optional: its strips of A, each as a line with its panels and then their contents */
} gemm_task;

/* A strip of a task's rows, and a block of its depth. Past the last one, `task` is NULL. */
typedef struct strip_position {
    const gemm_task *task;
    int64_t row, done;
} strip_position;

/* Where a thread offers the strips of the block that it has packed. It takes them from the front and thieves from
 * the back, and a strip's result is the same whoever computes it. */
typedef struct steal_queue {
    _Alignas(LINE_BYTES) atomic_bool working;
    atomic_llong unclaimed, claimed_by_thieves, done_by_thieves;
    strip_position block; /* these two stay as they are while a claimed strip is not done */
    panels b;
} steal_queue;

/* `following` is the task that this thread will probably run next, and `own` its queue. Either may be NULL. */
void multiply_task(const gemm_task *task, const gemm_task *following, steal_queue *own);
/* Fills one of the task's kept strips, if it has that many. */
void pack_kept_strip(const gemm_task *task, int64_t number);
/* Returns when there is nothing left to steal. */
void steal_work(steal_queue *queues, int64_t count, int64_t own, float *scratch);

/* Either side may lie by rows or by columns. */
static inline void store_block(const block_kernels *kernels, matrix to, matrix from, int64_t rows, int64_t columns)
{
    if (to.column_stride == 1)
        kernels->copy(to, from, rows, columns);
    else
        kernels->copy(matrix_transposed(to), matrix_transposed(from), columns, rows);
}

#endif
