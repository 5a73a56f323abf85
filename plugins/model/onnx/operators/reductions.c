#include "../pytorch/calls.h"
#include "../step.h"

#include <math.h>

typedef struct reduction {
    snug_value x;
    uint32_t axes;
    bool keep;
} reduction;

static reduction read_reduction(const step *s)
{
    const int32_t rank = input_type(s, 0)->rank;
    const ints axes = ints_argument(s, "axes", 1);
    const bool all = !axes.count && !int_attribute(s, "noop_with_empty_axes", 0);
    /* PyTorch reduces a scalar over axis 0 or -1. */
    return (reduction){input(s, 0), all || !rank ? axis_range(0, rank) : axis_mask(s, axes, rank),
                       int_attribute(s, "keepdims", 1)};
}

/* The largest of this is where the least of x is. Negating the least integer would overflow. */
static snug_value reversed_order(snug_graph *g, snug_value x)
{
    return dtype_of(g, x) == SNUG_F32 ? emit_unary(g, "neg", x) : emit_binary(g, "sub", scalar_like(g, x, -1), x);
}

/* PyTorch's max and min along an axis give the gradient to the first of a tie, where amax and amin share it. */
static snug_value first_extreme(const step *s, reduction r)
{
    snug_graph *g = s->graph;
    const int32_t axis = __builtin_ctz(r.axes);
    const snug_value order = strcmp(s->variant, "min") == 0 ? reversed_order(g, r.x) : r.x;
    const snug_value y = gathered_along(g, r.x, first_maximum(g, order, axis, true), axis);
    return r.keep ? y : squeezed(g, y, axis);
}

static snug_value reduce(const step *s)
{
    snug_graph *g = s->graph;
    const reduction r = read_reduction(s);
    const snug_dtype dtype = dtype_of(g, r.x);
    if (dtype == SNUG_F32 && __builtin_popcount(r.axes) == 1 &&
        (call_is(s->node, "aten.max.dim") || call_is(s->node, "aten.min.dim")))
        return first_extreme(s, r);
    const snug_value x = dtype == SNUG_BOOL || dtype == SNUG_U8 ? emit_cast(g, r.x, SNUG_I32) : r.x;
    return emit_cast(g, emit_reduce(g, s->variant, x, r.axes, r.keep), dtype);
}

static snug_value reduce_mean(const step *s)
{
    const reduction r = read_reduction(s);
    /* A mean of all elements, such as a loss, is that of the whole batch, whatever size the export fixed. */
    const bool of_all = r.axes == axis_range(0, rank_of(s->graph, r.x)) && s->trace->group > 1;
    return mean_over(s->graph, of_all ? trace_whole_batch(s->trace, r.x, -1).value : r.x, r.axes, r.keep);
}

static snug_value reduce_l1(const step *s)
{
    const reduction r = read_reduction(s);
    return norm_over(s->graph, r.x, r.axes, r.keep, 1);
}

static snug_value reduce_l2(const step *s)
{
    snug_graph *g = s->graph;
    const reduction r = read_reduction(s);
    return emit_cast(g, norm_over(g, emit_cast(g, r.x, SNUG_F32), r.axes, r.keep, 2), dtype_of(g, r.x));
}

static snug_value reduce_sum_square(const step *s)
{
    const reduction r = read_reduction(s);
    return emit_reduce(s->graph, "sum", emit_binary(s->graph, "mul", r.x, r.x), r.axes, r.keep);
}

static snug_value reduce_log_sum(const step *s)
{
    const reduction r = read_reduction(s);
    return emit_unary(s->graph, "log", emit_reduce(s->graph, "sum", r.x, r.axes, r.keep));
}

static snug_value reduce_log_sum_exp(const step *s)
{
    snug_graph *g = s->graph;
    const reduction r = read_reduction(s);
    const snug_value top = emit_reduce(g, "max", emit_unary(g, "detach", r.x), r.axes, true);
    const snug_value shift = emit_where(g, emit_unary(g, "is_finite", top), top, scalar_like(g, top, 0));
    const snug_value sum =
        emit_reduce(g, "sum", emit_unary(g, "exp", emit_binary(g, "sub", r.x, shift)), r.axes, r.keep);
    return emit_binary(g, "add", emit_unary(g, "log", sum), reshaped(g, shift, snug_type_of(g, sum)));
}

