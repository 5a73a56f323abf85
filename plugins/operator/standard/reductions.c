/* Operators that combine the elements along axes. */
#include "splits/splits.h"

uint32_t reduced_axes(const snug_node *node)
{
    const snug_attr *list = snug_attr_get(node->attrs, "axes");
    uint32_t axes = 0;
    for (int32_t i = 0; i < list->count; i++)
        axes |= BIT(((const int64_t *)list->data)[i]);
    return axes;
}

static int32_t infer_extreme(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, 0);
    if (!check_dtype(graph, node, 0, ANY_DTYPE) || !check_axes(graph, node, x->rank))
        return 0;
    out_types[0] = reduced_type(x, reduced_axes(node), snug_attr_int(node->attrs, "keep"));
    return 1;
}

static int32_t infer_total(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return check_dtype(graph, node, 0, NUMBERS) && infer_extreme(graph, node, out_types, capacity);
}

/* Gives a value of the output's shape the reduced axes again, with length 1. */
static snug_value with_kept_axes(snug_graph *graph, const snug_node *node, snug_value value)
{
    return reshape_to(graph, value, reduced_type(input_type(graph, node, 0), reduced_axes(node), true));
}

static snug_value count_along_axes(snug_graph *graph, const snug_node *node, snug_value condition)
{
    return emit_reduce(graph, "sum", widen(graph, condition), reduced_axes(node), true);
}

static snug_value share_among_ties(snug_graph *graph, const snug_node *node, snug_value dy)
{
    const snug_value wins = emit_binary(graph, "equal", input(node, 0), with_kept_axes(graph, node, node->output));
    const snug_value share =
        over(graph, widen(graph, with_kept_axes(graph, node, dy)), count_along_axes(graph, node, wins));
    return keep_where(graph, wins, cast_like(graph, share, dy));
}

/* For each element, the product of the others, found without dividing by zero. */
static snug_value product_of_others(snug_graph *graph, const snug_node *node, snug_value x)
{
    const snug_value is_zero = emit_with_scalar(graph, "equal", x, 0), nonzero = fill_where(graph, is_zero, 1, x);
    const snug_value no_other_zero =
        emit_binary(graph, "equal", count_along_axes(graph, node, is_zero), widen(graph, is_zero));
    const snug_value whole = emit_reduce(graph, "prod", nonzero, reduced_axes(node), true);
    return keep_where(graph, no_other_zero, over(graph, whole, nonzero));
}

GRADIENT(sum, emit_expand(graph, with_kept_axes(graph, node, dy), snug_type_of(graph, x)->shape,
                          snug_type_of(graph, x)->rank))
GRADIENT(extreme, share_among_ties(graph, node, dy))
GRADIENT(prod, times(graph, with_kept_axes(graph, node, dy), product_of_others(graph, node, x)))

static int32_t infer_argmax(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, 0);
    if (!check_dtype(graph, node, 0, ANY_DTYPE) || !check_axis(graph, node, x->rank))
        return 0;
    out_types[0] = reduced_type(x, BIT(axis_of(node)), snug_attr_int(node->attrs, "keep"));
    out_types->dtype = SNUG_I64;
    return REQUIRE(x->shape[axis_of(node)] > 0 || snug_type_elements(out_types) == 0,
                   "axis %d is empty, so it has no largest element", axis_of(node));
}

static int32_t infer_top_k(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, 0);
    const int64_t k = snug_attr_int(node->attrs, "k");
    if (!check_dtype(graph, node, 0, NUMBERS) || !check_axis(graph, node, x->rank))
        return 0;
    out_types[0] = with_dtype(x, SNUG_I64);
    out_types->shape[axis_of(node)] = k;
    return REQUIRE(k >= 1 && k <= x->shape[axis_of(node)],
                   "`k` is %" PRId64 ", but must be from 1 to the axis's length", k);
}

/* Picks the best that is left, k times. */
static void decompose_top_k(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    enum { MOST_PASSES = 4096 };
    const snug_value x = input(node, 0);
    const snug_type *type = snug_type_of(graph, x);
    const int32_t axis = axis_of(node);
    const int64_t k = snug_attr_int(node->attrs, "k");
    if (!REQUIRE(k <= MOST_PASSES, "only the cpu kernels take a `k` above %d", MOST_PASSES))
        return;
    snug_value *picks = graph->allocate(graph, k * (int64_t)sizeof *picks);
    if (!picks)
        return;
    const snug_value places = positions(graph, type->shape[axis], type->rank - 1 - axis);
    const bool real = snug_dtype_is_float(type->dtype);
    const snug_value worst =
        real ? emit_scalar(graph, type->dtype, -INFINITY) : emit_reduce(graph, "min", x, BIT(axis), true);
    const snug_value is_nan = real ? emit_unary(graph, "is_nan", x) : emit_scalar(graph, SNUG_BOOL, 0);
    snug_value open = emit_scalar(graph, SNUG_BOOL, 1);
    for (int64_t i = 0; i < k; i++) {
        const snug_value best = emit_reduce(graph, "max", emit_where(graph, open, x, worst), BIT(axis), true);
        const snug_value leads = emit_binary(graph, "or", is_nan, emit_binary(graph, "equal", x, best));
        picks[i] = add_related(graph, node, "argmax", SNUG_VALUES(widen(graph, emit_binary(graph, "and", open, leads))),
                               SNUG_ATTRS(SNUG_FLAG("keep", true)));
        open = emit_binary(graph, "and", open, emit_unary(graph, "not", emit_binary(graph, "equal", places, picks[i])));
    }
    out_outputs[0] = add_related(graph, node, "concat", (snug_values){picks, (int32_t)k}, SNUG_NO_ATTRS);
}

