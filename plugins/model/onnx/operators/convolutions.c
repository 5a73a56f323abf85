/* Convolutions and pools. */
#include "../step.h"
#include "common/util.h"

enum { MOST_SPATIAL = 3, LARGEST_SETTING = 1 << 20 };
enum { PADS_GIVEN, PADS_SAME_UPPER, PADS_SAME_LOWER, PADS_VALID };

typedef struct window {
    int32_t rank; /* spatial */
    int padding;
    int64_t kernel[MOST_SPATIAL], strides[MOST_SPATIAL], dilations[MOST_SPATIAL];
    int64_t pads[2 * MOST_SPATIAL]; /* `rank` starts, then `rank` ends */
} window;

#define WINDOW_ATTRS(w)                                                                           \
    SNUG_INTS("strides", (w).strides, (w).rank), SNUG_INTS("dilations", (w).dilations, (w).rank), \
        SNUG_INTS("pads", (w).pads, 2 * (w).rank)

/* `least` is also the default. */
static void read_settings(const step *s, const char *name, int32_t count, int64_t least, int64_t *out)
{
    const ints given = ints_argument(s, name, -1);
    require(s, given.count == 0 || given.count == count, "%s needs %d numbers, and has %d", name, count, given.count);
    for (int32_t i = 0; i < count; i++) {
        const bool usable =
            given.count == count && require(s, given.at[i] >= least && given.at[i] <= LARGEST_SETTING,
                                            "%s must be from %d to %d", name, (int)least, LARGEST_SETTING);
        out[i] = usable ? given.at[i] : least;
    }
}

static int64_t extent(const window *w, int32_t axis)
{
    return (w->kernel[axis] - 1) * w->dilations[axis] + 1;
}

static void share_padding(window *w, int32_t axis, int64_t total)
{
    const int64_t half = total >= 0 ? total / 2 : (total - 1) / 2;
    w->pads[axis] = w->padding == PADS_SAME_UPPER ? half : total - half;
    w->pads[w->rank + axis] = total - w->pads[axis];
}

static bool pads_itself(const window *w)
{
    return w->padding == PADS_SAME_UPPER || w->padding == PADS_SAME_LOWER;
}

static window read_window(const step *s, const snug_type *weight)
{
    const snug_type *x = input_type(s, 0);
    window w = {.padding = choice_attribute(s, "auto_pad", "NOTSET|SAME_UPPER|SAME_LOWER|VALID")};
    if (!require(s, x->rank > 2 && x->rank <= 2 + MOST_SPATIAL, "its input must have 3 to 5 axes, and has %d",
                 x->rank) ||
        !require(s, !weight || weight->rank == x->rank, "its weight must have as many axes as its input"))
        return w;
    w.rank = x->rank - 2;
    if (weight)
        memcpy(w.kernel, weight->shape + 2, (size_t)w.rank * sizeof *w.kernel);
    else if (require(s, attribute(s, "kernel_shape"), "it has no kernel_shape"))
        read_settings(s, "kernel_shape", w.rank, 1, w.kernel);
    read_settings(s, "strides", w.rank, 1, w.strides);
    read_settings(s, "dilations", w.rank, 1, w.dilations);
    if (w.padding == PADS_GIVEN)
        read_settings(s, "pads", 2 * w.rank, 0, w.pads);
    for (int32_t axis = 0; axis < w.rank && pads_itself(&w); axis++) {
        const int64_t length = x->shape[2 + axis], stride = w.strides[axis];
        const int64_t total = (length - 1) / stride * stride + extent(&w, axis) - length;
        share_padding(&w, axis, snug_max(total, 0));
    }
    return w;
}

static snug_value convolution(const step *s)
{
    const window w = read_window(s, input_type(s, 1));
    return s->graph->add(s->graph, "conv", SNUG_VALUES(input(s, 0), input(s, 1), input(s, 2)),
                         SNUG_ATTRS(WINDOW_ATTRS(w), SNUG_INT("groups", int_attribute(s, "group", 1))));
}

