/* Lets a product convert a weight as it packs it, so that the copy is never made: a bfloat16 product rounds a float32
 * weight, and a float32 product widens a frozen one of 16 bits. Any product widens ggml's blocks. */
#include "fuse.h"

#include "common/head.h"

static bool absorb_dequantize(snug_graph *graph, const snug_node *node)
{
    const bool plain = is_unclaimed(node, "matmul");
    const snug_node *source = producer_of(graph, operand(node, 1));
    if ((!plain && !is_fused(node, "matmul_epilogue")) || !is_unclaimed(source, "dequantize") ||
        snug_type_of(graph, operand(source, 0))->shape[0] < 2 ||
        snug_type_elements(snug_type_of(graph, source->output)) == 0)
        return false;
    const snug_value inputs[] = {operand(node, 0), operand(source, 0), operand(node, 2), operand(node, 3)};
    const bool transposed = snug_attr_int(node->attrs, "transpose_b") != snug_attr_int(source->attrs, "transpose");
    return replace_node(graph, node, plain ? "cpu::matmul" : "cpu::matmul_epilogue",
                        (snug_values){inputs, node->inputs.count},
                        SNUG_ATTRS(SNUG_FLAG("transpose_a", snug_attr_int(node->attrs, "transpose_a")),
                                   SNUG_FLAG("transpose_b", transposed)));
}

static bool absorb_cast(snug_host *host, snug_graph *graph, const snug_node *node)
{
    const bool plain = is_unclaimed(node, "matmul");
    const bool head = is_unclaimed(node, "linear_cross_entropy");
    if (!plain && !head && !is_fused(node, "matmul_epilogue"))
        return false;
    const snug_value_info *copy = graph->value(graph, node->inputs.items[1]);
    /* A copy that several products read, as in a recurrence, is worth its cost. */
    if (!is_unclaimed(copy->producer, "cast") || copy->uses != 1)
        return false;
    const snug_value weight = copy->producer->inputs.items[0];
    const snug_value_info *held = graph->value(graph, weight);
    const bool rounds = copy->type.dtype == SNUG_BF16 && held->type.dtype == SNUG_F32 && products_round_weights(host);
    const bool widens =
        copy->type.dtype == SNUG_F32 && held->kind == SNUG_VALUE_STATE && snug_dtype_is_float(held->type.dtype);
    if (!(rounds || widens) || bytes_held(graph, weight) > 0)
        return false;
    snug_value inputs[HEAD_INPUTS];
    for (int32_t i = 0; i < node->inputs.count; i++)
        inputs[i] = i == 1 ? weight : node->inputs.items[i];
    const char *op = head ? "linear_cross_entropy" : plain ? "cpu::matmul" : "cpu::matmul_epilogue";
    return replace_node(graph, node, op, (snug_values){inputs, node->inputs.count}, node->attrs);
}

bool fuse_weight_casts(snug_host *host, snug_graph *graph)
{
    bool changed = false;
    for (int32_t index = graph->node_count(graph) - 1; index >= 0 && !graph->status; index--)
        changed |=
            absorb_cast(host, graph, graph->node(graph, index)) || absorb_dequantize(graph, graph->node(graph, index));
    return changed;
}
