#include "common/emit.h"

#include <snug/util.h>

snug_value emit_unary(snug_graph *graph, const char *op, snug_value x)
{
    return graph->add(graph, op, SNUG_VALUES(x), SNUG_NO_ATTRS);
}

snug_value emit_binary(snug_graph *graph, const char *op, snug_value a, snug_value b)
{
    return graph->add(graph, op, SNUG_VALUES(a, b), SNUG_NO_ATTRS);
}

snug_value emit_where(snug_graph *graph, snug_value condition, snug_value a, snug_value b)
{
    return graph->add(graph, "where", SNUG_VALUES(condition, a, b), SNUG_NO_ATTRS);
}

snug_value emit_scalar(snug_graph *graph, snug_dtype dtype, double value)
{
    snug_element scalar = {0};
    snug_store_real(&scalar, dtype, 0, value);
    return graph->constant(graph, &(snug_type){.dtype = dtype}, &scalar);
}

snug_value emit_with_scalar(snug_graph *graph, const char *op, snug_value x, double value)
{
    return emit_binary(graph, op, x, emit_scalar(graph, snug_type_of(graph, x)->dtype, value));
}

snug_value emit_filled(snug_graph *graph, const snug_type *type, double value)
{
    return emit_expand(graph, emit_scalar(graph, type->dtype, value), type->shape, type->rank);
}

snug_value emit_cast(snug_graph *graph, snug_value x, snug_dtype dtype)
{
    if (snug_type_of(graph, x)->dtype == dtype)
        return x;
    return graph->add(graph, "cast", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("to", dtype)));
}

static snug_value emit_with_shape(snug_graph *graph, const char *op, snug_value x, const int64_t *shape, int32_t rank)
{
    const snug_type *type = snug_type_of(graph, x);
    if (type->rank == rank && (rank == 0 || memcmp(type->shape, shape, (size_t)rank * sizeof *shape) == 0))
        return x;
    return graph->add(graph, op, SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("shape", shape, rank)));
}

snug_value emit_reshape(snug_graph *graph, snug_value x, const int64_t *shape, int32_t rank)
{
    return emit_with_shape(graph, "reshape", x, shape, rank);
}

snug_value emit_expand(snug_graph *graph, snug_value x, const int64_t *shape, int32_t rank)
{
    return emit_with_shape(graph, "expand", x, shape, rank);
}

snug_value emit_transpose(snug_graph *graph, snug_value x, const int64_t *axes)
{
    const int32_t rank = snug_type_of(graph, x)->rank;
    for (int32_t axis = 0; axis < rank; axis++)
        if (axes[axis] != axis)
            return graph->add(graph, "transpose", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("axes", axes, rank)));
    return x;
}

snug_value emit_swap_axes(snug_graph *graph, snug_value x, int32_t first, int32_t second)
{
    int64_t axes[SNUG_MAX_RANK];
    for (int32_t axis = 0; axis < SNUG_MAX_RANK; axis++)
        axes[axis] = axis == first ? second : axis == second ? first : axis;
    return emit_transpose(graph, x, axes);
}

snug_value emit_move_axis(snug_graph *graph, snug_value x, int32_t from, int32_t to)
{
    int64_t axes[SNUG_MAX_RANK];
    for (int32_t axis = 0, next = 0; axis < SNUG_MAX_RANK; axis++) {
        next += axis != to && next == from;
        axes[axis] = axis == to ? from : next++;
    }
    return emit_transpose(graph, x, axes);
}

snug_value emit_narrow(snug_graph *graph, snug_value x, int32_t axis, int64_t start, int64_t length)
{
    if (graph->status)
        return SNUG_NO_VALUE;
    snug_type part = *snug_type_of(graph, x);
    if (start == 0 && length == part.shape[axis])
        return x;
    int64_t starts[SNUG_MAX_RANK] = {0}, steps[SNUG_MAX_RANK];
    for (int32_t i = 0; i < SNUG_MAX_RANK; i++)
        steps[i] = 1;
    starts[axis] = start;
    part.shape[axis] = length;
    return graph->add(graph, "slice", SNUG_VALUES(x),
                      SNUG_ATTRS(SNUG_INTS("starts", starts, part.rank), SNUG_INTS("steps", steps, part.rank),
                                 SNUG_INTS("shape", part.shape, part.rank)));
}

