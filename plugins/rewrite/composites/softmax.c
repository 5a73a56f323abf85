/* Softmax and its logarithm, written as exp, sum and a division or subtraction; and a model's own
 * cross-entropy over a large output layer. */
#include "common/head.h"
#include "composites.h"
#include "formula.h"

/* Subtracting each row's maximum changes neither the result nor the gradient, and the operator does so itself. */
static snug_value without_shift(snug_graph *graph, snug_value x, uint32_t axes)
{
    const snug_node *shift = made_by(graph, x, "sub");
    if (!shift || !same_shape(graph, x, operand(shift, 0)))
        return x;
    const snug_node *detach = made_by(graph, operand(shift, 1), "detach");
    const reduction largest = reduction_of(graph, detach ? operand(detach, 0) : operand(shift, 1), "max");
    return largest.source && largest.axes == axes && same_shape(graph, largest.source, x) ? operand(shift, 0) : x;
}

/* The `exp` node, if the reduction sums one along a single axis. */
static const snug_node *summed_exponential(snug_graph *graph, const reduction *total)
{
    return only_axis(total->axes) >= 0 ? made_by(graph, total->source, "exp") : NULL;
}

static snug_value emit_softmax(snug_graph *graph, const char *op, const snug_node *exponential, uint32_t axes)
{
    return graph->add(graph, op, SNUG_VALUES(without_shift(graph, operand(exponential, 0), axes)),
                      SNUG_ATTRS(SNUG_INT("axis", only_axis(axes))));
}

snug_value find_softmax(snug_graph *graph, const snug_node *node)
{
    product terms = factorize(graph, node->output);
    for (int32_t i = 0; i < terms.count; i++) {
        const factor divisor = terms.factors[i];
        const reduction total = divisor.divides ? reduction_of(graph, divisor.value, "sum") : (reduction){0};
        const snug_node *exponential = summed_exponential(graph, &total);
        if (!exponential || !take_factor(&terms, (factor){total.source, false}))
            continue;
        take_factor(&terms, divisor);
        terms.coefficient /= total.scale;
        return emit_product(graph, emit_softmax(graph, "softmax", exponential, total.axes), &terms);
    }
    return SNUG_NO_VALUE;
}

snug_value find_log_softmax(snug_graph *graph, const snug_node *node)
{
    const snug_node *logarithm = made_by(graph, without_expand(graph, operand(node, 1)), "log");
    const reduction total = logarithm ? reduction_of(graph, operand(logarithm, 0), "sum") : (reduction){0};
    const snug_node *exponential = summed_exponential(graph, &total);
    if (!exponential || total.scale != 1 || operand(exponential, 0) != operand(node, 0))
        return SNUG_NO_VALUE;
    return emit_softmax(graph, "log_softmax", exponential, total.axes);
}

snug_value find_head_loss(snug_graph *graph, const snug_node *node)
{
    const snug_node *losses = made_by(graph, operand(node, 0), "cross_entropy");
    const snug_type *type = snug_type_of(graph, node->output);
    if (!losses || !used_once(graph, losses->output) || snug_type_elements(type) != 1)
        return SNUG_NO_VALUE;
    const snug_value sum =
        emit_head_loss(graph, &(head_loss){operand(losses, 0), operand(losses, 1), losses->attrs, .exclusive = true});
    return sum ? emit_reshape(graph, sum, type->shape, type->rank) : SNUG_NO_VALUE;
}
