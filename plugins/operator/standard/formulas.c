/* The pieces that gradient rules and decompositions are made of. */
#include "standard.h"

enum { MOST_ATTRIBUTES = 12 };

void zero_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients, const uint8_t *wanted,
                   snug_value *out_input_gradients)
{
    (void)graph, (void)output_gradients, (void)wanted;
    for (int32_t i = 0; i < node->inputs.count; i++)
        out_input_gradients[i] = SNUG_NO_VALUE;
}

void hand_out_three(snug_value first_output, const uint8_t *wanted, snug_value *out_input_gradients)
{
    for (int32_t i = 0; first_output && i < 3; i++)
        if (wanted[i])
            out_input_gradients[i] = first_output + i;
}

snug_value add_related(snug_graph *graph, const snug_node *node, const char *op, snug_values inputs, snug_attrs extra)
{
    snug_attr items[MOST_ATTRIBUTES];
    int32_t count = 0;
    const snug_operator *related = graph->find_operator(graph, op);
    for (const snug_option *row = related ? related->attributes : NULL; row && row->name; row++) {
        const snug_attr *given = snug_attr_get(extra, row->name);
        if (!given->type)
            given = snug_attr_get(node->attrs, row->name);
        if (given->type && count < MOST_ATTRIBUTES)
            items[count++] = *given;
    }
    return graph->add(graph, op, inputs, (snug_attrs){items, count});
}

snug_value reread(snug_graph *graph, snug_value value)
{
    const snug_value_info *copy = graph->value(graph, value);
    if (snug_node_is(copy->producer, "dequantize"))
        return graph->add(graph, "dequantize", copy->producer->inputs, copy->producer->attrs);
    if (!snug_node_is(copy->producer, "cast") || copy->uses != 1)
        return value;
    const snug_value source = input(copy->producer, 0);
    const snug_value_info *origin = graph->value(graph, source);
    while (origin->producer && origin->producer->op->view)
        origin = graph->value(graph, input(origin->producer, 0));
    return origin->kind == SNUG_VALUE_STATE ? cast_like(graph, source, value) : value;
}

static snug_value scalar_like(snug_graph *graph, snug_value model, double value)
{
    return emit_scalar(graph, snug_type_of(graph, model)->dtype, value);
}

snug_value one_minus(snug_graph *graph, snug_value x)
{
    return minus(graph, scalar_like(graph, x, 1), x);
}

snug_value fill_where(snug_graph *graph, snug_value condition, double value, snug_value x)
{
    return emit_where(graph, condition, scalar_like(graph, x, value), x);
}

snug_value keep_where(snug_graph *graph, snug_value condition, snug_value x)
{
    return emit_where(graph, condition, x, scalar_like(graph, x, 0));
}

snug_value product(snug_graph *graph, snug_value a, bool transpose_a, snug_value b, bool transpose_b)
{
    return graph->add(graph, "matmul", SNUG_VALUES(a, b),
                      SNUG_ATTRS(SNUG_FLAG("transpose_a", transpose_a), SNUG_FLAG("transpose_b", transpose_b)));
}

snug_value positions(snug_graph *graph, int64_t length, int32_t trailing)
{
    snug_type type = {SNUG_I64, 1 + trailing, {length}};
    for (int32_t axis = 1; axis <= trailing; axis++)
        type.shape[axis] = 1;
    const snug_value ones = emit_filled(graph, &type, 1);
    return shifted(graph, graph->add(graph, "cumsum", SNUG_VALUES(ones), SNUG_ATTRS(SNUG_INT("axis", 0))), -1);
}
