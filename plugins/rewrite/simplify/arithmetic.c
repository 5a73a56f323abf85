/* Element-wise identities. None of them drops an operand that could be NaN or infinite, as x * 0 would. */
#include "simplify.h"

#include <math.h>

#define MOST_OPERANDS 3

static bool repeats_along(const char *data, const snug_type *type, int32_t axis)
{
    int64_t stride = snug_dtype_bytes(type->dtype);
    for (int32_t inner = axis + 1; inner < type->rank; inner++)
        stride *= type->shape[inner];
    const int64_t block = stride * type->shape[axis];
    for (int64_t start = 0; start < snug_type_bytes(type); start += block)
        if (memcmp(data + start, data + start + stride, (size_t)(block - stride)) != 0)
            return false;
    return true;
}

snug_value without_repeats(snug_graph *graph, snug_value value)
{
    value = without_expand(graph, value);
    const snug_value_info *info = graph->value(graph, value);
    const char *data = info->kind == SNUG_VALUE_CONSTANT ? graph->constant_data(graph, value) : NULL;
    if (!data || snug_type_elements(&info->type) == 0)
        return value;
    snug_value smaller = value;
    for (int32_t axis = 0; axis < info->type.rank; axis++)
        if (info->type.shape[axis] > 1 && repeats_along(data, &info->type, axis))
            smaller = emit_narrow(graph, smaller, axis, 0, 1);
    /* A large slice is not folded on its own, and later rules look for constants. */
    const void *kept = smaller == value ? NULL : graph->constant_data(graph, smaller);
    return kept ? graph->constant(graph, snug_type_of(graph, smaller), kept) : value;
}

/* Computes on the operands as they were before they were broadcast, so that masks and the like stay small. */
static snug_value broadcast_last(snug_graph *graph, const snug_node *node)
{
    const bool by_place = snug_node_is(node, "dropout"); /* its random numbers differ where its input repeats */
    if (!(node->op->traits & SNUG_OP_ELEMENTWISE) || by_place || node->output_count != 1 ||
        node->inputs.count > MOST_OPERANDS || snug_type_elements(snug_type_of(graph, node->output)) == 0)
        return SNUG_NO_VALUE;
    snug_value operands[MOST_OPERANDS];
    bool changed = false;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        operands[i] = without_repeats(graph, operand(node, i));
        changed |= operands[i] != operand(node, i);
    }
    if (!changed)
        return SNUG_NO_VALUE;
    return graph->add(graph, node->op->name, (snug_values){operands, node->inputs.count}, node->attrs);
}

/* The host folds a node as it is added, and its inputs may have become constants since. */
static snug_value fold_again(snug_graph *graph, const snug_node *node)
{
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (operand(node, i) && graph->value(graph, operand(node, i))->kind != SNUG_VALUE_CONSTANT)
            return SNUG_NO_VALUE;
    if (node->output_count != 1)
        return SNUG_NO_VALUE;
    const snug_value again = graph->add(graph, node->op->name, node->inputs, node->attrs);
    return graph->value(graph, again)->kind == SNUG_VALUE_CONSTANT ? again : SNUG_NO_VALUE;
}

static snug_value beside(snug_graph *graph, const snug_node *node, double neutral)
{
    if (is_all(graph, operand(node, 1), neutral))
        return operand(node, 0);
    const bool commutes = !snug_node_is(node, "sub") && !snug_node_is(node, "div");
    return commutes && is_all(graph, operand(node, 0), neutral) ? operand(node, 1) : SNUG_NO_VALUE;
}

static snug_value drop_zero(snug_graph *graph, const snug_node *node)
{
    return beside(graph, node, 0);
}

static snug_value drop_one(snug_graph *graph, const snug_node *node)
{
    return beside(graph, node, 1);
}

static snug_value merge_scales(snug_graph *graph, const snug_node *node)
{
    const scaled outer = unscale(graph, node->output);
    const scaled inner = unscale(graph, outer.value);
    const double factor = outer.factor * inner.factor;
    if (inner.value == outer.value || !isnormal((float)factor))
        return SNUG_NO_VALUE;
    return emit_scaled(graph, inner.value, factor);
}

static snug_value emit_reciprocal(snug_graph *graph, snug_value x)
{
    const snug_node *root = made_by(graph, x, "sqrt");
    return root ? emit_unary(graph, "rsqrt", operand(root, 0)) : emit_unary(graph, "reciprocal", x);
}

static snug_value reciprocal_of_root(snug_graph *graph, const snug_node *node)
{
    return made_by(graph, operand(node, 0), "sqrt") ? emit_reciprocal(graph, operand(node, 0)) : SNUG_NO_VALUE;
}

static snug_value one_over(snug_graph *graph, const snug_node *node)
{
    if (!snug_dtype_is_float(snug_type_of(graph, node->output)->dtype) || !is_all(graph, operand(node, 0), 1))
        return SNUG_NO_VALUE;
    return emit_reciprocal(graph, operand(node, 1));
}

static snug_value small_power(snug_graph *graph, const snug_node *node)
{
    const snug_value x = operand(node, 0);
    double exponent;
    if (snug_type_of(graph, x)->dtype != SNUG_F32 || !is_uniform(graph, operand(node, 1), &exponent))
        return SNUG_NO_VALUE;
    if (exponent == 2 || exponent == 3) {
        const snug_value square = emit_binary(graph, "mul", x, x);
        return exponent == 2 ? square : emit_binary(graph, "mul", square, x);
    }
    if (exponent == 0.5 || exponent == -0.5)
        return emit_unary(graph, exponent > 0 ? "sqrt" : "rsqrt", x);
    if (exponent == -1)
        return emit_reciprocal(graph, x);
    return exponent == 1 ? x : SNUG_NO_VALUE;
}

static snug_value undo_twice(snug_graph *graph, const snug_node *node)
{
    const snug_node *inner = made_by(graph, operand(node, 0), node->op->name);
    return inner ? operand(inner, 0) : SNUG_NO_VALUE;
}

static snug_value simplify_choice(snug_graph *graph, const snug_node *node)
{
    double condition;
    if (is_uniform(graph, operand(node, 0), &condition))
        return operand(node, condition != 0 ? 1 : 2);
    const snug_node *negation = made_by(graph, operand(node, 0), "not");
    return negation ? emit_where(graph, operand(negation, 0), operand(node, 2), operand(node, 1)) : SNUG_NO_VALUE;
}

static snug_value drop_idle_dropout(snug_graph *graph, const snug_node *node)
{
    (void)graph;
    return snug_attr_float(node->attrs, "rate") == 0 ? operand(node, 0) : SNUG_NO_VALUE;
}

const rule arithmetic_rules[] = {
    {NULL, fold_again},
    {"add", drop_zero},
    {"sub", drop_zero},
    {"or", drop_zero},
    {"and", drop_one},
    {"mul", drop_one},
    {"mul", merge_scales},
    {"div", drop_one},
    {"div", one_over},
    {"div", merge_scales},
    {"neg", undo_twice},
    {"neg", merge_scales},
    {"not", undo_twice},
    {"reciprocal", reciprocal_of_root},
    {"pow", small_power},
    {"where", simplify_choice},
    {"dropout", drop_idle_dropout},
    {NULL, broadcast_last},
    {0},
};
