/* Gathers and scatters. */
#include "../pytorch/calls.h"
#include "../step.h"

#include <stdlib.h>

/* (weight, indexes, padding_idx, scale_grad_by_freq) */
static snug_value embedding(const step *s)
{
    const char *padding = call_argument(s->node, 2), *scaled = call_argument(s->node, 3);
    const int64_t row = padding ? strtoll(padding, NULL, 10) : -1;
    require(s, !scaled || *scaled != 'T', "its embedding has scale_grad_by_freq, which Snug lacks");
    return s->graph->add(s->graph, "gather", SNUG_VALUES(input(s, 0), input(s, 1)),
                         SNUG_ATTRS(SNUG_INT("axis", 0), SNUG_FLAG("wrap", false), SNUG_INT("frozen_index", row)));
}

static snug_value gather(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0), indexes = input(s, 1);
    const int32_t axis = axis_attribute(s, 0);
    if (call_is(s->node, "aten.embedding.") && axis == 0)
        return embedding(s);
    /* One known index is a view. */
    if (rank_of(g, indexes) == 0 && g->constant_data(g, indexes)) {
        const int64_t length = length_of(g, x, axis), index = int_argument(s, "indices", 1, 0);
        require(s, index >= -length && index < length, "its index is out of range for a length of %d", (int)length);
        return squeezed(g, emit_narrow(g, x, axis, index < 0 ? index + length : index, 1), axis);
    }
    return gathered(g, x, indexes, axis);
}

static snug_value gather_elements(const step *s)
{
    return gathered_along(s->graph, input(s, 0), input(s, 1), axis_attribute(s, 0));
}

static snug_value scatter_along(const step *s, snug_value x, snug_value indexes, snug_value updates, int32_t axis)
{
    return s->graph->add(
        s->graph, "scatter_elements", SNUG_VALUES(x, indexes, updates),
        SNUG_ATTRS(SNUG_INT("axis", axis),
                   SNUG_STRING("reduction", string_attribute(s, "reduction", s->node->accumulates ? "add" : "none"))));
}

static snug_value scatter_elements(const step *s)
{
    return scatter_along(s, input(s, 0), input(s, 1), input(s, 2), axis_attribute(s, 0));
}

/* The data with the axes that the indexes choose from merged into one, and the indexes into that. */
typedef struct flat_lookup {
    snug_value data, rows;
} flat_lookup;

static flat_lookup flatten_lookup(const step *s, int64_t batch_axes)
{
    snug_graph *g = s->graph;
    const snug_type *data = input_type(s, 0), *type = input_type(s, 1);
    const int64_t depth = length_of(g, input(s, 1), -1);
    if (!require(s, batch_axes >= 0 && batch_axes < type->rank && depth >= 1 && batch_axes + depth <= data->rank,
                 "its indexes do not fit its data"))
        return (flat_lookup){0};
    const int32_t last = type->rank - 1, first = (int32_t)batch_axes, end = first + (int32_t)depth;
    if (end == 1)
        return (flat_lookup){input(s, 0), squeezed(g, input(s, 1), last)};

    snug_type shape = {0}, leading = {0};
    push_axis(g, &shape, span_of(data, 0, end));
    push_axes(g, &shape, data, end, data->rank);
    for (int32_t axis = 0; axis < last; axis++)
        push_axis(g, &leading, axis < first ? data->shape[axis] : 1);
    snug_value rows = reshaped(g, counting(g, 0, 1, span_of(data, 0, first)), &leading);
    snug_value valid = emit_scalar(g, SNUG_BOOL, 1);
    for (int32_t axis = first; axis < end; axis++) {
        const double length = (double)data->shape[axis];
        const snug_value index =
            squeezed(g, emit_narrow(g, emit_cast(g, input(s, 1), SNUG_I64), last, axis - first, 1), last);
        const snug_value negative = emit_with_scalar(g, "less", index, 0);
        const snug_value wrapped = emit_where(g, negative, emit_with_scalar(g, "add", index, length), index);
        valid = emit_binary(g, "and", valid, emit_with_scalar(g, "less", wrapped, length));
        valid = emit_binary(g, "and", valid, emit_binary(g, "less_equal", scalar_like(g, index, 0), wrapped));
        rows = emit_binary(g, "add", times(g, rows, length), wrapped);
    }
    /* An index that is out of range must stay so, and not land in another row. */
    rows = emit_where(g, valid, rows, scalar_like(g, rows, (double)shape.shape[0]));
    return (flat_lookup){reshaped(g, input(s, 0), &shape), rows};
}