static snug_value arg_extreme(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input_type(s, 0)->dtype == SNUG_F32 ? input(s, 0) : emit_cast(g, input(s, 0), SNUG_I64);
    return g->add(g, "argmax", SNUG_VALUES(s->variant ? reversed_order(g, x) : x),
                  SNUG_ATTRS(SNUG_INT("axis", axis_attribute(s, 0)), SNUG_FLAG("keep", int_attribute(s, "keepdims", 1)),
                             SNUG_FLAG("last", int_attribute(s, "select_last_index", 0))));
}

static snug_value top_k(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0);
    const int32_t axis = axis_attribute(s, -1);
    const int64_t k = int_argument(s, "k", 1, 0);
    const bool real = dtype_of(g, x) == SNUG_F32;
    require(s, k >= 1 && k <= length_of(g, x, axis), "k must be from 1 to the axis's length");
    snug_value keys = real ? emit_unary(g, "detach", x) : emit_cast(g, x, SNUG_I64);
    if (!int_attribute(s, "largest", 1)) {
        keys = reversed_order(g, keys);
        /* PyTorch takes NaN for the largest number here too. */
        keys = real ? emit_where(g, emit_unary(g, "is_nan", keys), scalar_like(g, keys, -INFINITY), keys) : keys;
    }
    const snug_value indexes =
        g->add(g, "top_k", SNUG_VALUES(keys), SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_INT("k", k)));
    set_output(s, 1, indexes);
    return gathered_along(g, x, indexes, axis);
}

static snug_value cumulative_sum(const step *s)
{
    snug_graph *g = s->graph;
    snug_value x = input(s, 0);
    const int32_t axis = checked_axis(s, int_argument(s, "axis", 1, 0), rank_of(g, x));
    const bool reverse = int_attribute(s, "reverse", 0);
    if (int_attribute(s, "exclusive", 0) && length_of(g, x, axis)) {
        int64_t pads[2][SNUG_MAX_RANK] = {{0}};
        pads[reverse][axis] = 1;
        x = zero_padded(g, emit_narrow(g, x, axis, reverse, length_of(g, x, axis) - 1), pads[0], pads[1]);
    }
    return g->add(g, "cumsum", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_FLAG("reverse", reverse)));
}

static snug_value hardmax_along(snug_graph *g, snug_value x, int32_t axis)
{
    const snug_value places = along_axis(g, counting(g, 0, 1, length_of(g, x, axis)), axis, rank_of(g, x));
    return emit_cast(g, emit_binary(g, "equal", first_maximum(g, x, axis, true), places), dtype_of(g, x));
}

static snug_value softmax(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *type = input_type(s, 0);
    const int32_t axis = axis_attribute(s, s->opset < 13 ? 1 : -1);
    snug_type shape = *type;
    if (s->opset < 13) { /* it then spans all the axes from `axis` on */
        shape.shape[axis] = span_of(type, axis, type->rank);
        shape.rank = axis + 1;
    }
    const snug_value x = reshaped(g, input(s, 0), &shape);
    return reshaped(g, s->variant ? along(g, s->variant, x, axis) : hardmax_along(g, x, axis), type);
}

#define REDUCTION(op_type, translate, op) \
    TRANSLATOR(op_type, translate, 1, .variant = (op), .constant_inputs = INPUT(1))

const translator reduction_translators[] = {
    REDUCTION("ReduceSum", reduce, "sum"),
    REDUCTION("ReduceMax", reduce, "max"),
    REDUCTION("ReduceMin", reduce, "min"),
    REDUCTION("ReduceProd", reduce, "prod"),
    REDUCTION("ReduceMean", reduce_mean, NULL),
    REDUCTION("ReduceL1", reduce_l1, NULL),
    REDUCTION("ReduceL2", reduce_l2, NULL),
    REDUCTION("ReduceSumSquare", reduce_sum_square, NULL),
    REDUCTION("ReduceLogSum", reduce_log_sum, NULL),
    REDUCTION("ReduceLogSumExp", reduce_log_sum_exp, NULL),
    TRANSLATOR("ArgMax", arg_extreme, 1),
    TRANSLATOR("ArgMin", arg_extreme, 1, .variant = "min"),
    TRANSLATOR("TopK", top_k, 1, .constant_inputs = INPUT(1)),
    TRANSLATOR("CumSum", cumulative_sum, 2, .constant_inputs = INPUT(1)),
    TRANSLATOR("Softmax", softmax, 1, .variant = "softmax"),
    TRANSLATOR("LogSoftmax", softmax, 1, .variant = "log_softmax"),
    TRANSLATOR("Hardmax", softmax, 1),
    {0},
};
