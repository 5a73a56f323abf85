/* Pattern matching on a graph, for rewrites and for kernel fusion. */
#ifndef COMMON_MATCH_H
#define COMMON_MATCH_H

#include <snug/operator.h>

static inline snug_value operand(const snug_node *node, int32_t index)
{
    return index < node->inputs.count ? node->inputs.items[index] : SNUG_NO_VALUE;
}

/* NULL for an input, a state or a constant. */
static inline const snug_node *producer_of(snug_graph *graph, snug_value value)
{
    return graph->value(graph, value)->producer;
}

static inline bool used_once(snug_graph *graph, snug_value value)
{
    return graph->value(graph, value)->uses == 1;
}

static inline bool same_shape(snug_graph *graph, snug_value a, snug_value b)
{
    return snug_type_same_shape(snug_type_of(graph, a), snug_type_of(graph, b));
}

/* Whether the node is that standard operator, and no earlier kernel plugin has claimed it. The node may be NULL. */
static inline bool is_unclaimed(const snug_node *node, const char *op)
{
    return snug_node_is(node, op) && !node->claimed;
}

/* The node, if the value is the first output of that standard operator, else NULL. */
const snug_node *made_by(snug_graph *graph, snug_value value, const char *op);
/* The producer of one of `user`'s inputs, if it is that unclaimed operator, in the same phase, and has no other user.
 */
const snug_node *exclusive_producer(snug_graph *graph, const snug_node *user, int32_t input, const char *op);
/* The only user of a computed value, if it is that unclaimed operator, in the same phase, and reads it as input 0. */
const snug_node *exclusive_user(snug_graph *graph, snug_value value, const char *op);
/* Bit k is set if the reduction covers axis k. */
uint32_t reduced_axes(const snug_node *reduction);

/* Puts a new node in `old`'s place. Returns true, as a rule that has matched does. */
bool replace_node(snug_graph *graph, const snug_node *old, const char *op, snug_values inputs, snug_attrs attrs);
/* One more than the largest value that a node makes or reads: the length of an array that values index. */
snug_value value_limit(snug_graph *graph);

#endif
