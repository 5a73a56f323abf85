/* The three passes of a convolution, and its routes, which are the algorithms that compute them: im2col, direct,
 * Winograd and depthwise. A tap is one element of the filter's window, and a band is a run of lines of an image. */
#ifndef CPU_DNN_CONV_H
#define CPU_DNN_CONV_H

#include "boxes.h"
#include "dnn/gemm.h"

#define NARROW_GROUP 8  /* fewer channels side by side leave most of a vector idle */
#define DIRECT_TAPS 256 /* the most in a window of the direct route */

/* For estimates of time. The costs are shares of that of a trip to memory. */
#define INDIRECT_PEAK_SHARE 0.95 /* that the indirect microkernel reaches */
#define TILE_OVERHEAD_STEPS 4
#define TILE_RUN_STEPS 4 /* the time of one AMX instruction, in vector steps */
#define SCALING_STEPS 1  /* at the end of a run of integers */
#define QUANTIZING_COST 0.35
#define STAGING_COST 0.15
#define STREAMING_COST 0.1 /* of what is prefetched while the arithmetic goes on */

typedef enum conv_pass { CONV_FORWARD, CONV_GRAD_INPUT, CONV_GRAD_WEIGHT } conv_pass;

typedef struct conv_problem {
    conv_pass pass;
    conv_shape shape;
    int32_t axes;            /* that the node has, 1 to CONV_AXES */
    snug_dtype dtype;        /* of the activations */
    snug_dtype weight_dtype; /* of the weights, or their gradient */
    bool bias;
    bool addend, relu_mask;       /* the epilogue of the input's gradient, which not every route has */
    const conv_kernels *integers; /* if not NULL, it is multiplied as int16; im2col decides for itself */
} conv_problem;

/* Each is the tensor of the forward pass or its gradient, as the pass has it. Weights are dense and row-major. */
typedef struct conv_data {
    void *x, *w, *y;
    float *bias, *workspace;
    void *addend, *relu_mask; /* these lie as x does */
} conv_data;

/* One way to run a problem. */
typedef struct conv_route {
    const char *name;
    double seconds;
    int64_t workspace_floats;
    bool sums_bias; /* else the gradient of the bias is left to its caller */
    void (*run)(snug_host *host, const struct conv_route *route, const conv_data *data);
} conv_route;

typedef struct im2col_route {
    conv_route route;
    conv_problem problem;
    conv_shape merged; /* with several narrow groups taken as one */
    gemm work;
    int64_t weights; /* their place in the workspace, if they are not used as they lie; else negative */
    /* A task of the input's gradient owns some whole images, or a band of one. */
    int64_t task_images, band, band_sums;
    int32_t band_axis;
    thread_scratch scratch;
} im2col_route;

typedef struct direct_route {
    conv_route route;
    conv_problem problem;
    const conv_kernels *kernels;
    window_grid grid;
    bool staged;      /* else the image is read where it lies */
    band_layout band; /* of either */
    int64_t columns;  /* the channels of a block on the side that is written */
    /* For the weights' gradient: a block's input channels, and the runs of boxes that are summed apart. */
    int64_t rows, parts;
    thread_scratch scratch;
} direct_route;

typedef struct winograd_route {
    conv_route route;
    conv_problem problem;
    const conv_kernels *kernels;
    /* The correlation that is computed, which for the input's gradient goes from y to x. */
    int64_t from_channels, to_channels, from_size[2], to_size[2], pads[2];
    int64_t tiles;
    int64_t run;                                 /* the terms of a sum that share their scales, with integers */
    int64_t task_tiles, task_rows, task_columns; /* rows and columns are channels on either side */
    int64_t chunk;     /* the columns whose weights, or the tiles whose transforms, are held at once */
    bool shares_tiles; /* the threads share transformed tiles and each transforms weights, not the other way round */
    thread_scratch scratch;
} winograd_route;

typedef struct depthwise_route {
    conv_route route;
    conv_problem problem;
    conv_shape slide;           /* the convolution that is computed, from x or from dy */
    int64_t spacing[CONV_AXES]; /* of its input's pixels, with zeros between them */
    int32_t band_axis;
    int64_t band, pitch; /* the results along that axis, and the channels, that are in the cache at once */
    int64_t parts;       /* of the sum that gives the weights' gradient; 0 in the other passes */
    int64_t factors;     /* where the weights, or dy, follow the padded band in a thread's scratch */
    thread_scratch scratch;
} depthwise_route;

/* Takes whole cache lines from scratch that is being laid out, which may be NULL. */
static inline void *take_scratch(float *scratch, int64_t *used, int64_t floats)
{
    const int64_t offset = reserve_floats(used, floats);
    return scratch ? scratch + offset : NULL;
}

/* Channels of one group, on the side that a pass writes. */
typedef struct channel_block {
    int64_t group, first, count;
} channel_block;

/* Gives `to` a row for each tap of some channels on the side that is read, and a column for each of the block. */
void transpose_weights(const block_kernels *blocks, const conv_problem *problem, void *weights, channel_block block,
                       int64_t source, int64_t sources, matrix to);

/* Stages `terms` rows of a matrix as the rows of a panel, with their scales if they have any. */
void stage_panel(const conv_kernels *kernels, float *to, int64_t to_pitch, const float *from, int64_t pitch,
                 int64_t terms, int64_t columns);

/* The kernels that multiply tensors of that type. */
const conv_kernels *conv_kernels_for(const snug_host *host, snug_dtype dtype);

/* The time of that many steps of the microkernel, in steps of float32. */
double step_time(const snug_host *host, const conv_kernels *kernels, double steps);

/* For windows over one axis or two. Returns whether it takes the problem. */
bool plan_direct(const snug_host *host, const conv_problem *problem, direct_route *plan);
/* Its part for the weights' gradient, which tries cuts of a plan that has a grid. */
bool plan_direct_weights(const snug_host *host, direct_route *trial, direct_route *plan);
/* im2col and GEMM: takes every problem. The route must not move afterwards. */
void plan_im2col(const snug_host *host, const conv_problem *problem, im2col_route *plan);
/* For 3 x 3 windows with no stride. Returns whether it takes the problem. */
bool plan_winograd(const snug_host *host, const conv_problem *problem, winograd_route *plan);
/* For one channel in each group. The same holds. */
bool plan_depthwise(const snug_host *host, const conv_problem *problem, depthwise_route *plan);

#endif
