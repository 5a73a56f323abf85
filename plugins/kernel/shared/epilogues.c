/* Epilogue fusion in the backward pass: finds the matrix products and convolutions whose only user adds another
 * gradient to the result, or applies a ReLU's gradient to it. */
#include "fusion.h"

typedef struct matcher {
    snug_graph *graph;
    epilogue_fn *fuse;
    int32_t *positions; /* of each value: one more than its producer's index, or 0 if it has none */
    snug_value limit;   /* values from here on were added by this pass */
} matcher;

/* The fused node takes the product's position, since moving it later would keep its operands live. The epilogue's own
 * operand must therefore exist by then. */
static bool try_epilogue(const matcher *pass, const snug_node *user, int32_t input, epilogue_kind kind)
{
    snug_graph *graph = pass->graph;
    const snug_value result = operand(user, input), other = operand(user, 1 - input);
    if (result >= pass->limit || other >= pass->limit || pass->positions[other] >= pass->positions[result])
        return false;
    const snug_node *product = producer_of(graph, result);
    if (product->claimed || product->phase != SNUG_PHASE_BACKWARD || !used_once(graph, result) ||
        !snug_dtype_is_float(snug_type_of(graph, result)->dtype) || !same_shape(graph, result, other))
        return false;
    graph->move_to(graph, product);
    const snug_value fused = pass->fuse(graph, product, kind, other);
    if (fused)
        graph->replace(graph, user->output, fused);
    return fused != SNUG_NO_VALUE;
}

bool fuse_epilogues(snug_graph *graph, epilogue_fn *fuse)
{
    const int32_t count = graph->node_count(graph);
    matcher pass = {.graph = graph, .fuse = fuse, .limit = value_limit(graph)};
    pass.positions = graph->allocate(graph, pass.limit * (int64_t)sizeof *pass.positions);
    if (!pass.positions)
        return false;
    for (int32_t index = 0; index < count; index++) {
        const snug_node *node = graph->node(graph, index);
        for (int32_t k = 0; k < node->output_count; k++)
            pass.positions[node->output + k] = index + 1;
    }
    /* Backwards, so that a whole chain of sums goes in one pass. */
    bool changed = false;
    for (int32_t index = count - 1; index >= 0 && !graph->status; index--) {
        const snug_node *node = graph->node(graph, index);
        if (is_unclaimed(node, "add"))
            changed |= try_epilogue(&pass, node, 0, EPILOGUE_ADD) || try_epilogue(&pass, node, 1, EPILOGUE_ADD);
        else if (is_unclaimed(node, "relu_grad"))
            changed |= try_epilogue(&pass, node, 0, EPILOGUE_RELU_GRAD);
    }
    return changed;
}
