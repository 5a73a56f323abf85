#include "fuse.h"

static bool fuse_relu_pool_grad(snug_graph *graph, const snug_node *mask)
{
    const snug_node *average = exclusive_producer(graph, mask, 0, "avg_pool_grad");
    const snug_node *pool = average ? average : exclusive_producer(graph, mask, 0, "max_pool_grad");
    const snug_value y = mask->inputs.items[1];
    if (!pool || !(average ? same_shape(graph, y, pool->output) : y == pool->inputs.items[1]) ||
        !pool_fits(snug_type_of(graph, y), snug_type_of(graph, pool->inputs.items[0])))
        return false;
    return replace_node(graph, mask, average ? "cpu::avg_pool_relu_grad" : "cpu::max_pool_relu_grad",
                        SNUG_VALUES(pool->inputs.items[0], y), pool->attrs);
}

/* Whether the node gives the same result if it reads x in place of `y`, which is relu(x). */
static bool applies_relu_anyway(const snug_node *node, snug_value y)
{
    return (is_fused(node, "avg_pool_relu_grad") || is_fused(node, "max_pool_relu_grad")) && operand(node, 0) != y;
}

/* The ReLU's input is then kept in place of its result. After anything but a heavy node, the ReLU is better off in
 * that node's program. */
static bool fuse_relu_pool(snug_graph *graph, const snug_node *pool)
{
    const snug_value y = pool->inputs.items[0];
    const snug_value_info *activated = graph->value(graph, y);
    const snug_node *relu = activated->producer;
    if (!is_unclaimed(relu, "relu") || relu->phase != pool->phase || activated->uses > 2 ||
        !pool_fits(&activated->type, snug_type_of(graph, pool->output)))
        return false;
    const snug_value x = relu->inputs.items[0];
    const snug_node *source = producer_of(graph, x);
    if (!source || !(source->op->traits & SNUG_OP_HEAVY))
        return false;
    for (int32_t use = 0; use < activated->uses; use++)
        if (graph->user(graph, y, use) != pool && !applies_relu_anyway(graph->user(graph, y, use), y))
            return false;
    replace_node(graph, pool, is_unclaimed(pool, "max_pool") ? "cpu::relu_max_pool" : "cpu::relu_avg_pool",
                 SNUG_VALUES(x), pool->attrs);
    graph->replace(graph, y, x);
    return true;
}

static const fusion_rule rules[] = {{"relu_grad", fuse_relu_pool_grad},
                                    {"avg_pool", fuse_relu_pool},
                                    {"max_pool", fuse_relu_pool},
                                    {"silu_grad", fuse_gate},
                                    {"gelu_grad", fuse_gate},
                                    {"add", fuse_sum},
                                    {"attention", fuse_grouped_heads},
                                    {"attention_grad", fuse_grouped_heads},
                                    {"windowed_attention", fuse_grouped_heads},
                                    {"windowed_attention_grad", fuse_grouped_heads},
                                    {0}};

bool fuse_layers(snug_graph *graph)
{
    return apply_fusion_rules(graph, rules);
}
