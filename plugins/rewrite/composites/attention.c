/* Attention: matmul(dropout(softmax(scores)), values). scores.c follows the scores back to the queries and keys. */
#include "composites.h"
#include "scores.h"

#define MOST_WEIGHT_STEPS 8

typedef struct weights {
    const snug_node *softmax, *dropout;
} weights;

/* p, if the node is where(is_nan(p), 0, p). That zeroes the rows in which every key is hidden, as attention does. */
static snug_value guarded_input(snug_graph *graph, const snug_node *node)
{
    const snug_node *test = snug_node_is(node, "where") ? made_by(graph, operand(node, 0), "is_nan") : NULL;
    if (!test || operand(test, 0) != operand(node, 2) || !is_all(graph, operand(node, 1), 0) ||
        !used_once(graph, test->output) || !same_shape(graph, operand(node, 2), node->output))
        return SNUG_NO_VALUE;
    return operand(node, 2);
}

/* Follows the weights back to their softmax. If anything else read them, they would be computed twice. */
static bool trace_weights(snug_graph *graph, snug_value value, weights *out_found)
{
    *out_found = (weights){0};
    for (int32_t steps = 0, readers = 1; steps < MOST_WEIGHT_STEPS; steps++) {
        const snug_value_info *info = graph->value(graph, value);
        const snug_node *node = info->producer;
        if (info->uses != readers)
            return false;
        if (snug_node_is(node, "softmax")) {
            out_found->softmax = node;
            return snug_attr_int(node->attrs, "axis") == info->type.rank - 1;
        }
        readers = 1;
        if (snug_node_is(node, "dropout") && !out_found->dropout && snug_attr_int(node->attrs, "batch_axis") == 0)
            out_found->dropout = node;
        else if (guarded_input(graph, node))
            readers = 2;
        else if (!snug_node_is(node, "reshape"))
            return false;
        value = operand(node, readers == 2 ? 2 : 0);
    }
    return false;
}

/* With the weights as operand 1, the product is the transpose of attention's result. */
static snug_value find_with_weights_at(snug_graph *graph, const snug_node *node, int32_t side)
{
    const bool transposed[] = {snug_attr_int(node->attrs, "transpose_a"), snug_attr_int(node->attrs, "transpose_b")};
    weights found;
    score_path path;
    if (transposed[side] != side || !trace_weights(graph, operand(node, side), &found) ||
        !trace_scores(graph, operand(found.softmax, 0), &path))
        return SNUG_NO_VALUE;

    const int64_t queries = path.heads.shape[2], keys = path.heads.shape[3];
    const snug_type *rows = snug_type_of(graph, found.softmax->output),
                    *used = snug_type_of(graph, operand(node, side));
    snug_type result = *snug_type_of(graph, node->output);
    const int64_t width = result.shape[result.rank - 1 - side];
    if (rows->shape[rows->rank - 1] != keys || used->shape[used->rank - 1] != keys ||
        used->shape[used->rank - 2] != queries || snug_type_of(graph, operand(node, !side))->rank < 3 ||
        snug_type_elements(&result) / width != snug_type_elements(used) / keys)
        return SNUG_NO_VALUE;

    score_inputs inputs;
    if (!emit_score_inputs(graph, &path, &inputs))
        return SNUG_NO_VALUE;
    const snug_value values = emit_matrices(graph, &path, operand(node, !side), &result, transposed[!side] != side);
    const snug_attrs dropout = found.dropout ? found.dropout->attrs : SNUG_NO_ATTRS;
    const snug_value key = found.dropout ? operand(found.dropout, 1) : SNUG_NO_VALUE;
    snug_value y = graph->add(graph, "attention", SNUG_VALUES(inputs.queries, inputs.keys, values, inputs.mask, key),
                              SNUG_ATTRS(SNUG_FLOAT("scale", inputs.scale), SNUG_FLAG("causal", inputs.causal),
                                         SNUG_FLOAT("dropout", snug_attr_float(dropout, "rate")),
                                         SNUG_INT("stream", snug_attr_int(dropout, "stream"))));
    result.shape[result.rank - 2] = queries;
    result.shape[result.rank - 1] = width;
    y = emit_reshape(graph, y, result.shape, result.rank);
    return side ? emit_swap_axes(graph, y, result.rank - 2, result.rank - 1) : y;
}

snug_value find_attention(snug_graph *graph, const snug_node *node)
{
    snug_value y = find_with_weights_at(graph, node, 0);
    y = y ? y : find_with_weights_at(graph, node, 1);
    return y && operand(node, 2) ? emit_binary(graph, "add", y, operand(node, 2)) : y;
}

/* Attention that arrives whole may have its causal triangle as a mask, which costs it twice the work. */
snug_value find_causal_mask(snug_graph *graph, const snug_node *node)
{
    snug_type heads = *snug_type_of(graph, operand(node, 0));
    heads.shape[3] = snug_type_of(graph, operand(node, 1))->shape[2];
    snug_value rest;
    if (!operand(node, 3) || snug_attr_int(node->attrs, "causal") || graph->value(graph, node->output + 1)->uses ||
        heads.shape[3] == 0 || !take_out_triangle(graph, &heads, operand(node, 3), &rest))
        return SNUG_NO_VALUE;
    const snug_value inputs[] = {operand(node, 0), operand(node, 1), operand(node, 2), rest, operand(node, 4)};
    return graph->add(graph, "attention", (snug_values){inputs, 5},
                      SNUG_ATTRS(*snug_attr_get(node->attrs, "scale"), *snug_attr_get(node->attrs, "dropout"),
                                 *snug_attr_get(node->attrs, "stream"), SNUG_FLAG("causal", true)));
}
