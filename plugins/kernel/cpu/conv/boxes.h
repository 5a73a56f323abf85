/* The geometry of the direct route. A place is where the window stands for one output. The grid of places is cut
 * into boxes, each of which is one task's tile of the output, and a box's band is the input that it reads, with its
 * halo. */
#ifndef CPU_CONV_BOXES_H
#define CPU_CONV_BOXES_H

#include "dnn/dnn.h"
#include "dnn/im2col.h"
#include "kernels.h"

/* A place reads `from` at place * from_step + a tap's offset, and writes `to` at place * phases + the tap's phase. The
 * input's gradient has as many phases as the stride, each a correlation with some of the taps. */
typedef struct window_axis {
    int64_t places, from, to, from_step, phases;
    int64_t taps, dilation, pad;
    int64_t low, high; /* of the offsets */
    bool transposed;
    int64_t box; /* the most places in one */
} window_axis;

/* A convolution over images of at most two axes. The batch is an axis with one tap. */
typedef struct window_grid {
    window_axis axes[BOX_AXES];
    int64_t groups, from_channels, to_channels; /* the channels are those of one group */
} window_grid;

typedef struct place_box {
    int64_t first[BOX_AXES], size[BOX_AXES];
} place_box;

/* Returns false if the shape is empty or has three axes. `transposed` goes from the output to the input. */
bool grid_of(const conv_shape *shape, bool transposed, window_grid *out_grid);
int64_t tap_phase(const window_axis *axis, int64_t tap);
int64_t tap_offset(const window_axis *axis, int64_t tap);

/* Cuts the grid into boxes of about `places`, whose images come in multiples of `image_unit`. */
void cut_boxes(window_grid *grid, int64_t places, int64_t image_unit);
int64_t box_count(const window_grid *grid);
place_box box_at(const window_grid *grid, int64_t number);

/* A band is the pixels that a box reads, padding included, as words. It leaves out those that a lone tap skips. */
typedef struct band_layout {
    int64_t strides[BOX_AXES], steps[BOX_AXES]; /* in words, from one pixel and from one place to the next */
    int64_t words;
} band_layout;

/* `image_terms` images share each word. */
band_layout lay_out_band(const window_grid *grid, int64_t pitch, int64_t image_terms);

/* Channels of whole images that lie dense with their channels last. */
pixel_box from_images(const window_grid *grid, const void *data, snug_dtype dtype, int64_t channel, int64_t channels);
pixel_box to_images(const window_grid *grid, const void *data, snug_dtype dtype, int64_t channel, int64_t channels);
/* The pixels that a box reads and that exist, and where they start in its band. Returns whether there is no padding. */
bool read_pixels(const window_grid *grid, const place_box *box, pixel_box *images, int64_t out_start[BOX_AXES]);
pixel_box written_pixels(const window_grid *grid, const place_box *box, pixel_box images);
/* Clears a band's padding, narrows `images` to the pixels that it holds, and returns where those are to be staged. */
float *open_band(const window_grid *grid, const place_box *box, pixel_box *images, const band_layout *layout,
                 float *band);

/* Lists `start` plus each combination of steps, the last fastest, and returns how many there are. */
int64_t list_offsets(int32_t *offsets, int64_t start, const int64_t size[BOX_AXES], const int64_t steps[BOX_AXES]);
/* What does not fit in the list is left out. */
void list_bytes(prefetch_list *list, const void *data, int64_t bytes);
void list_prefetches(prefetch_list *list, pixel_box box);

static inline int64_t grid_taps(const window_grid *grid)
{
    return grid->axes[LINES].taps * grid->axes[COLUMNS].taps;
}

static inline int64_t box_places(const window_grid *grid)
{
    return grid->axes[IMAGES].box * grid->axes[LINES].box * grid->axes[COLUMNS].box;
}

static inline int64_t grid_places(const window_grid *grid)
{
    return grid->axes[IMAGES].places * grid->axes[LINES].places * grid->axes[COLUMNS].places;
}

static inline void *element_after(const void *data, snug_dtype dtype, int64_t elements)
{
    return (char *)(uintptr_t)data + elements * snug_dtype_bytes(dtype); // NOLINT(performance-no-int-to-ptr)
}

#endif
