/* The epilogues that the CPU's products take, where their memory traffic overlaps the arithmetic: the sum with another
 * gradient, and then the gradient of a ReLU. */
#include "dnn.h"

/* Winograd's route and the depthwise one have no epilogue, and each is worth more than one. */
static bool can_start_epilogue(snug_graph *graph, const snug_node *node)
{
    if (snug_node_is(node, "matmul"))
        return !operand(node, 2);
    if (!snug_node_is(node, "conv_grad_input"))
        return false;
    const snug_type *w = snug_type_of(graph, operand(node, 1));
    const bool strided = snug_attr_ints(node->attrs, "strides")[w->rank - 3] > 1;
    return snug_attr_int(node->attrs, "groups") == 1 && (strided || w->shape[w->rank - 1] != 3);
}

snug_value dnn_emit_epilogue(snug_graph *graph, const snug_node *product, epilogue_kind kind, snug_value other)
{
    if (!has_epilogue(product) && !can_start_epilogue(graph, product))
        return SNUG_NO_VALUE;
    const int32_t slot = kind == EPILOGUE_ADD ? EPILOGUE_ADDEND : EPILOGUE_RELU_MASK;
    snug_value inputs[EPILOGUE_INPUTS] = {operand(product, 0), operand(product, 1)};
    /* The steps run in the order of their inputs, so a new one must come after those that are there. */
    for (int32_t i = EPILOGUE_ADDEND; has_epilogue(product) && i < EPILOGUE_INPUTS; i++) {
        inputs[i] = operand(product, i);
        if (inputs[i] && i >= slot)
            return SNUG_NO_VALUE;
    }
    inputs[slot] = other;
    const char *op = strstr(product->op->name, "matmul") ? "cpu::matmul_epilogue" : "cpu::conv_grad_input_epilogue";
    return graph->add(graph, op, (snug_values){inputs, EPILOGUE_INPUTS}, product->attrs);
}
