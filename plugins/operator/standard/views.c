/* Operators whose outputs lie in their input's memory. */
#include "splits/splits.h"

static void copy_strides(snug_graph *graph, const snug_node *node, const int64_t *input_strides, snug_view *out_view)
{
    *out_view = (snug_view){0};
    for (int32_t axis = 0; axis < input_type(graph, node, 0)->rank; axis++)
        out_view->strides[axis] = input_strides[axis];
}

static int32_t infer_reshape(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return read_shape(graph, node, out_types) &&
           REQUIRE(snug_type_elements(out_types) == snug_type_elements(input_type(graph, node, 0)),
                   "%s has another number of elements", snug_show_type(out_types).text);
}

/* From the innermost axis out, each new axis is cut from a run of old axes that step evenly through memory. */
static int32_t view_reshape(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                            snug_view *out_view)
{
    const snug_type *from = input_type(graph, node, 0), *to = snug_type_of(graph, node->output + output);
    const bool empty = snug_type_elements(from) == 0;
    int32_t next_old = from->rank - 1;
    int64_t run = 1, stride = 1; /* the elements left in the run, and the stride between them */
    *out_view = (snug_view){0};
    for (int32_t axis = to->rank - 1; axis >= 0; axis--) {
        const int64_t length = to->shape[axis];
        for (; !empty && run % length != 0; next_old--) {
            if (from->shape[next_old] == 1)
                continue;
            if (run == 1)
                stride = input_strides[next_old];
            else if (input_strides[next_old] != run * stride)
                return 0;
            run *= from->shape[next_old];
        }
        out_view->strides[axis] = stride;
        stride *= length;
        run /= empty ? 1 : length;
    }
    return 1;
}

GRADIENT(reshape, reshape_to(graph, dy, *snug_type_of(graph, x)))

static int32_t infer_transpose(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, 0);
    if (!check_dtype(graph, node, 0, ANY_DTYPE) || !check_list(graph, node, "axes", x->rank, 0, x->rank - 1) ||
        !check_axes(graph, node, x->rank))
        return 0;
    out_types[0] = *x;
    for (int32_t axis = 0; axis < x->rank; axis++)
        out_types->shape[axis] = x->shape[snug_attr_ints(node->attrs, "axes")[axis]];
    return 1;
}

static int32_t view_transpose(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                              snug_view *out_view)
{
    (void)output;
    *out_view = (snug_view){0};
    for (int32_t axis = 0; axis < input_type(graph, node, 0)->rank; axis++)
        out_view->strides[axis] = input_strides[snug_attr_ints(node->attrs, "axes")[axis]];
    return 1;
}

static snug_value transpose_back(snug_graph *graph, const snug_node *node, snug_value dy)
{
    int64_t inverse[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < input_type(graph, node, 0)->rank; axis++)
        inverse[snug_attr_ints(node->attrs, "axes")[axis]] = axis;
    return emit_transpose(graph, dy, inverse);
}

GRADIENT(transpose, transpose_back(graph, node, dy))

static int32_t infer_slice(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return read_shape(graph, node, out_types) && check_slice(graph, node, input_type(graph, node, 0), out_types);
}

static int32_t view_slice(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                          snug_view *out_view)
{
    const snug_type *part = snug_type_of(graph, node->output + output);
    copy_strides(graph, node, input_strides, out_view);
    for (int32_t axis = 0; axis < part->rank && snug_type_elements(part) > 0; axis++) {
        out_view->offset += snug_attr_ints(node->attrs, "starts")[axis] * input_strides[axis];
        if (part->shape[axis] > 1) /* a step that is never taken may be huge */
            out_view->strides[axis] *= snug_attr_ints(node->attrs, "steps")[axis];
    }
    return 1;
}

GRADIENT(slice,
         add_related(graph, node, "unslice", SNUG_VALUES(dy), SNUG_ATTRS(shape_attribute(snug_type_of(graph, x)))))

static int32_t infer_expand(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    snug_type widened = *input_type(graph, node, 0);
    return read_shape(graph, node, out_types) &&
           REQUIRE(broadcast_into(&widened, out_types) && snug_type_same_shape(&widened, out_types),
                   "the input does not broadcast to %s", snug_show_type(out_types).text);
}

static int32_t view_expand(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                           snug_view *out_view)
{
    const snug_type *from = input_type(graph, node, 0), *to = snug_type_of(graph, node->output + output);
    const int32_t added = to->rank - from->rank;
    *out_view = (snug_view){0};
    for (int32_t axis = 0; axis < from->rank; axis++)
        if (from->shape[axis] == to->shape[added + axis])
            out_view->strides[added + axis] = input_strides[axis];
    return 1;
}

GRADIENT(expand, emit_sum_to(graph, dy, snug_type_of(graph, x)))

