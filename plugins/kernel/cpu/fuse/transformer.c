/* Rules for the element-wise work around a transformer's products. */
#include "fuse.h"

#include "cpu.h"

/* The depth of a product that is bound by memory, so that adding to its result in place saves a whole pass. */
enum { LOW_RANK = 64 };

static bool same_type(snug_graph *graph, snug_value a, snug_value b)
{
    return same_shape(graph, a, b) && snug_type_of(graph, a)->dtype == snug_type_of(graph, b)->dtype;
}

/* The other operand of a product that has `factor`, if it is of the same type. */
static snug_value cofactor(snug_graph *graph, const snug_node *node, snug_value factor)
{
    if (!is_unclaimed(node, "mul") || (operand(node, 0) == factor) == (operand(node, 1) == factor))
        return SNUG_NO_VALUE;
    const snug_value other = operand(node, operand(node, 0) == factor);
    return same_type(graph, other, factor) ? other : SNUG_NO_VALUE;
}

/* The activation that `gradient` is that of, if two nodes read it. */
static const snug_node *activation_of(snug_graph *graph, const snug_node *gradient)
{
    const snug_value x = operand(gradient, 1);
    for (int32_t use = 0; use < graph->value(graph, x)->uses; use++) {
        const snug_node *node = graph->user(graph, x, use);
        if (is_unclaimed(node, snug_node_is(gradient, "silu_grad") ? "silu" : "gelu") &&
            snug_attr_int(node->attrs, "tanh") == snug_attr_int(gradient->attrs, "tanh"))
            return graph->value(graph, node->output)->uses == 2 ? node : NULL;
    }
    return NULL;
}

/* Whether the forward pass reads it only as the rows of products. The backward pass then reads it only for their
 * weights' gradients, which its own gradient cannot need. */
static bool only_meets_weights(snug_graph *graph, snug_value value)
{
    int32_t later = 0;
    for (int32_t use = 0; use < graph->value(graph, value)->uses; use++) {
        const snug_node *node = graph->user(graph, value, use);
        if (!node || node->claimed || !(snug_node_is(node, "matmul") || snug_node_is(node, "reshape")) ||
            operand(node, 0) == operand(node, 1) ||
            (node->phase == SNUG_PHASE_FORWARD && (!snug_node_is(node, "matmul") || operand(node, 0) != value)))
            return false;
        later += node->phase != SNUG_PHASE_FORWARD;
    }
    return later > 0;
}

static void redirect_backward_readers(snug_graph *graph, snug_value old, snug_value value)
{
    for (int32_t use = 0; use < graph->value(graph, old)->uses && !graph->status; use++) {
        const snug_node *node = graph->user(graph, old, use);
        snug_value inputs[3];
        for (int32_t i = 0; i < node->inputs.count; i++)
            inputs[i] = operand(node, i) == old ? value : operand(node, i);
        if (node->phase != SNUG_PHASE_FORWARD)
            replace_node(graph, node, node->op->name, (snug_values){inputs, node->inputs.count}, node->attrs);
    }
}

/* In `activation(gate) * up` and its gradients, the activation's result is then never stored. Nor is the product kept
 * for the backward pass, whose one pass makes it again for next to nothing. */
bool fuse_gate(snug_graph *graph, const snug_node *gradient)
{
    const snug_value gate = operand(gradient, 1);
    const snug_node *inner = exclusive_producer(graph, gradient, 0, "mul"),
                    *activation = activation_of(graph, gradient);
    const int32_t rank = snug_type_of(graph, gate)->rank;
    if (!inner || !activation || rank < 2 || rank > 3 || !same_type(graph, gate, inner->output))
        return false;
    const snug_node *first = graph->user(graph, activation->output, 0),
                    *second = graph->user(graph, activation->output, 1);
    if (!first || !second || first->phase == second->phase)
        return false;
    const snug_node *forward = first->phase < second->phase ? first : second,
                    *outer = forward == first ? second : first;
    const snug_value up = cofactor(graph, forward, activation->output), dy = cofactor(graph, outer, activation->output);
    if (!up || !dy || cofactor(graph, inner, dy) != up)
        return false;
    const bool again = only_meets_weights(graph, forward->output);
    graph->move_to(graph, inner);
    const snug_value dgate = graph->add(graph, again ? "cpu::gated_with_grad" : "cpu::gated_grad",
                                        SNUG_VALUES(gate, up, dy), activation->attrs);
    if (graph->status)
        return false;
    graph->replace(graph, gradient->output, dgate);
    graph->replace(graph, outer->output, dgate + 1);
    if (again)
        redirect_backward_readers(graph, forward->output, dgate + 2);
    return replace_node(graph, forward, "cpu::gated", SNUG_VALUES(gate, up), activation->attrs);
}

/* An adapter's update is added to the layer's result as it is made. */
static bool add_low_rank(snug_graph *graph, const snug_node *sum, int32_t term)
{
    const snug_node *product = exclusive_producer(graph, sum, term, "matmul");
    if (!product || sum->phase != SNUG_PHASE_FORWARD || snug_type_of(graph, operand(product, 1))->rank != 2)
        return false;
    const snug_type *right = snug_type_of(graph, operand(product, 1));
    const bool transposed = snug_attr_int(product->attrs, "transpose_b");
    if (right->shape[transposed] > LOW_RANK || right->shape[transposed] >= right->shape[!transposed])
        return false;
    graph->move_to(graph, sum);
    const snug_value fused = dnn_emit_epilogue(graph, product, EPILOGUE_ADD, operand(sum, !term));
    if (fused)
        graph->replace(graph, sum->output, fused);
    return fused;
}

/* The gradient of a norm in a residual branch meets that of the trunk. */
static bool add_to_norm_gradient(snug_graph *graph, const snug_node *sum, int32_t term)
{
    const snug_node *norm = exclusive_producer(graph, sum, term, "layer_norm_grad");
    const snug_node *source = producer_of(graph, operand(sum, !term));
    /* A term that is made later might need the norm's other results. */
    if (!norm || norm->output != operand(sum, term) || !source || source->output > norm->output)
        return false;
    const snug_value *inputs = norm->inputs.items;
    graph->move_to(graph, norm);
    const snug_value dx = graph->add(
        graph, "cpu::layer_norm_grad",
        SNUG_VALUES(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], operand(sum, !term)), norm->attrs);
    for (int32_t k = 0; k < norm->output_count && !graph->status; k++)
        graph->replace(graph, k ? norm->output + k : sum->output, dx + k);
    return true;
}

bool fuse_sum(snug_graph *graph, const snug_node *sum)
{
    if (!snug_dtype_is_float(snug_type_of(graph, sum->output)->dtype) ||
        !same_type(graph, operand(sum, 0), operand(sum, 1)))
        return false;
    for (int32_t term = 1; term >= 0; term--)
        if (add_low_rank(graph, sum, term) || add_to_norm_gradient(graph, sum, term))
            return true;
    return false;
}
