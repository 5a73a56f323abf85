#include "pieces.h"

#include "model.h"

#include <inttypes.h>

int32_t rank_of(snug_graph *graph, snug_value x)
{
    return snug_type_of(graph, x)->rank;
}

snug_dtype dtype_of(snug_graph *graph, snug_value x)
{
    return snug_type_of(graph, x)->dtype;
}

int64_t length_of(snug_graph *graph, snug_value x, int32_t axis)
{
    const snug_type *type = snug_type_of(graph, x);
    axis += axis < 0 ? type->rank : 0;
    return axis >= 0 && axis < type->rank ? type->shape[axis] : 1;
}

int64_t span_of(const snug_type *type, int32_t first, int32_t end)
{
    int64_t span = 1;
    for (int32_t axis = first; axis < end; axis++)
        span *= type->shape[axis];
    return span;
}

uint32_t axis_range(int32_t first, int32_t end)
{
    return first < end ? (1U << end) - (1U << first) : 0;
}

snug_type broadcast_types(const snug_type *a, const snug_type *b)
{
    snug_type both = {.dtype = a->dtype, .rank = a->rank > b->rank ? a->rank : b->rank};
    for (int32_t back = 1; back <= both.rank; back++) {
        const int64_t length = back <= a->rank ? a->shape[a->rank - back] : 1;
        both.shape[both.rank - back] = length == 1 && back <= b->rank ? b->shape[b->rank - back] : length;
    }
    return both;
}

void push_axis(snug_graph *graph, snug_type *type, int64_t length)
{
    int64_t room = ONNX_MAX_ELEMENTS;
    for (int32_t axis = 0; axis < type->rank; axis++)
        room /= type->shape[axis] > 0 ? type->shape[axis] : 1;
    if (type->rank == SNUG_MAX_RANK)
        graph->fail(graph, SNUG_BAD_INPUT, "a tensor would have more than the limit of %d axes", SNUG_MAX_RANK);
    else if (length < 0 || length > room)
        graph->fail(graph, SNUG_BAD_INPUT, "a length of %" PRId64 " is negative, or makes a tensor past the limits",
                    length);
    else
        type->shape[type->rank++] = length;
}

void push_axes(snug_graph *graph, snug_type *type, const snug_type *from, int32_t first, int32_t end)
{
    for (int32_t axis = first; axis < end; axis++)
        push_axis(graph, type, from->shape[axis]);
}

snug_value reshaped(snug_graph *graph, snug_value x, const snug_type *shape)
{
    return emit_reshape(graph, x, shape->shape, shape->rank);
}

snug_value expanded(snug_graph *graph, snug_value x, const snug_type *shape)
{
    return emit_expand(graph, x, shape->shape, shape->rank);
}

snug_value unsqueezed(snug_graph *graph, snug_value x, int32_t axis)
{
    const snug_type *type = snug_type_of(graph, x);
    snug_type shape = {0};
    push_axes(graph, &shape, type, 0, axis);
    push_axis(graph, &shape, 1);
    push_axes(graph, &shape, type, axis, type->rank);
    return reshaped(graph, x, &shape);
}

snug_value squeezed(snug_graph *graph, snug_value x, int32_t axis)
{
    const snug_type *type = snug_type_of(graph, x);
    snug_type shape = {0};
    push_axes(graph, &shape, type, 0, axis);
    push_axes(graph, &shape, type, axis + 1, type->rank);
    return reshaped(graph, x, &shape);
}

snug_value with_rank(snug_graph *graph, snug_value x, int32_t rank)
{
    const snug_type *type = snug_type_of(graph, x);
    snug_type shape = {0};
    for (int32_t axis = type->rank; axis < rank; axis++)
        push_axis(graph, &shape, 1);
    push_axes(graph, &shape, type, 0, type->rank);
    return reshaped(graph, x, &shape);
}

snug_value along_axis(snug_graph *graph, snug_value x, int32_t axis, int32_t rank)
{
    snug_type shape = {0};
    push_axis(graph, &shape, snug_type_elements(snug_type_of(graph, x)));
    for (axis++; axis < rank; axis++)
        push_axis(graph, &shape, 1);
    return reshaped(graph, x, &shape);
}