static snug_value gather_nd(const step *s)
{
    const flat_lookup lookup = flatten_lookup(s, int_attribute(s, "batch_dims", 0));
    return gathered(s->graph, lookup.data, lookup.rows, 0);
}

static snug_value scatter_nd(const step *s)
{
    snug_graph *g = s->graph;
    const flat_lookup lookup = flatten_lookup(s, 0);
    snug_type shape = *snug_type_of(g, lookup.data);
    shape.shape[0] = snug_type_elements(snug_type_of(g, lookup.rows));
    const snug_value updates = reshaped(g, input(s, 2), &shape);
    const snug_value rows = expanded(g, along_axis(g, lookup.rows, 0, shape.rank), &shape);
    return reshaped(g, scatter_along(s, lookup.data, rows, updates, 0), input_type(s, 0));
}

static snug_value one_hot(const step *s)
{
    snug_graph *g = s->graph;
    const int32_t rank = input_type(s, 0)->rank + 1, axis = checked_axis(s, int_attribute(s, "axis", -1), rank);
    const int64_t depth = int_argument(s, "depth", 1, 0);
    const snug_value classes = along_axis(g, counting(g, 0, 1, depth), axis, rank);
    const snug_value index = unsqueezed(g, emit_cast(g, input(s, 0), SNUG_I64), axis);
    if (!require(s, snug_type_same_shape(input_type(s, 2), SHAPE(2)), "its values must be a pair"))
        return SNUG_NO_VALUE;
    const snug_value from_end = emit_binary(g, "equal", index, emit_with_scalar(g, "sub", classes, (double)depth));
    const snug_value hot = emit_binary(g, "or", emit_binary(g, "equal", index, classes), from_end);
    const snug_value values = split_evenly(g, input(s, 2), 0, 2);
    return emit_where(g, hot, values + 1, values);
}

static snug_value reverse_sequence(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *type = input_type(s, 0);
    const int32_t time = checked_axis(s, int_attribute(s, "time_axis", 0), type->rank);
    const int32_t batch = checked_axis(s, int_attribute(s, "batch_axis", 1), type->rank);
    const snug_value steps = along_axis(g, counting(g, 0, 1, type->shape[time]), time, type->rank);
    const snug_value lengths = along_axis(g, emit_cast(g, input(s, 1), SNUG_I64), batch, type->rank);
    const snug_value mirrored = emit_binary(g, "sub", emit_with_scalar(g, "sub", lengths, 1), steps);
    const snug_value source = emit_where(g, emit_binary(g, "less", steps, lengths), mirrored, steps);
    return gathered_along(g, input(s, 0), expanded(g, source, type), time);
}

const translator index_translators[] = {
    TRANSLATOR("Gather", gather, 2),
    TRANSLATOR("GatherElements", gather_elements, 2),
    TRANSLATOR("GatherND", gather_nd, 2),
    TRANSLATOR("OneHot", one_hot, 3, .constant_inputs = INPUT(1) | INPUT(2)),
    TRANSLATOR("ReverseSequence", reverse_sequence, 2),
    TRANSLATOR("Scatter", scatter_elements, 3),
    TRANSLATOR("ScatterElements", scatter_elements, 3),
    TRANSLATOR("ScatterND", scatter_nd, 3),
    {0},
};
