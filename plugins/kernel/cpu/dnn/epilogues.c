/* Moves what follows a product in the backward pass into the product, where its traffic to memory overlaps the
 * arithmetic: the sum with another gradient, and then the gradient of a ReLU. */
#include "dnn.h"

typedef struct fusion {
    snug_graph *graph;
    int32_t *places; /* for each value, one more than its producer's index; 0 for none */
    snug_value value_count;
} fusion;

/* Winograd's route and the depthwise one have no epilogue, and each is worth more than one. */
static bool stays_a_product(const fusion *pass, const snug_node *node)
{
    const snug_type *w = snug_type_of(pass->graph, node->inputs.items[1]);
    if (!snug_dtype_is_float(w->dtype))
        return false;
    if (snug_node_is(node, "matmul"))
        return !node->inputs.items[2];
    const bool strided = snug_attr_ints(node->attrs, "strides")[w->rank - 3] > 1;
    return snug_attr_int(node->attrs, "groups") == 1 && (strided || w->shape[w->rank - 1] != 3);
}

/* The product that makes `value` for its one reader, if that can also read `other` where it stands. Moving it later
 * instead would keep its operands alive. */
static const snug_node *product_behind(const fusion *pass, snug_value value, snug_value other)
{
    const snug_value_info *info = pass->graph->value(pass->graph, value);
    const snug_node *node = info->producer;
    if (value >= pass->value_count || other >= pass->value_count || pass->places[other] >= pass->places[value] ||
        info->uses != 1 || node->claimed || node->phase != SNUG_PHASE_BACKWARD ||
        !snug_type_same_shape(&info->type, snug_type_of(pass->graph, other)))
        return NULL;
    const bool plain = snug_node_is(node, "matmul") || snug_node_is(node, "conv_grad_input");
    return has_epilogue(node) || (plain && stays_a_product(pass, node)) ? node : NULL;
}

/* Makes `other` the product's input `slot`, unless it has that or a later one already. */
static bool absorb(const fusion *pass, const snug_node *reader, snug_value value, snug_value other, int32_t slot)
{
    snug_graph *graph = pass->graph;
    const snug_node *node = product_behind(pass, value, other);
    if (!node)
        return false;
    snug_value inputs[EPILOGUE_INPUTS] = {node->inputs.items[0], node->inputs.items[1]};
    for (int32_t i = EPILOGUE_ADDEND; has_epilogue(node) && i < EPILOGUE_INPUTS; i++) {
        inputs[i] = node->inputs.items[i];
        if (inputs[i] && i >= slot)
            return false;
    }
    inputs[slot] = other;
    const char *op = strstr(node->op->name, "matmul") ? "cpu::matmul_epilogue" : "cpu::conv_grad_input_epilogue";
    graph->move_to(graph, node);
    graph->replace(graph, reader->output, graph->add(graph, op, (snug_values){inputs, EPILOGUE_INPUTS}, node->attrs));
    return true;
}

static bool fuse_reader(const fusion *pass, const snug_node *node)
{
    const snug_value *inputs = node->inputs.items;
    if (node->claimed)
        return false;
    if (snug_node_is(node, "add"))
        return absorb(pass, node, inputs[0], inputs[1], EPILOGUE_ADDEND) ||
               absorb(pass, node, inputs[1], inputs[0], EPILOGUE_ADDEND);
    return snug_node_is(node, "relu_grad") && absorb(pass, node, inputs[0], inputs[1], EPILOGUE_RECTIFIED);
}

bool fuse_epilogues(snug_graph *graph)
{
    const int32_t count = graph->node_count(graph);
    fusion pass = {.graph = graph, .value_count = 1};
    for (int32_t index = 0; index < count; index++) {
        const snug_node *node = graph->node(graph, index);
        pass.value_count = (snug_value)snug_max(pass.value_count, node->output + node->output_count);
        for (int32_t i = 0; i < node->inputs.count; i++)
            pass.value_count = (snug_value)snug_max(pass.value_count, node->inputs.items[i] + 1);
    }
    pass.places = graph->allocate(graph, pass.value_count * (int64_t)sizeof *pass.places);
    if (!pass.places)
        return false;
    for (int32_t index = 0; index < count; index++) {
        const snug_node *node = graph->node(graph, index);
        for (int32_t i = 0; i < node->output_count; i++)
            pass.places[node->output + i] = index + 1;
    }
    /* Backwards, so that a whole chain of sums goes in one pass. */
    bool changed = false;
    for (int32_t index = count - 1; index >= 0 && !graph->status; index--)
        changed |= fuse_reader(&pass, graph->node(graph, index));
    return changed;
}
