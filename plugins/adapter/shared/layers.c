#include "adapter/shared/layers.h"

#include "common/recurrence.h"
#include "common/text.h"

#include <stdio.h>

const char *name_within(snug_graph *graph, const char *module, const char *name)
{
    const size_t bytes = strlen(module) + strlen(name) + sizeof ".";
    char *joined = graph->allocate(graph, (int64_t)bytes);
    if (joined)
        snprintf(joined, bytes, "%s.%s", module, name);
    return joined ? joined : "";
}

static const char *module_of_weight(snug_graph *graph, const char *weight)
{
    const size_t length = strlen(weight) - (ends_with(weight, ".weight") ? strlen(".weight") : 0);
    char *module = graph->allocate(graph, (int64_t)length + 1);
    if (module)
        snprintf(module, length + 1, "%s", weight);
    return module ? module : "";
}

static bool is_weight(snug_graph *graph, const json_t *weights, snug_value id)
{
    const snug_value_info *info = graph->value(graph, id);
    return info->kind == SNUG_VALUE_STATE && json_object_get(weights, info->name);
}

/* An export may add the bias apart. */
static void find_bias(snug_graph *graph, layer *found)
{
    const snug_node *sum = graph->user(graph, found->node->output, 0);
    if (found->bias || !snug_node_is(sum, "add") || graph->value(graph, found->node->output)->uses != 1)
        return;
    const snug_value term = sum->inputs.items[sum->inputs.items[0] == found->node->output];
    const snug_value_info *info = graph->value(graph, term);
    if (info->kind == SNUG_VALUE_STATE && info->type.rank == 1 && info->type.shape[0] == found->out &&
        ends_with(info->name, "bias")) {
        found->bias = term;
        found->last = sum;
    }
}

static bool read_layer(snug_graph *graph, const json_t *weights, const snug_node *node, layer *out)
{
    const snug_value *inputs = node->inputs.items;
    if (snug_node_is(node, "gather") && snug_attr_int(node->attrs, "axis") == 0)
        *out = (layer){EMBEDDING, .weight = inputs[0], .transposed = true};
    else if (snug_node_is(node, "conv"))
        *out = (layer){CONVOLUTION, .weight = inputs[1], .bias = inputs[2]};
    else if (snug_node_is(node, "matmul") && !snug_attr_int(node->attrs, "transpose_a"))
        *out = (layer){LINEAR, .weight = inputs[1], .bias = inputs[2],
                       .transposed = !snug_attr_int(node->attrs, "transpose_b")};
    else if (snug_node_is(node, "recurrence") && graph->user(graph, inputs[RECUR_WEIGHT], 0) == node)
        *out = (layer){LINEAR, .weight = inputs[RECUR_WEIGHT], .recurrent = true}; /* once for all its chunks */
    else
        return false;
    const snug_node *view = graph->value(graph, out->weight)->producer;
    if (out->kind == LINEAR && !out->recurrent && snug_node_is(view, "transpose") &&
        snug_attr_ints(view->attrs, "axes")[0] == 1) {
        out->weight = view->inputs.items[0];
        out->transposed = !out->transposed;
    }
    const snug_value_info *weight = graph->value(graph, out->weight);
    out->node = out->last = node;
    if (!is_weight(graph, weights, out->weight) || (out->kind != CONVOLUTION && weight->type.rank != 2) ||
        (out->kind == EMBEDDING && snug_type_of(graph, inputs[1])->rank == 0))
        return false;
    out->weight_name = weight->name;
    out->module = module_of_weight(graph, weight->name);
    out->out = weight->type.shape[out->transposed];
    out->in =
        out->kind == CONVOLUTION ? snug_type_of(graph, inputs[0])->shape[1] : weight->type.shape[!out->transposed];
    if (out->kind == LINEAR && !out->recurrent)
        find_bias(graph, out);
    return true;
}

int32_t find_layers(snug_graph *graph, const json_t *weights, layer **out_layers)
{
    layer *layers = *out_layers = graph->allocate(graph, (graph->node_count(graph) + 1) * (int64_t)sizeof *layers);
    int32_t count = 0;
    for (int32_t i = 0; layers && i < graph->node_count(graph); i++)
        count += read_layer(graph, weights, graph->node(graph, i), &layers[count]);
    /* A tied weight has the name of only one of its modules. */
    for (layer *table = layers; table < layers + count; table++) {
        for (layer *linear = layers; table->kind == EMBEDDING && linear < layers + count; linear++) {
            if (linear->kind != LINEAR || linear->weight != table->weight)
                continue;
            table->tied = linear->tied = true;
            table->module = table->node->name;
            linear->module = strcmp(linear->node->name, table->module) != 0 ? linear->node->name
                                                                            : name_within(graph, table->module, "tied");
        }
    }
    return graph->status ? 0 : count;
}

void unfold_recurrent(snug_graph *graph, layer *at)
{
    graph->move_to(graph, at->node);
    const snug_value ones = emit_filled(graph, &(snug_type){SNUG_I64, 2, {at->in, 1}}, 1);
    const snug_value rows = graph->add(graph, "cumsum", SNUG_VALUES(ones), SNUG_ATTRS(SNUG_INT("axis", 0)));
    const snug_value diagonal = emit_binary(graph, "equal", rows, emit_swap_axes(graph, rows, 0, 1));
    const snug_value columns =
        graph->add(graph, "matmul", SNUG_VALUES(emit_cast(graph, diagonal, SNUG_F32), at->weight),
                   SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
    graph->replace(graph, at->weight, emit_swap_axes(graph, columns, 0, 1));
    if (!graph->status)
        at->node = at->last = graph->value(graph, columns)->producer;
}

snug_value layer_apply(snug_graph *graph, const layer *at, snug_value x, bool biased)
{
    const snug_value *inputs = at->node->inputs.items;
    return graph->add(graph, at->node->op->name, SNUG_VALUES(x, inputs[1], biased ? inputs[2] : SNUG_NO_VALUE),
                      at->node->attrs);
}

snug_type per_channel(snug_graph *graph, const layer *at, int64_t count)
{
    if (at->kind != CONVOLUTION)
        return (snug_type){SNUG_F32, 1, {count}};
    return (snug_type){SNUG_F32, snug_type_of(graph, at->weight)->rank, {1, count, 1, 1, 1}};
}