static int32_t infer_split(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    const snug_type *x = input_type(graph, node, 0);
    const int32_t count = snug_attr_get(node->attrs, "sizes")->count;
    if (!check_dtype(graph, node, 0, ANY_DTYPE) || !check_axis(graph, node, x->rank) ||
        !REQUIRE(count > 0, "`sizes` is empty") || !check_list(graph, node, "sizes", count, 0, MAX_ELEMENTS))
        return 0;
    const int64_t *sizes = snug_attr_ints(node->attrs, "sizes"), length = x->shape[axis_of(node)];
    int64_t total = 0;
    for (int32_t i = 0; i < count && total <= length; i++) {
        total += sizes[i];
        if (i < capacity) {
            out_types[i] = *x;
            out_types[i].shape[axis_of(node)] = sizes[i];
        }
    }
    return REQUIRE(total == length, "`sizes` must add up to %" PRId64 ", the length of axis %d", length, axis_of(node))
               ? count
               : 0;
}

static int32_t view_split(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                          snug_view *out_view)
{
    const int64_t *sizes = snug_attr_ints(node->attrs, "sizes");
    int64_t start = 0;
    for (int32_t i = 0; i < output; i++)
        start += sizes[i];
    copy_strides(graph, node, input_strides, out_view);
    if (snug_type_elements(snug_type_of(graph, node->output + output)) > 0)
        out_view->offset = start * input_strides[axis_of(node)];
    return 1;
}

static void split_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                           const uint8_t *wanted, snug_value *out_input_gradients)
{
    snug_value *parts = wanted[0] ? graph->allocate(graph, node->output_count * (int64_t)sizeof *parts) : NULL;
    if (!parts)
        return;
    for (int32_t i = 0; i < node->output_count; i++)
        parts[i] =
            output_gradients[i] ? output_gradients[i] : emit_filled(graph, snug_type_of(graph, node->output + i), 0);
    out_input_gradients[0] =
        add_related(graph, node, "concat", (snug_values){parts, node->output_count}, SNUG_NO_ATTRS);
}

int32_t view_whole(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                   snug_view *out_view)
{
    (void)output;
    copy_strides(graph, node, input_strides, out_view);
    return 1;
}

static const snug_option shape_attributes[] = {REQUIRED("shape", INTS, .help = "the output's"), {0}};
static const snug_option transpose_attributes[] = {REQUIRED("axes", INTS, .help = "a permutation"), {0}};
static const snug_option slice_attributes[] = {SLICE_ATTRIBUTES, REQUIRED("shape", INTS, .help = "the output's"), {0}};
static const snug_option split_attributes[] = {
    REQUIRED("axis", INT, .help = "the axis to cut"), REQUIRED("sizes", INTS, .help = "the length of each part"), {0}};

const snug_operator view_operators[] = {
    OPERATOR("reshape", "x -> y", "The same elements in row-major order, with another shape.", 1, 1, infer_reshape,
             FOLLOWS, .attributes = shape_attributes, .gradient = reshape_gradient, .view = view_reshape,
             SPLITS(reshape, resized)),
    OPERATOR("transpose", "x -> y", "Axis k of y is axis `axes[k]` of x.", 1, 1, infer_transpose, FOLLOWS,
             .attributes = transpose_attributes, .gradient = transpose_gradient, .view = view_transpose,
             .split = split_transpose),
    OPERATOR("slice", "x -> y", "`y[i] = x[starts + i * steps]` along every axis.", 1, 1, infer_slice, FOLLOWS,
             .attributes = slice_attributes, .gradient = slice_gradient, .view = view_slice, SPLITS(slice, resized)),
    OPERATOR("expand", "x -> y", "Broadcasts x to `shape`, which may add leading axes.", 1, 1, infer_expand, FOLLOWS,
             .attributes = shape_attributes, .gradient = expand_gradient, .view = view_expand, SPLITS(expand, resized)),
    OPERATOR("split", "x -> parts...", "Cuts x into consecutive parts along an axis.", 1, 1, infer_split, FOLLOWS,
             .attributes = split_attributes, .gradient = split_gradient, .view = view_split, SPLITS(any_axis, resized)),
    OPERATOR("detach", "x -> y", "x itself, through which no gradient flows.", 1, 1, infer_like_input, FOLLOWS,
             .gradient = zero_gradient, .view = view_whole, .split = split_any_axis),
    OPERATOR("batch_dependent", "x -> y",
             "x itself. A model marks with it a result that depends on the batch's size, so that no batch is split.", 1,
             1, infer_like_input, FOLLOWS, .traits = SNUG_OP_MIXES_SAMPLES, .gradient = reshape_gradient,
             .view = view_whole, .split = split_any_axis),
    {0}};
