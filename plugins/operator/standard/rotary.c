/* Rotary positions (Su et al. 2021), with each feature of a head's first half paired with that of its second. */
#include "splits/splits.h"

enum { X, COS, SIN };

static int32_t infer_rotary(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, X);
    if (!check_dtype(graph, node, X, FLOATS) || !check_rank(graph, node, X, 4, 4) ||
        !REQUIRE(x->shape[3] % 2 == 0, "the last axis of x must have an even length"))
        return 0;
    const int64_t samples = input_type(graph, node, COS)->shape[0] == 1 ? 1 : x->shape[0];
    const snug_type angles = {SNUG_F32, 4, {samples, 1, x->shape[2], x->shape[3] / 2}};
    out_types[0] = *x;
    return check_type(graph, node, COS, angles) && check_type(graph, node, SIN, angles);
}

typedef struct halves {
    snug_value first, second;
} halves;

static halves halves_of(snug_graph *graph, snug_value x)
{
    const int64_t half = snug_type_of(graph, x)->shape[3] / 2;
    const snug_value wide = widen(graph, x), first = emit_narrow(graph, wide, 3, 0, half);
    return (halves){first, emit_narrow(graph, wide, 3, half, half)};
}

/* `a * b`, and `c * d` added or taken away. */
static snug_value combine(snug_graph *graph, snug_value a, snug_value b, bool adds, snug_value c, snug_value d)
{
    const snug_value left = times(graph, a, b);
    return (adds ? plus : minus)(graph, left, times(graph, c, d));
}

static void decompose_rotary(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const halves x = halves_of(graph, input(node, X));
    const snug_value cos = input(node, COS), sin = input(node, SIN);
    const bool inverse = snug_attr_int(node->attrs, "inverse");
    const snug_value first = combine(graph, x.first, cos, inverse, x.second, sin);
    const snug_value second = combine(graph, x.second, cos, !inverse, x.first, sin);
    const snug_value y = graph->add(graph, "concat", SNUG_VALUES(first, second), SNUG_ATTRS(SNUG_INT("axis", 3)));
    out_outputs[0] = cast_like(graph, y, input(node, X));
}

static void rotary_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                            const uint8_t *wanted, snug_value *out_input_gradients)
{
    const bool inverse = snug_attr_int(node->attrs, "inverse");
    if (wanted[X])
        out_input_gradients[X] =
            graph->add(graph, "rotary", SNUG_VALUES(output_gradients[0], input(node, COS), input(node, SIN)),
                       SNUG_ATTRS(SNUG_FLAG("inverse", !inverse)));
    if (!wanted[COS] && !wanted[SIN])
        return;
    const halves x = halves_of(graph, input(node, X)), dy = halves_of(graph, output_gradients[0]);
    const snug_type *angles = input_type(graph, node, COS);
    out_input_gradients[COS] = emit_sum_to(graph, combine(graph, dy.first, x.first, true, dy.second, x.second), angles);
    const snug_value across = emit_sum_to(graph, combine(graph, dy.second, x.first, false, dy.first, x.second), angles);
    out_input_gradients[SIN] = scaled(graph, across, inverse ? -1 : 1);
}

static const snug_option rotary_attributes[] = {
    SNUG_OPTION("inverse", BOOL, "false", .help = "rotate backwards, as if sin were negated"), {0}};

const snug_operator rotary_operators[] = {
    OPERATOR("rotary", "x, cos, sin -> y",
             "For x [B, H, S, D], whose last axis has the halves a and b, and cos and sin [1 or B, 1, S, D / 2]: y has "
             "the halves `a * cos - b * sin` and `b * cos + a * sin`.",
             3, 3, infer_rotary, FOLLOWS, .float32_inputs = BIT(COS) | BIT(SIN), .attributes = rotary_attributes,
             .gradient = rotary_gradient, .decompose = decompose_rotary, .split = split_rotary),
    {0}};
