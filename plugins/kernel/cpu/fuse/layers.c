#include "fuse.h"

#include "common/emit.h"

enum { NORM_X, NORM_SCALE, NORM_BIAS, NORM_MEAN, NORM_VARIANCE };

static const snug_node *producer_of(snug_graph *graph, snug_value value)
{
    return graph->value(graph, value)->producer;
}

/* The producer of `user`'s first input, if it is that operator, in the same phase, and feeds nothing else. */
static const snug_node *private_source(snug_graph *graph, const snug_node *user, const char *name)
{
    const snug_value_info *input = graph->value(graph, user->inputs.items[0]);
    const bool found = snug_node_is(input->producer, name) && input->uses == 1 && input->producer->phase == user->phase;
    return found ? input->producer : NULL;
}

static snug_value emit_normalize(snug_graph *graph, const snug_node *norm, snug_value mean, snug_value gain)
{
    static const map_program program = {1, {{.operation = MAP_normalize, .operands = {0, 1, 2, 3}}}};
    const snug_type *type = snug_type_of(graph, norm->output);
    snug_value inputs[] = {norm->inputs.items[NORM_X], mean, gain, norm->inputs.items[NORM_BIAS]};
    int64_t shape[SNUG_MAX_RANK];
    for (int32_t axis = 1; axis < type->rank; axis++)
        shape[axis - 1] = axis == 1 ? type->shape[1] : 1;
    for (int32_t k = 1; k < 4; k++)
        inputs[k] = emit_reshape(graph, inputs[k], shape, type->rank - 1);
    return emit_map(graph, &program, (snug_values){inputs, 4}, type);
}

/* The statistics are small enough to keep, and from them the result can be made again in one pass. */
static void split_batch_norm(snug_graph *graph, const snug_node *norm)
{
    const snug_value *inputs = norm->inputs.items;
    graph->move_to(graph, norm);
    const snug_value mean =
        graph->add(graph, "cpu::batch_statistics", SNUG_VALUES(inputs[NORM_X], inputs[NORM_SCALE]), norm->attrs);
    if (graph->status)
        return;
    graph->replace(graph, norm->output, emit_normalize(graph, norm, mean, mean + 2));
    graph->replace(graph, norm->output + 1, mean);
    graph->replace(graph, norm->output + 2, mean + 1);
}

static void split_batch_norm_fixed(snug_graph *graph, const snug_node *norm)
{
    const snug_value *inputs = norm->inputs.items;
    graph->move_to(graph, norm);
    const snug_value spread =
        emit_with_scalar(graph, "add", inputs[NORM_VARIANCE], snug_attr_float(norm->attrs, "epsilon"));
    const snug_value gain = emit_binary(graph, "mul", inputs[NORM_SCALE], emit_unary(graph, "rsqrt", spread));
    graph->replace(graph, norm->output, emit_normalize(graph, norm, inputs[NORM_MEAN], gain));
}

/* The gradient of relu(batch_norm(x)) then needs x alone, and not the result as well. */
static bool rectify_batch_norm_grad(snug_graph *graph, const snug_node *gradient)
{
    const snug_value *inputs = gradient->inputs.items;
    const snug_node *mask = private_source(graph, gradient, "relu_grad");
    const snug_node *relu = mask ? producer_of(graph, mask->inputs.items[1]) : NULL;
    const snug_node *norm = snug_node_is(relu, "relu") ? producer_of(graph, relu->inputs.items[0]) : NULL;
    if (!snug_node_is(norm, "batch_norm") || relu->inputs.items[0] != norm->output ||
        inputs[1] != norm->inputs.items[NORM_X] || inputs[2] != norm->inputs.items[NORM_SCALE] ||
        inputs[3] != norm->output + 1 || inputs[4] != norm->output + 2 ||
        !snug_type_same_shape(snug_type_of(graph, mask->inputs.items[0]), snug_type_of(graph, norm->output)))
        return false;
    graph->move_to(graph, gradient);
    const snug_value dx = graph->add(
        graph, "cpu::batch_norm_relu_grad",
        SNUG_VALUES(mask->inputs.items[0], inputs[1], inputs[2], inputs[3], inputs[4], norm->inputs.items[NORM_BIAS]),
        gradient->attrs);
    for (int32_t k = 0; !graph->status && k < gradient->output_count; k++)
        graph->replace(graph, gradient->output + k, dx + k);
    return true;
}

static bool rectify_avg_pool_grad(snug_graph *graph, const snug_node *mask)
{
    const snug_node *pool = private_source(graph, mask, "avg_pool_grad");
    const snug_value y = mask->inputs.items[1];
    if (!pool || !snug_type_same_shape(snug_type_of(graph, y), snug_type_of(graph, pool->output)) ||
        !pool_fits(snug_type_of(graph, y), snug_type_of(graph, pool->inputs.items[0])))
        return false;
    graph->move_to(graph, mask);
    graph->replace(graph, mask->output,
                   graph->add(graph, "cpu::avg_pool_relu_grad", SNUG_VALUES(pool->inputs.items[0], y), pool->attrs));
    return true;
}

static bool fuse_layer(snug_graph *graph, const snug_node *node)
{
    if (snug_type_elements(snug_type_of(graph, node->output)) == 0)
        return false;
    if (snug_node_is(node, "batch_norm_grad"))
        return rectify_batch_norm_grad(graph, node);
    if (snug_node_is(node, "relu_grad"))
        return rectify_avg_pool_grad(graph, node);
    if (snug_node_is(node, "batch_norm"))
        split_batch_norm(graph, node);
    else if (snug_node_is(node, "batch_norm_fixed"))
        split_batch_norm_fixed(graph, node);
    else
        return false;
    return true;
}

bool fuse_layers(snug_graph *graph)
{
    bool changed = false;
    /* Backwards, so that a gradient still finds its batch norm whole. */
    for (int32_t index = graph->node_count(graph) - 1; index >= 0 && !graph->status; index--)
        changed |= fuse_layer(graph, graph->node(graph, index));
    return changed;
}
