#include "formula.h"

#include <math.h>

#define MOST_STEPS 12

static void remove_factor(product *terms, int32_t index)
{
    terms->count--;
    memmove(&terms->factors[index], &terms->factors[index + 1], (size_t)(terms->count - index) * sizeof(factor));
}

/* Replaces one factor by those that it is made of, and returns whether it could. */
static bool open_factor(snug_graph *graph, product *terms, int32_t index)
{
    factor *item = &terms->factors[index];
    const snug_node *node = producer_of(graph, item->value);
    double number;
    if (is_uniform(graph, item->value, &number) && isnormal(number)) {
        terms->coefficient *= item->divides ? 1 / number : number;
        remove_factor(terms, index);
        return true;
    }
    const bool inverts = snug_node_is(node, "reciprocal"), divides = snug_node_is(node, "div");
    if (inverts || snug_node_is(node, "expand")) {
        *item = (factor){operand(node, 0), item->divides != inverts};
        return true;
    }
    if ((!divides && !snug_node_is(node, "mul")) || terms->count == MOST_FACTORS)
        return false;
    terms->factors[terms->count++] = (factor){operand(node, 1), item->divides != divides};
    item->value = operand(node, 0);
    return true;
}

product factorize(snug_graph *graph, snug_value value)
{
    product terms = {1, 1, {{value, false}}};
    for (int32_t index = 0, steps = 0; index < terms.count && steps < MOST_STEPS;) {
        /* A product that others read is computed anyway, and taking it apart would compute it twice. */
        const snug_value item = terms.factors[index].value;
        const bool is_shared = item != value && producer_of(graph, item) && !used_once(graph, item);
        if (!is_shared && open_factor(graph, &terms, index))
            steps++;
        else
            index++;
    }
    return terms;
}

bool take_factor(product *terms, factor wanted)
{
    for (int32_t i = 0; i < terms->count; i++)
        if (terms->factors[i].value == wanted.value && terms->factors[i].divides == wanted.divides) {
            remove_factor(terms, i);
            return true;
        }
    return false;
}

snug_value emit_product(snug_graph *graph, snug_value x, const product *terms)
{
    if (!isnormal((float)terms->coefficient))
        return SNUG_NO_VALUE;
    for (int32_t i = 0; i < terms->count; i++)
        x = emit_binary(graph, terms->factors[i].divides ? "div" : "mul", x, terms->factors[i].value);
    return emit_scaled(graph, x, terms->coefficient);
}

reduction reduction_of(snug_graph *graph, snug_value value, const char *op)
{
    value = without_expand(graph, value);
    const snug_type *given = snug_type_of(graph, value);
    reduction found = {.count = 1, .scale = 1};
    for (int steps = 0; steps < MOST_STEPS && !made_by(graph, value, op); steps++) {
        const snug_node *reshape = made_by(graph, value, "reshape");
        const scaled inner = reshape ? (scaled){operand(reshape, 0), 1} : unscale(graph, value);
        if (inner.value == value)
            break;
        value = inner.value;
        found.scale *= inner.factor;
    }
    const snug_node *node = made_by(graph, value, op);
    if (!node)
        return (reduction){0};
    found.source = operand(node, 0);
    found.axes = reduced_axes(node);

    const snug_type *source = snug_type_of(graph, found.source);
    if (given->rank > source->rank || !found.axes)
        return (reduction){0};
    const snug_type padded = padded_to_rank(given, source->rank);
    for (int32_t axis = 0; axis < source->rank; axis++) {
        const bool is_reduced = found.axes >> axis & 1U;
        if (padded.shape[axis] != (is_reduced ? 1 : source->shape[axis]))
            return (reduction){0};
        found.count *= is_reduced ? source->shape[axis] : 1;
    }
    return found;
}

int32_t only_axis(uint32_t axes)
{
    for (int32_t axis = 0; axis < SNUG_MAX_RANK; axis++)
        if (axes == 1U << axis)
            return axis;
    return -1;
}
