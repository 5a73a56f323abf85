/* What matmul and conv can do themselves: transposes, broadcasts and a bias. */
#include "simplify.h"

static snug_value emit_matmul(snug_graph *graph, const snug_value operands[2], snug_value bias,
                              const bool transposed[2])
{
    return graph->add(graph, "matmul", SNUG_VALUES(operands[0], operands[1], bias),
                      SNUG_ATTRS(SNUG_FLAG("transpose_a", transposed[0]), SNUG_FLAG("transpose_b", transposed[1])));
}

static bool swaps_last_axes(snug_graph *graph, const snug_node *transpose)
{
    const int32_t rank = snug_type_of(graph, transpose->output)->rank;
    const int64_t *axes = snug_attr_ints(transpose->attrs, "axes");
    for (int32_t axis = 0; axis < rank - 2; axis++)
        if (axes[axis] != axis)
            return false;
    return axes[rank - 2] == rank - 1;
}

/* Whether `wide` only repeats the matrices of `narrow`. */
static bool repeats_matrices(const snug_type *narrow, const snug_type *wide)
{
    return narrow->rank >= 2 && narrow->shape[narrow->rank - 1] == wide->shape[wide->rank - 1] &&
           narrow->shape[narrow->rank - 2] == wide->shape[wide->rank - 2];
}

static snug_value absorb_views(snug_graph *graph, const snug_node *node)
{
    snug_value operands[] = {operand(node, 0), operand(node, 1)};
    bool transposed[] = {snug_attr_int(node->attrs, "transpose_a"), snug_attr_int(node->attrs, "transpose_b")};
    for (int side = 0; side < 2; side++) {
        const snug_value narrow = without_expand(graph, operands[side]);
        if (repeats_matrices(snug_type_of(graph, narrow), snug_type_of(graph, operands[side])))
            operands[side] = narrow;
        const snug_node *transpose = made_by(graph, operands[side], "transpose");
        if (transpose && swaps_last_axes(graph, transpose)) {
            operands[side] = operand(transpose, 0);
            transposed[side] = !transposed[side];
        }
    }
    if (operands[0] == operand(node, 0) && operands[1] == operand(node, 1))
        return SNUG_NO_VALUE;
    return emit_matmul(graph, operands, operand(node, 2), transposed);
}

static snug_value absorb_bias(snug_graph *graph, const snug_node *node)
{
    for (int side = 0; side < 2; side++) {
        const snug_value y = operand(node, side);
        const snug_node *product = producer_of(graph, y);
        const bool is_conv = snug_node_is(product, "conv");
        if ((!is_conv && !snug_node_is(product, "matmul")) || operand(product, 2) || !used_once(graph, y))
            continue;
        const int32_t axis = is_conv ? 1 : snug_type_of(graph, y)->rank - 1;
        const snug_value bias = as_vector(graph, operand(node, !side), y, axis, axis);
        if (bias)
            return graph->add(graph, product->op->name, SNUG_VALUES(operand(product, 0), operand(product, 1), bias),
                              product->attrs);
    }
    return SNUG_NO_VALUE;
}

const rule product_rules[] = {{"matmul", absorb_views}, {"add", absorb_bias}, {0}};
