/* Pad and Resize, one axis at a time, with tables of indexes and weights that are worked out while compiling; and
 * GridSample. */
#include "../step.h"
#include "common/util.h"

#include <math.h>

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

static int64_t padding_source(int mode, int64_t index, int64_t length)
{
    if (mode == PAD_EDGE || length == 1)
        return index < 0 ? 0 : index < length ? index : length - 1;
    const int64_t period = mode == PAD_WRAP ? length : 2 * (length - 1), phase = (index % period + period) % period;
    return phase < length ? phase : period - phase;
}

static snug_value pad_axis(const step *s, snug_value x, int32_t axis, const int64_t pads[2], int mode, snug_value fill)
{
    snug_graph *g = s->graph;
    snug_type shape = *snug_type_of(g, x);
    const int64_t length = shape.shape[axis], total = pads[0] + length + pads[1];
    if (mode != PAD_CONSTANT) {
        require(s, length > 0, "it cannot pad an empty axis with its own elements");
        int64_t *sources = table_room(g, total, sizeof *sources);
        for (int64_t i = 0; sources && i < total; i++)
            sources[i] = padding_source(mode, i - pads[0], length);
        return gathered(g, x, vector_constant(g, SNUG_I64, sources, total), axis);
    }
    snug_value parts[3];
    int32_t count = 0;
    for (int side = 0; side < 2; side++) {
        if ((shape.shape[axis] = pads[side]))
            parts[count++] = expanded(g, fill, &shape);
        if (side == 0)
            parts[count++] = x;
    }
    return joined(g, (snug_values){parts, count}, axis);
}

static bool is_known_zero(snug_graph *g, snug_value x)
{
    const uint8_t *differs = g->constant_data(g, x) ? g->constant_data(g, emit_cast(g, x, SNUG_BOOL)) : NULL;
    return differs && !*differs;
}

static snug_value pad(const step *s)
{
    snug_graph *g = s->graph;
    snug_value x = input(s, 0);
    const int mode = choice_attribute(s, "mode", "constant|reflect|edge|wrap");
    const ints pads = lengths_argument(s, "pads", 1), axes = ints_argument(s, "axes", 3);
    const int32_t rank = rank_of(g, x), count = axes.count ? axes.count : rank;
    const snug_value fill =
        input(s, 2) && snug_type_elements(input_type(s, 2))
            ? reshaped(g, input(s, 2), &(snug_type){0})
            : emit_cast(g, emit_scalar(g, SNUG_F32, float_attribute(s, "value", 0)), dtype_of(g, x));
    require(s, pads.count == 2 * count, "pads needs %d numbers, and has %d", 2 * count, pads.count);

    int64_t before[SNUG_MAX_RANK] = {0}, after[SNUG_MAX_RANK] = {0};
    for (int32_t i = 0; i < count && !g->status; i++) {
        const int32_t axis = checked_axis(s, axes.count ? axes.at[i] : i, rank);
        const int64_t start = pads.at[i], end = pads.at[count + i];
        before[axis] = snug_max(start, 0);
        after[axis] = snug_max(end, 0);
        const int64_t kept = length_of(g, x, axis) + start - before[axis] + end - after[axis];
        require(s, kept >= 0, "it crops more than the length of axis %d", axis);
        x = emit_narrow(g, x, axis, before[axis] - start, kept);
    }
    if (mode == PAD_CONSTANT && is_known_zero(g, fill))
        return zero_padded(g, x, before, after);
    for (int32_t axis = 0; axis < rank && !g->status; axis++)
        if (before[axis] || after[axis])
            x = pad_axis(s, x, axis, (int64_t[]){before[axis], after[axis]}, mode, fill);
    return x;
}

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, HALF_PIXEL_SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, TF_HALF_PIXEL, TF_CROP };
enum { ROUND_DOWN_AT_HALF, ROUND_UP_AT_HALF, ROUND_DOWN, ROUND_UP };

typedef struct resizing {
    int mode, coordinates, rounding;
    bool antialias, exclude_outside, from_pytorch;
    double cubic;
    /* of the axis at hand */
    int64_t from, to;
    double exact; /* `to`, before it was rounded */
    double crop_start, crop_end;
} resizing;

/* Where output `index` lies in the input. */
static double source_of(const resizing *r, int64_t index)
{
    const double i = (double)index, from = (double)r->from, centre = (i + 0.5) * from / r->exact;
    const double last = (double)r->to - 1;
    switch (r->coordinates) {
    case HALF_PIXEL_SYMMETRIC: return centre - 0.5 + from / 2 * (1 - (double)r->to / r->exact);
    case PYTORCH_HALF_PIXEL: return r->to > 1 || r->from_pytorch ? centre - 0.5 : 0;
    case ALIGN_CORNERS: return last > 0 ? i * (from - 1) / last : 0;
    case ASYMMETRIC: return i * from / r->exact;
    case TF_HALF_PIXEL: return centre;
    case TF_CROP: return (r->crop_start + (r->crop_end - r->crop_start) * (last > 0 ? i / last : 0.5)) * (from - 1);
    default: return centre - 0.5;
    }
}