snug_value moved_axis(snug_graph *graph, snug_value x, int32_t from, int32_t to)
{
    int64_t axes[SNUG_MAX_RANK];
    for (int32_t axis = 0, next = 0; axis < SNUG_MAX_RANK; axis++) {
        next += next == from;
        axes[axis] = axis == to ? from : next++;
    }
    return emit_transpose(graph, x, axes);
}

void *table_room(snug_graph *graph, int64_t count, int64_t item_bytes)
{
    if (count < 0 || count > ONNX_MAX_LIST)
        graph->fail(graph, SNUG_BAD_INPUT, "it needs a list of %" PRId64 " items, and the limit is %d", count,
                    ONNX_MAX_LIST);
    return graph->status ? NULL : graph->allocate(graph, count * item_bytes);
}

snug_value vector_constant(snug_graph *graph, snug_dtype dtype, const void *items, int64_t count)
{
    return graph->constant(graph, &(snug_type){dtype, 1, {count}}, items);
}

snug_value counting(snug_graph *graph, int64_t start, int64_t step, int64_t count)
{
    int64_t *items = table_room(graph, count, sizeof *items);
    for (int64_t i = 0; items && i < count; i++)
        items[i] = (int64_t)((uint64_t)start + (uint64_t)i * (uint64_t)step);
    return vector_constant(graph, SNUG_I64, items, count);
}

snug_value scalar_like(snug_graph *graph, snug_value x, double value)
{
    return emit_scalar(graph, dtype_of(graph, x), value);
}

snug_value gathered(snug_graph *graph, snug_value x, snug_value indexes, int32_t axis)
{
    return graph->add(graph, "gather", SNUG_VALUES(x, indexes), SNUG_ATTRS(SNUG_INT("axis", axis)));
}

snug_value gathered_along(snug_graph *graph, snug_value x, snug_value indexes, int32_t axis)
{
    return graph->add(graph, "gather_elements", SNUG_VALUES(x, indexes), SNUG_ATTRS(SNUG_INT("axis", axis)));
}

snug_value joined(snug_graph *graph, snug_values parts, int32_t axis)
{
    return parts.count == 1 ? parts.items[0] : graph->add(graph, "concat", parts, SNUG_ATTRS(SNUG_INT("axis", axis)));
}

snug_value stacked(snug_graph *graph, snug_values parts, int32_t axis)
{
    snug_value *layers = table_room(graph, parts.count, sizeof *layers);
    if (!layers)
        return SNUG_NO_VALUE;
    for (int32_t i = 0; i < parts.count; i++)
        layers[i] = unsqueezed(graph, parts.items[i], axis);
    return joined(graph, (snug_values){layers, parts.count}, axis);
}

snug_value split_sizes(snug_graph *graph, snug_value x, int32_t axis, const int64_t *sizes, int32_t count)
{
    if (count == 1 && sizes[0] == length_of(graph, x, axis))
        return x;
    return graph->add(graph, "split", SNUG_VALUES(x),
                      SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_INTS("sizes", sizes, count)));
}

snug_value split_evenly(snug_graph *graph, snug_value x, int32_t axis, int64_t count)
{
    int64_t *sizes = table_room(graph, count, sizeof *sizes);
    if (!sizes)
        return SNUG_NO_VALUE;
    for (int64_t i = 0; i < count; i++)
        sizes[i] = length_of(graph, x, axis) / count;
    return split_sizes(graph, x, axis, sizes, (int32_t)count);
}

static snug_value window(snug_graph *graph, const char *op, snug_value x, const int64_t *starts, const int64_t *steps,
                         const snug_type *shape)
{
    if (snug_type_same_shape(snug_type_of(graph, x), shape))
        return x;
    return graph->add(graph, op, SNUG_VALUES(x),
                      SNUG_ATTRS(SNUG_INTS("starts", starts, shape->rank), SNUG_INTS("steps", steps, shape->rank),
                                 SNUG_INTS("shape", shape->shape, shape->rank)));
}