static snug_value transposed_convolution(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *x = input_type(s, 0), *weight = input_type(s, 1);
    window w = read_window(s, weight);
    const ints wanted = lengths_argument(s, "output_shape", -1);
    const int64_t groups = int_attribute(s, "group", 1);
    int64_t extra[MOST_SPATIAL], before[SNUG_MAX_RANK] = {0}, after[SNUG_MAX_RANK] = {0};
    read_settings(s, "output_padding", w.rank, 0, extra);
    require(s, groups >= 1 && groups <= x->shape[1], "group must be from 1 to the number of channels");
    if (!require(s, wanted.count == 0 || wanted.count >= w.rank, "output_shape needs %d numbers", w.rank))
        return SNUG_NO_VALUE;

    snug_type shape = {.rank = x->rank, .shape = {x->shape[0], weight->shape[1] * groups}};
    for (int32_t axis = 0; axis < w.rank; axis++) {
        const int64_t length = x->shape[2 + axis], reach = (length - 1) * w.strides[axis] + extent(&w, axis);
        int64_t *start = &w.pads[axis], *end = &w.pads[w.rank + axis];
        if (wanted.count || pads_itself(&w)) {
            const int64_t total = reach + extra[axis] -
                                  (wanted.count ? wanted.at[wanted.count - w.rank + axis] : length * w.strides[axis]);
            share_padding(&w, axis, total);
        }
        *end -= extra[axis];
        /* What lies beyond the kernel's reach is zero. */
        before[2 + axis] = *start < 0 ? -*start : 0;
        after[2 + axis] = *end < 0 ? -*end : 0;
        *start += before[2 + axis];
        *end += after[2 + axis];
        shape.shape[2 + axis] = reach - *start - *end;
    }
    const snug_value y =
        g->add(g, "conv_grad_input", SNUG_VALUES(input(s, 0), input(s, 1)),
               SNUG_ATTRS(WINDOW_ATTRS(w), SNUG_INT("groups", groups), SNUG_INTS("shape", shape.shape, shape.rank)));
    const snug_value padded = zero_padded(g, y, before, after);
    return input(s, 2) ? emit_binary(g, "add", padded, along_axis(g, input(s, 2), 1, x->rank)) : padded;
}

static snug_value pooled(const step *s, snug_value x, const window *w, const char *op, bool count_pad)
{
    const bool ceil_mode = int_attribute(s, "ceil_mode", 0) && w->padding == PADS_GIVEN;
    snug_attrs attrs = SNUG_ATTRS(WINDOW_ATTRS(*w), SNUG_INTS("kernel", w->kernel, w->rank),
                                  SNUG_FLAG("ceil_mode", ceil_mode), SNUG_FLAG("count_pad", count_pad));
    attrs.count -= strcmp(op, "max_pool") == 0;
    return s->graph->add(s->graph, op, SNUG_VALUES(x), attrs);
}

/* Where tap `tap` of the window at `spot` reads. One that is in the padding repeats its nearest neighbour that is not.
 */
static int64_t tap_position(const window *w, int32_t axis, int64_t length, int64_t spot, int64_t tap)
{
    const int64_t gap = w->dilations[axis];
    int64_t position = spot * w->strides[axis] - w->pads[axis] + tap * gap;
    if (position < 0)
        position += (gap - 1 - position) / gap * gap;
    if (position >= length)
        position -= (position - length + gap) / gap * gap;
    return position;
}

/* For each window and tap, its index within one channel. */
static snug_value tap_table(snug_graph *g, const window *w, const snug_type *x, const snug_type *y, bool column_major)
{
    snug_type shape = {.dtype = SNUG_I64};
    push_axis(g, &shape, span_of(y, 2, y->rank));
    push_axis(g, &shape, w->kernel[0] * (w->rank > 1 ? w->kernel[1] : 1) * (w->rank > 2 ? w->kernel[2] : 1));
    int64_t *table = table_room(g, snug_type_elements(&shape), sizeof *table);
    for (int64_t i = 0; table && i < snug_type_elements(&shape); i++) {
        int64_t spot = i / shape.shape[1], tap = i % shape.shape[1];
        for (int32_t axis = w->rank - 1; axis >= 0; axis--) {
            const int64_t position =
                tap_position(w, axis, x->shape[2 + axis], spot % y->shape[2 + axis], tap % w->kernel[axis]);
            table[i] += position * (column_major ? span_of(x, 2, 2 + axis) : span_of(x, 3 + axis, x->rank));
            spot /= y->shape[2 + axis];
            tap /= w->kernel[axis];
        }
    }
    return g->constant(g, &shape, table);
}

static snug_value places_of_maxima(const step *s, snug_value x, const window *w, const snug_type *y)
{
    snug_graph *g = s->graph;
    const snug_type *type = snug_type_of(g, x);
    const int64_t plane = span_of(type, 2, type->rank), planes = span_of(type, 0, 2);
    const snug_value taps = tap_table(g, w, type, y, false);
    const snug_value windows = gathered(g, reshaped(g, x, SHAPE(y->shape[0], y->shape[1], plane)), taps, 2);
    const snug_value starts = counting(g, 0, length_of(g, taps, 1), length_of(g, taps, 0));
    const snug_value chosen = emit_binary(g, "add", first_maximum(g, windows, 3, false), starts);
    const snug_value names = int_attribute(s, "storage_order", 0) ? tap_table(g, w, type, y, true) : taps;
    const snug_value within = gathered(g, along_axis(g, names, 0, 1), chosen, 0);
    const snug_value offsets = reshaped(g, counting(g, 0, plane, planes), SHAPE(y->shape[0], y->shape[1], 1));
    return reshaped(g, emit_binary(g, "add", within, offsets), y);
}