static int64_t inside(const resizing *r, double position)
{
    return position >= (double)r->from ? r->from - 1 : position > 0 ? (int64_t)position : 0;
}

static snug_value resize_nearest(snug_graph *g, snug_value x, int32_t axis, const resizing *r)
{
    int64_t *sources = table_room(g, r->to, sizeof *sources);
    bool repeats = r->to % r->from == 0 && rank_of(g, x) < SNUG_MAX_RANK;
    for (int64_t i = 0; sources && i < r->to; i++) {
        const double at = source_of(r, i), rounded[] = {ceil(at - 0.5), floor(at + 0.5), floor(at), ceil(at)};
        sources[i] = inside(r, rounded[r->rounding]);
        repeats = repeats && sources[i] == i / (r->to / r->from);
    }
    if (!repeats)
        return gathered(g, x, vector_constant(g, SNUG_I64, sources, r->to), axis);
    const snug_value single = unsqueezed(g, x, axis + 1);
    snug_type copies = *snug_type_of(g, single), shape = *snug_type_of(g, x);
    copies.shape[axis + 1] = r->to / r->from;
    shape.shape[axis] = r->to;
    return reshaped(g, expanded(g, single, &copies), &shape);
}

static double filter_weight(const resizing *r, double distance)
{
    const double d = fabs(distance), a = r->cubic;
    if (r->mode == LINEAR)
        return d < 1 ? 1 - d : 0;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
}

static snug_value resize_smoothly(snug_graph *g, snug_value x, int32_t axis, const resizing *r)
{
    const double shrink = (double)r->from / r->exact, width = r->antialias && shrink > 1 ? shrink : 1;
    const int64_t reach = (int64_t)ceil(width * (r->mode == CUBIC ? 2 : 1)), taps = 2 * reach;
    int64_t *sources = table_room(g, taps * r->to, sizeof *sources);
    float *weights = table_room(g, taps * r->to, sizeof *weights);
    if (g->status)
        return SNUG_NO_VALUE;
    for (int64_t i = 0; i < r->to; i++) {
        const double at = source_of(r, i), first = floor(at) - (double)(reach - 1);
        double total = 0;
        for (int64_t k = 0; k < taps; k++) {
            const double position = first + (double)k;
            const bool dropped = r->exclude_outside && (position < 0 || position >= (double)r->from);
            sources[k * r->to + i] = inside(r, position);
            total += weights[k * r->to + i] = dropped ? 0 : (float)filter_weight(r, (position - at) / width);
        }
        for (int64_t k = 0; k < taps && total != 0; k++)
            weights[k * r->to + i] /= (float)total;
    }
    snug_value sum = SNUG_NO_VALUE;
    for (int64_t k = 0; k < taps; k++) {
        const snug_value tap = gathered(g, x, vector_constant(g, SNUG_I64, sources + k * r->to, r->to), axis);
        const snug_value weight = vector_constant(g, SNUG_F32, weights + k * r->to, r->to);
        const snug_value term = emit_binary(g, "mul", tap, along_axis(g, weight, axis, rank_of(g, x)));
        sum = k ? emit_binary(g, "add", sum, term) : term;
    }
    return sum;
}

static snug_value extrapolated(const step *s, snug_value x, int32_t axis, const resizing *r)
{
    snug_graph *g = s->graph;
    uint8_t *within = table_room(g, r->to, 1);
    for (int64_t i = 0; within && i < r->to; i++)
        within[i] = source_of(r, i) >= 0 && source_of(r, i) <= (double)(r->from - 1);
    const snug_value mask = along_axis(g, vector_constant(g, SNUG_BOOL, within, r->to), axis, rank_of(g, x));
    return emit_where(g, mask, x, emit_scalar(g, SNUG_F32, float_attribute(s, "extrapolation_value", 0)));
}

