#include "window.h"

#include "common/util.h"
#include "elements.h"

static point make_point(const int64_t *values, int32_t count, int64_t fallback)
{
    point made = {{fallback, fallback, fallback}};
    for (int32_t i = 0; values && i < count; i++)
        made.at[MAX_SPATIAL - count + i] = values[i];
    return made;
}

static const int64_t *given_ints(snug_attrs attrs, const char *name)
{
    return snug_attr_get(attrs, name)->count ? snug_attr_ints(attrs, name) : NULL;
}

sliding_window read_window(snug_attrs attrs, const snug_type *x, const snug_type *y, const int64_t *kernel)
{
    const int32_t spatial = x->rank - 2;
    const int64_t *pads = given_ints(attrs, "pads");
    return (sliding_window){
        .input = make_point(x->shape + 2, spatial, 1),
        .output = make_point(y->shape + 2, spatial, 1),
        .kernel = make_point(kernel, spatial, 1),
        .stride = make_point(given_ints(attrs, "strides"), spatial, 1),
        .dilation = make_point(given_ints(attrs, "dilations"), spatial, 1),
        .pad_start = make_point(pads, spatial, 0),
        .pad_end = make_point(pads ? pads + spatial : NULL, spatial, 0),
    };
}

snug_tensor as_volume(const snug_tensor *image)
{
    const int32_t spatial = image->type.rank - 2;
    snug_tensor volume = *image;
    volume.type.rank = 2 + MAX_SPATIAL;
    memcpy(volume.type.shape + 2, make_point(image->type.shape + 2, spatial, 1).at, sizeof(point));
    memcpy(volume.strides + 2, make_point(image->strides + 2, spatial, 0).at, sizeof(point));
    return volume;
}

/* The least i in [0, count] with i * step >= distance. */
static int64_t steps_to_reach(int64_t distance, int64_t step, int64_t count)
{
    const int64_t steps = distance <= 0 ? 0 : (distance - 1) / step + 1;
    return snug_min(steps, count);
}

/* The i below `counts` for which start + i * step lies in the input, or in the input and its padding. */
static box clip(const sliding_window *window, point start, point step, point counts, bool padded)
{
    box inside;
    for (int axis = 0; axis < MAX_SPATIAL; axis++) {
        const int64_t low = padded ? -window->pad_start.at[axis] : 0;
        const int64_t high = window->input.at[axis] + (padded ? window->pad_end.at[axis] : 0);
        inside.first.at[axis] = steps_to_reach(low - start.at[axis], step.at[axis], counts.at[axis]);
        inside.end.at[axis] = steps_to_reach(high - start.at[axis], step.at[axis], counts.at[axis]);
    }
    return inside;
}

box taps_inside(const sliding_window *window, point output, bool padded)
{
    return clip(window, tapped_point(window, output, (point){{0}}), window->dilation, window->kernel, padded);
}

box outputs_inside(const sliding_window *window, point tap)
{
    return clip(window, tapped_point(window, (point){{0}}, tap), window->stride, window->output, false);
}

void store_plane(const sliding_window *window, const snug_tensor *volume, int64_t n, int64_t c, const double *plane)
{
    FOR_EACH_POINT (place, whole_box(window->input))
        set_real(volume, volume_offset(volume, n, c, place), plane[plane_index(window, place)]);
}