static snug_value max_pool(const step *s)
{
    snug_graph *g = s->graph;
    const window w = read_window(s, NULL);
    const snug_value x = emit_cast(g, input(s, 0), SNUG_F32), y = pooled(s, x, &w, "max_pool", false);
    if (output_is_used(s, 1) && !g->status)
        set_output(s, 1, places_of_maxima(s, x, &w, snug_type_of(g, y)));
    return emit_cast(g, y, input_type(s, 0)->dtype);
}

static snug_value max_unpool(const step *s)
{
    snug_graph *g = s->graph;
    const window w = read_window(s, NULL);
    const snug_type *x = input_type(s, 0), wanted = shape_argument(s, "output_shape", 2);
    snug_type shape = {.dtype = x->dtype};
    push_axes(g, &shape, x, 0, 2);
    for (int32_t axis = 0; axis < w.rank; axis++)
        push_axis(g, &shape,
                  (x->shape[2 + axis] - 1) * w.strides[axis] + w.kernel[axis] - w.pads[axis] - w.pads[w.rank + axis]);
    /* ONNX's indexes are into the shape that the window implies, and PyTorch's into the shape that is asked for. */
    if (wanted.rank && s->trace->model->from_pytorch)
        shape = wanted;
    int64_t before[SNUG_MAX_RANK] = {0}, after[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < wanted.rank; axis++)
        require(s, (after[axis] = wanted.shape[axis] - shape.shape[axis]) >= 0, "output_shape is too small");

    const snug_value zeros = emit_filled(g, &(snug_type){x->dtype, 1, {snug_type_elements(&shape)}}, 0);
    const snug_value places = along_axis(g, input(s, 1), 0, 1), values = along_axis(g, input(s, 0), 0, 1);
    const snug_value y =
        g->add(g, "scatter_elements", SNUG_VALUES(zeros, places, values), SNUG_ATTRS(SNUG_INT("axis", 0)));
    return zero_padded(g, reshaped(g, y, &shape), before, after);
}

static snug_value average_pool(const step *s)
{
    const window w = read_window(s, NULL);
    return pooled(s, input(s, 0), &w, "avg_pool", int_attribute(s, "count_include_pad", 0));
}

static snug_value global_pool(const step *s)
{
    const uint32_t axes = axis_range(2, input_type(s, 0)->rank);
    return s->variant ? emit_reduce(s->graph, s->variant, input(s, 0), axes, true)
                      : mean_over(s->graph, input(s, 0), axes, true);
}

static snug_value global_lp_pool(const step *s)
{
    return norm_over(s->graph, input(s, 0), axis_range(2, input_type(s, 0)->rank), true, int_attribute(s, "p", 2));
}

static snug_value local_response_norm(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0);
    const snug_type *type = input_type(s, 0);
    int64_t size;
    read_settings(s, "size", 1, 1, &size);
    require(s, type->rank >= 2, "its input has no channels");
    const window w = {2, PADS_GIVEN, {size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0, size / 2, 0}};
    const snug_value squares = reshaped(g, emit_binary(g, "mul", x, x),
                                        SHAPE(type->shape[0], 1, type->shape[1], span_of(type, 2, type->rank)));
    const snug_value mean = reshaped(g, pooled(s, squares, &w, "avg_pool", true), type);
    const snug_value base =
        emit_with_scalar(g, "add", times(g, mean, float_attribute(s, "alpha", 1e-4)), float_attribute(s, "bias", 1));
    return emit_binary(g, "div", x, emit_with_scalar(g, "pow", base, float_attribute(s, "beta", 0.75)));
}

const translator convolution_translators[] = {
    TRANSLATOR("Conv", convolution, 2, .weight_inputs = INPUT(1) | INPUT(2)),
    TRANSLATOR("ConvTranspose", transposed_convolution, 2, .weight_inputs = INPUT(1) | INPUT(2)),
    TRANSLATOR("AveragePool", average_pool, 1),
    TRANSLATOR("MaxPool", max_pool, 1),
    TRANSLATOR("MaxUnpool", max_unpool, 2, .constant_inputs = INPUT(2)),
    TRANSLATOR("GlobalAveragePool", global_pool, 1),
    TRANSLATOR("GlobalMaxPool", global_pool, 1, .variant = "max"),
    TRANSLATOR("GlobalLpPool", global_lp_pool, 1),
    TRANSLATOR("LRN", local_response_norm, 1),
    {0},
};
