/* One call of cuBLASLt: a strided batch of `result = left x right`, accumulated in float32. */
#ifndef CUDA_GEMM_H
#define CUDA_GEMM_H

#include "routes.h"

enum { ROWS, COLUMNS, DEPTH, BATCH, GEMM_AXES };
enum { LEFT, RIGHT, RESULT, OPERANDS };

typedef struct gemm_shape {
    int64_t size[GEMM_AXES];
    int64_t strides[OPERANDS][GEMM_AXES]; /* 0 along an axis that the operand lacks */
    snug_dtype dtype, result_dtype;       /* the result's is the same, or float32 */
} gemm_shape;

/* What is added to the product before it is rounded. A bias has the result's dtype, and an element for each column. */
typedef enum gemm_term { ADD_NOTHING, ADD_BIAS, ADD_RESULT } gemm_term;

typedef struct gemm {
    gemm_shape shape;
    gemm_term term;
    uint32_t alignments[OPERANDS]; /* of the addresses, in bytes */

    /* Set by gemm_plan. */
    bool supported;
    int64_t workspace_bytes;
    uint64_t algorithm[8];
} gemm;

static inline int row_axis(int operand)
{
    return operand == RIGHT ? DEPTH : ROWS;
}

static inline int column_axis(int operand)
{
    return operand == LEFT ? DEPTH : COLUMNS;
}

static inline snug_dtype operand_dtype(const gemm_shape *shape, int operand)
{
    return operand == RESULT ? shape->result_dtype : shape->dtype;
}

/* The axis along which the operand's elements are adjacent, or -1 if cuBLASLt cannot address it. */
int gemm_inner_axis(const gemm_shape *shape, int operand);

/* An algorithm that the heuristic offers may fail to run once an operand spans 2^31 elements. */
bool gemm_can_span(const gemm_shape *shape, int operand);

/* Every operand must have an inner axis. */
snug_status gemm_plan(snug_host *host, gemm *call);
snug_status gemm_run(snug_host *host, const snug_launch *launch, const gemm *call, void *const data[OPERANDS],
                     const void *bias, void *workspace);
void gemm_close(snug_host *host);

#endif
