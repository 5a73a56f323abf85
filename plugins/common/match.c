#include "match.h"

#include <snug/util.h>

const snug_node *made_by(snug_graph *graph, snug_value value, const char *op)
{
    const snug_node *node = producer_of(graph, value);
    return snug_node_is(node, op) && node->output == value ? node : NULL;
}

const snug_node *exclusive_producer(snug_graph *graph, const snug_node *user, int32_t input, const char *op)
{
    const snug_node *node = producer_of(graph, operand(user, input));
    return is_unclaimed(node, op) && used_once(graph, operand(user, input)) && node->phase == user->phase ? node : NULL;
}

const snug_node *exclusive_user(snug_graph *graph, snug_value value, const char *op)
{
    const snug_node *node = used_once(graph, value) ? graph->user(graph, value, 0) : NULL;
    if (!node || !is_unclaimed(node, op) || operand(node, 0) != value)
        return NULL;
    return node->phase == producer_of(graph, value)->phase ? node : NULL;
}

uint32_t reduced_axes(const snug_node *reduction)
{
    const snug_attr *axes = snug_attr_get(reduction->attrs, "axes");
    uint32_t bits = 0;
    for (int32_t i = 0; i < axes->count; i++)
        bits |= 1U << ((const int64_t *)axes->data)[i];
    return bits;
}

bool replace_node(snug_graph *graph, const snug_node *old, const char *op, snug_values inputs, snug_attrs attrs)
{
    graph->move_to(graph, old);
    const snug_value first = graph->add(graph, op, inputs, attrs);
    for (int32_t k = 0; !graph->status && k < old->output_count; k++)
        graph->replace(graph, old->output + k, first + k);
    return true;
}

snug_value value_limit(snug_graph *graph)
{
    int64_t limit = 1;
    for (int32_t index = graph->node_count(graph) - 1; index >= 0; index--) {
        const snug_node *node = graph->node(graph, index);
        limit = snug_max(limit, node->output + node->output_count);
        for (int32_t k = 0; k < node->inputs.count; k++)
            limit = snug_max(limit, node->inputs.items[k] + 1);
    }
    return (snug_value)limit;
}