static int32_t infer_cumsum(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *input_type(graph, node, 0);
    return check_dtype(graph, node, 0, NUMBERS) && check_axis(graph, node, out_types->rank);
}

GRADIENT(cumsum, add_related(graph, node, "cumsum", SNUG_VALUES(dy),
                             SNUG_ATTRS(SNUG_FLAG("reverse", !snug_attr_int(node->attrs, "reverse")))))

static int32_t infer_norm(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = (snug_type){.dtype = SNUG_F32};
    return check_dtype(graph, node, 0, FLOATS);
}

static snug_value direction(snug_graph *graph, snug_value x, snug_value norm)
{
    return over(graph, widen(graph, x), fill_where(graph, emit_with_scalar(graph, "equal", norm, 0), 1, norm));
}

GRADIENT(norm, cast_like(graph, times(graph, dy, direction(graph, x, y)), x))

#define KEEP_ATTRIBUTE SNUG_OPTION("keep", BOOL, "false", .help = "reduced axes stay, with length 1")

static const snug_option reduction_attributes[] = {
    REQUIRED("axes", INTS, .help = "distinct axes to reduce; with none, y is x"), KEEP_ATTRIBUTE, {0}};
static const snug_option argmax_attributes[] = {
    REQUIRED("axis", INT, .help = "the axis to search"),
    KEEP_ATTRIBUTE,
    SNUG_OPTION("last", BOOL, "false", .help = "a tie gives the last index rather than the first"),
    {0}};
static const snug_option top_k_attributes[] = {REQUIRED("axis", INT, .help = "the axis to search"),
                                               REQUIRED("k", INT, .help = "how many to take, at least 1"),
                                               {0}};
static const snug_option cumsum_attributes[] = {REQUIRED("axis", INT, .help = "the axis to sum along"),
                                                SNUG_OPTION("reverse", BOOL, "false", .help = "start from the end"),
                                                {0}};

#define REDUCTION(name, summary, ...) \
    OPERATOR(name, "x -> y", summary, 1, 1, __VA_ARGS__, .attributes = reduction_attributes)

const snug_operator reduction_operators[] = {
    REDUCTION("sum", "The sum; 0 for no elements.", infer_total, .gradient = sum_gradient, .split = split_sum),
    REDUCTION("max",
              "The largest, or NaN if any is; the dtype's lowest value, such as -inf, for no elements. Ties share the "
              "gradient evenly.",
              infer_extreme, .gradient = extreme_gradient, FOLLOWS, .split = split_reduction),
    REDUCTION("min",
              "The smallest, or NaN if any is; the dtype's highest value, such as inf, for no elements. Ties share "
              "the gradient evenly.",
              infer_extreme, .gradient = extreme_gradient, FOLLOWS, .split = split_reduction),
    REDUCTION("prod", "The product; 1 for no elements.", infer_total, .gradient = prod_gradient,
              .split = split_reduction),
    OPERATOR("argmax", "x -> indexes", "The int64 index of the largest element, where NaN is above all numbers.", 1, 1,
             infer_argmax, FOLLOWS, .attributes = argmax_attributes, SPLITS(argmax, argmax)),
    OPERATOR("top_k", "x -> indexes",
             "The int64 indexes of the k largest elements, from the largest down. NaN is above all numbers, and a tie "
             "gives the lower index first.",
             1, 1, infer_top_k, FOLLOWS, .attributes = top_k_attributes, .gradient = zero_gradient,
             .decompose = decompose_top_k, .split = split_other_axes),
    OPERATOR("cumsum", "x -> y", "The sum of each element and all before it.", 1, 1, infer_cumsum,
             .attributes = cumsum_attributes, .gradient = cumsum_gradient, .split = split_other_axes),
    OPERATOR("norm", "x -> y",
             "The L2 norm of all elements, as a float32 scalar. It is finite whenever the true norm fits in float32.",
             1, 1, infer_norm, FOLLOWS, .gradient = norm_gradient),
    {0}};