snug_value emit_reduce(snug_graph *graph, const char *op, snug_value x, uint32_t axes, bool keep)
{
    int64_t list[SNUG_MAX_RANK];
    int32_t count = 0;
    for (int32_t axis = 0; axis < snug_type_of(graph, x)->rank; axis++)
        if (axes >> axis & 1U)
            list[count++] = axis;
    if (count == 0)
        return x;
    return graph->add(graph, op, SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("axes", list, count), SNUG_FLAG("keep", keep)));
}

snug_value emit_sum_to(snug_graph *graph, snug_value x, const snug_type *type)
{
    const snug_type *from = snug_type_of(graph, x);
    const int32_t added = from->rank - type->rank;
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < from->rank; axis++)
        if (from->shape[axis] != (axis < added ? 1 : type->shape[axis - added]))
            axes |= 1U << axis;
    return emit_reshape(graph, emit_reduce(graph, "sum", x, axes, false), type->shape, type->rank);
}

static void move_towards(snug_graph *graph, snug_value running, snug_value fresh, double keep, double take)
{
    const snug_value kept = emit_with_scalar(graph, "mul", running, keep);
    graph->assign(graph, running, emit_binary(graph, "add", kept, emit_with_scalar(graph, "mul", fresh, take)));
}

snug_value emit_batch_norm(snug_graph *graph, snug_value x, batch_norm_state state, double epsilon, double momentum)
{
    const snug_attrs attrs = SNUG_ATTRS(SNUG_FLOAT("epsilon", epsilon));
    const snug_value_info *scale = graph->value(graph, state.scale);
    const bool frozen =
        (graph->mode & SNUG_MODE_FREEZE_BATCH_NORM) || (scale->kind == SNUG_VALUE_STATE && !scale->trains);
    if (!(graph->mode & SNUG_MODE_TRAINING) || frozen)
        return graph->add(graph, "batch_norm_fixed",
                          SNUG_VALUES(x, state.scale, state.bias, state.mean, state.variance), attrs);

    const snug_value y = graph->add(graph, "batch_norm", SNUG_VALUES(x, state.scale, state.bias), attrs);
    if (graph->status)
        return SNUG_NO_VALUE;
    const snug_type *type = snug_type_of(graph, x);
    const int64_t count = type->shape[1] ? snug_type_elements(type) / type->shape[1] : 0;
    if (graph->value(graph, state.mean)->kind == SNUG_VALUE_STATE)
        move_towards(graph, state.mean, y + 1, 1 - momentum, momentum);
    /* One value has no unbiased variance, so a lone last sample leaves the running one as it is. */
    if (graph->value(graph, state.variance)->kind == SNUG_VALUE_STATE && count > 1)
        move_towards(graph, state.variance, y + 2, 1 - momentum, momentum * (double)count / (double)(count - 1));
    return y;
}

snug_value emit_dropout(snug_graph *graph, snug_value x, double rate, int64_t stream, int32_t batch_axis)
{
    if (!(graph->mode & SNUG_MODE_TRAINING) || rate == 0)
        return x;
    const snug_value key = graph->random_key(graph);
    return graph->add(
        graph, "dropout", SNUG_VALUES(x, key),
        SNUG_ATTRS(SNUG_FLOAT("rate", rate), SNUG_INT("stream", stream), SNUG_INT("batch_axis", batch_axis)));
}

snug_value emit_all_reduce(snug_graph *graph, snug_value x, int32_t group, const char *reduction)
{
    return graph->add(graph, "all_reduce", SNUG_VALUES(x),
                      SNUG_ATTRS(SNUG_INT("group", group), SNUG_STRING("reduction", reduction)));
}

snug_value emit_replicate(snug_graph *graph, snug_value x, int32_t group)
{
    return graph->add(graph, "replicate", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("group", group)));
}
