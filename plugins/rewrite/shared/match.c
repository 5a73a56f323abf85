#include "match.h"

#include <math.h>

bool apply_rules(snug_graph *graph, const snug_node *node, const rule *rules)
{
    if (strcmp(node->domain, "standard") != 0)
        return false;
    graph->move_to(graph, node);
    for (; rules->apply && !graph->status; rules++) {
        if (rules->op && strcmp(rules->op, node->op->name) != 0)
            continue;
        const snug_value value = rules->apply(graph, node);
        if (!value)
            continue;
        const snug_type *type = snug_type_of(graph, node->output);
        graph->replace(graph, node->output, emit_expand(graph, value, type->shape, type->rank));
        return true;
    }
    return false;
}

snug_value without_expand(snug_graph *graph, snug_value value)
{
    const snug_node *expand = made_by(graph, value, "expand");
    return expand ? operand(expand, 0) : value;
}

snug_type padded_to_rank(const snug_type *type, int32_t rank)
{
    snug_type padded = {.dtype = type->dtype, .rank = rank};
    for (int32_t axis = 0, added = rank - type->rank; axis < rank; axis++)
        padded.shape[axis] = axis < added ? 1 : type->shape[axis - added];
    return padded;
}

snug_value repeat_on(snug_graph *graph, const snug_node *node, snug_value x)
{
    return graph->add(graph, node->op->name, SNUG_VALUES(x), node->attrs);
}

snug_value as_vector(snug_graph *graph, snug_value value, snug_value whole, int32_t first, int32_t last)
{
    const snug_type *full = snug_type_of(graph, whole), *given = snug_type_of(graph, value);
    if (given->dtype != SNUG_F32 || given->rank > full->rank)
        return SNUG_NO_VALUE;
    const snug_type padded = padded_to_rank(given, full->rank);
    for (int32_t axis = 0; axis < full->rank; axis++)
        if (padded.shape[axis] != (axis >= first && axis <= last ? full->shape[axis] : 1))
            return SNUG_NO_VALUE;
    /* In a batch of one, a residual has a bias's shape. It stays apart, as it does in every other batch. */
    const snug_node *reshape = made_by(graph, value, "reshape");
    const snug_value_info *source = graph->value(graph, reshape ? operand(reshape, 0) : value);
    const bool is_stored = source->kind == SNUG_VALUE_STATE || source->kind == SNUG_VALUE_CONSTANT;
    if (!is_stored && snug_type_same_shape(given, full))
        return SNUG_NO_VALUE;
    const int64_t length = snug_type_elements(given);
    return emit_reshape(graph, reshape ? operand(reshape, 0) : value, &length, 1);
}

bool is_uniform(snug_graph *graph, snug_value value, double *out_number)
{
    value = without_expand(graph, value);
    const snug_value_info *info = graph->value(graph, value);
    const int64_t bytes = snug_type_bytes(&info->type), step = snug_dtype_bytes(info->type.dtype);
    const char *data = info->kind == SNUG_VALUE_CONSTANT && bytes > 0 ? graph->constant_data(graph, value) : NULL;
    if (!data || memcmp(data, data + step, (size_t)(bytes - step)) != 0)
        return false;
    *out_number = snug_load_real(data, info->type.dtype, 0);
    return true;
}

bool is_all(snug_graph *graph, snug_value value, double number)
{
    double found;
    return is_uniform(graph, value, &found) && found == number;
}

bool nearly(double a, double b)
{
    return fabs(a - b) <= 1e-6 * fabs(b);
}

scaled unscale(snug_graph *graph, snug_value value)
{
    const snug_value_info *info = graph->value(graph, value);
    const snug_node *node = info->type.dtype == SNUG_F32 ? info->producer : NULL;
    if (snug_node_is(node, "neg"))
        return (scaled){operand(node, 0), -1};
    const bool divides = snug_node_is(node, "div");
    for (int side = divides; side < 2 && (divides || snug_node_is(node, "mul")); side++) {
        const snug_value other = operand(node, !side);
        double number;
        if (is_uniform(graph, operand(node, side), &number) && isnormal((float)number) &&
            same_shape(graph, other, value))
            return (scaled){other, divides ? 1 / number : number};
    }
    return (scaled){value, 1};
}

snug_value emit_scaled(snug_graph *graph, snug_value x, double factor)
{
    return nearly(factor, 1) ? x : emit_with_scalar(graph, "mul", x, factor);
}
