/* Convolution and its two gradients. Each has the same three tensors, channels last, and computes one of them. */
#ifndef CUDA_CONV_H
#define CUDA_CONV_H

#include "routes.h"

enum { SPATIAL_AXES = 3 };

typedef enum conv_tensor { CONV_INPUT, CONV_WEIGHT, CONV_OUTPUT, CONV_TENSORS } conv_tensor;

/* The spatial axes that a convolution lacks come first, and have length 1. It has no gaps, so memcmp compares it. */
typedef struct conv_shape {
    int64_t samples, groups;
    int64_t inputs, outputs; /* channels in each group */
    int64_t lengths[CONV_TENSORS][SPATIAL_AXES];
    int64_t strides[SPATIAL_AXES], dilations[SPATIAL_AXES], start_pads[SPATIAL_AXES], end_pads[SPATIAL_AXES];
    int32_t dtype, axes;
    int32_t computed;    /* a conv_tensor */
    int32_t accumulates; /* onto what that holds */
} conv_shape;

static inline int64_t conv_places(const conv_shape *shape, conv_tensor tensor)
{
    return shape->lengths[tensor][0] * shape->lengths[tensor][1] * shape->lengths[tensor][2];
}

/* A 1 x 1 window that visits every place makes it a plain matrix product. */
static inline bool conv_is_pointwise(const conv_shape *shape)
{
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        if (shape->lengths[CONV_WEIGHT][axis] != 1 || shape->strides[axis] != 1 || shape->start_pads[axis] ||
            shape->end_pads[axis])
            return false;
    return true;
}

/* With all three spatial axes. */
static inline snug_tensor conv_view(const conv_shape *shape, conv_tensor tensor, void *data)
{
    const int64_t *lengths = shape->lengths[tensor];
    const int64_t first = tensor == CONV_WEIGHT ? shape->groups * shape->outputs : shape->samples;
    const int64_t channels =
        tensor == CONV_WEIGHT ? shape->inputs : shape->groups * (tensor == CONV_INPUT ? shape->inputs : shape->outputs);
    const int64_t row = lengths[2] * channels, plane = lengths[1] * row;
    return (snug_tensor){{shape->dtype, 2 + SPATIAL_AXES, {first, channels, lengths[0], lengths[1], lengths[2]}},
                         {lengths[0] * plane, 1, plane, row, channels},
                         data};
}

/* A way to run one convolution. */
typedef struct conv_route {
    const char *name;
    void *plan;
    int64_t workspace_bytes;
    snug_status (*run)(snug_host *host, const snug_launch *launch, const void *plan, void *const data[CONV_TENSORS]);
    void (*release)(void *plan); /* optional */
    bool adds_bias;              /* otherwise it adds to a result that starts as the bias */
} conv_route;

/* Leaves the route untouched if cuDNN is absent, is not wanted, or declines. */
snug_status route_through_cudnn(snug_host *host, snug_offer *offer, const conv_shape *shape, conv_route *out_route);
void cudnn_close(snug_host *host);
snug_status route_through_im2col(snug_host *host, snug_offer *offer, const conv_shape *shape, conv_route *out_route);

snug_status choose_conv(snug_host *host, snug_offer *offer, conv_tensor computed, bool has_addend,
                        snug_choice *out_choice);

#endif