/* The one scale that keeps the aspect ratio, or 0 if each axis has its own. */
static double common_scale(const step *s, ints sizes, ints axes)
{
    const int policy = choice_attribute(s, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller");
    const snug_type *type = input_type(s, 0);
    double common = 0;
    for (int32_t i = 0; policy && i < sizes.count; i++) {
        const double scale =
            (double)sizes.at[i] / (double)type->shape[checked_axis(s, axes.count ? axes.at[i] : i, type->rank)];
        common = i == 0 ? scale : policy == 1 ? fmin(common, scale) : fmax(common, scale);
    }
    return common;
}

static resizing read_resizing(const step *s, bool legacy)
{
    const bool from_pytorch = s->trace->model->from_pytorch;
    resizing r = {
        .mode = choice_attribute(s, "mode", "nearest|linear|cubic"),
        .coordinates = choice_attribute(s, "coordinate_transformation_mode",
                                        "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
                                        "tf_half_pixel_for_nn|tf_crop_and_resize"),
        .rounding = choice_attribute(s, "nearest_mode", "round_prefer_floor|round_prefer_ceil|floor|ceil"),
        .antialias = int_attribute(s, "antialias", 0),
        .exclude_outside = int_attribute(s, "exclude_outside", 0),
        .cubic = float_attribute(s, "cubic_coeff_a", -0.75),
        .from_pytorch = from_pytorch,
    };
    r.exclude_outside |= r.antialias && from_pytorch;
    if (legacy) {
        r.coordinates = ASYMMETRIC;
        r.rounding = ROUND_DOWN;
    }
    return r;
}

static snug_value resize(const step *s)
{
    snug_graph *g = s->graph;
    const bool legacy = s->variant || s->opset < 11;
    resizing r = read_resizing(s, legacy);
    const floats scales = floats_argument(s, "scales", legacy ? 1 : 2);
    const floats crop = r.coordinates == TF_CROP ? floats_argument(s, "roi", 1) : (floats){0};
    const ints sizes = lengths_argument(s, "sizes", 3), axes = ints_argument(s, "axes", -1);
    snug_value x = r.mode == NEAREST && !crop.count ? input(s, 0) : emit_cast(g, input(s, 0), SNUG_F32);
    const int32_t count = axes.count ? axes.count : rank_of(g, x);
    require(s, (sizes.count ? sizes.count : scales.count) == count, "it needs %d scales or sizes", count);
    if (!require(s, r.coordinates != TF_CROP || crop.count == 2 * count, "roi needs %d numbers", 2 * count))
        return SNUG_NO_VALUE;

    const double common = common_scale(s, sizes, axes);
    for (int32_t i = count - 1; i >= 0 && !g->status; i--) {
        const int32_t axis = checked_axis(s, axes.count ? axes.at[i] : i, rank_of(g, x));
        const double from = (double)(r.from = length_of(g, x, axis));
        r.exact = common != 0 ? common * from : sizes.count ? (double)sizes.at[i] : scales.at[i] * from;
        r.crop_start = crop.count ? crop.at[i] : 0;
        r.crop_end = crop.count ? crop.at[count + i] : 1;
        if (r.exact == from && r.crop_start == 0 && r.crop_end == 1)
            continue;
        /* In float32, so that a scale such as 0.7 gives the length that it gave its author. */
        const double to = common != 0 ? round(r.exact) : sizes.count ? r.exact : floorf((float)r.exact);
        if (!require(s, from > 0 && to >= 1 && to <= ONNX_MAX_LIST, "axis %d cannot go from %g to %g", axis, from, to))
            break;
        r.to = (int64_t)to;
        x = (r.mode == NEAREST ? resize_nearest : resize_smoothly)(g, x, axis, &r);
        x = crop.count ? extrapolated(s, x, axis, &r) : x;
    }
    return emit_cast(g, x, input_type(s, 0)->dtype);
}

static snug_value grid_sample(const step *s)
{
    static const char *const modes[] = {"linear", "linear", "nearest", "cubic", "cubic"};
    static const char *const paddings[] = {"zeros", "border", "reflection"};
    const int mode = choice_attribute(s, "mode", "linear|bilinear|nearest|cubic|bicubic");
    const int padding = choice_attribute(s, "padding_mode", "zeros|border|reflection");
    return s->graph->add(s->graph, "grid_sample", SNUG_VALUES(input(s, 0), input(s, 1)),
                         SNUG_ATTRS(SNUG_STRING("mode", modes[mode]), SNUG_STRING("padding", paddings[padding]),
                                    SNUG_FLAG("align_corners", int_attribute(s, "align_corners", 0))));
}

const translator resizing_translators[] = {
    TRANSLATOR("GridSample", grid_sample, 2),
    TRANSLATOR("Pad", pad, 1, .constant_inputs = INPUT(1) | INPUT(3)),
    TRANSLATOR("Resize", resize, 1, .constant_inputs = INPUT(1) | INPUT(2) | INPUT(3)),
    TRANSLATOR("Upsample", resize, 1, .variant = "legacy", .constant_inputs = INPUT(1)),
    {0},
};