snug_value strided(snug_graph *graph, snug_value x, int32_t axis, int64_t start, int64_t step, int64_t count)
{
    if (count <= 1 || step == 1)
        return emit_narrow(graph, x, axis, count ? start : 0, count);
    if (step < 0)
        return gathered(graph, x, counting(graph, start, step, count), axis);
    snug_type shape = *snug_type_of(graph, x);
    int64_t starts[SNUG_MAX_RANK] = {0}, steps[SNUG_MAX_RANK];
    for (int32_t i = 0; i < SNUG_MAX_RANK; i++)
        steps[i] = i == axis ? step : 1;
    starts[axis] = start;
    shape.shape[axis] = count;
    return window(graph, "slice", x, starts, steps, &shape);
}

snug_value zero_padded(snug_graph *graph, snug_value x, const int64_t *before, const int64_t *after)
{
    snug_type shape = *snug_type_of(graph, x);
    int64_t steps[SNUG_MAX_RANK];
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        shape.shape[axis] += before[axis] + after[axis];
        steps[axis] = 1;
    }
    return window(graph, "unslice", x, before, steps, &shape);
}

/* Either bound may be SNUG_NO_VALUE. */
static snug_value clamped(snug_graph *graph, snug_value x, snug_value low, snug_value high)
{
    x = low ? emit_binary(graph, "maximum", x, low) : x;
    return high ? emit_binary(graph, "minimum", x, high) : x;
}

snug_value bounded(snug_graph *g, snug_value x, snug_value bound, bool below, bool passes)
{
    if (!bound || !snug_dtype_is_float(dtype_of(g, x)))
        return below ? clamped(g, x, bound, SNUG_NO_VALUE) : clamped(g, x, SNUG_NO_VALUE, bound);
    return emit_where(g, emit_binary(g, passes ? "less" : "less_equal", below ? x : bound, below ? bound : x), bound,
                      x);
}

snug_value times(snug_graph *graph, snug_value x, double factor)
{
    return factor == 1 ? x : emit_with_scalar(graph, "mul", x, factor);
}

snug_value mean_over(snug_graph *graph, snug_value x, uint32_t axes, bool keep)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < rank_of(graph, x); axis++)
        count *= axes >> axis & 1U ? length_of(graph, x, axis) : 1;
    const snug_value sum = emit_reduce(graph, "sum", x, axes, keep);
    return count == 1 ? sum : emit_with_scalar(graph, "div", sum, (double)count);
}

snug_value norm_over(snug_graph *graph, snug_value x, uint32_t axes, bool keep, int64_t p)
{
    if (p == 1)
        return emit_reduce(graph, "sum", emit_unary(graph, "abs", x), axes, keep);
    const snug_value powers = p == 2 ? emit_binary(graph, "mul", x, x)
                                     : emit_with_scalar(graph, "pow", emit_unary(graph, "abs", x), (double)p);
    const snug_value sum = emit_reduce(graph, "sum", powers, axes, keep);
    const snug_value is_zero = emit_with_scalar(graph, "equal", sum, 0);
    const snug_value safe = emit_where(graph, is_zero, scalar_like(graph, x, 1), sum);
    const snug_value root =
        p == 2 ? emit_unary(graph, "sqrt", safe) : emit_with_scalar(graph, "pow", safe, 1 / (double)p);
    return emit_where(graph, is_zero, scalar_like(graph, x, 0), root);
}

snug_value product(snug_graph *graph, snug_value a, snug_value b)
{
    if (graph->status || snug_dtype_is_float(dtype_of(graph, a)))
        return emit_binary(graph, "matmul", a, b);
    a = unsqueezed(graph, a, rank_of(graph, a));
    const snug_value terms = emit_binary(graph, "mul", a, unsqueezed(graph, b, rank_of(graph, b) - 2));
    return graph->status ? SNUG_NO_VALUE : emit_reduce(graph, "sum", terms, 1U << (rank_of(graph, terms) - 2), false);
}

snug_value along(snug_graph *graph, const char *op, snug_value x, int32_t axis)
{
    return graph->add(graph, op, SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("axis", axis)));
}

snug_value first_maximum(snug_graph *graph, snug_value x, int32_t axis, bool keep)
{
    return graph->add(graph, "argmax", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_FLAG("keep", keep)));
}
