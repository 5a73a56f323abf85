#include "kernels.h"

/* What a launch takes within a graph, and the share of the nominal bandwidth that kernels reach. */
#define LAUNCH_SECONDS 2e-6
#define BANDWIDTH_SHARE 0.8

snug_status decline_node(const cuda_offer *node, const char *reason)
{
    node->choice->name = reason;
    return SNUG_OK;
}

snug_status accept_node(const cuda_offer *node, const char *name, snug_status (*run)(snug_host *, const snug_launch *),
                        int32_t launches)
{
    snug_choice *choice = node->choice;
    choice->name = name;
    choice->run = run;
    choice->flops = (double)snug_type_elements(&node->offer->outputs->type);
    choice->seconds = launches * LAUNCH_SECONDS + bytes_touched(node->offer) / (node->gpu->bytes * BANDWIDTH_SHARE);
    return SNUG_OK;
}

/* overlap.c runs the batch in its place. */
static snug_status run_nothing(snug_host *host, const snug_launch *launch)
{
    (void)host, (void)launch;
    return SNUG_FAILED;
}

snug_status accept_batched(const cuda_offer *node, const char *name, const batcher *batch)
{
    *node->batch = batch;
    return accept_node(node, name, run_nothing, 1);
}

int64_t reserve_workspace(const cuda_offer *node, int64_t bytes)
{
    const int64_t start = ceil_div(node->choice->workspace_bytes, CUDA_ALIGNMENT) * CUDA_ALIGNMENT;
    node->choice->workspace_bytes = start + bytes;
    return start;
}

bool lies_densely(const snug_tensor *tensor, const snug_type *type, axis_order order)
{
    snug_tensor dense = {*type, {0}, NULL};
    lay_out(&dense, order);
    const grid_strides wanted = broadcast_strides(&dense, type->rank), strides = broadcast_strides(tensor, type->rank);
    return memcmp(&wanted, &strides, sizeof wanted) == 0;
}

axis_split split_at_axis(const snug_type *type, axis_order order, int32_t axis)
{
    axis_split split = {1, type->shape[axis], 1};
    int64_t *side = &split.outer;
    for (int32_t place = 0; place < type->rank; place++)
        if (order.axes[place] == axis)
            side = &split.inner;
        else
            *side *= type->shape[order.axes[place]];
    return split;
}

snug_status cuda_start_from(snug_host *host, const snug_launch *launch, const snug_tensor *to, const snug_tensor *from)
{
    const size_t bytes = (size_t)snug_type_bytes(&to->type);
    if (bytes > 0 && !from)
        CUDA_TRY(host, cudaMemsetAsync, to->data, 0, bytes, cuda_stream(launch));
    return from && from->data != to->data ? cuda_copy(host, launch, to, from) : SNUG_OK;
}
