/* A convolution's geometry, and im2col. A tap is one element of the filter's window. The patch matrix has a row for
 * each output pixel, and a column for each tap and each input channel of one group, the channels innermost. It is
 * made a block at a time, and never held whole. */
#ifndef CPU_DNN_IM2COL_H
#define CPU_DNN_IM2COL_H

#include "blocks.h"

#define CONV_AXES 3

/* Of the forward convolution, whichever pass runs. Activations are dense with their channels last. One of fewer
 * dimensions has leading axes of length 1. */
typedef struct conv_shape {
    int64_t batch, groups;
    int64_t in_channels, out_channels; /* of one group */
    int64_t input[CONV_AXES], output[CONV_AXES], kernel[CONV_AXES];
    int64_t strides[CONV_AXES], dilations[CONV_AXES], pads[CONV_AXES], end_pads[CONV_AXES];
} conv_shape;

static inline int64_t volume(const int64_t lengths[CONV_AXES])
{
    return lengths[0] * lengths[1] * lengths[2];
}

/* Returns what is left of the index beyond the lengths. */
static inline int64_t unravel(int64_t index, const int64_t *lengths, int64_t *out_place)
{
    for (int axis = CONV_AXES - 1; axis >= 0; axis--) {
        out_place[axis] = index % lengths[axis];
        index /= lengths[axis];
    }
    return index;
}

static inline bool is_depthwise_shape(const conv_shape *shape)
{
    return shape->groups > 1 && shape->in_channels == 1 && shape->out_channels == 1;
}

/* From a window's first tap to its last. */
static inline int64_t window_reach(const conv_shape *shape, int axis)
{
    return (shape->kernel[axis] - 1) * shape->dilations[axis];
}

/* A run of places along this axis is a run of memory, in both images. */
static inline int32_t outermost_axis(const conv_shape *shape)
{
    int32_t axis = 0;
    while (axis < CONV_AXES - 1 && shape->input[axis] == 1 && shape->output[axis] == 1)
        axis++;
    return axis;
}

/* A part of the patch matrix, and the memory that holds it. */
typedef struct patch_block {
    int64_t first_row, rows, first_column, columns;
    float *data;
    int64_t pitch;
} patch_block;

/* `images` points at the group's first channel, and its strides are not used. */
void im2col(const block_kernels *kernels, const conv_shape *shape, matrix images, patch_block block);
/* The adjoint of im2col: adds each element of the block to the place that it would be gathered from. Float32 only. */
void col2im(const block_kernels *kernels, const conv_shape *shape, matrix images, patch_block block);

#endif
