/* What the routes through NVIDIA's libraries share. */
#ifndef CUDA_ROUTES_H
#define CUDA_ROUTES_H

#include "kernels.h"

/* Work whose operands must be rearranged first goes in pieces of about this size. The emulated build has a smaller
 * one, so that small cases have several pieces. */
#ifndef PIECE_BYTES
#define PIECE_BYTES (128 << 20)
#endif

/* The input of a fused operator to which its result is added. */
enum { ADDEND = 2 };

/* The handles are made at first use, so that a model without convolutions never starts cuDNN. */
typedef struct libraries {
    bool tf32, wants_cudnn;
    struct cublasLtContext *cublas;
    struct cudnn_state *cudnn;
} cuda_libraries;

static inline cuda_libraries *libraries_of(const snug_host *host)
{
    return ((const cuda_state *)host->self)->libraries;
}

/* Adds a part to a workspace, and returns its offset. */
static inline int64_t reserve(int64_t *workspace_bytes, int64_t bytes)
{
    const int64_t offset = round_up(*workspace_bytes, CUDA_ALIGNMENT);
    *workspace_bytes = offset + bytes;
    return offset;
}

static inline void *element_at(void *data, snug_dtype dtype, int64_t index)
{
    return index ? (char *)data + index * snug_dtype_bytes(dtype) : data;
}

snug_status enqueue_zeros(snug_host *host, const snug_launch *launch, void *memory, int64_t bytes);
/* Asks for the addend of a fused operator in the output's layout, and in its place. */
void accept_addend(snug_offer *offer);
/* Fills in what all routes share, and the time that the choice's `flops` take. */
void accept_route(const snug_host *host, const snug_offer *offer, snug_choice *choice);

snug_status choose_matmul(snug_host *host, snug_offer *offer, bool has_addend, snug_choice *out_choice);

#endif
