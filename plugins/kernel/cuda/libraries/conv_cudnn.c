/* The route through cuDNN. Few of its engines take padding that differs at the two ends of an axis, so such an input
 * is padded in the workspace. */
#include "cudnn_engine.h"

#if SNUG_HAS_CUDNN

typedef struct cudnn_plan {
    conv_shape shape, padded;
    bool pads;
    int64_t library_workspace;
    cudnn_engine *engine;
} cudnn_plan;

/* Padding at the end matters only through the length of the output. */
static bool pads_evenly(const conv_shape *shape)
{
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        const int64_t window = (shape->lengths[CONV_WEIGHT][axis] - 1) * shape->dilations[axis] + 1;
        const int64_t room = shape->lengths[CONV_INPUT][axis] + 2 * shape->start_pads[axis] - window;
        if (room < 0 || room / shape->strides[axis] + 1 != shape->lengths[CONV_OUTPUT][axis])
            return false;
    }
    return true;
}

static snug_status run_cudnn(snug_host *host, const snug_launch *launch, const void *prepared,
                             void *const data[CONV_TENSORS])
{
    const cudnn_plan *plan = prepared;
    const conv_shape *shape = &plan->shape;
    char *workspace = (char *)launch->workspace + plan->library_workspace;
    if (!plan->pads)
        return cudnn_engine_run(host, launch, plan->engine, data, workspace);

    const snug_tensor input = conv_view(shape, CONV_INPUT, data[CONV_INPUT]);
    const snug_tensor padded = conv_view(&plan->padded, CONV_INPUT, launch->workspace);
    snug_tensor inside = padded;
    inside.type = input.type;
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        inside.data = element_at(inside.data, shape->dtype, shape->start_pads[axis] * padded.strides[2 + axis]);
    if (shape->computed != CONV_INPUT || shape->accumulates) {
        TRY(enqueue_zeros(host, launch, padded.data, snug_type_bytes(&padded.type)));
        TRY(cuda_copy(host, launch, &inside, &input));
    }
    void *const moved[] = {
        [CONV_INPUT] = padded.data, [CONV_WEIGHT] = data[CONV_WEIGHT], [CONV_OUTPUT] = data[CONV_OUTPUT]};
    TRY(cudnn_engine_run(host, launch, plan->engine, moved, workspace));
    return shape->computed == CONV_INPUT ? cuda_copy(host, launch, &input, &inside) : SNUG_OK;
}

static void release_cudnn(void *prepared)
{
    cudnn_engine_release(((cudnn_plan *)prepared)->engine);
}

snug_status route_through_cudnn(snug_host *host, snug_offer *offer, const conv_shape *shape, conv_route *out_route)
{
    /* cuDNN would hand this to cuBLASLt, with no check of the algorithm. */
    bool empty = false, is_product = conv_is_pointwise(shape) && shape->groups == 1;
    for (conv_tensor tensor = 0; tensor < CONV_TENSORS; tensor++) {
        const snug_tensor view = conv_view(shape, tensor, NULL);
        empty |= snug_type_elements(&view.type) == 0;
        is_product &= snug_type_elements(&view.type) < INT32_MAX;
    }
    if (empty || is_product || !libraries_of(host)->wants_cudnn)
        return SNUG_OK;
    cudnn_plan *plan = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->shape = plan->padded = *shape;
    plan->pads = !pads_evenly(shape);
    for (int axis = 0; plan->pads && axis < SPATIAL_AXES; axis++) {
        plan->padded.lengths[CONV_INPUT][axis] += shape->start_pads[axis] + shape->end_pads[axis];
        plan->padded.start_pads[axis] = plan->padded.end_pads[axis] = 0;
    }
    TRY(cudnn_engine_acquire(host, &plan->padded, &plan->engine));
    if (!plan->engine)
        return SNUG_OK;
    const snug_tensor padded = conv_view(&plan->padded, CONV_INPUT, NULL);
    int64_t bytes = plan->pads ? snug_type_bytes(&padded.type) : 0;
    plan->library_workspace = reserve(&bytes, cudnn_engine_workspace_bytes(plan->engine));
    *out_route = (conv_route){"cuDNN convolution", plan, bytes, run_cudnn, release_cudnn, false};
    return SNUG_OK;
}

#else

snug_status route_through_cudnn(snug_host *host, snug_offer *offer, const conv_shape *shape, conv_route *out_route)
{
    (void)offer, (void)shape, (void)out_route;
    if (libraries_of(host)->wants_cudnn)
        host->log(host, SNUG_LOG_NOTE, "the cuda kernels were built without cuDNN, so convolutions are slower");
    return SNUG_OK;
}

void cudnn_close(snug_host *host)
{
    (void)host;
}

#endif
