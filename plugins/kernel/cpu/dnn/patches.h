/* A convolution's geometry, and its patch matrix: a row for each output pixel, and a column for each tap of the
 * window and each input channel of one group, the channels innermost. The matrix is never held whole. */
#ifndef CPU_DNN_PATCHES_H
#define CPU_DNN_PATCHES_H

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

/* A part of the patch matrix, and the memory that holds it. */
typedef struct patch_block {
    int64_t first_row, rows, first_column, columns;
    float *data;
    int64_t pitch;
} patch_block;

/* `images` points at the group's first channel, and its strides are not used. */
void patches_gather(const block_kernels *kernels, const conv_shape *shape, matrix images, patch_block block);
/* The adjoint: adds each element of the block to the place that it would be gathered from. Float32 only. */
void patches_scatter(const block_kernels *kernels, const conv_shape *shape, matrix images, patch_block block);

#endif
