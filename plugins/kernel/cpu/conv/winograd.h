/* Winograd's F(4 x 4, 3 x 3), which takes a quarter of the multiplications (Lavin and Gray 2016). Tiles of pixels
 * and the weights are each transformed to 6 x 6 points. A plane is one of those points over all tiles and channels,
 * and in each the convolution is a plain GEMM. */
#ifndef CPU_CONV_WINOGRAD_H
#define CPU_CONV_WINOGRAD_H

#include "conv.h"

#define TILE_SIDE 4 /* of the outputs of a tile */
#define WINDOW_TAPS 9
#define STACK_CHANNELS 64 /* that lie side by side in a plane; a whole number of panels */
#define WEIGHT_GROUP 16   /* channels whose weights are reordered together */
#define SCALED_RUN 128    /* the most terms that share their scales, with integers */
#define HELD_CHANNELS 16  /* whose transforms wait for their scales together; a panel is a whole number of these */
#define HELD_PITCH ((WINOGRAD_PLANES + 1) * HELD_CHANNELS)
#define TILE_TRANSFORMS 32 /* finding a tile takes as long as transforming this many channels */

typedef struct winograd_job {
    const winograd_route *plan;
    const block_kernels *blocks;
    const conv_data *data;
    void *from, *to;
    int64_t first, count; /* of the chunk in hand */
} winograd_job;

/* The planes of a left operand or of a result. All of a row's lie together, so a transform streams through them. */
typedef struct row_stack {
    float *data;
    int64_t channels, width, row_stride;
    int64_t run; /* the words of a plane that lie side by side */
} row_stack;

/* The planes of a right operand, each in panels. */
typedef struct panel_stack {
    float *data;
    int64_t channels, panel_stride, plane_stride;
} panel_stack;

/* These take scratch as take_scratch does. */
row_stack take_rows(float *scratch, int64_t *used, int64_t rows, int64_t channels);
/* For rows that are pairs of integers along their channels. The stack counts steps as its channels. */
row_stack take_scaled_rows(const winograd_route *plan, float *scratch, int64_t *used, int64_t rows);
/* Where the transforms of a run wait, a row of HELD_PITCH for each term. Only integers need it. */
float *take_held(const winograd_route *plan, float *scratch, int64_t *used);
panel_stack take_panels(const conv_kernels *kernels, float *scratch, int64_t *used, int64_t rows, int64_t channels);
/* Stands in for the pixels that lie outside the image. */
void *take_spare_pixel(const winograd_route *plan, float *scratch, int64_t *used);

static inline int64_t channel_offset(row_stack stack, int64_t channel)
{
    return channel < stack.run ? channel : channel / stack.run * WINOGRAD_PLANES * stack.width + channel % stack.run;
}

/* The kernels that multiply the planes. */
static inline const conv_kernels *products_of(const winograd_route *plan)
{
    return plan->problem.integers ? plan->problem.integers : plan->kernels;
}

/* The steps of a sum over that many terms. */
static inline int64_t depth_steps(const winograd_route *plan, int64_t terms)
{
    return plan->problem.integers ? ceil_div(terms, 2) + ceil_div(terms, plan->run) : terms;
}

void list_channel_offsets(int32_t *offsets, row_stack stack);
void list_row_offsets(int32_t *offsets, row_stack stack, int64_t rows);

winograd_job winograd_job_of(const snug_host *host, const conv_route *route, const conv_data *data);
/* Tile `number` of the images that the correlation reads, or of those that it writes. */
void find_tile(const winograd_job *job, winograd_role role, int64_t number, void *spare, pixel_tile *out_tile);
/* The same, for a tile that holds the one before it, or whose `alike` is 0. */
static inline void next_tile(const winograd_job *job, winograd_role role, int64_t number, void *spare, pixel_tile *tile)
{
    if (tile->alike-- > 0)
        tile->shift += TILE_SIDE * (role == WINOGRAD_INPUT ? job->plan->from_channels : job->plan->to_channels);
    else
        find_tile(job, role, number, spare, tile);
}

void list_tiles(const winograd_job *job, winograd_role role, int64_t first, int64_t end, channel_block block,
                prefetch_list *list);
/* Starts a list with one plane's share of another. */
void list_share(const prefetch_list *whole, int plane, prefetch_list *list);
void list_plane(row_stack stack, int plane, int64_t rows, int64_t channel, int64_t channels, prefetch_list *list);
/* The window in nine lines of a buffer, a line for each tap. */
void find_window(float *lines, int64_t pitch, bool flipped, pixel_tile *out_tile);

/* From the tile's channel `channel` on, as many as the stack has. */
void transform_to_rows(const conv_kernels *kernels, const pixel_tile *tile, int64_t channel, row_stack stack,
                       int64_t row);
void transform_to_panels(const conv_kernels *kernels, const pixel_tile *tile, int64_t channel, panel_stack stack,
                         int64_t row);

/* With integers. The first pairs a tile's channels. The others pair terms, which are tiles or the weights' windows:
 * each is held, and then the run is rounded for all planes. */
void quantize_to_rows(const winograd_route *plan, const pixel_tile *tile, row_stack stack, int64_t row);
void hold_transform(const winograd_route *plan, const pixel_tile *tile, int64_t channel, int64_t channels, float *held,
                    int64_t term);
void quantize_held_to_rows(const winograd_route *plan, const float *held, int64_t terms, channel_block block,
                           row_stack stack);
void quantize_held_to_panels(const winograd_route *plan, const float *held, int64_t terms, channel_block block,
                             panel_stack stack, int64_t row);

/* For estimates: the products over all planes, and as many transforms of one channel. */
double winograd_seconds(const snug_host *host, const winograd_route *plan, gemm_extent size, double transforms);

void plan_winograd_correlation(const snug_host *host, winograd_route *plan);
void plan_winograd_weights(const snug_host *host, winograd_route *plan);

#endif
