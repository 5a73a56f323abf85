/* Operators that move elements to places that are known when the step is planned. */
#include "splits/splits.h"

GRADIENT(copy, dy)

static int32_t infer_cast(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const int64_t to = snug_attr_int(node->attrs, "to");
    out_types[0] = with_dtype(input_type(graph, node, 0), (snug_dtype)to);
    return check_dtype(graph, node, 0, ANY_DTYPE) &&
           REQUIRE(to >= SNUG_F32 && to <= SNUG_BOOL, "`to` is %" PRId64 ", which is no dtype that a graph can hold",
                   to);
}

GRADIENT(cast, cast_like(graph, dy, x))

static int32_t infer_concat(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *input_type(graph, node, 0);
    if (!check_dtype(graph, node, 0, ANY_DTYPE) || !check_axis(graph, node, out_types->rank))
        return 0;
    const int32_t axis = axis_of(node);
    for (int32_t i = 1; i < node->inputs.count; i++) {
        const snug_type *part = input_type(graph, node, i);
        snug_type wanted = *out_types;
        wanted.shape[axis] = part->shape[axis];
        if (!check_dtype_like(graph, node, i, 0) ||
            !REQUIRE(snug_type_same_shape(part, &wanted), "input %d, %s, may differ from input 0 only along axis %d", i,
                     snug_show_type(part).text, axis))
            return 0;
        out_types->shape[axis] += part->shape[axis];
        if (!check_size(graph, node, out_types))
            return 0;
    }
    return 1;
}

static void concat_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                            const uint8_t *wanted, snug_value *out_input_gradients)
{
    int64_t start = 0;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        const int64_t length = input_type(graph, node, i)->shape[axis_of(node)];
        if (wanted[i])
            out_input_gradients[i] = emit_narrow(graph, output_gradients[0], axis_of(node), start, length);
        start += length;
    }
}

static int32_t infer_unslice(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return read_shape(graph, node, out_types) && check_slice(graph, node, out_types, input_type(graph, node, 0));
}

GRADIENT(unslice,
         add_related(graph, node, "slice", SNUG_VALUES(dy), SNUG_ATTRS(shape_attribute(snug_type_of(graph, x)))))

static const snug_option cast_attributes[] = {REQUIRED("to", INT, .help = "a `snug_dtype` other than float64"), {0}};
static const snug_option concat_attributes[] = {REQUIRED("axis", INT, .help = "the axis to join along"), {0}};
static const snug_option unslice_attributes[] = {
    SLICE_ATTRIBUTES, REQUIRED("shape", INTS, .help = "the output's"), {0}};

const snug_operator movement_operators[] = {
    OPERATOR("copy", "x -> y",
             "x in memory of its own. The host changes layouts with it, so a device needs a kernel that takes any "
             "strides in and any dense strides out.",
             1, 1, infer_like_input, ELEMENTWISE, FOLLOWS, .gradient = copy_gradient),
    OPERATOR("cast", "x -> y",
             "Converts the dtype. To floating point it rounds to nearest, ties to even; from floating point to an "
             "integer it truncates; to bool it gives `x != 0`.",
             1, 1, infer_cast, ELEMENTWISE, FOLLOWS, .attributes = cast_attributes, .gradient = cast_gradient),
    OPERATOR("concat", "parts... -> y", "Joins the inputs along an axis, in order.", 1, SNUG_ANY_INPUTS, infer_concat,
             FOLLOWS, .attributes = concat_attributes, .gradient = concat_gradient, .split = split_any_axis),
    OPERATOR("unslice", "x -> y", "Zeros, except that `y[starts + i * steps] = x[i]` along every axis.", 1, 1,
             infer_unslice, FOLLOWS, .attributes = unslice_attributes, .gradient = unslice_gradient,
             SPLITS(slice, resized)),
    {0}};
