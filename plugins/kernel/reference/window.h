/* The geometry of a window that slides over an image [N, C, ...], for convolutions and pools. */
#ifndef REFERENCE_WINDOW_H
#define REFERENCE_WINDOW_H

#include <snug/kernel.h>

enum { MAX_SPATIAL = 3 };

/* A place along the spatial axes. Fewer axes than three are made up by leading ones of length 1. */
typedef struct point {
    int64_t at[MAX_SPATIAL];
} point;

typedef struct sliding_window {
    point input, output, kernel; /* lengths */
    point stride, dilation, pad_start, pad_end;
} sliding_window;

/* `kernel` has a length for each of x's spatial axes. */
sliding_window read_window(snug_attrs attrs, const snug_type *x, const snug_type *y, const int64_t *kernel);

/* The same tensor with exactly MAX_SPATIAL spatial axes. */
snug_tensor as_volume(const snug_tensor *image);

static inline int64_t point_count(point lengths)
{
    return lengths.at[0] * lengths.at[1] * lengths.at[2];
}

/* Where an element lies in a volume. */
static inline int64_t volume_offset(const snug_tensor *volume, int64_t first, int64_t second, point place)
{
    const int64_t *strides = volume->strides;
    return first * strides[0] + second * strides[1] + place.at[0] * strides[2] + place.at[1] * strides[3] +
           place.at[2] * strides[4];
}

/* The places from `first` up to, but not including, `end`. */
typedef struct box {
    point first, end;
} box;

static inline box whole_box(point lengths)
{
    return (box){.end = lengths};
}

#define FOR_EACH_POINT(place, region)                                                                   \
    for (point place = (region).first; (place).at[0] < (region).end.at[0]; (place).at[0]++)             \
        for ((place).at[1] = (region).first.at[1]; (place).at[1] < (region).end.at[1]; (place).at[1]++) \
            for ((place).at[2] = (region).first.at[2]; (place).at[2] < (region).end.at[2]; (place).at[2]++)

/* The place in the input that a tap of the window at `output` reads. It may lie in the padding. */
static inline point tapped_point(const sliding_window *window, point output, point tap)
{
    point input;
    for (int axis = 0; axis < MAX_SPATIAL; axis++)
        input.at[axis] = output.at[axis] * window->stride.at[axis] + tap.at[axis] * window->dilation.at[axis] -
                         window->pad_start.at[axis];
    return input;
}

/* The taps of the window at `output` that read the input, or with `padded`, the input and its padding. */
box taps_inside(const sliding_window *window, point output, bool padded);
/* The outputs for which `tap` reads the input. */
box outputs_inside(const sliding_window *window, point tap);

/* A plane is one channel of one sample of the input, as row-major doubles in which a gradient is added up. */
static inline int64_t plane_bytes(const sliding_window *window)
{
    return point_count(window->input) * (int64_t)sizeof(double);
}

static inline int64_t plane_index(const sliding_window *window, point place)
{
    return (place.at[0] * window->input.at[1] + place.at[1]) * window->input.at[2] + place.at[2];
}

void store_plane(const sliding_window *window, const snug_tensor *volume, int64_t n, int64_t c, const double *plane);

#endif
